"""The lowering of the element-wise modes."""

from __future__ import annotations

from collections.abc import Callable

from ...dialects.mge.modes import PREDICATE_MODES
from .emitter import Emitter, Operand, as_number, lowers
from .quantization import dequantize, quantize, round_away

_SAME_NAME = (
    "RELU ABS RELU6 SQUARE SIGN EXP EXPM1 LOG LOG1P SQRT FLOOR CEIL ERF ERFC ERFINV SIN COS TAN ASIN ACOS "
)
_SAME_NAME += "SINH COSH TANH ASINH ACOSH ATANH SIGMOID SILU GELU SOFTPLUS ATAN2 ISNAN ISINF"
_ONE_OP = {mode: mode.lower() for mode in _SAME_NAME.split()} | {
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


def _compare(e: Emitter, mode: str, a: Operand, b: Operand) -> Operand:
    direct, swapped = _COMPARISONS[mode]
    return e.compare(direct, a, b) if as_number(a, b) is None else e.compare(swapped, b, a)


def _subtract(e: Emitter, a: Operand, b: Operand) -> Operand:
    number = as_number(a, b)
    return e.binary("sub", a, b) if number is None else e.pointwise("rsub.Scalar", b, number)


def _with_number_or_tensor(e: Emitter, a: Operand, b: Operand, with_number: str, with_tensor: str) -> Operand:
    number = as_number(b, a)
    return e.pointwise(with_tensor, a, b) if number is None else e.pointwise(with_number, a, number)


def _extreme(e: Emitter, a: Operand, b: Operand, bound: str, pick: str) -> Operand:
    return _with_number_or_tensor(e, *((a, b) if a.number is None else (b, a)), bound, pick)


def _floor_divide(e: Emitter, a: Operand, b: Operand) -> Operand:
    """MegEngine floors the rounded quotient, so that 1 // 0.1 is 10, where ATen has 9."""
    if a.dtype.is_float:
        return e.pointwise("floor", e.binary("div", a, b))
    return e.pointwise("div.Tensor_mode", a, b, rounding_mode="floor")


def _or_zero(e: Emitter, condition: Operand, value: Operand) -> Operand:
    return e.pointwise("where.ScalarOther", condition, value, 0)


def _prelu(e: Emitter, x: Operand, slope: Operand) -> Operand:
    if x.dtype.is_float and (number := as_number(slope, x)) is not None:
        return e.pointwise("leaky_relu", x, number)
    return e.pointwise("where.self", e.compare("gt", x, 0), x, e.binary("mul", x, slope))


def _clip(e: Emitter, x: Operand, low: Operand, high: Operand) -> Operand:
    lowest, highest = as_number(low, x), as_number(high, x)
    if lowest is not None and highest is not None and lowest <= highest:
        return e.pointwise("clamp", x, lowest, highest)
    return e.pointwise("where.self", e.compare("le", x, low), low, e.pointwise("minimum", x, high))


def _fast_tanh(e: Emitter, x: Operand) -> Operand:
    square = e.binary("mul", x, x)
    numerator = e.binary("mul", x, e.binary("add", square, 27))
    return e.binary("div", numerator, e.binary("add", e.binary("mul", square, 9), 27))


_COMPOSITE: dict[str, Callable[..., Operand]] = {
    "SUB": _subtract,
    "MAX": lambda e, a, b: _extreme(e, a, b, "clamp_min", "maximum"),
    "MIN": lambda e, a, b: _extreme(e, a, b, "clamp_max", "minimum"),
    "POW": lambda e, a, b: _with_number_or_tensor(e, a, b, "pow.Tensor_Scalar", "pow.Tensor_Tensor"),
    "FLOOR_DIV": _floor_divide,
    "MOD": lambda e, a, b: e.pointwise("fmod.Tensor" if a.dtype.is_float else "remainder.Tensor", a, b),
    "ROUND": round_away,
    "PRELU": _prelu,
    "CLIP": _clip,
    "FAST_TANH": _fast_tanh,
    "SWITCH_GT0": lambda e, a, b: _or_zero(e, e.compare("gt", a, 0), b),
    "COND_LEQ_MOV": lambda e, a, b, c: _or_zero(e, e.compare("le", a, b), c),
    "COND_LT_MOV": lambda e, a, b, c: _or_zero(e, e.compare("lt", a, b), c),
    "FUSE_MUL_ADD3": lambda e, a, b, c: e.binary("add", e.binary("mul", a, b), c),
    "FUSE_MUL_ADD4": lambda e, a, b, c, d: e.binary("add", e.binary("mul", a, b), e.binary("mul", c, d)),
}


@lowers("Elemwise")
def elemwise(e: Emitter, *operands: Operand, mode: str) -> Operand:
    if mode in _ONE_OP:
        return e.pointwise(_ONE_OP[mode], *operands)
    if mode in _ARITHMETIC:
        return e.binary(_ARITHMETIC[mode], *operands)
    if mode in _COMPARISONS:
        return e.cast(_compare(e, mode, *operands), operands[0].dtype)
    if mode.startswith("FUSE_ADD_"):
        return elemwise(e, e.binary("add", *operands), mode=mode.removeprefix("FUSE_ADD_"))
    return _COMPOSITE[mode](e, *operands)


@lowers("ElemwiseMultiType")
def _multi_type(e: Emitter, *operands: Operand, mode: str) -> Operand:
    if mode in _COMPARISONS:
        return _compare(e, mode, *operands)
    if mode in PREDICATE_MODES:
        return e.pointwise(_ONE_OP[mode], *operands, dtype=e.result.dtype)
    return quantize(e, elemwise(e, *(dequantize(e, x) for x in operands), mode=mode[1:]), e.result.dtype)


@lowers("PowC")
def _power(e: Emitter, x: Operand, *, exponent: float) -> Operand:
    return e.pointwise("pow.Tensor_Scalar", x, exponent)
