"""Puts a model's attributes back after it has run, and warns of the changes that a program cannot repeat."""

from __future__ import annotations

import collections
import enum
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import nn

from ....core.errors import warn
from .model_state import MAX_ATTRIBUTE_DEPTH, SCALARS
from .plain_objects import TABLES, attributes_of, is_plain_object

_CONTAINERS = (list, *TABLES, set, collections.deque)
_PYTHON_VALUES = (int, float, complex, str, np.generic, enum.Enum)
_OPAQUE = (torch.Tensor, nn.Module)
_EMPTY_TYPES = {dict, collections.OrderedDict, set}


class Snapshot:
    """The attributes of some modules, and the lists, dicts, arrays and plain objects in those."""

    def __init__(self, modules: Iterable[tuple[str, nn.Module]]) -> None:
        self._saved: dict[int, tuple[Any, Any, str]] = {}
        self._empty: list[Any] = []
        """Most containers are a module's tables of hooks, so these get a quicker check."""
        self._depths: dict[int, int] = {}
        """A value is walked again only if a shorter path to it brings more of it within reach."""
        for path, module in modules:
            self._remember(vars(module), path, 0)

    def _remember(self, value: Any, name: str, depth: int) -> None:
        if depth >= self._depths.get(id(value), MAX_ATTRIBUTE_DEPTH + 1):
            return
        self._depths[id(value)] = depth
        if isinstance(value, TABLES):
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
                self._remember(attributes_of(value), name, depth)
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

    def new_tensors(self) -> dict[str, list[torch.Tensor]]:
        """Those that have been put where no tensor was, by their place."""
        found: dict[str, list[torch.Tensor]] = {}
        for name, value in self._new_values():
            if tensors := _tensors_in(value):
                found.setdefault(name, []).extend(tensors)
        return found

    def _new_values(self) -> Iterator[tuple[str, Any]]:
        for container in filter(None, self._empty):
            items = container.values() if isinstance(container, TABLES) else container
            yield from (("a container of the model", item) for item in items)
        for container, before, name in self._changed():
            if isinstance(container, TABLES):
                for key, value in container.items():
                    if value is not before.get(key) and _has_more_tensors(value, before.get(key)):
                        yield f"'{f'{name}.{key}'.lstrip('.')}'", value
            elif not isinstance(container, np.ndarray) and _has_more_tensors(list(container), before):
                known = set(map(id, before))
                yield from ((f"'{name.lstrip('.')}'", item) for item in container if id(item) not in known)

    def restore(self) -> list[str]:
        """Returns the names of the numbers, strings and arrays that had changed."""
        counters: list[str] = []
        for container in filter(None, self._empty):
            container.clear()
        for container, before, name in self._changed():
            if isinstance(container, np.ndarray):
                container[...] = before
                counters.append(name)
                continue
            if isinstance(container, TABLES):
                counters += [
                    f"{name}.{key}" for key, old in before.items() if _values_differ(old, container.get(key))
                ]
            elif _values_differ(before, list(container)):
                counters.append(name)
            container.clear()
            (container.update if isinstance(container, (*TABLES, set)) else container.extend)(before)
        return [name.lstrip(".") for name in counters]


def _is_unchanged(container: Any, before: Any) -> bool:
    if isinstance(container, np.ndarray):
        return container.shape != before.shape or container.tobytes() == before.tobytes()
    if len(container) != len(before):
        return False
    if isinstance(container, TABLES) and not all(map(operator.is_, container.values(), before.values())):
        return False
    return all(map(operator.is_, container, before))


def _leaves(value: Any, depth: int = 0) -> list[Any]:
    if is_plain_object(value):
        value = attributes_of(value)
    if not isinstance(value, (*_CONTAINERS, tuple)) or depth > MAX_ATTRIBUTE_DEPTH:
        return [value]
    items = value.values() if isinstance(value, TABLES) else value
    return [leaf for item in items for leaf in _leaves(item, depth + 1)]


def _tensors_in(value: Any) -> list[torch.Tensor]:
    return [leaf for leaf in _leaves(value) if isinstance(leaf, torch.Tensor)]


def _has_more_tensors(now: Any, before: Any) -> bool:
    return len(_tensors_in(now)) > len(_tensors_in(before))


def _values_differ(before: Any, now: Any) -> bool:
    """In their numbers and strings. A value that became a tensor counts among the new tensors instead."""
    if now is before or _has_more_tensors(now, before):
        return False
    old, new = (
        [leaf for leaf in _leaves(each) if isinstance(leaf, _PYTHON_VALUES)] for each in (before, now)
    )
    return old != new


@contextmanager
def attributes_restored(modules: Iterable[tuple[str, nn.Module]]) -> Iterator[Snapshot]:
    """The contents of tensors are the caller's concern. A changed Python value gets a warning."""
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


def warn_of_new_tensors(places: Iterable[str]) -> None:
    warn_of_python_state(f"keeps a new tensor in {', '.join(list(places)[:5])}")


@contextmanager
def inputs_watched(args: Sequence[Any], kwargs: Mapping[str, Any]) -> Iterator[None]:
    """A program writes its input tensors, but never the lists and dicts in which they came."""
    before = _leaves([args, kwargs])
    yield
    if not _is_unchanged(_leaves([args, kwargs]), before):
        warn(
            "forward changes a list, dict or object among its inputs, and the program leaves the caller's "
            "as it is; return what the caller needs, or write the tensors in place"
        )
