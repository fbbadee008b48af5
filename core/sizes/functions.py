"""The arithmetic of sizes, which is Python's. Each name is also that of a `sym` op."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from ..limits import MAX_INTEGER_BITS


def _product(a: Any, b: Any) -> Any:
    if type(a) is int and type(b) is int and a.bit_length() + b.bit_length() > MAX_INTEGER_BITS:
        raise OverflowError("the product is too large for a size")
    return a * b


def _power(base: Any, exponent: Any) -> Any:
    if type(base) is int and type(exponent) is int and base.bit_length() * exponent > MAX_INTEGER_BITS:
        raise OverflowError("the power is too large for a size")
    return base**exponent


def _shift(value: Any, bits: Any) -> Any:
    if type(bits) is int and bits > MAX_INTEGER_BITS:
        raise OverflowError("the shift is too large for a size")
    return value << bits


def _round(value: Any, digits: Any = None) -> Any:
    if digits is not None and abs(digits) > MAX_INTEGER_BITS:
        raise OverflowError("too many digits")
    return round(value, digits)


COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "truediv", "floordiv", "mod")},
    **{name: getattr(operator, name) for name in ("neg", "abs", "xor", "rshift", *COMPARISONS)},
    **{name: getattr(operator, f"{name}_") for name in ("and", "or", "not")},
    **{name: getattr(math, name) for name in ("floor", "ceil", "trunc", "sqrt", "log2")},
    **{function.__name__: function for function in (min, max, int, float)},
    "mul": _product,
    "pow": _power,
    "lshift": _shift,
    "round": _round,
    "select": lambda condition, yes, no: yes if condition else no,
    "constant": lambda value: value,
}


def result_kind(op: str, kinds: Sequence[str]) -> str:
    """`int`, `float` or `bool`, given the kinds of the arguments."""
    if op in COMPARISONS or op == "not":
        return "bool"
    if op in ("truediv", "float", "sqrt", "log2"):
        return "float"
    if op in ("int", "floor", "ceil", "trunc") or (op == "round" and len(kinds) == 1):
        return "int"
    kinds = kinds[1:] if op == "select" else kinds
    if op in ("and", "or", "xor", "select", "constant") and all(kind == "bool" for kind in kinds):
        return "bool"
    return "float" if "float" in kinds else "int"
