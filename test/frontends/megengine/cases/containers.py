"""The same two layers reached through a list, a tuple and a dict."""

import megengine.module as M
import numpy as np
from megengine_weights import fill

DUMP = {"arg_names": ["x"]}


class Net(M.Module):
    def __init__(self, name=None):
        super().__init__(name=name)
        self.l0 = [M.Linear(3, 3), M.Linear(3, 3)]
        self.l1 = (self.l0[0], self.l0[1])
        self.l2 = {"l2-0": self.l0[0], "l2-1": self.l0[1]}

    def forward(self, x):
        for i, key in enumerate(["l2-0", "l2-1"]):
            for layer in (self.l0[i], self.l1[i], self.l2[key]):
                x = layer(x)
        return x


def build():
    rng = np.random.RandomState(8)
    inputs = [rng.randn(2, 3).astype("float32")]
    return fill(Net("simple"), rng), inputs
