"""The real tensors that a traced model reads: its state, and whatever it finds or makes from data."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import torch
from xdsl.ir import SSAValue

from ....core.xdsl_private import insert_op
from ....dialects.builder import ProgramBuilder
from ....dialects.model.declarations import GetOp
from ....dialects.model.placement import Placement
from ....runtime.values import observe, type_of
from ..live.model_state import StateEntry, describe_state, tensor_identity
from ..records.state_records import declare_records


class StateReads:
    """Reads come first and declarations last, since only then are all tensors and their aliases known."""

    def __init__(self, builder: ProgramBuilder, state: Sequence[StateEntry]) -> None:
        self._builder = builder
        self.state = state
        self._by_id = {id(entry.value): entry for entry in reversed(state) if entry.kind == "constant"}
        self._by_identity: dict[Hashable, StateEntry] = {}
        for entry in state:
            if entry.kind != "constant":
                self._by_id[id(entry.value)] = self._by_identity.setdefault(
                    tensor_identity(entry.value), entry
                )
        self._names = {entry.name for entry in state}
        self._values: dict[str, SSAValue] = {}
        self.lifted: list[StateEntry] = []
        """The tensors that are no attribute of the model."""
        self.has_globals = False
        """Some of them existed before forward ran."""
        self.sources: dict[SSAValue, Any] = {}

    def read(self, value: Any, name: str | None = None) -> SSAValue:
        """The SSA value of a tensor or an object. `name` is for one that is not the model's."""
        entry = self._by_id.get(id(value))
        if entry is None or entry.kind == "constant":
            entry = (
                self._by_identity.get(identity := tensor_identity(value)) or entry or self._lift(value, name)
            )
            self._by_identity[identity] = entry
        if entry.name not in self._values:
            op = GetOp.read(entry.name, type_of(value))
            insert_op(op, self._builder.body)
            self._values[entry.name] = op.results[0]
            self.sources[op.results[0]] = value
        return self._values[entry.name]

    def is_state(self, value: Any) -> bool:
        return id(value) in self._by_id

    def _lift(self, value: Any, name: str | None) -> StateEntry:
        kind = "tensor" if isinstance(value, torch.Tensor) else "object"
        name = name or f"lifted_{kind}_{len(self.lifted)}"
        while name in self._names:
            name += "_"
        self._names.add(name)
        self.lifted.append(StateEntry(name, "constant", value))
        return self.lifted[-1]

    def declare(self, inputs: Sequence[tuple[str, Any]]) -> list[Placement]:
        """Declare parameters, buffers and the constants that were read. Returns the inputs' placements."""
        entries = [entry for entry in self.state if entry.kind != "constant" or entry.name in self._values]
        observed = [
            observe(name, value) if isinstance(value, torch.Tensor) else None for name, value in inputs
        ]
        return declare_records(self._builder, describe_state([*entries, *self.lifted]), observed)
