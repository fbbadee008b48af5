"""MegEngine's rounding and quantized arithmetic, in the order of its CPU kernels: ties depend on that."""

from __future__ import annotations

from collections.abc import Callable

from xdsl.ir import SSAValue

from ...dialects.mge.specs import INTEGER_RANGES, DType, shortest_float32
from ...dialects.mge.types import dtype_of
from .builder import MgeBuilder, lowers

_LARGEST_INT32_FLOAT = 2**31 - 128
# Adding 0.5 itself would round the largest number below one half up.
_JUST_UNDER_HALF = {"float32": 0.5 - 2**-25, "float64": 0.5 - 2**-54}


def round_away(ir: MgeBuilder, x: SSAValue) -> SSAValue:
    """Halves go away from zero, where `aten.round` takes them to the even neighbour."""
    if (dtype := dtype_of(x).storage) not in _JUST_UNDER_HALF:
        return ir.cast(round_away(ir, ir.cast(x, "float32")), dtype)
    shifted = ir.binary("add", x, ir.pointwise("aten.sign", x), alpha=_JUST_UNDER_HALF[dtype])
    return ir.pointwise("aten.trunc", shifted)


def scaled(ir: MgeBuilder, x: SSAValue, factor: float) -> SSAValue:
    return x if factor == 1 else ir.binary("mul", x, shortest_float32(factor))


def centered(ir: MgeBuilder, x: SSAValue, dtype: str = "float32") -> SSAValue:
    """The integers less their zero point, as floats."""
    floats = ir.cast(x, dtype)
    return ir.binary("sub", floats, dtype_of(x).zero_point) if dtype_of(x).zero_point else floats


def dequantize(ir: MgeBuilder, x: SSAValue) -> SSAValue:
    return scaled(ir, centered(ir, x), dtype_of(x).scale)


def saturate(ir: MgeBuilder, x: SSAValue, dtype: DType) -> SSAValue:
    """Round floats that count steps of `dtype`. The kernels add one half, and truncate."""
    rounded = ir.binary("add", x, ir.pointwise("aten.sign", x), alpha=0.5)
    if dtype.zero_point:
        rounded = ir.binary("add", ir.pointwise("aten.trunc", rounded), dtype.zero_point)
    lowest, highest = INTEGER_RANGES[dtype.storage]
    if dtype_of(x).name != "float64":
        highest = min(highest, _LARGEST_INT32_FLOAT)
    return ir.cast(ir.pointwise("aten.clamp", rounded, lowest, highest), dtype.storage)


def quantize(ir: MgeBuilder, x: SSAValue, dtype: DType) -> SSAValue:
    return saturate(ir, scaled(ir, ir.cast(x, "float32"), 1 / dtype.scale), dtype)


def through_floats(ir: MgeBuilder, x: SSAValue, compute: Callable[[SSAValue], SSAValue]) -> SSAValue:
    """Apply an op that ATen has only for floats. Integers are rounded afterwards, and keep their scale."""
    if dtype_of(x).is_float:
        return compute(x)
    exact = "float64" if dtype_of(x).storage == "int32" else "float32"
    return saturate(ir, compute(centered(ir, x, exact)), dtype_of(x))


@lowers("TypeCvt")
def _convert(ir: MgeBuilder, x: SSAValue) -> SSAValue:
    old, new = dtype_of(x), ir.result.dtype
    if old == new:
        return x
    if old.is_quantized and new.is_quantized:
        return saturate(ir, scaled(ir, centered(ir, x), old.scale / new.scale), new)
    if new.is_quantized:
        return quantize(ir, x, new)
    return ir.cast(dequantize(ir, x) if old.is_quantized else x, new.name)


@lowers("FakeQuant")
def _fake_quant(
    ir: MgeBuilder, x: SSAValue, scale: SSAValue, zero_point: SSAValue, *, qmin: int, qmax: int
) -> SSAValue:
    steps = ir.binary("add", round_away(ir, ir.binary("div", x, scale)), zero_point)
    return ir.binary(
        "mul", ir.binary("sub", ir.pointwise("aten.clamp", steps, qmin, qmax), zero_point), scale
    )
