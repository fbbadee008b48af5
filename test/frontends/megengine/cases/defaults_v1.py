"""File format v1 with MegEngine's defaults: optimized, without names, and with weights in one holder."""

import megengine.functional as F
import megengine.module as M
import numpy as np
from megengine_weights import fill

DUMP = {"dump_format": "FBS", "optimize_for_inference": True, "keep_opr_name": False, "keep_var_name": 1}


class Net(M.Module):
    def __init__(self, name=None):
        super().__init__(name=name)
        self.layers = M.Sequential(M.Linear(3, 4), M.Linear(4, 2))

    def forward(self, x, y):
        return F.relu(y) - self.layers(x)


def build():
    rng = np.random.RandomState(41)
    inputs = [rng.randn(2, 3).astype("float32"), rng.randn(2, 2).astype("float32")]
    return fill(Net("net"), rng), inputs
