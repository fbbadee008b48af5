"""The transformer block, traced with fixed shapes, in file format v1."""

import megengine.functional as F
import megengine.module as M
import numpy as np
from megengine_weights import fill

DUMP = {"arg_names": ["x"], "dump_format": "FBS"}
TRACE = {"symbolic_shape": False}


class Attention(M.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads = heads
        self.size = width // heads
        self.qkv = M.Linear(width, 3 * width)
        self.proj = M.Linear(width, width)

    def forward(self, x):
        b, t, width = x.shape
        qkv = self.qkv(x).reshape(b, t, 3, self.heads, self.size).transpose(2, 0, 3, 1, 4)
        scores = F.matmul(qkv[0], qkv[1], transpose_b=True) * self.size**-0.5
        y = F.matmul(F.softmax(scores, axis=-1), qkv[2])
        return self.proj(y.transpose(0, 2, 1, 3).reshape(b, t, width))


class Net(M.Module):
    def __init__(self, name=None):
        super().__init__(name=name)
        self.norm1 = M.LayerNorm(8)
        self.attn = Attention(8, 2)
        self.norm2 = M.LayerNorm(8)
        self.mlp = M.Sequential(M.Linear(8, 16), M.GELU(), M.Dropout(0.1), M.Linear(16, 8))

    def forward(self, x):
        x = x + self.attn(self.norm1(x))
        return x + self.mlp(self.norm2(x))


def build():
    rng = np.random.RandomState(16)
    inputs = [rng.randn(2, 5, 8).astype("float32")]
    return fill(Net("net"), rng), inputs
