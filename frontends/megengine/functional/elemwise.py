"""Element-wise arithmetic, comparison and logic."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..tensor import Tensor
from ..tracing import arithmetic
from ..tracing.applying import refusal
from ..tracing.unsupported import refuse_missing


def _unary(mode: str) -> Callable[..., Tensor]:
    return lambda x: arithmetic.elemwise(mode, x)


def _binary(mode: str) -> Callable[..., Tensor]:
    return lambda x, y: arithmetic.elemwise(mode, x, y)


def _comparison(mode: str, *, swapped: bool = False) -> Callable[..., Tensor]:
    return lambda x, y: arithmetic.predicate(mode, *((y, x) if swapped else (x, y)))


abs, neg, sign, square, sqrt = map(_unary, ("ABS", "NEGATE", "SIGN", "SQUARE", "SQRT"))
exp, expm1, log, log1p = map(_unary, ("EXP", "EXPM1", "LOG", "LOG1P"))
round, ceil, floor, logical_not = map(_unary, ("ROUND", "CEIL", "FLOOR", "NOT"))
sin, cos, tan, asin, acos = map(_unary, ("SIN", "COS", "TAN", "ASIN", "ACOS"))
sinh, cosh, tanh, asinh, acosh, atanh = map(_unary, ("SINH", "COSH", "TANH", "ASINH", "ACOSH", "ATANH"))
add, sub, mul, div, floor_div, mod, pow = map(
    _binary, ("ADD", "SUB", "MUL", "TRUE_DIV", "FLOOR_DIV", "MOD", "POW")
)
maximum, minimum, logaddexp = map(_binary, ("MAX", "MIN", "LOG_SUM_EXP"))
left_shift, right_shift, logical_and, logical_or, logical_xor = map(
    _binary, ("SHL", "SHR", "AND", "OR", "XOR")
)
equal, not_equal, less, less_equal = map(_comparison, ("EQ", "NEQ", "LT", "LEQ"))
greater, greater_equal = _comparison("LT", swapped=True), _comparison("LEQ", swapped=True)


def atan2(y: Any, x: Any) -> Tensor:
    return arithmetic.elemwise("ATAN2", y, x)


def atan(x: Any) -> Tensor:
    return atan2(x, 1.0)


def clip(x: Tensor, lower: Any = None, upper: Any = None) -> Tensor:
    if lower is None and upper is None:
        raise refusal("clip needs a lower or an upper bound")
    if lower is None or upper is None:
        return minimum(x, upper) if lower is None else maximum(x, lower)
    return arithmetic.elemwise("CLIP", x, lower, upper)


__all__ = [
    "abs", "acos", "acosh", "add", "asin", "asinh", "atan", "atan2", "atanh", "ceil", "clip", "cos", "cosh",
    "div", "equal", "exp", "expm1", "floor", "floor_div", "greater", "greater_equal", "left_shift", "less",
    "less_equal", "log", "log1p", "logaddexp", "logical_and", "logical_not", "logical_or", "logical_xor",
    "maximum", "minimum", "mod", "mul", "neg", "not_equal", "pow", "right_shift", "round", "sign", "sin",
    "sinh", "sqrt", "square", "sub", "tan", "tanh",
]  # fmt: skip
__getattr__ = refuse_missing(globals())
