"""Orthogonal polynomials, by their recurrences. The degree is a tensor, so each is a loop up to the largest."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from ..graph import GraphBuilder, Value
from .elementwise import elementwise

# The one of degree 1, and the one after degree k from those of degree k and k - 1.
_FAMILIES: dict[str, tuple[Callable[..., Value], Callable[..., Value]]] = {
    "hermite_polynomial_h": (lambda x: x * 2, lambda x, k, last, older: (x * last - k * older) * 2),
    "hermite_polynomial_he": (lambda x: x, lambda x, k, last, older: x * last - k * older),
    "laguerre_polynomial_l": (
        lambda x: 1 - x,
        lambda x, k, last, older: ((k * 2 + 1 - x) * last - k * older) / (k + 1),
    ),
    "legendre_polynomial_p": (
        lambda x: x,
        lambda x, k, last, older: ((k * 2 + 1) * x * last - k * older) / (k + 1),
    ),
}
for _kind, _first in {
    "t": lambda x: x,
    "u": lambda x: x * 2,
    "v": lambda x: x * 2 - 1,
    "w": lambda x: x * 2 + 1,
}.items():
    _FAMILIES[f"chebyshev_polynomial_{_kind}"] = _first, lambda x, k, last, older: x * 2 * last - older


def _polynomial(family: str, is_shifted: bool, g: GraphBuilder, x: Value, degree: Any) -> Value:
    (first, following), degree = _FAMILIES[family], g.cast(degree, "int64")
    x = g.Expand(x * 2 - 1 if is_shifted else x, g.Shape(degree))

    def step(index: Value, flag: Value, older: Value, last: Value) -> list[Value]:
        k, goes_on = g.cast(index + 1, x.dtype), degree > index
        return [flag, g.Where(goes_on, last, older), following(x, k, last, older)]

    initial = g.full(g.Shape(x), 1, x.dtype), first(x)
    return g.Where(degree < 0, 0, g.loop(g.ReduceMax(degree, keepdims=0), True, initial, step)[0])


for _family in _FAMILIES:
    for _prefix in ("", "shifted_")[: 1 + _family.startswith("chebyshev")]:
        _name = f"special_{_prefix}{_family}"
        elementwise(f"{_name} {_name}.n_scalar")(partial(_polynomial, _family, bool(_prefix)))
