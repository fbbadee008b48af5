"""Turns calls that reach torch's dispatcher into ops, and answers them with stand-ins: tensors without data.

The tracer of models and the recorder of templates each add their own rules of what to record.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from xdsl.dialects.builtin import LocationAttr
from xdsl.ir import Attribute, SSAValue

from ..core.xdsl_private import UNKNOWN_LOCATION, insert_op
from ..dialects.aten.ops import AtenOp, op_class
from ..dialects.aten.size_values import SizeValues
from ..dialects.builder import ProgramBuilder
from ..runtime.inference import KernelCall, Outcome, TensorMeta, TensorResult, map_nested
from ..runtime.inference.calls import bind_torch_call
from ..runtime.inference.torch_private import modes_off
from ..runtime.symbolic import SizeContext, unwrap
from ..runtime.torch_private import DispatchMode, OpOverload

SLOT = "_scopeir_slot"
"""The attribute in which a stand-in holds its TensorSlot."""


@dataclass(slots=True, eq=False)
class TracedMemory:
    """A storage. Tensors alias exactly when they have the same one."""

    is_constant: bool = False
    """Its contents follow from literals and sizes alone."""
    depends_on_sizes: bool = False
    """Some of those sizes are dynamic."""
    last_write: int = -1
    """The position of the last op that wrote it."""

    def mix_in(self, other: TracedMemory) -> None:
        self.is_constant &= other.is_constant
        self.depends_on_sizes |= other.depends_on_sizes

    @property
    def is_fixed(self) -> bool:
        """Its contents are the same on every call."""
        return self.is_constant and not self.depends_on_sizes


@dataclass(slots=True, eq=False)
class TensorSlot:
    """What a recorder knows about a tensor object."""

    recorder: OpRecorder
    value: SSAValue
    geometry: TensorMeta
    memory: TracedMemory


def stand_in_slot(value: Any) -> TensorSlot | None:
    """None for anything but a stand-in."""
    return value.__dict__.get(SLOT) if type(value) is torch.Tensor else None


class BoundCall(NamedTuple):
    call: KernelCall
    operands: list[Any]
    """The tensors, numbers and objects themselves, in the order of the op's operands."""
    order: list[int]
    """The position of each in the Python call."""


class OpRecorder(DispatchMode):
    """A subclass takes each call in `__torch_dispatch__`, and then uses `bind`, `append` and `results`."""

    def __init__(
        self,
        builder: ProgramBuilder,
        sizes: SizeContext,
        locate: Callable[[], LocationAttr] = lambda: UNKNOWN_LOCATION,
    ) -> None:
        super().__init__()
        self.builder = builder
        self.sizes = sizes
        self.locate = locate
        self.size_values = SizeValues(lambda kind, args, result: self.emit(kind, result, *args))
        self.memories: dict[SSAValue, TracedMemory] = {}
        self.real_slots: dict[int, tuple[torch.Tensor, TensorSlot]] = {}
        """By the id of each tensor that is no stand-in. Holding the tensor keeps its id unique."""

    def read_real(self, tensor: torch.Tensor) -> TensorSlot:
        """At the first use of a tensor that the recorder has not made. It must put the slot in `real_slots`."""
        raise NotImplementedError

    def make_tensor(self, slot: TensorSlot) -> torch.Tensor:
        """A tensor without data, with the slot's geometry."""
        raise NotImplementedError

    def slot_of(self, tensor: torch.Tensor) -> TensorSlot:
        if (slot := tensor.__dict__.get(SLOT)) is not None and slot.recorder is self:
            return slot
        known = self.real_slots.get(id(tensor))
        return self.read_real(tensor) if known is None else known[1]

    def geometry_of(self, tensor: torch.Tensor) -> TensorMeta:
        """What inference is told of an operand."""
        return self.slot_of(tensor).geometry

    def stand_in(self, value: SSAValue, geometry: TensorMeta, memory: TracedMemory) -> torch.Tensor:
        self.memories[value] = memory
        tensor = self.make_tensor(slot := TensorSlot(self, value, geometry, memory))
        setattr(tensor, SLOT, slot)
        return tensor

    def number(self, value: SSAValue, number: Any) -> Any:
        """The Python number, symbolic or plain, that stands for a value."""
        self.size_values.note_number(value, number)
        return self.sizes.wrap(self.sizes.facts.simplify(number))

    def emit(self, kind: str, result: Attribute, *args: Any, **kwargs: Any) -> SSAValue:
        """An op that no call has asked for."""
        self.builder.location = self.locate()
        return self.builder.call(op_class(kind), args, kwargs, [result]).results[0]

    def bind(self, operator: OpOverload, args: Any, kwargs: Any) -> BoundCall:
        kind, binding, values, order = bind_torch_call(operator, args, kwargs)
        operands = [values[position] for position in order]
        described = [
            self.geometry_of(item) if isinstance(item, torch.Tensor) else unwrap(item) for item in operands
        ]
        return BoundCall(KernelCall(kind, binding, tuple(described)), operands, order)

    def append(
        self,
        call: KernelCall,
        values: Sequence[SSAValue],
        outcome: Outcome,
        types: Sequence[Attribute],
        location: LocationAttr,
    ) -> AtenOp:
        """Add the op of a call. `types` are the outcome's."""
        if outcome.changed:  # A tensor that is about to change its shape may be the only one with a size.
            for operand in call.operands:
                for size in operand.shape if type(operand) is TensorMeta else ():
                    self.size_values.value_of(size)
        if call.op_class.is_declared:
            self.builder.location = location
            return self.builder.call(call.op_class, (), call.binding.arguments(values), types)
        op = call.op_class.from_binding(call.binding, values, types, location)
        insert_op(op, self.builder.block)
        return op

    def results(self, op: AtenOp, outcome: Outcome, contents: TracedMemory, tensors: Sequence[Any]) -> Any:
        """What the call returns. The outcome gives operands by their position in `tensors`."""
        memories = {
            index: TracedMemory() if change.shares is None else self.slot_of(tensors[change.shares]).memory
            for index, change in outcome.changed.items()
        }
        for index, memory in memories.items():
            self.change(tensors[index], outcome.changed[index].geometry, memory)
        values = iter(op.results)

        def returned(result: Any) -> Any:
            if (value := next(values, None)) is None:
                return result
            if type(result) is TensorResult:
                return self.tensor_result(value, result, copy(contents), tensors)
            return self.number(value, result)

        return map_nested(returned, outcome.returned)

    def tensor_result(
        self, value: SSAValue, result: TensorResult, memory: TracedMemory, tensors: Sequence[Any]
    ) -> torch.Tensor:
        geometry, shares, is_operand = result
        if shares is None:
            return self.stand_in(value, geometry, memory)
        source = self.slot_of(tensors[shares])
        # A view that also depends on another tensor, as `narrow` by one does, has no value among the constants.
        source.memory.mix_in(memory)
        if not is_operand:
            return self.stand_in(value, geometry, source.memory)
        source.value, self.memories[value] = value, source.memory
        return tensors[shares]

    def change(self, tensor: torch.Tensor, geometry: TensorMeta, memory: TracedMemory) -> None:
        """Make a tensor object another view."""
        slot = self.slot_of(tensor)
        is_other, slot.geometry, slot.memory = geometry != slot.geometry, geometry, memory
        if is_other and stand_in_slot(tensor) is not None:
            with modes_off():
                tensor.data = self.make_tensor(slot)
