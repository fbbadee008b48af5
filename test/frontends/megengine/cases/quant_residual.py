"""An int8 residual network: depthwise and transposed convolutions, element-wise layers and a concat."""

import megengine as mge
import megengine.functional as F
import megengine.module as M
import numpy as np
from megengine_weights import fill

DUMP = {"arg_names": ["x"]}
TRACE = {"symbolic_shape": False}


class Net(M.Module):
    def __init__(self, name=None):
        super().__init__(name=name)
        self.quant = M.QuantStub()
        self.stem = M.ConvRelu2d(3, 16, 3, 1, 1)
        self.depthwise = M.ConvBnRelu2d(16, 16, 3, 1, 1, groups=16)
        self.project = M.ConvBn2d(16, 16, 1, groups=2, bias=False)
        self.join = M.Elemwise("fuse_add_relu")
        self.add = M.Elemwise("add")
        self.mul = M.Elemwise("mul")
        self.relu = M.Elemwise("relu")
        self.concat = M.Concat()
        self.pool = M.AvgPool2d(4)
        self.fc = M.LinearRelu(128, 10)
        self.up = M.ConvTranspose2d(32, 2, 2, 2, bias=False)
        self.dequant = M.DequantStub()

    def forward(self, x):
        y = self.stem(self.quant(x))
        z = self.project(self.depthwise(y))
        y = self.concat([self.join(y, z), self.relu(self.add(self.mul(y, z), z))], axis=1)
        return self.dequant(self.fc(F.flatten(self.pool(y), 1))), self.dequant(self.up(y)), self.dequant(y)


def to_int8(net, rng):
    """Calibrate on three batches with histograms and convert to int8."""
    mge.quantization.quantize_qat(net, qconfig=mge.quantization.calibration_qconfig)
    net.eval()
    mge.quantization.enable_observer(net)
    for spread in (0.8, 1.2, 1):
        net(mge.Tensor((spread * rng.randn(4, 3, 8, 8)).astype("float32")))
    mge.quantization.quantize(net)
    net.eval()
    return net


def build():
    rng = np.random.RandomState(38)
    inputs = [rng.randn(4, 3, 8, 8).astype("float32")]
    return to_int8(fill(Net("net"), rng), rng), inputs
