"""A transformer encoder with sine positions from cumsum, and a causal mask."""

import megengine as mge
import megengine.functional as F
import megengine.module as M
import numpy as np
from megengine_weights import fill

DUMP = {"arg_names": ["x", "mask"], "no_change_graph": True}
TRACE = {"symbolic": False}


class Positions(M.Module):
    def forward(self, mask):
        places = F.cumsum(1 - mask.astype("float32"), 1)
        places = places / (places[:, -1:] + 1e-6)
        angles = F.expand_dims(places, 2) * 10 ** F.linspace(0, 1, 4, device=mask.device)
        return F.concat([F.sin(angles), F.cos(angles)], axis=2)


class Net(M.Module):
    def __init__(self, name=None):
        super().__init__(name=name)
        self.positions = Positions()
        self.token = mge.Parameter(np.zeros((1, 1, 8), "float32"))
        self.key = M.Linear(8, 8, bias=False)
        self.norm = M.LayerNorm((6, 8), affine=False)

    def forward(self, x, mask):
        y = F.concat([F.broadcast_to(self.token, (2, 1, 8)), x + self.positions(mask)], axis=1)
        scores = F.matmul(y, self.key(y), transpose_b=True)
        steps = F.arange(6, dtype="int32", device=x.device)
        scores = F.where(steps.reshape(6, 1) >= steps, scores, F.full((2, 6, 6), -1e4))
        y = self.norm(F.softmax(scores, axis=2) @ y)
        return F.matmul(y, y, transpose_a=True), F.cumsum(mask, 0), F.roll(y, 2, 1)


def build():
    rng = np.random.RandomState(34)
    inputs = [rng.randn(2, 5, 8).astype("float32"), rng.randint(0, 2, (2, 5)).astype("int32")]
    return fill(Net("net"), rng), inputs
