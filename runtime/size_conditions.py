"""What a call's sizes must meet, as plain functions: they are quick, and `torch.compile` can follow them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ..core.sizes import FUNCTIONS, Expr, fold
from ..dialects.model.input_sizes import call_conditions
from ..dialects.model.signature import Signature

SizeFunction = Callable[[Sequence[Any]], Any]
"""Takes the dynamic sizes of all inputs, in order."""


def size_conditions(signature: Signature) -> list[SizeFunction]:
    return [_as_function(condition.test) for condition in call_conditions(signature)]


def _as_function(number: Any) -> SizeFunction:
    if callable(number):
        return number
    if type(number) is not Expr:
        return lambda sizes: number
    if number.op == "symbol":
        index = int(number.text[1:])
        return lambda sizes: sizes[index]
    return fold(number, _as_function, _applied)


def _applied(op: str, *args: Any) -> SizeFunction:
    function, parts = FUNCTIONS[op], list(map(_as_function, args))
    return lambda sizes: function(*[part(sizes) for part in parts])
