"""Activations, comparisons, casts and reductions."""

import megengine.functional as F
import megengine.module as M
import numpy as np
from megengine_weights import fill

# MegEngine 1.13 miscompiles clip when it rewrites operators for older runtimes.
DUMP = {"arg_names": ["x", "y"], "no_change_graph": True}


class Net(M.Module):
    def __init__(self, name=None):
        super().__init__(name=name)
        self.act = M.PReLU(4)

    def forward(self, x, y):
        a = F.nn.hswish(x) + F.silu(y) - F.tanh(x) / (F.abs(y) + 1)
        b = F.clip(self.act(x), -0.5, 0.7) * F.sqrt(y**2 + 1)
        c = F.where(x > y, F.relu6(a), F.minimum(-b, F.floor(y)))
        return c.sum(axis=(2, 3)), F.logsoftmax(b, axis=1), (x <= 0).astype("int32")


def build():
    rng = np.random.RandomState(19)
    inputs = [rng.randn(2, 4, 3, 3).astype("float32"), rng.randn(2, 4, 3, 3).astype("float32")]
    return fill(Net("net"), rng), inputs
