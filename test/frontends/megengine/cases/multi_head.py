"""A decoder layer made of MegEngine's own attention operator, with both kinds of mask."""

import megengine.module as M
import numpy as np
from megengine_weights import fill

DUMP = {"arg_names": ["x", "memory", "mask", "padding"]}
TRACE = {"symbolic_shape": False}


class Net(M.Module):
    def __init__(self, name=None):
        super().__init__(name=name)
        self.own = M.MultiHeadAttention(8, 2, bias=False)
        self.cross = M.MultiHeadAttention(8, 4, kdim=5, vdim=5)

    def forward(self, x, memory, mask, padding):
        x = x + self.own(x, x, x)[0]
        y, weights = self.cross(
            x, memory, memory, padding, mask, need_weights=True, average_attn_weights=True
        )
        return x + y, weights


def build():
    rng = np.random.RandomState(42)
    inputs = [rng.randn(*shape).astype("float32") for shape in [(2, 3, 8), (2, 4, 5), (3, 4), (2, 4)]]
    return fill(Net("net"), rng), inputs
