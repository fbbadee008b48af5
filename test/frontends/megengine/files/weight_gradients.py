"""The gradients of convolutions' weights: plain, strided and dilated, and grouped."""

import megengine as mge
import megengine.functional as F
import numpy as np
from megengine.autodiff import GradManager

DUMP = {"dump_format": "FBS"}
CONVOLUTIONS = [
    ((3, 4, 3, 3), {}),
    ((3, 4, 3, 2), {"stride": (2, 3), "padding": (1, 2), "dilation": (1, 2)}),
    ((2, 3, 2, 3, 3), {"groups": 2, "stride": 2}),
]


def build():
    rng = np.random.RandomState(5)
    weights = [mge.Parameter(rng.randn(*shape).astype("float32") / 8) for shape, _ in CONVOLUTIONS]

    def gradients(x):
        for weight in weights:
            weight.grad = None
        with GradManager().attach(weights) as manager:
            results = [F.conv2d(x, weight, **options) for weight, (_, options) in zip(weights, CONVOLUTIONS)]
            manager.backward(sum(F.sin(result).sum() for result in results))
        return [weight.grad for weight in weights]

    return gradients, [rng.randn(2, 4, 8, 9).astype("float32")]
