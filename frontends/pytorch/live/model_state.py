"""The modules and the state of a live model, found without running it."""

from __future__ import annotations

import collections
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import nn

from ....core.errors import ScopeIRError
from ....core.provenance import join_path
from ....runtime.torch_private import (
    own_buffers,
    own_children,
    own_parameters,
    storage_id,
    transient_buffer_names,
)
from ....runtime.values import WeightMaker, observe, type_of
from ...python_state.plain_objects import TABLES, attributes_of, is_plain_object
from ...python_state.snapshot import is_scalar
from ..records.state_records import StateRecord

_MODULE_INTERNALS = frozenset(vars(nn.Module()))
_MAX_NAMED_DEPTH = 4
"""A tensor that lies deeper in an attribute is read as a global one is."""


class StateEntry(NamedTuple):
    name: str
    kind: str
    value: Any
    """A tensor or a script object."""
    holder: Any = None
    """A table of the module's own, which stays when `forward` replaces a container inside it."""
    keys: tuple[Any, ...] = ()
    """The way from the holder to the value."""

    def current_value(self) -> Any:
        """What its place holds now; None if the place is gone."""
        first = self.keys[0]
        value = self.holder[first] if first in self.holder else None  # noqa: SIM401  # A script module's has no get.
        for key in self.keys[1:]:
            items = _items_of(value)
            is_there = key in items if isinstance(items, TABLES) else key in range(len(items))
            value = items[key] if is_there else None
        return value

    def assign(self, value: Any) -> None:
        """Put another value in its place. The tuples on the way are made anew."""

        def replaced(container: Any, keys: tuple[Any, ...]) -> Any:
            if not keys:
                return value
            items = list(container) if isinstance(container, tuple) else _items_of(container)
            items[keys[0]] = replaced(items[keys[0]], keys[1:])
            if isinstance(container, tuple):
                return getattr(container, "_make", type(container))(items)
            return container

        replaced(self.holder, self.keys)


def _items_of(value: Any) -> Any:
    """What a container or a plain object holds, to be indexed; nothing for any other value."""
    if isinstance(value, (*TABLES, list, tuple, collections.deque)):
        return value
    return attributes_of(value) if is_plain_object(value) else ()


def module_paths(model: nn.Module) -> list[tuple[str, nn.Module]]:
    """Every path, so a shared module comes once for each. A module that contains itself is not followed."""
    found: list[tuple[str, nn.Module]] = []

    def visit(path: str, module: nn.Module, ancestors: tuple[int, ...]) -> None:
        found.append((path, module))
        for name, child in own_children(module).items():
            if child is not None and id(child) not in ancestors:
                visit(join_path(path, name), child, (*ancestors, id(child)))

    visit("", model, (id(model),))
    return found


def model_state(modules: Iterable[tuple[str, nn.Module]]) -> list[StateEntry]:
    """Parameters and buffers in state_dict order; tensors and objects in plain attributes as constants."""
    entries: list[StateEntry] = []
    seen_objects: set[int] = set()
    for path, module in modules:
        prefix = f"{path}." if path else ""
        for key, tensor in own_parameters(module).items():
            if tensor is not None:
                entries.append(StateEntry(prefix + key, "parameter", tensor, own_parameters(module), (key,)))
        for key, tensor in own_buffers(module).items():
            if tensor is not None:
                kind = "transient" if key in transient_buffer_names(module) else "buffer"
                entries.append(StateEntry(prefix + key, kind, tensor, own_buffers(module), (key,)))
        if isinstance(module, torch.jit.ScriptModule):
            continue
        has_extra_state = type(module).get_extra_state is not nn.Module.get_extra_state
        if has_extra_state and isinstance(extra := module.get_extra_state(), torch.Tensor):
            entries.append(StateEntry(f"{prefix}_extra_state", "buffer", extra))
        for key, value in vars(module).items():
            if key not in _MODULE_INTERNALS and not is_scalar(value):
                entries += constants_in(prefix + key, value, vars(module), (key,), seen_objects)
    for entry in entries:
        if isinstance(entry.value, torch.Tensor) and nn.parameter.is_lazy(entry.value):
            raise ScopeIRError(
                f"'{entry.name}' is not initialized yet; call the model once before capturing it"
            )
    return entries


def constants_in(
    name: str, value: Any, holder: Any, keys: tuple[Any, ...], seen: set[int]
) -> Iterator[StateEntry]:
    """The tensors and script objects in an attribute. `seen` has the plain objects that were searched already."""
    if isinstance(value, (torch.Tensor, torch.ScriptObject)):
        yield StateEntry(name, "constant", value, holder, keys)
        return
    items = _items_of(value)
    if not items or len(keys) > _MAX_NAMED_DEPTH or id(value) in seen:
        return
    if items is not value:
        seen.add(id(value))
    for key, item in items.items() if isinstance(items, TABLES) else enumerate(items):
        if not is_scalar(item):
            yield from constants_in(f"{name}.{key}", item, holder, (*keys, key), seen)


def tensor_identity(value: Any) -> Hashable:
    """Equal for two tensors that are the same view of the same memory."""
    if not isinstance(value, torch.Tensor) or value.layout is not torch.strided or value.numel() == 0:
        return id(value)
    return (
        storage_id(value),
        value.shape,
        value.stride(),
        value.storage_offset(),
        value.dtype,
        value.is_conj(),
    )


def describe_state(entries: Sequence[StateEntry]) -> list[StateRecord]:
    maker = WeightMaker()

    def record(name: str, kind: str, value: Any) -> StateRecord:
        if not isinstance(value, torch.Tensor):
            return StateRecord(name, kind, type_of(value), id(value), live_object=value)
        weight = maker.weight(value, may_grow=kind != "parameter")
        return StateRecord(name, kind, type_of(value), tensor_identity(value), observe(name, value), weight)

    return [record(entry.name, entry.kind, entry.value) for entry in entries]
