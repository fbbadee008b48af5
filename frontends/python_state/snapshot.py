"""The Python state that a model can reach, saved so that changes can be found and undone."""

from __future__ import annotations

import array
import collections
import copy
import enum
import operator
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from ...core.provenance import join_path
from .draws import is_stream
from .plain_objects import (
    CODE,
    TABLES,
    Variables,
    attributes_of,
    is_library_object,
    is_module,
    is_plain_object,
    reached_by,
)

_NEAR = 5
"""State behind this many objects of installed libraries is always searched."""
_MAX_FAR_ITEMS = 20_000
"""So much is searched beyond them. Through a trainer, a model reaches the whole process."""
_MAX_NAME_LENGTH = 200
_MAX_COMPARED_DEPTH = 12
_SCALARS = frozenset({bool, int, float, str, type(None)})
_SEQUENCES = (list, collections.deque)
_BUFFERS = (bytearray, array.array)
_CONTAINERS = (*TABLES, *_SEQUENCES, set, tuple)
_VALUES = (int, float, complex, str, bytes, *_BUFFERS, np.generic, enum.Enum)
_EMPTY_TYPES = {dict, collections.OrderedDict, set}
_MAX_OUTSIDE_ARRAY_BYTES = 1 << 24
"""A larger array in a global is a data set, not state."""


class Place(NamedTuple):
    name: str
    container: Any
    key: Any


_Reached = tuple[Any, str, int, bool]
"""A value, its name, how many objects of libraries lie between it and a module, and whether it is a module's own."""


class _Saved(NamedTuple):
    container: Any
    contents: Any
    name: str
    is_own: bool
    """It belongs to a module, and not to a closure, a class or the globals."""


class Snapshot:
    """The attributes of some modules, the variables that their code names, and what those hold.

    The contents of tensors are the caller's concern.
    """

    def __init__(self, modules: Iterable[tuple[str, Any]], tensor_class: type) -> None:
        modules = list(modules)
        self._tensor_class = tensor_class
        self._saved: list[_Saved] = []
        self._empty: list[Any] = []
        """Most containers are a module's tables of hooks, so these get a quicker check."""
        self._far_items = 0
        self._seen = {id(module) for _, module in modules}
        self._code: list[Any] = list({type(module): None for _, module in modules})
        self.streams: list[Place] = []
        """Where the random generators, the clocks and the iterators are, which cannot be put back."""
        self._walk([(path, vars(module)) for path, module in modules], is_own=True)
        searched = set()
        for code in self._code:  # It grows on the way.
            if id(code) not in searched:
                searched.add(id(code))
                self._walk(reached_by(code), is_own=False)

    def _walk(self, roots: Iterable[tuple[str, Any]], is_own: bool) -> None:
        """Breadth first, so that each value has its shortest name."""
        pending = [(value, name, 0, is_own) for name, value in roots]
        for reached in pending:  # It grows on the way.
            value = reached[0]
            if id(value) not in self._seen:
                is_container = isinstance(value, _CONTAINERS)
                pending += self._open_container(*reached) if is_container else self._open_object(*reached)

    def _open_container(self, container: Any, name: str, depth: int, is_own: bool) -> list[_Reached]:
        if depth > _NEAR:
            if self._far_items + len(container) > _MAX_FAR_ITEMS:
                return []
            self._far_items += len(container)
        if len(name) > _MAX_NAME_LENGTH:  # Or the names along a chain would take quadratic memory.
            name = f"{name[: _MAX_NAME_LENGTH // 2]}...{len(self._saved)}"
        self._seen.add(id(container))  # Something else holds each tuple, so its id stays its own.
        if not isinstance(container, tuple):
            self._saved.append(_Saved(container, _contents(container), name, is_own))
        is_subclass = type(container) not in _CONTAINERS and is_plain_object(container)
        inner = [(attributes_of(container), name, depth, is_own)] if is_subclass else []
        for key, item in container.items() if isinstance(container, TABLES) else enumerate(container):
            kind = type(item)
            if kind in _EMPTY_TYPES and not item and is_own:
                self._empty.append(item)
            elif not (
                kind in _SCALARS
                or id(item) in self._seen
                or isinstance(item, self._tensor_class)
                or is_scalar(item)
            ):
                inner.append((item, join_path(name, key), depth, is_own))
                if kind is not dict and is_stream(item) and not isinstance(container, tuple | set):
                    self.streams.append(Place(inner[-1][1], container, key))
        return inner

    def _open_object(self, value: Any, name: str, depth: int, is_own: bool) -> list[_Reached]:
        if isinstance(value, np.ndarray):
            is_state = (is_own and depth <= _NEAR) or value.nbytes <= _MAX_OUTSIDE_ARRAY_BYTES
            if is_state and value.flags.writeable and not isinstance(value, np.memmap):
                self._saved.append(_Saved(value, _contents(value), name, is_own))
        elif isinstance(value, _BUFFERS):
            self._saved.append(_Saved(value, _contents(value), name, is_own))
        elif isinstance(value, CODE) and not is_stream(value):
            self._code.append(value)
        elif is_module(value) or (is_plain_object(value) and not is_stream(value)):
            self._seen.add(id(value))
            self._code.append(type(value))
            if is_module(value):
                depth, is_own = 0, True
            elif is_library_object(value):
                depth += 1
            tables = attributes_of(value), getattr(value, "__dict__", ())  # They differ if it has slots.
            return [(table, name, depth, is_own) for table in tables]
        return []

    def is_intact(self) -> bool:
        return not self._changed()

    def _changed(self) -> list[_Saved]:
        filled = [_Saved(container, {}, "", True) for container in filter(None, self._empty)]
        return filled + [saved for saved in self._saved if not _is_identical(saved.container, saved.contents)]

    def changes(self) -> list[Place]:
        """The places that hold something else now. A container that grew counts at each place that holds it."""
        places: list[Place] = []
        whole: dict[int, Any] = {}
        changed = self._changed()
        holders = list(self._places_of({id(saved.container) for saved in changed})) if changed else []
        held = {id(place.container[place.key]) for place in holders}
        for container, before, name, _ in changed:
            if isinstance(container, TABLES) and (
                container.keys() == before.keys() or id(container) not in held
            ):
                keys = [
                    key
                    for key in before | dict(container)
                    if not is_equal(before.get(key), container.get(key))
                ]
                keys += (before.keys() ^ container.keys()).difference(keys)
                places += [Place(join_path(name, key), container, key) for key in keys]
            elif not is_equal(before, _contents(container)):
                whole[id(container)] = Place(name, None, None)
        places += [place for place in holders if id(place.container[place.key]) in whole]
        return places + [place for identity, place in whole.items() if identity not in held]

    def _places_of(self, identities: set[int]) -> Iterator[Place]:
        for container, _, name, _ in self._saved:
            if isinstance(container, (*TABLES, *_SEQUENCES)):
                for key, item in container.items() if isinstance(container, TABLES) else enumerate(container):
                    if id(item) in identities:
                        yield Place(join_path(name, key), container, key)

    def tensors_outside(self) -> list[Place]:
        """The places in closures, globals and classes that hold a tensor."""
        outside = [
            saved.contents
            for saved in self._saved
            if not saved.is_own and type(saved.contents) in (dict, list)
        ]
        items = (
            item
            for contents in outside
            for item in (contents.values() if type(contents) is dict else contents)
        )
        return list(self._places_of({id(item) for item in items if isinstance(item, self._tensor_class)}))

    def restore(self) -> Callable[[], None]:
        """Returns a function that makes the changes outside the modules again."""
        changed = self._changed()
        outside = [(saved.container, _contents(saved.container)) for saved in changed if not saved.is_own]
        _refill([saved[:2] for saved in changed])
        return lambda: _refill(outside)


@contextmanager
def attributes_restored(modules: Iterable[tuple[str, Any]], tensor_class: type) -> Iterator[None]:
    snapshot = Snapshot(modules, tensor_class)
    try:
        yield
    finally:
        snapshot.restore()()


def is_scalar(value: Any) -> bool:
    """Or a tuple of scalars, such as a layer's strides."""
    return type(value) in _SCALARS or (type(value) is tuple and _SCALARS.issuperset(map(type, value)))


def _contents(container: Any) -> Any:
    if isinstance(container, TABLES):
        return dict(container)
    return copy.copy(container) if isinstance(container, (np.ndarray, *_BUFFERS)) else list(container)


def _refill(pairs: list[tuple[Any, Any]]) -> None:
    for container, contents in pairs:
        if isinstance(container, np.ndarray):
            container[...] = contents
        elif isinstance(container, _BUFFERS):
            container[:] = contents
        elif isinstance(container, TABLES):
            # Emptied only to restore the order, since another thread may be reading.
            is_in_order = type(container) is Variables or list(container)[: len(contents)] == list(contents)
            for key in container.keys() - (contents.keys() if is_in_order else ()):
                del container[key]
            for key, value in contents.items():
                if key not in container or container[key] is not value:
                    container[key] = value
        else:
            container.clear()
            (container.update if isinstance(container, set) else container.extend)(contents)


def _is_identical(container: Any, before: Any) -> bool:
    if type(before) is dict or type(before) is list:
        return (
            len(container) == len(before)
            and all(map(operator.is_, container, before))
            and (type(before) is not dict or all(map(operator.is_, container.values(), before.values())))
        )
    if isinstance(container, np.ndarray):
        return container.shape != before.shape or container.tobytes() == before.tobytes()
    return container == before


def is_equal(old: Any, new: Any, depth: int = 0) -> bool:
    """By value, down to tensors and other objects, which must be the very same."""
    if old is new or type(old) is not type(new) or depth > _MAX_COMPARED_DEPTH:
        return old is new
    if is_plain_object(old):
        old, new = attributes_of(old), attributes_of(new)
    if isinstance(old, TABLES):
        return list(old) == list(new) and all(is_equal(old[key], new[key], depth + 1) for key in old)
    if isinstance(old, (*_SEQUENCES, tuple, set)):
        return len(old) == len(new) and all(is_equal(*pair, depth + 1) for pair in zip(old, new))
    if isinstance(old, np.ndarray):
        return (old.shape, old.dtype, old.tobytes()) == (new.shape, new.dtype, new.tobytes())
    is_value = isinstance(old, _VALUES) or type(old).__name__ in ("dtype", "device")
    return is_value and repr(old) == repr(new)
