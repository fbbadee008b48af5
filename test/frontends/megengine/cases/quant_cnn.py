"""Int8 convolutions, pooling and a linear layer."""

import megengine as mge
import megengine.functional as F
import megengine.module as M
import numpy as np
from megengine_weights import fill

DUMP = {"arg_names": ["x"]}


class Net(M.Module):
    def __init__(self, name=None):
        super().__init__(name=name)
        self.quant = M.QuantStub()
        self.conv1 = M.ConvBnRelu2d(3, 8, 3, 1, 1)
        self.pool = M.MaxPool2d(2)
        self.conv2 = M.Conv2d(8, 4, 3, 2, 1)
        self.fc = M.Linear(16, 5)
        self.dequant = M.DequantStub()

    def forward(self, x):
        x = self.conv2(self.pool(self.conv1(self.quant(x))))
        return self.dequant(self.fc(F.flatten(x, 1)))


def to_int8(net, sample):
    """Calibrate on one batch with min/max observers and convert to int8."""
    mge.quantization.quantize_qat(net, qconfig=mge.quantization.min_max_fakequant_qconfig)
    mge.quantization.disable_fake_quant(net)
    net.eval()
    mge.quantization.enable_observer(net)
    net(mge.Tensor(sample))
    mge.quantization.quantize(net)
    net.eval()
    return net


def build():
    rng = np.random.RandomState(20)
    inputs = [rng.randn(2, 3, 8, 8).astype("float32")]
    return to_int8(fill(Net("net"), rng), inputs[0]), inputs
