"""Finds each `self.state = new` of a forward that has just run, and turns it into a write."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import torch

from ....core.errors import ScopeIRError
from ....runtime.torch_private import pytree, storage_id
from ..trace.torch_private import function_modes_off
from .model_state import StateEntry, tensor_identity


class Assignment(NamedTuple):
    entry: StateEntry
    old: torch.Tensor
    new: Any

    @property
    def fits(self) -> bool:
        old, new = self.old, self.new
        are_tensors = isinstance(old, torch.Tensor) and isinstance(new, torch.Tensor)
        return are_tensors and (old.shape, old.dtype) == (new.shape, new.dtype)


def find_assignments(entries: Sequence[StateEntry], before: Sequence[Any]) -> list[Assignment]:
    return [
        Assignment(entry, old, new)
        for entry, old in zip(entries, before)
        if isinstance(old, torch.Tensor) and (new := entry.current_value()) is not old
    ]


def obstacles(found: Sequence[Assignment], others: Sequence[tuple[str, Any]]) -> dict[str, ScopeIRError]:
    """Why a write cannot stand for an assignment, by name. `others` is the state that stays in its place."""
    errors: dict[str, ScopeIRError] = {}
    with function_modes_off():
        kept = {_memory(value): name for name, value in others}
        first: dict[Hashable, Assignment] = {}
        for each in found:
            name, twin = each.entry.name, first.setdefault(tensor_identity(each.old), each)
            sharer = kept.get(_memory(each.old)) if twin.new is each.new else twin.entry.name
            if not each.fits:
                errors[name] = ScopeIRError(
                    f"forward reads '{name}' and assigns it a value of another shape or type, so later calls "
                    "would differ from the first; give it its final shape beforehand, or pass it as an input "
                    "and return it"
                )
            elif sharer is not None:
                errors[name] = errors[sharer] = ScopeIRError(
                    f"forward assigns '{name}', which until then shares memory with '{sharer}', so later "
                    "calls would differ from the first; give it a clone() beforehand"
                )
    return errors


def _memory(value: Any) -> int:
    return (
        storage_id(value) if isinstance(value, torch.Tensor) and value.layout is torch.strided else id(value)
    )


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
