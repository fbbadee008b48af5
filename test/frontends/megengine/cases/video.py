"""Three-dimensional convolutions and a trilinear resize, in file format v1."""

import megengine.functional as F
import megengine.module as M
import numpy as np
from megengine_weights import fill

DUMP = {"arg_names": ["clip"], "dump_format": "FBS"}
TRACE = {"symbolic_shape": False}


class Net(M.Module):
    def __init__(self, name=None):
        super().__init__(name=name)
        self.spatial = M.Conv3d(2, 4, (1, 3, 3), (1, 2, 1), (0, 1, 1))
        self.temporal = M.Conv3d(4, 4, (3, 1, 1), padding=(2, 0, 0), dilation=(2, 1, 1), groups=2)
        self.up = M.ConvTranspose3d(4, 2, 2, 2)
        self.track = M.Conv1d(2, 3, 3, 2, 1)
        self.norm = M.BatchNorm1d(3)

    def forward(self, clip):
        y = self.up(F.nn.softplus(self.temporal(F.relu(self.spatial(clip)))))
        small = F.nn.interpolate(y, size=(3, 4, 5), mode="trilinear", align_corners=True)
        return small, self.norm(self.track(y.mean(axis=(3, 4))))


def build():
    rng = np.random.RandomState(32)
    inputs = [rng.randn(1, 2, 4, 6, 5).astype("float32")]
    return fill(Net("net"), rng), inputs
