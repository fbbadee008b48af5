"""Three unsupported operators, and a convolution in the NCHW44 layout."""

import megengine as mge
import megengine.functional as F
import numpy as np

DUMP = {"arg_names": ["x"], "optimize_for_inference": True, "enable_nchw44": True}
FILE_ONLY = True


def model(x):
    y = F.conv2d(x, mge.Tensor(np.ones((4, 4, 1, 1), "float32")))
    return y, F.matinv(x), F.diag(x[0, 0]), F.diag(x[0, 1]), x[x > 0]


def build():
    return model, [np.random.RandomState(0).randn(1, 4, 2, 2).astype("float32")]
