"""Runs a mutating operator without a trace: on copies of what it writes, which it then returns."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from ..dialects.aten.schema import Schema
from ..dialects.effects import ON_COPIES


def mutating_overload(schema: Schema) -> str:
    """The overload that an `on_copies` op calls."""
    return schema.overload.removesuffix(ON_COPIES).removesuffix("_")


def _copy(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_copy(item) for item in value]
    if not isinstance(value, torch.Tensor):
        return value
    if value.is_contiguous() or 0 in value.stride():
        return value.clone()
    # Gaps are kept, since random kernels and custom ones can tell.
    return value.new_empty_strided(value.shape, value.stride()).copy_(value)


def call_on_copies(target: Callable[..., Any], schema: Schema, mutating: Schema) -> Callable[..., Any]:
    """The function behind the op `schema`, where `target` has the schema `mutating`."""
    own_count = len(mutating.results)
    copied = [result.name.removeprefix("new_") for result in schema.results[own_count:]]
    copied += [
        argument.name
        for argument in mutating.arguments
        if argument.is_written and argument.name not in copied
    ]
    names = [argument.name for argument in schema.arguments]

    def on_copies(*args: Any, **kwargs: Any) -> Any:
        given = dict(zip(names, args)) | kwargs
        given |= {name: _copy(given[name]) for name in copied if name in given}
        returned = target(
            *[given[name] for name in names[: len(args)]], **{name: given[name] for name in kwargs}
        )
        own = [returned] if own_count == 1 else returned or ()
        results = (*own, *[given.get(name) for name in copied])
        return results[0] if len(results) == 1 else results

    return on_copies
