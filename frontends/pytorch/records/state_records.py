"""Declares a model's state, given as plain records. Imports no torch."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from xdsl.ir import Attribute

from ....core.errors import ScopeIRError
from ....core.weights import Weight
from ....dialects.builder import ProgramBuilder
from ....dialects.model.declarations import PARAM_KINDS
from ....dialects.model.placement import CONTIGUOUS, ObservedTensor, Placement, place
from ....dialects.structure import ENTRY


class StateRecord(NamedTuple):
    """A parameter, a buffer, a constant or an object."""

    name: str
    kind: str
    type: Attribute
    identity: Hashable
    """Equal for two names of one tensor or object."""
    observed: ObservedTensor | None = None
    """None for an object."""
    weight: Weight | None = None
    live_object: Any = None


def in_model_order(state: Sequence[StateRecord], module_paths: Sequence[str]) -> list[StateRecord]:
    """Export lists all parameters and then all buffers; a state_dict goes module by module."""
    modules = {path: index for index, path in enumerate(module_paths)}

    def position(entry: StateRecord) -> tuple[int, ...]:
        owner = modules.get(entry.name.rpartition(".")[0], len(modules))
        return entry.kind in ("transient", "constant"), owner, PARAM_KINDS.index(entry.kind)

    return sorted(state, key=position)


def declare_records(
    builder: ProgramBuilder, state: Sequence[StateRecord], inputs: Sequence[ObservedTensor | None]
) -> list[Placement]:
    """Declare the state, tying repeats of one tensor to its first name. Returns each input's placement."""
    first_names: dict[Hashable, str] = {}
    observed = []
    for entry in state:
        if entry.name == ENTRY:
            raise ScopeIRError(f"a tensor cannot be named '{ENTRY}'; rename it")
        if first_names.setdefault(entry.identity, entry.name) == entry.name and entry.observed is not None:
            observed.append(entry.observed)
    placements = place([*observed, *(example for example in inputs if example is not None)])
    by_name = {found.name: placement for found, placement in zip(observed, placements)}

    for entry in state:
        first = first_names[entry.identity]
        placement = by_name.get(entry.name, CONTIGUOUS)
        tied_to = None if first == entry.name else first
        builder.declare_param(entry.name, entry.type, entry.weight, entry.kind, placement, tied_to)
        if entry.live_object is not None:
            builder.weights.objects[entry.name] = entry.live_object
        elif entry.observed is not None and entry.weight is None:
            builder.weights.why_empty = "the model was captured on the meta device, without weights"
    remaining = iter(placements[len(observed) :])
    return [CONTIGUOUS if example is None else next(remaining) for example in inputs]
