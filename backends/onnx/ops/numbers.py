"""Python numbers: sizes, their arithmetic, and assertions on them."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

from xdsl.ir import BlockArgument

from ..graph import GraphBuilder, Value
from . import elementwise
from .table import TRANSLATIONS, translates


def _rounding(round_float: Callable[[GraphBuilder, Value], Value]) -> Callable[..., Value]:
    return lambda g, x: round_float(g, x) if x.is_float else x


def _operator(function: Callable[..., Value]) -> Callable[..., Value]:
    return lambda g, *args: function(*args)


_ARITHMETIC: dict[str, Callable[..., Value]] = {
    **dict.fromkeys(("constant", "float", "int", "trunc"), lambda g, x: x),  # The cast to the result does it.
    **{name: _operator(getattr(operator, name)) for name in ("add", "sub", "mul", "truediv", "neg")},
    **{name: _operator(compare) for name, compare in elementwise.COMPARISONS.items()},
    **{name: elementwise.bitwise(name.capitalize()) for name in ("and", "or", "xor")},
    "abs": lambda g, x: g.Abs(x),
    "not": lambda g, x: ~g.cast(x, "bool"),
    "ceil": _rounding(lambda g, x: g.Ceil(x)),
    "floor": _rounding(lambda g, x: g.Floor(x)),
    "round": _rounding(lambda g, x: g.Round(x)),
    "sqrt": lambda g, x: g.Sqrt(x),
    "log2": lambda g, x: _log2(g, x),
    "max": lambda g, a, b: g.Max(a, b),
    "min": lambda g, a, b: g.Min(a, b),
    "floordiv": elementwise.floor_divide,
    "mod": elementwise.remainder,
    "pow": elementwise.power,
    "lshift": elementwise.shift_left,
    "rshift": elementwise.shift_right,
}


def _log2(g: GraphBuilder, x: Value) -> Value:
    """Exact at powers of two, where a ceiling or a floor may follow."""
    estimate = g.Log(x) / math.log(2)
    nearest = g.Round(estimate)
    return g.Where(g.Equal(g.Pow(g.cast(2, x.dtype), nearest), x), nearest, estimate)


def _on_numbers(name: str) -> Callable[..., Value]:
    def translation(g: GraphBuilder, first: Any, *rest: Any) -> Value:
        dtypes = {
            g.dtype,
            *(arg.dtype if type(arg) is Value else type(arg).__name__ for arg in (first, *rest)),
        }
        dtype = "float64" if dtypes & {"float", "float64"} else "bool" if dtypes == {"bool"} else "int64"
        others = [g.cast(arg, dtype) if type(arg) is Value else arg for arg in rest]
        key = name, dtype, *((type(arg), arg) for arg in (first, *rest))
        return g.shared(key, lambda: _ARITHMETIC[name](g, g.cast(first, dtype), *others))

    return translation


TRANSLATIONS.update({f"sym.{name}": _on_numbers(name) for name in _ARITHMETIC})
TRANSLATIONS["sym.select"] = elementwise.where


@translates("sym_size.int size.int")
def _size(g: GraphBuilder, x: Value, dim: int) -> Any:
    """An input is always asked, since a check of its size must not take that size for granted."""
    if not isinstance(g.op.operands[0], BlockArgument):
        return g.size(x, dim)
    size = g.read_size(x, dim)
    g.shared(x.shape[dim], lambda: size)
    return size


translates("sym_numel numel")(lambda g, x: g.Size(x))
translates("_local_scalar_dense item is_nonzero")(lambda g, x: g.reshape(x, []) if x.rank else x)
translates("_assert_tensor_metadata")(lambda g, *args: [])
translates("_assert_scalar")(lambda g, holds, message: g.require(holds, message or "an assertion failed"))


@translates("_assert_async _assert_async.msg")
def _assert_tensor(g: GraphBuilder, holds: Value, message: str = "") -> None:
    g.require(g.reshape(holds, []), message or "an assertion failed")


@translates("sym_constrain_range sym_constrain_range_for_size")
def _constrain(g: GraphBuilder, number: Any, low: int | None, high: int | None) -> None:
    low = 0 if low is None and g.op.stem.endswith("size") else low
    if low is not None:
        g.require(number >= low, f"a size must be at least {low}")
    if high is not None:
        g.require(number <= high, f"a size must be at most {high}")
