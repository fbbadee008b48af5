"""Turns each `self.state = new` of a forward that has just run into a write, where one can stand for it."""

from __future__ import annotations

import collections
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import torch

from ....analysis.manager import Analyses
from ....core.document import Document
from ....core.errors import Diagnostic, ScopeIRError
from ....core.xdsl_private import nested_ops, operands_of
from ....dialects.effects import effects_of
from ....dialects.model.declarations import GetOp
from ....dialects.structure import entry_function
from ....runtime.torch_private import storage_id
from ....runtime.trees import put_together, take_apart
from ..trace.torch_private import function_modes_off
from .model_state import StateEntry, tensor_identity


class Route:
    """What a route knows about the tensors that it has given the model. These answers hold for torch.export."""

    returns_caches = False

    def has_used(self, tensor: torch.Tensor) -> bool | None:
        """Whether an op has read this tensor of the model; None if there is no telling."""
        return None

    def memory_of(self, tensor: torch.Tensor) -> Hashable:
        return _memory(tensor)

    def write_back(self, pairs: Sequence[tuple[torch.Tensor, torch.Tensor]], outputs: Any) -> Any:
        """`old.copy_(new)` for all pairs at once. Returns the outputs, with a copy of any that would change."""
        if not pairs:
            return outputs
        overwritten = {self.memory_of(old) for old, _ in pairs}

        def preserved(value: Any) -> Any:
            return (
                value.clone()
                if isinstance(value, torch.Tensor) and self.memory_of(value) in overwritten
                else value
            )

        leaves: list[Any] = []
        outputs = put_together(take_apart(outputs, leaves, "the output"), iter(list(map(preserved, leaves))))
        for old, new in {id(old): (old, preserved(new)) for old, new in pairs}.values():
            old.copy_(new)
        return outputs


class _Assignment(NamedTuple):
    entry: StateEntry
    old: torch.Tensor
    new: Any

    @property
    def fits(self) -> bool:
        return isinstance(self.new, torch.Tensor) and (self.old.shape, self.old.dtype) == (
            self.new.shape,
            self.new.dtype,
        )


class Assignments:
    """One that no write can stand for stays a change of Python state, which is refused if a later call reads it."""

    def __init__(self, state: Sequence[StateEntry]) -> None:
        self._state = state
        self._places: list[tuple[StateEntry, torch.Tensor]] = []
        self._obstacles: list[str] = []
        self._assigned: set[str] = set()
        self._aliased: set[tuple[str, str]] = set()

    def start(self) -> None:
        """Under torch.export, the places hold fake tensors by now."""
        values = [(entry, entry.current_value()) for entry in self._state if entry.holder is not None]
        self._places = [(entry, value) for entry, value in values if isinstance(value, torch.Tensor)]

    def in_place(self) -> list[tuple[StateEntry, torch.Tensor]]:
        return [(entry, old) for entry, old in self._places if entry.current_value() is old]

    def write_back(self, places: list[tuple[StateEntry, torch.Tensor]], outputs: Any, route: Route) -> Any:
        """`places` are those that held their own tensor before the call. They get it back once it is written."""
        found = [
            _Assignment(entry, old, new) for entry, old in places if (new := entry.current_value()) is not old
        ]
        if found:
            with function_modes_off():
                found = self._followed(found, outputs, route)
        outputs = route.write_back([(old, new) for _, old, new in found], outputs)
        for entry, old, _ in found:
            entry.assign(old)
        return outputs

    def _followed(self, found: list[_Assignment], outputs: Any, route: Route) -> list[_Assignment]:
        leaves = [new for _, _, new in found]
        take_apart(outputs, leaves, "the output")
        passed_on = set(map(id, leaves))

        def is_used(tensor: torch.Tensor) -> bool | None:
            return id(tensor) in passed_on or route.has_used(tensor)

        assigned = {entry.name for entry, _, _ in found}
        others = [(entry, old) for entry, old in self._places if entry.name not in assigned]
        kept = {
            _memory(e.value): e.name for e, old in others if e.kind != "constant" or is_used(old) is not False
        }
        first: dict[Hashable, _Assignment] = {}
        followed = []
        for assignment in found:
            entry, old, new = assignment
            twin = first.setdefault(tensor_identity(entry.value), assignment)
            sharer = kept.get(_memory(entry.value)) if twin.new is new else twin.entry.name
            # An attribute that is set before it is read, as weight_norm's is, is only a variable.
            if is_used(old) is False and (entry.kind == "constant" or not assignment.fits):
                continue
            if assignment.fits and sharer is None:
                followed.append(assignment)
                continue
            self._obstacles.append(_why_no_write(entry.name, sharer if assignment.fits else None))
            if route.has_used(old) and (assignment.fits or entry.kind != "constant"):
                raise ScopeIRError(self._obstacles[-1])
        owners = {route.memory_of(old): entry.name for entry, old in others if is_used(old) is not False}
        for entry, _, new in followed:
            if (owner := owners.setdefault(route.memory_of(new), entry.name)) != entry.name:
                self._aliased.add((entry.name, owner))
            self._assigned.add(entry.name)
        return followed

    def explain(self, error: ScopeIRError) -> ScopeIRError:
        """The refusal of a later call, with its cause if that is an assignment."""
        fault = error.diagnostics[0]
        return (
            ScopeIRError(Diagnostic(self._obstacles[0], fault.position, fault.notes[-1:]))
            if self._obstacles
            else error
        )

    def check_aliases(self, document: Document) -> None:
        """The program keeps a copy where the model keeps an alias, so neither may be written in place."""
        if not self._aliased:
            return
        function = entry_function(document.module)
        memory = Analyses(function).aliases.representative
        ops = nested_ops(function)
        writes = collections.Counter(
            memory(operands_of(op)[index]) for op in ops for index in effects_of(op).writes
        )
        reads = [op for op in ops if isinstance(op, GetOp)]
        written = {op.symbol for op in reads if writes[memory(op.results[0])] > (op.symbol in self._assigned)}
        for name, owner in sorted(self._aliased):
            if name in written or owner in written:
                raise ScopeIRError(
                    f"forward makes '{name}' share memory with '{owner}', and writes one of them in place, "
                    "which a program cannot follow; assign a clone()"
                )


def _why_no_write(name: str, sharer: str | None) -> str:
    if sharer is None:
        return (
            f"forward reads '{name}' and assigns it a value of another shape or type, so later calls "
            "would differ from the first; give it its final shape beforehand, or pass it as an input and return it"
        )
    return (
        f"forward assigns '{name}', which until then shares memory with '{sharer}', so later "
        "calls would differ from the first; give it a clone() beforehand"
    )


def _memory(value: torch.Tensor) -> int:
    return storage_id(value) if value.layout is torch.strided else id(value)
