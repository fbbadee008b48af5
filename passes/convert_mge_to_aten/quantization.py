"""MegEngine's rounding and quantized arithmetic, in the order of its CPU kernels: ties depend on that."""

from __future__ import annotations

from collections.abc import Callable

from ...dialects.mge.specs import FLOAT32, INTEGER_RANGES, DType, shortest_float32
from .emitter import FLOAT64, Emitter, Operand, lowers

_LARGEST_INT32_FLOAT = 2**31 - 128
# Adding 0.5 itself would round the largest number below one half up.
_JUST_UNDER_HALF = {"float32": 0.5 - 2**-25, "float64": 0.5 - 2**-54}


def round_away(e: Emitter, x: Operand) -> Operand:
    """Halves go away from zero, where `aten.round` takes them to the even neighbour."""
    if x.dtype.name not in _JUST_UNDER_HALF:
        return e.cast(round_away(e, e.cast(x, FLOAT32)), x.dtype)
    return e.pointwise(
        "trunc", e.binary("add", x, e.pointwise("sign", x), alpha=_JUST_UNDER_HALF[x.dtype.name])
    )


def scaled(e: Emitter, x: Operand, factor: float) -> Operand:
    return x if factor == 1 else e.binary("mul", x, shortest_float32(factor))


def centered(e: Emitter, x: Operand, dtype: DType = FLOAT32) -> Operand:
    """The integers less their zero point, as floats."""
    floats = e.cast(x, dtype)
    return e.binary("sub", floats, x.dtype.zero_point) if x.dtype.zero_point else floats


def dequantize(e: Emitter, x: Operand) -> Operand:
    return scaled(e, centered(e, x), x.dtype.scale)


def saturate(e: Emitter, x: Operand, dtype: DType) -> Operand:
    """Round floats that count steps of `dtype`. The kernels add one half, and truncate."""
    rounded = e.binary("add", x, e.pointwise("sign", x), alpha=0.5)
    if dtype.zero_point:
        rounded = e.binary("add", e.pointwise("trunc", rounded), dtype.zero_point)
    lowest, highest = INTEGER_RANGES[dtype.storage]
    if x.dtype != FLOAT64:
        highest = min(highest, _LARGEST_INT32_FLOAT)
    return e.cast(e.pointwise("clamp", rounded, lowest, highest), dtype)


def quantize(e: Emitter, x: Operand, dtype: DType) -> Operand:
    return saturate(e, scaled(e, e.cast(x, FLOAT32), 1 / dtype.scale), dtype)


def through_floats(e: Emitter, x: Operand, compute: Callable[[Operand], Operand]) -> Operand:
    """Apply an op that ATen has only for floats. Integers are rounded afterwards, and keep their scale."""
    if x.dtype.is_float:
        return compute(x)
    exact = FLOAT64 if x.dtype.storage == "int32" else FLOAT32
    return saturate(e, compute(centered(e, x, exact)), x.dtype)


@lowers("TypeCvt")
def convert(e: Emitter, x: Operand) -> Operand:
    dtype = e.result.dtype
    if x.dtype == dtype:
        return x
    if x.dtype.is_quantized and dtype.is_quantized:
        return saturate(e, scaled(e, centered(e, x), x.dtype.scale / dtype.scale), dtype)
    if dtype.is_quantized:
        return quantize(e, x, dtype)
    return e.cast(dequantize(e, x) if x.dtype.is_quantized else x, dtype)


@lowers("FakeQuant")
def _fake_quant(
    e: Emitter, x: Operand, scale: Operand, zero_point: Operand, *, qmin: int, qmax: int
) -> Operand:
    steps = e.binary("add", round_away(e, e.binary("div", x, scale)), zero_point)
    return e.binary("mul", e.binary("sub", e.pointwise("clamp", steps, qmin, qmax), zero_point), scale)
