"""Operators with several results and a graph with several outputs."""

import megengine.functional as F
import megengine.module as M
import numpy as np
from megengine_weights import fill

DUMP = {"arg_names": ["x"]}


class Net(M.Module):
    def __init__(self, name=None):
        super().__init__(name=name)
        self.fc = M.Linear(6, 9)

    def forward(self, x):
        a, b, c = F.split(self.fc(x), [2, 5], axis=1)
        values, indices = F.topk(c, 2, descending=True)
        ordered, _ = F.sort(b)
        return F.expand_dims(a, 1), values, indices, ordered, F.argmax(b, axis=1), c.max(axis=0)


def build():
    rng = np.random.RandomState(18)
    inputs = [rng.randn(4, 6).astype("float32")]
    return fill(Net("net"), rng), inputs
