"""Random ops. They have eager's distributions, but the numbers come from the runtime's own generator."""

from __future__ import annotations

from math import log1p, tau
from typing import Any

import torch

from ....runtime.values import TORCH_DTYPES
from ..graph import HALVES, GraphBuilder, Value
from .table import translates

_LAST_WITH_KERNELS = 21
"""Past this opset, Dropout is the only random operator that ONNX Runtime runs."""


def _normal(g: GraphBuilder, sizes: Any) -> Value:
    if g.opset > _LAST_WITH_KERNELS:  # The Box-Muller transform.
        return g.Sqrt(g.Log(1 - _hashed(g, sizes)) * -2) * g.Sin(_hashed(g, sizes) * tau)
    return g.RandomNormalLike(g.full(sizes, 0, "float64" if g.dtype == "float64" else "float32"))


def _uniform(g: GraphBuilder, sizes: Any, dtype: str = "float64") -> Value:
    """Below 1, also once it is rounded to `dtype`."""
    if g.opset > _LAST_WITH_KERNELS:
        numbers = _hashed(g, sizes)
    else:
        numbers = g.RandomUniformLike(g.full(sizes, 0, "float32" if dtype in HALVES else dtype))
    return g.Min(numbers, 1 - torch.finfo(TORCH_DTYPES[dtype]).eps / 2)


def _hashed(g: GraphBuilder, sizes: Any) -> Value:
    """Uniform numbers from SplitMix64, seeded with the mask of a Dropout."""

    def shifted(bits: Value, count: int) -> Value:
        return g.cast(g.BitShift(g.cast(bits, "uint64"), count, direction="RIGHT"), "int64")

    powers = g.constant([2.0**bit for bit in range(52)], "float64")
    kept, _ = g.Dropout(powers, g.tensor(0.5), g.tensor(True), outputs=2)
    seed = g.cast(g.ReduceSum(kept, keepdims=0), "int64")
    bits = g.arange(g.Size(g.full(sizes, 0, "int64"))) * (0x9E3779B97F4A7C15 - 2**64) + seed
    for count, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = g.BitwiseXor(bits, shifted(bits, count)) * (factor - 2**64)
    return g.Reshape(g.cast(shifted(bits, 11), "float64") / 2**53, sizes, allowzero=1)


def _integers(g: GraphBuilder, sizes: Any, low: Any, high: Any) -> Value:
    return g.cast(_uniform(g, sizes) * (high - low), "int64") + low


translates("randn")(lambda g, sizes, *_: _normal(g, sizes))
translates("randn_like")(lambda g, x, *_: _normal(g, g.sizes(x)))
translates("normal_functional")(lambda g, x, mean, deviation, _: _normal(g, g.sizes(x)) * deviation + mean)
translates("rand")(lambda g, sizes, *_: _uniform(g, sizes, g.dtype))
translates("rand_like")(lambda g, x, *_: _uniform(g, g.sizes(x), g.dtype))
translates("uniform")(lambda g, x, low, high, _: _uniform(g, g.sizes(x), g.dtype) * (high - low) + low)
translates("exponential")(lambda g, x, rate, _: g.Log(1 - _uniform(g, g.sizes(x))) / -rate)
translates("normal.float_float")(lambda g, mean, deviation, sizes, *_: _normal(g, sizes) * deviation + mean)
translates("log_normal")(lambda g, x, mean, deviation, _: g.Exp(_normal(g, g.sizes(x)) * deviation + mean))
translates("geometric")(lambda g, x, p, _: g.Floor(g.Log(1 - _uniform(g, g.sizes(x))) / log1p(-p)) + 1)
translates("cauchy")(
    lambda g, x, median, width, _: _normal(g, g.sizes(x)) / _normal(g, g.sizes(x)) * width + median
)
translates("randint")(lambda g, high, sizes, *_: _integers(g, sizes, 0, high))
translates("randint.low")(lambda g, low, high, sizes, *_: _integers(g, sizes, low, high))
translates("randint_like")(lambda g, x, high, *_: _integers(g, g.sizes(x), 0, high))
translates("randint_like.low_dtype")(lambda g, x, low, high, *_: _integers(g, g.sizes(x), low, high))
translates("randperm")(lambda g, count, *_: g.TopK(_uniform(g, [count]), [count], outputs=2)[1])
translates("bernoulli")(lambda g, chance, _: _uniform(g, g.sizes(chance)) < chance)
translates("bernoulli.p bernoulli.Tensor")(lambda g, x, chance, _: _uniform(g, g.sizes(x)) < chance)


@translates("normal.Tensor_float normal.float_Tensor normal.Tensor_Tensor")
def _shifted_normal(g: GraphBuilder, mean: Any, deviation: Any, _: Any) -> Value:
    return _normal(g, g.Shape(g.cast(mean, g.dtype) + deviation)) * deviation + mean


@translates("native_dropout")
def _dropout(g: GraphBuilder, x: Value, rate: float, trains: bool | None) -> list[Value]:
    if trains is False:
        return [x, g.full(g.sizes(x), True, "bool")]
    kept = _uniform(g, g.sizes(x)) >= rate
    return [x * (g.cast(kept, x.dtype) * (1 / (1 - rate) if rate < 1 else 0)), kept]


@translates("multinomial")
def _multinomial(g: GraphBuilder, weights: Value, count: Any, replaces: bool, _: Any) -> Value:
    """Each choice waits an exponential time, at the rate of its weight, and the first ones win."""
    *batch, choices = g.sizes(weights)
    rates = g.cast(g.Unsqueeze(weights, [-2]) if replaces else weights, "float64")
    speeds = rates / -g.Log(_uniform(g, [*batch, *[count] * replaces, choices]))
    return g.ArgMax(speeds, axis=-1, keepdims=0) if replaces else g.TopK(speeds, [count], outputs=2)[1]
