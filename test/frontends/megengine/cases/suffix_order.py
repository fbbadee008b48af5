"""Indices follow the walk from the outputs; equal and unused operators vanish."""

import megengine.functional as F
import megengine.module as M
import numpy as np
from megengine_weights import fill

DUMP = {"arg_names": ["x"]}


class Net(M.Module):
    def __init__(self, name=None):
        super().__init__(name=name)
        self.first = M.ReLU()
        self.second = M.ReLU()
        self.tree = {"a": [M.Sequential(M.Linear(3, 3), M.Sigmoid())]}

    def forward(self, x):
        early = F.relu(F.exp(x))
        late = F.relu(F.sin(x))
        F.relu(F.cos(x))  # never used
        twice = self.first(x) * self.second(x)
        return self.tree["a"][0](late - early) + twice


def build():
    rng = np.random.RandomState(10)
    inputs = [rng.randn(2, 3).astype("float32")]
    return fill(Net("simple"), rng), inputs
