"""Reductions, sorting with ties, and gathers."""

import megengine.functional as F
import megengine.module as M
import numpy as np

DUMP = {"arg_names": ["x", "index"], "no_change_graph": True}
TRACE = {"symbolic_shape": False}


class Net(M.Module):
    def forward(self, x, index):
        ties = F.relu(F.round(x * 2))
        down, order = F.sort(ties, descending=True)
        low, low_order = F.topk(ties, 3, descending=False)
        kth, kth_place = F.topk(x, 2, kth_only=True)
        totals = F.concat(
            [x.sum(), x.min(), F.std(x), F.dot(x[0], x[2]), F.prod(x, axis=1), F.norm(x, axis=0)]
        )
        picked = F.gather(x, 1, index)
        spread = F.scatter(F.zeros((3, 6)), 1, index, picked) + F.eye(3, 6, device=x.device)
        hot = F.one_hot(index[:, 0], 6)
        left, right = F.split(x.transpose(1, "x", 0), 2, axis=2)
        picks = x[None, ::-1, index[0, 0]], F.nn.indexing_one_hot(x, index.max(axis=1)), index.sum(axis=0)
        return down, order, low, low_order, kth, kth_place, totals, spread, hot, left * right, *picks


def build():
    rng = np.random.RandomState(36)
    inputs = [rng.randn(3, 6).astype("float32"), np.int32([[0, 5], [3, 2], [4, 1]])]
    return Net("net"), inputs
