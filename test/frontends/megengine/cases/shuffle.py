"""Grouped and depthwise convolutions around a channel shuffle."""

import megengine.functional as F
import megengine.module as M
import numpy as np
from megengine_weights import fill

DUMP = {"arg_names": ["x"]}


class Net(M.Module):
    def __init__(self, name=None):
        super().__init__(name=name)
        self.reduce = M.Conv2d(8, 12, 1, groups=2)
        self.depthwise = M.Conv2d(12, 12, 3, padding=2, dilation=2, groups=12, bias=False)
        self.expand = M.Conv2d(12, 8, (1, 3), padding=(0, 1), groups=4)
        self.pool = M.AdaptiveAvgPool2d((2, 2))

    def forward(self, x):
        y = F.relu(self.reduce(x))
        n, c, h, w = y.shape
        y = y.reshape(n, 2, c // 2, h, w).transpose(0, 2, 1, 3, 4).reshape(n, c, h, w)
        y = self.expand(self.depthwise(y))
        return self.pool(F.concat([x, y], axis=1))


def build():
    rng = np.random.RandomState(14)
    inputs = [rng.randn(2, 8, 6, 6).astype("float32")]
    return fill(Net("net"), rng), inputs
