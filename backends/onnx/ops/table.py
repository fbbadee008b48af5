"""The table of translations. What it lacks, or a translation turns down, is decomposed."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from ..graph import GraphBuilder, Value

F = TypeVar("F", bound=Callable[..., Any])

TRANSLATIONS: dict[str, Callable[..., Any]] = {}


def translates(names: str, needs_rank: bool = False) -> Callable[[F], F]:
    """With `needs_rank`, tensors without dimensions come as vectors, and results get their shapes back."""

    def register(function: F) -> F:
        def on_vectors(g: GraphBuilder, *args: Any) -> Any:
            if all(type(arg) is not Value or arg.rank or arg.number is not None for arg in args):
                return function(g, *args)
            results = function(g, *(_as_vector(g, arg) for arg in args))
            if results is NotImplemented or g.shape:
                return results
            if type(results) is Value:
                return g.reshape(results, [])
            return [None if result is None else g.reshape(result, []) for result in results]

        for name in names.split():
            TRANSLATIONS[f"aten.{name}".removesuffix(".default")] = on_vectors if needs_rank else function
        return function

    return register


def _as_vector(g: GraphBuilder, arg: Any) -> Any:
    if type(arg) is not Value or arg.rank or arg.number is not None:
        return arg
    return shaped(g.reshape(arg, [1]), (1,))


def shaped(value: Value, shape: Any) -> Value:
    value.shape = tuple(shape)
    return value
