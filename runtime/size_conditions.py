"""What a call's sizes must meet, as plain functions: they are quick, and `torch.compile` can follow them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ..core.sizes import FUNCTIONS, Expr, compute, fold, names_in, parse_size, solve, substitute, symbol
from ..dialects.model.signature import Signature

SizeFunction = Callable[[Sequence[Any]], Any]
"""Takes the dynamic sizes of all inputs, in order."""


def size_conditions(signature: Signature) -> list[SizeFunction]:
    wanted = [size for declared in signature.inputs for size in declared.sizes]
    given = [symbol(f"#{index}") for index in range(len(wanted))]
    names = solve(zip(wanted, given))
    conditions = [compute("eq", *pair) for pair in zip(wanted, given)] + list(
        map(parse_size, signature.guards)
    )
    for name, (low, high) in signature.ranges.items():
        conditions += [compute("ge", symbol(name), low), high is None or compute("le", symbol(name), high)]
    known = {*names, *map(str, given)}
    solved = dict.fromkeys(
        substitute(condition, names) for condition in conditions if names_in(condition) <= known
    )
    return [_as_function(condition) for condition in solved if condition is not True]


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
