"""The modules and the state of a live model, found without running it."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import nn

from ...core.errors import ScopeIRError
from ...dialects.builder import ProgramBuilder
from ...dialects.model.placement import CONTIGUOUS, Placement, place
from ...dialects.structure import ENTRY
from ...runtime.torch_private import (
    own_buffers,
    own_children,
    own_parameters,
    storage_id,
    transient_buffer_names,
)
from ...runtime.values import WeightMaker, observe, type_of

_MODULE_INTERNALS = frozenset(vars(nn.Module()))
_MAX_CONTAINER_DEPTH = 4


class StateEntry(NamedTuple):
    name: str
    kind: str
    value: Any
    """A tensor or a script object."""
    holder: Any = None
    """The dict or list that holds it, so that `holder[key]` is its current value."""
    key: Any = None


def module_paths(model: nn.Module) -> list[tuple[str, nn.Module]]:
    """Every path, so a shared module comes once for each. A module that contains itself is not followed."""
    found: list[tuple[str, nn.Module]] = []

    def visit(path: str, module: nn.Module, ancestors: tuple[int, ...]) -> None:
        found.append((path, module))
        for name, child in own_children(module).items():
            if child is not None and id(child) not in ancestors:
                visit(f"{path}.{name}" if path else name, child, (*ancestors, id(child)))

    visit("", model, (id(model),))
    return found


def plain_attributes(module: nn.Module) -> Iterator[tuple[str, Any]]:
    return ((name, value) for name, value in vars(module).items() if name not in _MODULE_INTERNALS)


def model_state(modules: Iterable[tuple[str, nn.Module]]) -> list[StateEntry]:
    """Parameters and buffers in state_dict order; tensors and objects in plain attributes as constants."""
    entries: list[StateEntry] = []

    def add_constants(name: str, holder: Any, key: Any, depth: int) -> None:
        value = holder[key]
        if isinstance(value, torch.Tensor | torch.ScriptObject):
            entries.append(StateEntry(name, "constant", value, holder, key))
        elif isinstance(value, list | tuple | dict) and depth < _MAX_CONTAINER_DEPTH:
            for inner in value if isinstance(value, dict) else range(len(value)):
                add_constants(f"{name}.{inner}", value, inner, depth + 1)

    for path, module in modules:
        prefix = f"{path}." if path else ""
        for key, tensor in own_parameters(module).items():
            if tensor is not None:
                entries.append(StateEntry(prefix + key, "parameter", tensor, own_parameters(module), key))
        for key, tensor in own_buffers(module).items():
            if tensor is not None:
                kind = "transient" if key in transient_buffer_names(module) else "buffer"
                entries.append(StateEntry(prefix + key, kind, tensor, own_buffers(module), key))
        for key, value in plain_attributes(module):
            if not isinstance(value, int | float | str | None):
                add_constants(prefix + key, vars(module), key, 0)
    for entry in entries:
        if isinstance(entry.value, torch.Tensor) and nn.parameter.is_lazy(entry.value):
            raise ScopeIRError(
                f"'{entry.name}' is not initialized yet; call the model once before capturing it"
            )
    return entries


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


def declare_state(
    builder: ProgramBuilder, entries: Sequence[StateEntry], inputs: Sequence[tuple[str, Any]]
) -> list[Placement]:
    """Declare the entries, tying repeats of one tensor to its first name. Returns each input's placement."""
    first_names: dict[Any, str] = {}
    tied_to: dict[str, str] = {}
    observed = []
    for entry in entries:
        if entry.name == ENTRY:
            raise ScopeIRError(f"a tensor cannot be named '{ENTRY}'; rename it")
        type_of(entry.value)
        if (first := first_names.setdefault(tensor_identity(entry.value), entry.name)) != entry.name:
            tied_to[entry.name] = first
        elif isinstance(entry.value, torch.Tensor):
            observed.append(observe(entry.name, entry.value))
    tensor_inputs = [observe(name, value) for name, value in inputs if isinstance(value, torch.Tensor)]
    placements = place([*observed, *tensor_inputs])
    by_name = {found.name: placement for found, placement in zip(observed, placements)}

    maker = WeightMaker()
    for name, kind, value, *_ in entries:
        is_tensor = isinstance(value, torch.Tensor)
        weight = maker.weight(value) if is_tensor else None
        builder.declare_param(
            name, type_of(value), weight, kind, by_name.get(name, CONTIGUOUS), tied_to.get(name)
        )
        if not is_tensor:
            builder.weights.objects[name] = value
        elif weight is None:
            builder.weights.why_empty = "the model was captured on the meta device, without weights"
    remaining = iter(placements[len(observed) :])
    return [next(remaining) if isinstance(value, torch.Tensor) else CONTIGUOUS for _, value in inputs]
