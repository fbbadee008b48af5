"""Runs a custom op whose schema was worked out from the calls in a .pt2 file."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..core.errors import ScopeIRError
from ..dialects.aten.schema import Schema
from .values import flat_results


def called_by_name(inferred: Schema, registered: Schema, target: Callable[..., Any]) -> Callable[..., Any]:
    """`target`, taking the inferred schema's arguments. `_0`, `_1`, ... stand for those that had no name."""
    true = {f"_{index}": each for index, each in enumerate(registered.arguments)} | registered.by_name
    for each in inferred.arguments:
        is_missed_write = each.name in true and true[each.name].is_written and not each.is_written
        if each.name not in true or (is_missed_write and each.base == "Tensor"):
            raise ScopeIRError(
                f"the program has the op {inferred.text}, but torch has {registered.text}; export the model again"
            )
    is_single = [each.is_list for each in inferred.results] == [False]

    def call_custom_op(**kwargs: Any) -> Any:
        results = flat_results(target(**{true[name].name: value for name, value in kwargs.items()}))
        return results[0] if is_single else results

    return call_custom_op
