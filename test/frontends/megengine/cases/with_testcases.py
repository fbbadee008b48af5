"""A file that carries two embedded test inputs after the graph."""

import megengine.functional as F
import megengine.module as M
import numpy as np
from megengine_weights import fill

DUMP = {"arg_names": ["x"]}
TESTCASES = 2


class Net(M.Module):
    def __init__(self, name=None):
        super().__init__(name=name)
        self.fc = M.Linear(3, 4)

    def forward(self, x):
        return F.tanh(self.fc(x))


def build():
    rng = np.random.RandomState(21)
    inputs = [rng.randn(2, 3).astype("float32")]
    return fill(Net("net"), rng), inputs
