"""The lowering of the element-wise modes."""

from __future__ import annotations

from collections.abc import Callable

from xdsl.ir import SSAValue

from ...dialects.mge.modes import PREDICATE_MODES
from ...dialects.mge.types import dtype_of
from .builder import MgeBuilder, lowers
from .quantization import dequantize, quantize, round_away

# Any mode that no table here lists has ATen's name.
_RENAMED = {
    "NEGATE": "neg",
    "H_SWISH": "hardswish",
    "HSIGMOID": "hardsigmoid",
    "LOGSIGMOID": "log_sigmoid",
    "LOG_SUM_EXP": "logaddexp",
    "NOT": "logical_not",
    "AND": "logical_and",
    "OR": "logical_or",
    "XOR": "logical_xor",
    "SHL": "bitwise_left_shift.Tensor",
    "SHR": "bitwise_right_shift.Tensor",
}
_ARITHMETIC = {"ADD": "add", "MUL": "mul", "TRUE_DIV": "div"}
_COMPARISONS = {"LT": ("lt", "gt"), "LEQ": ("le", "ge"), "EQ": ("eq", "eq"), "NEQ": ("ne", "ne")}
"""The op, and the op with its operands swapped."""


def _compare(ir: MgeBuilder, mode: str, a: SSAValue, b: SSAValue) -> SSAValue:
    direct, swapped = _COMPARISONS[mode]
    return ir.compare(direct, a, b) if ir.as_number(a, b) is None else ir.compare(swapped, b, a)


def _subtract(ir: MgeBuilder, a: SSAValue, b: SSAValue) -> SSAValue:
    number = ir.as_number(a, b)
    return ir.binary("sub", a, b) if number is None else ir.pointwise("aten.rsub.Scalar", b, number)


def _with_number_or_tensor(
    ir: MgeBuilder, a: SSAValue, b: SSAValue, with_number: str, with_tensor: str
) -> SSAValue:
    number = ir.as_number(b, a)
    name, other = (with_tensor, b) if number is None else (with_number, number)
    return ir.pointwise(f"aten.{name}", a, other)


def _extreme(ir: MgeBuilder, a: SSAValue, b: SSAValue, bound: str, pick: str) -> SSAValue:
    return _with_number_or_tensor(ir, *((b, a) if a in ir.numbers else (a, b)), bound, pick)


def _floor_divide(ir: MgeBuilder, a: SSAValue, b: SSAValue) -> SSAValue:
    """MegEngine floors the rounded quotient, so that 1 // 0.1 is 10, where ATen has 9."""
    if dtype_of(a).is_float:
        return ir.pointwise("aten.floor", ir.binary("div", a, b))
    return ir.pointwise("aten.div.Tensor_mode", a, b, rounding_mode="floor")


def _or_zero(ir: MgeBuilder, condition: SSAValue, value: SSAValue) -> SSAValue:
    return ir.pointwise("aten.where.ScalarOther", condition, value, 0)


def _prelu(ir: MgeBuilder, x: SSAValue, slope: SSAValue) -> SSAValue:
    if dtype_of(x).is_float and (number := ir.as_number(slope, x)) is not None:
        return ir.pointwise("aten.leaky_relu", x, number)
    return ir.pointwise("aten.where.self", ir.compare("gt", x, 0), x, ir.binary("mul", x, slope))


def _clip(ir: MgeBuilder, x: SSAValue, low: SSAValue, high: SSAValue) -> SSAValue:
    lowest, highest = ir.as_number(low, x), ir.as_number(high, x)
    if lowest is not None and highest is not None and lowest <= highest:
        return ir.pointwise("aten.clamp", x, lowest, highest)
    return ir.pointwise(
        "aten.where.self", ir.compare("le", x, low), low, ir.pointwise("aten.minimum", x, high)
    )


def _fast_tanh(ir: MgeBuilder, x: SSAValue) -> SSAValue:
    square = ir.binary("mul", x, x)
    numerator = ir.binary("mul", x, ir.binary("add", square, 27))
    return ir.binary("div", numerator, ir.binary("add", ir.binary("mul", square, 9), 27))


_COMPOSITE: dict[str, Callable[..., SSAValue]] = {
    "SUB": _subtract,
    "MAX": lambda ir, a, b: _extreme(ir, a, b, "clamp_min", "maximum"),
    "MIN": lambda ir, a, b: _extreme(ir, a, b, "clamp_max", "minimum"),
    "POW": lambda ir, a, b: _with_number_or_tensor(ir, a, b, "pow.Tensor_Scalar", "pow.Tensor_Tensor"),
    "FLOOR_DIV": _floor_divide,
    "MOD": lambda ir, a, b: ir.pointwise(
        "aten.fmod.Tensor" if dtype_of(a).is_float else "aten.remainder.Tensor", a, b
    ),
    "ROUND": round_away,
    "PRELU": _prelu,
    "CLIP": _clip,
    "FAST_TANH": _fast_tanh,
    "SWITCH_GT0": lambda ir, a, b: _or_zero(ir, ir.compare("gt", a, 0), b),
    "COND_LEQ_MOV": lambda ir, a, b, c: _or_zero(ir, ir.compare("le", a, b), c),
    "COND_LT_MOV": lambda ir, a, b, c: _or_zero(ir, ir.compare("lt", a, b), c),
    "FUSE_MUL_ADD3": lambda ir, a, b, c: ir.binary("add", ir.binary("mul", a, b), c),
    "FUSE_MUL_ADD4": lambda ir, a, b, c, d: ir.binary("add", ir.binary("mul", a, b), ir.binary("mul", c, d)),
}


@lowers("Elemwise")
def elemwise(ir: MgeBuilder, *operands: SSAValue, mode: str) -> SSAValue:
    if mode in _COMPOSITE:
        return _COMPOSITE[mode](ir, *operands)
    if mode in _ARITHMETIC:
        return ir.binary(_ARITHMETIC[mode], *operands)
    if mode in _COMPARISONS:
        return ir.cast(_compare(ir, mode, *operands), dtype_of(operands[0]).storage)
    if mode.startswith("FUSE_ADD_"):
        return elemwise(ir, ir.binary("add", *operands), mode=mode.removeprefix("FUSE_ADD_"))
    return ir.pointwise(f"aten.{_RENAMED.get(mode, mode.lower())}", *operands)


@lowers("ElemwiseMultiType")
def _multi_type(ir: MgeBuilder, *operands: SSAValue, mode: str) -> SSAValue:
    if mode in _COMPARISONS:
        return _compare(ir, mode, *operands)
    if mode in PREDICATE_MODES:
        return ir.pointwise(f"aten.{mode.lower()}", *operands, dtype="bool")
    return quantize(ir, elemwise(ir, *(dequantize(ir, x) for x in operands), mode=mode[1:]), ir.result.dtype)


@lowers("PowC")
def _power(ir: MgeBuilder, x: SSAValue, *, exponent: float) -> SSAValue:
    return ir.pointwise("aten.pow.Tensor_Scalar", x, exponent)
