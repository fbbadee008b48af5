"""Instance norm, warps, sliding windows and pixel shuffle, dumped without operator names."""

import megengine.functional as F
import megengine.module as M
import numpy as np
from megengine_weights import fill

DUMP = {"arg_names": ["x", "theta"], "keep_opr_name": False, "no_change_graph": True}
TRACE = {"symbolic_shape": False}


class Net(M.Module):
    def __init__(self, name=None):
        super().__init__(name=name)
        self.conv = M.Conv2d(3, 8, 3)
        self.norm = M.InstanceNorm(8)
        self.bn = M.BatchNorm2d(8)
        self.lrn = M.LocalResponseNorm(3, 1.0, 0.5)
        self.shuffle = M.PixelShuffle(2)

    def forward(self, x, theta):
        y = self.conv(F.nn.pad(x, ((0, 0), (0, 0), (1, 1), (2, 0)), constant_value=0.5))
        y = self.shuffle(self.lrn(self.bn(self.norm(y))))
        warps = [
            F.vision.warp_perspective(y, theta, (5, 7), border_mode=border, border_val=2.0)
            for border in ("replicate", "reflect", "reflect_101", "constant")
        ]
        patches = F.sliding_window(y, (2, 3), padding=1, stride=4, dilation=(2, 1))
        return F.concat(warps, axis=1), patches, F.nn.pad(theta, ((1, 0), (0, 2)), mode="reflect")


def build():
    rng = np.random.RandomState(39)
    theta = np.float32(
        [[[2, 0.3, -3], [-0.4, 3, -1], [0.01, 0.02, 1]], [[-1, 0, 4], [0.5, 1.5, 6], [0, 0, 1]]]
    )
    return fill(Net("net"), rng), [rng.randn(2, 3, 5, 4).astype("float32"), theta]
