"""A detection head that decodes its boxes by item assignment, on a grid from linspace."""

import megengine.functional as F
import megengine.module as M
import numpy as np
from megengine_weights import fill

DUMP = {"arg_names": ["x"]}
TRACE = {"symbolic_shape": False}


class Net(M.Module):
    def __init__(self, name=None):
        super().__init__(name=name)
        self.conv = M.Conv2d(12, 7, 1)

    def forward(self, x):
        focus = F.concat([x[..., ::2, ::2], x[..., 1::2, ::2], x[..., ::2, 1::2], x[..., 1::2, 1::2]], axis=1)
        y = F.flatten(self.conv(focus), 2).transpose(0, 2, 1)
        # MegEngine 1.13 cannot load a Linspace that was given no device.
        columns = F.linspace(0, 3, 4, device=x.device)
        rows = F.arange(3, device=x.device)
        grid = F.stack(F.meshgrid(columns, rows), axis=2).reshape(-1, 2)
        y[..., :2] = (y[..., :2] + grid) * 8
        y[..., 2:4] = F.exp(y[..., 2:4])
        y[:, ::-3, 6] = 0.5
        y[0, [1, 4], 5] = y[1, :2, 4]
        scores, best = F.topk(F.sigmoid(y[:, :, 4]), 3)
        return y, scores, y[0][best[0]], F.argmin(y, axis=2)


def build():
    rng = np.random.RandomState(33)
    inputs = [rng.randn(2, 3, 6, 8).astype("float32")]
    return fill(Net("net"), rng), inputs
