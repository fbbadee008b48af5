"""Runs a custom op whose schema was worked out from the calls in a .pt2 file."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..core.errors import ScopeIRError
from ..dialects.aten.schema import Schema
from .values import flat_results


def called_by_name(inferred: Schema, registered: Schema, target: Callable[..., Any]) -> Callable[..., Any]:
    """`target`, taking the inferred schema's arguments. `_0`, `_1`, ... stand for those that had no name."""
    true = {f"_{index}": argument for index, argument in enumerate(registered.arguments)} | registered.by_name
    for argument in inferred.arguments:
        is_missed_write = argument.name in true and true[argument.name].is_written and not argument.is_written
        if argument.name not in true or (is_missed_write and argument.base == "Tensor"):
            raise ScopeIRError(
                f"the program has the op {inferred.text}, but torch has {registered.text}; export the model again"
            )
    is_single = [result.is_list for result in inferred.results] == [False]

    def call_custom_op(**kwargs: Any) -> Any:
        results = flat_results(target(**{true[name].name: value for name, value in kwargs.items()}))
        return results[0] if is_single else results

    return call_custom_op
