"""One submodule named by its attribute and one by name=."""

import megengine.module as M
import numpy as np
from megengine_weights import fill

DUMP = {"arg_names": ["x"]}


class Net(M.Module):
    def __init__(self, name=None):
        super().__init__(name=name)
        self.linear = M.Linear(3, 3)
        self.other = M.Linear(3, 3, name="x")

    def forward(self, x):
        return self.other(self.linear(x))


def build():
    rng = np.random.RandomState(7)
    inputs = [rng.randn(2, 3).astype("float32")]
    return fill(Net("simple"), rng), inputs
