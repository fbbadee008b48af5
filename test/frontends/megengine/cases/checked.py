"""A model that imitates int8 on a uint8 image, in a v1 file whose test case asserts the outputs."""

import megengine as mge
import megengine.module as M
import numpy as np
from megengine_weights import fill

DUMP = {"arg_names": ["image"], "dump_format": "FBS"}
TRACE = {"symbolic_shape": False}
TESTCASES = 1
ASSERTS = True


class Net(M.Module):
    def __init__(self, name=None):
        super().__init__(name=name)
        self.quant = M.QuantStub()
        self.conv = M.ConvBnRelu2d(3, 4, 3)
        self.fc = M.Linear(4, 3)

    def forward(self, image):
        x = (image / 255).astype("float16").astype("float32")
        return self.fc(self.conv(self.quant(x)).max(axis=(2, 3)))


def build():
    rng = np.random.RandomState(40)
    inputs = [rng.randint(0, 256, (2, 3, 6, 6)).astype("uint8")]
    net = mge.quantization.quantize_qat(fill(Net("net"), rng))
    net.train()
    for _ in range(2):
        net(mge.Tensor(rng.randint(0, 256, (2, 3, 6, 6)).astype("uint8")))
    net.eval()
    return net, inputs
