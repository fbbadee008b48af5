"""An embedding lookup, slices, an index tensor and a one-hot pick."""

import megengine.functional as F
import megengine.module as M
import numpy as np
from megengine_weights import fill

DUMP = {"arg_names": ["ids", "labels"]}


class Net(M.Module):
    def __init__(self, name=None):
        super().__init__(name=name)
        self.table = M.Embedding(11, 6)
        self.fc = M.Linear(3, 4)

    def forward(self, ids, labels):
        x = self.table(ids)
        y = self.fc(x[:, -1, ::2] + x[:, 1:4, 3:].mean(axis=1))
        return F.nn.indexing_one_hot(y, labels, axis=1), y[:, labels]


def build():
    rng = np.random.RandomState(17)
    inputs = [rng.randint(0, 11, (3, 5)).astype("int32"), np.int32([3, 0, 2])]
    return fill(Net("net"), rng), inputs
