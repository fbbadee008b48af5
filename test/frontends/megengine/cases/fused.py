"""A mobile network after every inference optimization, with a residual fused into a convolution."""

import megengine.functional as F
import megengine.module as M
import numpy as np
from megengine_weights import fill

DUMP = {
    "arg_names": ["x"],
    "optimize_for_inference": True,
    "enable_fuse_conv_bias_nonlinearity": True,
    "enable_fuse_conv_bias_with_z": True,
}


class Net(M.Module):
    def __init__(self, name=None):
        super().__init__(name=name)
        self.stem = M.ConvBnRelu2d(3, 8, 3, 2, 1)
        self.depthwise = M.ConvBn2d(8, 8, 3, 1, 1, groups=8)
        self.gate = M.Sequential(M.AdaptiveAvgPool2d(1), M.Conv2d(8, 8, 1), M.Sigmoid())
        self.project = M.Conv2d(8, 8, 1)

    def forward(self, x):
        y = self.stem(x)
        z = F.nn.hswish(self.depthwise(y))
        z = F.relu(self.project(z * self.gate(z)) + y)
        return z * (((z**2).sum(axis=1, keepdims=True) + 1) ** -0.5), F.tanh(2 * y + 3 * z**2)


def build():
    rng = np.random.RandomState(37)
    inputs = [rng.randn(2, 3, 8, 8).astype("float32")]
    return fill(Net("net"), rng), inputs
