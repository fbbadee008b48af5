"""A segmentation head: pyramid pooling, every kind of resize, and a transposed convolution."""

import megengine.functional as F
import megengine.module as M
import numpy as np
from megengine_weights import fill

DUMP = {"arg_names": ["x"], "no_change_graph": True}


class Net(M.Module):
    def __init__(self, name=None):
        super().__init__(name=name)
        self.stem = M.Conv2d(3, 4, 3, 1, 1, padding_mode="replicate")
        self.norm = M.GroupNorm(2, 4)
        self.pools = [M.AdaptiveAvgPool2d(3), M.AdaptiveMaxPool2d((2, 4))]
        self.skip = M.Identity()
        self.up = M.ConvTranspose2d(12, 4, 3, 2, 1, groups=2)
        self.grow = M.ConvTranspose2d(4, 2, 3, 2, 1, output_padding=1)

    def forward(self, x):
        y = F.nn.hsigmoid(self.norm(self.stem(x)))
        parts = [F.nn.interpolate(pool(y), size=(7, 10), align_corners=True) for pool in self.pools]
        y = self.up(F.concat([self.skip(y), *parts], axis=1))
        y = F.avg_pool2d(y, 3, 2, 2, mode="average") + F.avg_pool2d(y, 3, 2, 2) - F.max_pool2d(y, 3, 2, 2)
        cubic = F.nn.interpolate(y, size=(5, 13), mode="bicubic")
        nearest = F.nn.interpolate(y, size=(3, 46), mode="nearest")
        return self.grow(y), cubic, nearest, F.nn.interpolate(y, scale_factor=0.5, align_corners=True)


def build():
    rng = np.random.RandomState(31)
    inputs = [rng.randn(2, 3, 7, 10).astype("float32")]
    return fill(Net("net"), rng), inputs
