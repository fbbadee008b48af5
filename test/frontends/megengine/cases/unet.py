"""A small U-Net with a transposed convolution and two kinds of resize."""

import megengine.functional as F
import megengine.module as M
import numpy as np
from megengine_weights import fill

DUMP = {"arg_names": ["x"]}


class Net(M.Module):
    def __init__(self, name=None):
        super().__init__(name=name)
        self.down = [M.Conv2d(3, 4, 3, 1, 1), M.Conv2d(4, 8, 3, 2, 1), M.Conv2d(8, 8, 3, 2, 1)]
        self.up = M.ConvTranspose2d(8, 6, 4, 2, 1)
        self.merge = M.Conv2d(14, 4, 1)
        self.head = M.Conv2d(8, 2, 3)

    def forward(self, x):
        a = F.leaky_relu(self.down[0](x), 0.1)
        b = F.relu(self.down[1](a))
        c = F.relu(self.down[2](b))
        y = self.merge(F.concat([self.up(c), b], axis=1))
        y = F.nn.interpolate(y, size=(12, 12), mode="bilinear", align_corners=False)
        y = F.nn.pad(F.concat([y, a], axis=1), ((0, 0), (0, 0), (1, 1), (1, 1)), mode="reflect")
        return F.nn.interpolate(F.sigmoid(self.head(y)), scale_factor=2, mode="nearest")


def build():
    rng = np.random.RandomState(15)
    inputs = [rng.randn(1, 3, 12, 12).astype("float32")]
    return fill(Net("net"), rng, spread=0.3), inputs
