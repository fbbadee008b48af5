"""Puts a model's attributes back after it has run, and finds the state that its forward assigned."""

from __future__ import annotations

import collections
import operator
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import nn

from ...core.errors import ScopeIRError, warn
from ...runtime.torch_private import pytree, storage_id
from .model_state import MAX_ATTRIBUTE_DEPTH, SCALARS, StateEntry, is_plain_object

_CONTAINERS = (list, dict, set, collections.deque)
_EMPTY_TYPES = {dict, collections.OrderedDict, set}


class Snapshot:
    """The attributes of some modules, and the lists, dicts, arrays and plain objects in those."""

    def __init__(self, modules: Iterable[tuple[str, nn.Module]]) -> None:
        self._saved: dict[int, tuple[Any, Any, str]] = {}
        self._empty: list[Any] = []
        """Most containers are a module's tables of hooks, so these get a quicker check."""
        for path, module in modules:
            self._remember(vars(module), path, 0)

    def _remember(self, value: Any, name: str, depth: int) -> None:
        if id(value) in self._saved or depth > MAX_ATTRIBUTE_DEPTH:
            return
        if isinstance(value, dict):
            self._saved[id(value)] = (value, dict(value), name)
            items = value.items()
        elif isinstance(value, (*_CONTAINERS, tuple)):
            if not isinstance(value, tuple):
                self._saved[id(value)] = (value, list(value), name)
            items = enumerate(value)
        else:
            if isinstance(value, np.ndarray) and value.flags.writeable and not isinstance(value, np.memmap):
                self._saved[id(value)] = (value, value.copy(), name)
            elif is_plain_object(value):
                self._remember(vars(value), name, depth)
            return
        for key, item in items:
            kind = type(item)
            if kind in _EMPTY_TYPES and not item:
                self._empty.append(item)
            elif kind not in SCALARS and not isinstance(item, _OPAQUE):
                self._remember(item, f"{name}.{key}", depth + 1)

    def _changed(self) -> Iterator[tuple[Any, Any, str]]:
        for saved in self._saved.values():
            if not _is_unchanged(saved[0], saved[1]):
                yield saved

    def new_values(self) -> Iterator[tuple[str, Any]]:
        """What has been put, since the snapshot, where there was None or nothing in a list or dict."""
        for container in filter(None, self._empty):
            items = container.values() if isinstance(container, dict) else container
            yield from (("a container of the model", item) for item in items)
        for container, before, name in self._changed():
            if isinstance(container, dict):
                for key, value in container.items():
                    if before.get(key) is None:
                        yield f"'{f'{name}.{key}'.lstrip('.')}'", value
            elif not isinstance(container, np.ndarray):
                known = set(map(id, before))
                yield from ((f"'{name.lstrip('.')}'", item) for item in container if id(item) not in known)

    def restore(self) -> list[str]:
        """Returns the names of the numbers and arrays that had changed."""
        counters: list[str] = []
        for container in filter(None, self._empty):
            container.clear()
        for container, before, name in self._changed():
            if isinstance(container, np.ndarray):
                container[...] = before
                counters.append(name)
                continue
            if isinstance(container, dict):
                counters += [f"{name}.{key}" for key in _changed_numbers(container, before)]
            container.clear()
            (container.update if isinstance(container, dict | set) else container.extend)(before)
        return [name.lstrip(".") for name in counters]


_OPAQUE = (torch.Tensor, nn.Module)


def _is_unchanged(container: Any, before: Any) -> bool:
    if isinstance(container, np.ndarray):
        return container.shape != before.shape or container.tobytes() == before.tobytes()
    if len(container) != len(before):
        return False
    if isinstance(container, dict) and not all(map(operator.is_, container.values(), before.values())):
        return False
    return all(map(operator.is_, container, before))


def _changed_numbers(now: dict[str, Any], before: dict[str, Any]) -> list[str]:
    return [
        key
        for key, value in before.items()
        if isinstance(value, int | float) and isinstance(now.get(key), int | float) and now[key] != value
    ]


@contextmanager
def attributes_restored(modules: Iterable[tuple[str, nn.Module]]) -> Iterator[Snapshot]:
    """The contents of tensors are the caller's concern. A changed number gets a warning."""
    snapshot = Snapshot(modules)
    try:
        yield snapshot
    finally:
        counters = snapshot.restore()
    if counters:
        warn_of_python_state(f"changes the Python value of {', '.join(counters[:5])}")


def warn_of_python_state(change: str) -> None:
    warn(
        f"forward {change}; the program always computes what the first call does. "
        "If later calls depend on it, keep it in a buffer"
    )


def current_values(entries: Sequence[StateEntry]) -> list[Any]:
    """What each entry's place holds now; None if the place is gone."""

    def current(entry: StateEntry) -> Any:
        if isinstance(entry.holder, dict):
            return entry.holder.get(entry.key)
        if isinstance(entry.holder, list | tuple):
            return entry.holder[entry.key] if entry.key < len(entry.holder) else None
        return entry.holder[entry.key]

    return [current(entry) for entry in entries]


def find_assignments(
    entries: Sequence[StateEntry], before: Sequence[Any]
) -> Iterator[tuple[StateEntry, torch.Tensor, torch.Tensor | None]]:
    """Each `self.state = new` of a forward that has just run; None for a value that does not fit the old."""
    for entry, old, new in zip(entries, before, current_values(entries)):
        if new is not old and isinstance(old, torch.Tensor):
            fits = isinstance(new, torch.Tensor) and (new.shape, new.dtype) == (old.shape, old.dtype)
            yield entry, old, new if fits else None


def write_back(
    pairs: Sequence[tuple[torch.Tensor, torch.Tensor]],
    outputs: Any,
    memory_of: Callable[[torch.Tensor], Hashable] = storage_id,
) -> Any:
    """`old.copy_(new)` for all pairs at once. Returns the outputs, with a copy of any that would change."""
    if not pairs:
        return outputs
    overwritten = {memory_of(old) for old, _ in pairs}

    def preserved(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.clone() if memory_of(tensor) in overwritten else tensor

    outputs = pytree.tree_map_only(torch.Tensor, preserved, outputs)
    for old, new in {id(old): (old, preserved(new)) for old, new in pairs}.values():
        old.copy_(new)
    return outputs


def write_back_assignments(
    entries: Sequence[StateEntry], before: Sequence[Any], outputs: Any
) -> tuple[Any, list[str]]:
    """Turn each assignment into `copy_`, which a capture can record.

    Returns the outputs, and the names that were assigned something that does not fit their tensor. The
    capture must refuse those if the program reads them.
    """
    found = list(find_assignments(entries, before))
    pairs = [(old, new) for _, old, new in found if new is not None]
    return write_back(pairs, outputs), [entry.name for entry, _, new in found if new is None]


def misfit_error(name: str) -> ScopeIRError:
    return ScopeIRError(
        f"forward reads '{name}' and assigns it a value of another shape or type, so later calls would "
        "differ from the first; give it its final shape beforehand, or pass it as an input and return it"
    )
