"""An int8 linear layer between a quantize and a dequantize stub."""

import megengine as mge
import megengine.module as M
import numpy as np
from megengine_weights import fill

DUMP = {"arg_names": ["x"]}


class Net(M.Module):
    def __init__(self, name=None):
        super().__init__(name=name)
        self.quant = M.QuantStub()
        self.linear = M.Linear(3, 3)
        self.dequant = M.DequantStub()

    def forward(self, x):
        return self.dequant(self.linear(self.quant(x)))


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
    rng = np.random.RandomState(11)
    inputs = [rng.randn(2, 3).astype("float32")]
    return to_int8(fill(Net("simple"), rng), inputs[0]), inputs
