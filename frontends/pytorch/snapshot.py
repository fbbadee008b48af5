"""Puts a model's attributes back after it has run, and finds the state that its forward assigned."""

from __future__ import annotations

import collections
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn

from ...core.errors import ScopeIRError, warn
from ...runtime.torch_private import (
    own_buffers,
    own_children,
    own_parameters,
    pytree,
    storage_id,
    transient_buffer_names,
)
from .model_state import StateEntry, plain_attributes

_CONTAINERS = (list, dict, set, collections.deque)
_MAX_DEPTH = 4


def _contents(container: Any) -> Any:
    return dict(container) if isinstance(container, dict) else list(container)


def _is_unchanged(container: Any, contents: Any) -> bool:
    if len(container) != len(contents):
        return False
    if isinstance(container, dict):
        return all(container.get(key, contents) is value for key, value in contents.items())
    return all(now is before for now, before in zip(container, contents))


@contextmanager
def attributes_restored(modules: Iterable[tuple[str, nn.Module]], inputs: Any = ()) -> Iterator[None]:
    """Afterwards, every attribute of the modules, and every list or dict in those or in `inputs`, is as before.

    The contents of tensors are the caller's concern. A changed number gets a warning: the program cannot follow it.
    """
    saved: dict[int, tuple[Any, Any, str | None]] = {}

    def remember(value: Any, depth: int, path: str | None = None) -> None:
        if id(value) in saved or depth > _MAX_DEPTH:
            return
        if isinstance(value, _CONTAINERS):
            saved[id(value)] = (value, _contents(value), path)
        if isinstance(value, (*_CONTAINERS, tuple)) and path is None:
            for item in value.values() if isinstance(value, dict) else value:
                if isinstance(item, (*_CONTAINERS, tuple)):
                    remember(item, depth + 1)

    remember(inputs, 0)
    for path, module in modules:
        remember(vars(module), 0, path)
        for table in (own_parameters, own_buffers, own_children, transient_buffer_names):
            saved[id(table(module))] = (table(module), _contents(table(module)), None)
        for _, value in plain_attributes(module):
            remember(value, 1)
    counters: list[str] = []
    try:
        yield
    finally:
        for container, contents, path in saved.values():
            if not _is_unchanged(container, contents):
                if path is not None:
                    counters += [f"{path}.{key}".lstrip(".") for key in _changed_numbers(container, contents)]
                container.clear()
                (container.update if isinstance(container, dict | set) else container.extend)(contents)
    if counters:
        warn(
            f"forward changes the Python value of {', '.join(counters[:5])}; the program always computes what the "
            "first call does. If later calls depend on it, keep it in a buffer"
        )


def _changed_numbers(now: dict[str, Any], before: dict[str, Any]) -> list[str]:
    return [
        key
        for key, value in before.items()
        if isinstance(value, int | float) and isinstance(now.get(key), int | float) and now[key] != value
    ]


def current_values(entries: Sequence[StateEntry]) -> list[Any]:
    """What each entry's place holds now; None if the place is gone."""

    def current(entry: StateEntry) -> Any:
        if isinstance(entry.holder, dict):
            return entry.holder.get(entry.key)
        return entry.holder[entry.key] if entry.key < len(entry.holder) else None

    return [current(entry) for entry in entries]


def write_back_assignments(
    entries: Sequence[StateEntry],
    before: Sequence[Any],
    outputs: Any,
    memory_of: Callable[[torch.Tensor], Hashable] = storage_id,
) -> tuple[Any, list[str]]:
    """Turn each `self.state = new` of a forward that has just run into `copy_`, which a capture can record.

    Returns the outputs, with a copy of any that the writes would change, and the names that were assigned
    something that does not fit their tensor. The capture must refuse those if the program reads them.
    """
    assigned: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}
    misfits = []
    for entry, old, new in zip(entries, before, current_values(entries)):
        if new is old or not isinstance(old, torch.Tensor):
            continue
        if isinstance(new, torch.Tensor) and (new.shape, new.dtype) == (old.shape, old.dtype):
            assigned[id(old)] = (old, new)
        else:
            misfits.append(entry.name)
    if assigned:
        overwritten = {memory_of(old) for old, _ in assigned.values()}

        def preserved(tensor: torch.Tensor) -> torch.Tensor:
            return tensor.clone() if memory_of(tensor) in overwritten else tensor

        outputs = pytree.tree_map_only(torch.Tensor, preserved, outputs)
        for old, new in [(old, preserved(new)) for old, new in assigned.values()]:
            old.copy_(new)
    return outputs, misfits


def misfit_error(name: str) -> ScopeIRError:
    return ScopeIRError(
        f"forward reads '{name}' and assigns it a value of another shape or type, so later calls would differ from "
        "the first; give it its final shape beforehand, or pass it as an input and return it"
    )
