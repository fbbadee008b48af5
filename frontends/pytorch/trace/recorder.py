"""Turns each op that reaches the dispatcher into an op of the IR, and answers it with stand-ins.

No op runs on the model's tensors, so nothing can change them. All but building the op is done once for each
distinct signature: the operator, its constants and its operands' geometries.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, NoReturn

import torch
from xdsl.dialects.builtin import LocationAttr
from xdsl.ir import SSAValue

from ....core.errors import Diagnostic, ScopeIRError, first_line
from ....core.xdsl_private import erase_op, insert_op, operands_of
from ....dialects.aten.ops import AtenOp
from ....dialects.builder import ProgramBuilder
from ....dialects.effects import record_aliasing
from ....runtime.operators import op_class_of
from ....runtime.torch_private import OpOverload, script_class_name, storage_id
from ..errors import located_error
from ..live.model_state import StateEntry
from .autocast import autocast_device_types, hides_casts, is_opaque, may_hide_casts
from .constants import Constants
from .inference import ATTENTION, infer
from .plans import CONSTANTS, Plan, bind_call, plan_call, why_unplanned
from .refusal import TRY_EXPORT, USES_AUTOGRAD, UntraceableError, higher_order
from .samples import Call, Outcome, Result, map_nested, map_results
from .stand_ins import Geometry, Memory, Slot, new_stand_in, stand_in_slot
from .state_reads import StateReads
from .torch_private import (
    SET_DATA,
    DispatchMode,
    attention_settings,
    composite_kernel,
    function_modes_off,
    has_own_rules,
    is_any_autocast_enabled,
    keys_of_the_caller,
    modes_off,
)

_aten = torch.ops.aten
_LIFT, _LIFT_COPY = _aten.lift_fresh.default, _aten.lift_fresh_copy.default
_CONTIGUOUS = _aten.contiguous.default
_VALUE_READS = {_aten.item.default, _aten.is_nonzero.default, _aten.equal.default, _aten.allclose.default}
_PLAIN_KEYS = CONSTANTS - {bool, float, complex}
_AUTOGRAD_OPS = {"_make_dual", "_fw_primal", "_unpack_dual", "_backward"}


class _Traits(NamedTuple):
    may_hide_casts: bool
    is_attention: bool


_PASSED_THROUGH = _Traits(False, False)


class _Foreign(NamedTuple):
    """Memory that a tensor shares with an array."""

    tensor: torch.Tensor
    as_read: torch.Tensor
    memory: Memory
    since: int
    """The position of the last op before it was shared."""
    location: LocationAttr


class Recorder(DispatchMode):
    """`locate` gives each op's location. `TraceSession` runs code under it."""

    def __init__(
        self, builder: ProgramBuilder, state: Sequence[StateEntry], locate: Callable[[], LocationAttr]
    ) -> None:
        super().__init__()
        self.builder = builder
        self.locate = locate
        self.reads = StateReads(builder, state)
        self.refusal: ScopeIRError | None = None
        """The first one, kept because the model may catch it."""
        self.stand_ins: list[weakref.ref[torch.Tensor]] = []
        self.reassigned: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}
        """For each input or real tensor whose `.data` was assigned: its old memory, and the tensor."""
        self._foreign: list[_Foreign] = []
        self._input_slots: set[Slot] = set()
        self._constants = Constants()
        self._default_dtype = torch.get_default_dtype()
        self._position = 0
        self._plans: dict[Any, Plan] = {}
        self._hides_casts: dict[Any, bool] = {}
        self._traits: dict[Any, _Traits] = {}
        self._geometry_ids: dict[Geometry, int] = {}
        self._plain_slots: dict[int, tuple[torch.Tensor, Slot]] = {}
        self._memories: dict[int, Memory] = {}
        self._idle_contiguous: list[tuple[AtenOp, Memory, int]] = []

    def refuse(self, reason: str, *, is_final: bool = False, at: LocationAttr | None = None) -> NoReturn:
        """`is_final` is for what torch.export would get wrong without noticing."""
        if self.refusal is None:
            notes = () if is_final else (TRY_EXPORT,)
            error = located_error(at or self.locate(), ScopeIRError(Diagnostic(reason, notes=notes)))
            self.refusal = error if is_final else UntraceableError(error.diagnostics)
        raise type(self.refusal)(self.refusal.diagnostics)

    def add_input(self, example: torch.Tensor, value: SSAValue) -> torch.Tensor:
        """The tensor to give the model in place of an example input."""
        self.check_tensor(example)
        slot = self._new_slot(value, Geometry.of(example), self._memory_of(example))
        self._input_slots.add(slot)
        return self._new_tensor(slot)

    def slot_of(self, tensor: torch.Tensor) -> Slot:
        if (slot := stand_in_slot(tensor)) is not None:
            if slot.recorder is not self:
                self.refuse("forward uses a tensor that is left over from another trace", is_final=True)
            return slot
        known = self._plain_slots.get(id(tensor))
        if known is None:
            with function_modes_off():
                self.check_tensor(tensor)
                if not self.reads.is_state(tensor):
                    self.reads.globals.append(tensor)
                    self._watch_foreign_memory(tensor, tensor, self._memory_of(tensor))
                return self.adopt(tensor, self.reads.read(tensor))
        return known[1]

    def adopt(self, tensor: torch.Tensor, value: SSAValue) -> Slot:
        """From now on, a real tensor stands for `value`."""
        slot = self._new_slot(value, Geometry.of(tensor), self._memory_of(tensor))
        self._plain_slots[id(tensor)] = (tensor, slot)
        return slot

    def has_used(self, tensor: torch.Tensor) -> bool:
        return id(tensor) in self._plain_slots

    def is_setting(self, tensor: torch.Tensor) -> bool:
        """Whether a subclass answers `aten.item` of this tensor, because it is a fixed part of the model."""
        return False

    def object_operand(self, value: Any) -> SSAValue:
        """The operand for an argument that is neither a tensor nor a constant. Subclasses may allow some."""
        if isinstance(value, torch.Generator):
            self.refuse("a program cannot hold a torch.Generator; draw from the default one", is_final=True)
        kind = script_class_name(value) or type(value).__name__
        self.refuse(f"an op takes a {kind} object, whose state a trace cannot follow")

    def check_tensor(self, tensor: torch.Tensor) -> None:
        cls = type(tensor)
        if cls is not torch.Tensor and has_own_rules(cls):
            self.refuse(f"{cls.__name__} is a tensor subclass, whose own rules a trace would leave out")
        if tensor.layout is not torch.strided or tensor.is_nested or tensor.is_quantized:
            self.refuse("sparse, nested and quantized tensors cannot be traced")

    def rebind(self, tensor: torch.Tensor, source: torch.Tensor) -> None:
        """`tensor.data = source`."""
        slot, new = self.slot_of(tensor), self.slot_of(source.detach())
        if stand_in_slot(tensor) is None or slot in self._input_slots:
            if (slot.geometry.type, slot.geometry.device) != (new.geometry.type, new.geometry.device):
                self.refuse_reshaped_state()
            old = self._new_tensor(self._new_slot(slot.value, slot.geometry, slot.memory))
            self.reassigned.setdefault(id(tensor), (old, tensor))
        slot.value = new.value
        self._change(tensor, slot, new.geometry, new.memory)

    def read_constants(self, read: Callable[..., Any], args: Sequence[Any]) -> Any:
        """Call `read` on the true values of tensors that are the same on every call."""
        values = map_nested(self.constant_value, args)
        with modes_off():
            return read(*values)

    def constant_value(self, value: Any) -> Any:
        """The true tensor for one that is the same on every call; anything else as it is."""
        if not isinstance(value, torch.Tensor):
            return value
        try:
            return self._constants.value_of(self.slot_of(value).value)
        except Exception as error:
            self.refuse(f"a constant tensor cannot be computed: {first_line(error)}")

    def constant_to_share(self, tensor: torch.Tensor) -> torch.Tensor:
        """A copy of a constant, for an array to view. Neither may be written from here on."""
        with modes_off():
            as_read = self.constant_value(tensor).clone()
            shared = as_read.clone()
        self._foreign.append(
            _Foreign(shared, as_read, self.slot_of(tensor).memory, self._position, self.locate())
        )
        return shared

    def refuse_reshaped_state(self) -> NoReturn:
        self.refuse(
            "forward changes the shape or type of a tensor that outlives it, so later calls would differ "
            "from the first; use a new tensor instead",
            is_final=True,
        )

    def record_idle_contiguous(self, tensor: torch.Tensor, memory_format: torch.memory_format) -> Any:
        """A `contiguous` that has nothing to do never reaches the dispatcher."""
        result = _CONTIGUOUS(tensor, memory_format=memory_format)
        op = self.builder.block.last_op
        if result is tensor and isinstance(op, AtenOp):
            self._idle_contiguous.append((op, self.slot_of(tensor).memory, self._position))
        return result

    def drop_idle_contiguous(self) -> None:
        """Keep those whose result is written: with another layout, the write would go to a copy."""
        for op, memory, position in self._idle_contiguous:
            if memory.last_write < position:
                op.results[0].replace_all_uses_with(operands_of(op)[0])
                erase_op(op)
        self._idle_contiguous.clear()

    def close(self) -> None:
        for table in (self._plans, self._plain_slots, self._hides_casts, self.reassigned, self._foreign):
            table.clear()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is _LIFT:
            return self._record_literal(args[0])
        traits = self._traits.get(func) or self._traits_of(func)
        if traits is _PASSED_THROUGH:
            return func(*args, **(kwargs or {}))
        operands: list[Any] = []
        slots: list[Slot] = []
        key = (
            func,
            self._key(args, operands, slots),
            (kwargs and (*kwargs, self._key(kwargs.values(), operands, slots))) or None,
        )
        if traits.is_attention:
            key = (key, attention_settings())
        if traits.may_hide_casts:
            with keys_of_the_caller():
                is_autocast = is_any_autocast_enabled()
            if is_autocast and self._must_split(key, func, args, kwargs or {}, slots):
                with keys_of_the_caller(), function_modes_off(), self:
                    return composite_kernel(func)(*args, **(kwargs or {}))
        if torch.get_default_dtype() is not self._default_dtype:
            self.refuse("forward changes the default dtype; pass dtype= to each op instead", is_final=True)
        return self.record(key, func, args, kwargs or {}, operands, slots)

    def record(
        self, key: Any, func: OpOverload, args: Any, kwargs: Any, operands: list[Any], slots: list[Slot]
    ) -> Any:
        plan = self._plans.get(key)
        if plan is None:
            if func in _VALUE_READS and all(slot.memory.is_constant for slot in slots):
                return self.read_constants(func, args)
            plan = self._plans[key] = self.make_plan(func, args, kwargs, slots, infer)
        if not plan.is_recorded:
            return plan.outcome.returned
        op = self.emit(plan, operands, slots)
        is_constant = plan.is_deterministic
        for slot in slots:
            is_constant = is_constant and slot.memory.is_constant
        if is_constant:
            self._constants.pending.append(op)
        else:
            for index in plan.written:
                slots[index].memory.is_constant = False
        if plan.is_simple:
            made = op.results[0], plan.geometry_ids[0], is_constant
            return self._result(plan.outcome.returned, *made, operands, slots)
        tensors = [each for each in operands if isinstance(each, torch.Tensor)]
        memories = [slot.memory for slot in slots]
        for index, change in plan.outcome.changed.items():
            if stand_in_slot(tensors[index]) is None:
                self.refuse_reshaped_state()
            memory = Memory() if change.shares is None else memories[change.shares]
            self._change(tensors[index], slots[index], change.geometry, memory)
        values = zip(op.results, plan.geometry_ids)

        def returned(result: Any) -> Any:
            value, geometry_id = next(values, (None, 0))
            if type(result) is not Result or value is None:
                return result
            return self._result(result, value, geometry_id, is_constant, tensors, slots)

        return map_results(returned, plan.outcome.returned)

    def emit(self, plan: Plan, operands: list[Any], slots: list[Slot]) -> AtenOp:
        if len(operands) == len(slots):
            values = [slot.value for slot in slots]
        else:
            values = [each if isinstance(each, SSAValue) else self.slot_of(each).value for each in operands]
        call = plan.call
        if call.order is not None:
            values = [values[position] for position in call.order]
        op_class = call.op_class
        if op_class.is_declared:
            self.builder.location = self.locate()
            op = self.builder.call(op_class, (), call.binding.arguments(values), plan.types)
        else:
            op = op_class.from_binding(call.binding, values, plan.types, self.locate())
            insert_op(op, self.builder.block)
        if plan.aliases is not None:
            record_aliasing(op, plan.aliases)
        self._position += 1
        for index in plan.written:
            slots[index].memory.last_write = self._position
        return op

    def _result(
        self,
        result: Result,
        value: Any,
        geometry_id: int,
        is_constant: bool,
        tensors: list[Any],
        slots: list[Slot],
    ) -> Any:
        geometry, shares, is_operand = result
        if shares is None:
            return self._new_tensor(Slot(self, value, geometry, geometry_id, Memory(is_constant)))
        # A view that also depends on another tensor, as `narrow` by one does, has no value among the constants.
        slots[shares].memory.is_constant &= is_constant
        if is_operand:
            slots[shares].value = value
            return tensors[shares]
        return self._new_tensor(Slot(self, value, geometry, geometry_id, slots[shares].memory))

    def _key(self, values: Any, operands: list[Any], slots: list[Slot]) -> tuple[Any, ...]:
        key: list[Any] = []
        for value in values:
            kind = type(value)
            if kind in _PLAIN_KEYS:
                key.append(value)
            elif kind is list or kind is tuple:
                key.append((list, *self._key(value, operands, slots)))
            elif kind is torch.Tensor or isinstance(value, torch.Tensor):
                slot = self.slot_of(value)
                operands.append(value)
                slots.append(slot)
                key.append((slot.geometry_id,))
            elif kind is bool or kind is float or kind is complex:
                key.append((kind, repr(value)))  # In Python 1 == 1.0 == True and 0.0 == -0.0.
            else:
                operands.append(self.object_operand(value))
                key.append((object, id(operands[-1])))
        return tuple(key)

    def _traits_of(self, func: Any) -> _Traits:
        if not isinstance(func, OpOverload):
            self.refuse(higher_order(repr(func.name())))
        if func.namespace == "profiler":
            return _PASSED_THROUGH
        schema = op_class_of(func).schema
        if schema.name in _AUTOGRAD_OPS:
            self.refuse(USES_AUTOGRAD)
        traits = self._traits[func] = _Traits(may_hide_casts(schema), schema.name == ATTENTION)
        return traits

    def _must_split(self, key: Any, func: OpOverload, args: Any, kwargs: Any, slots: list[Slot]) -> bool:
        with self._failure_refused(func):
            call = bind_call(func, args, kwargs, slots)
            with keys_of_the_caller():
                device_types = autocast_device_types(call)
            key = (key, *device_types)
            if key not in self._hides_casts:
                self._hides_casts[key] = hides_casts(call, device_types)
        if self._hides_casts[key] and is_opaque(call.schema):
            self.refuse(f"autocast acts inside '{call.schema.kind}', where a trace cannot see it")
        return self._hides_casts[key]

    @contextmanager
    def _failure_refused(self, func: OpOverload) -> Iterator[None]:
        try:
            with function_modes_off():
                yield
        except Exception as error:
            self.refuse(why_unplanned(op_class_of(func).schema, error))

    def make_plan(
        self, func: OpOverload, args: Any, kwargs: Any, slots: list[Slot], run: Callable[[Call], Outcome]
    ) -> Plan:
        with self._failure_refused(func):
            return plan_call(bind_call(func, args, kwargs, slots), slots, run, self._geometry_id)

    def _record_literal(self, tensor: torch.Tensor) -> torch.Tensor:
        """A tensor just made from Python data. Each call of the program must get a new one."""
        if stand_in_slot(tensor) is not None or self.has_used(tensor):
            return tensor
        with function_modes_off():
            self.check_tensor(tensor)
            literal = tensor if tensor.untyped_storage().resizable() else tensor.clone()
            slot = self.adopt(literal, self.reads.read(literal))
            slot.memory.is_constant, self._constants.values[slot.value] = True, literal
            result = self.__torch_dispatch__(_LIFT_COPY, (), (literal,))
            self._watch_foreign_memory(tensor, literal, self.slot_of(result).memory)
        return result

    def _watch_foreign_memory(self, tensor: torch.Tensor, as_read: torch.Tensor, memory: Memory) -> None:
        with modes_off():
            if not tensor.untyped_storage().resizable():
                self._foreign.append(_Foreign(tensor, as_read, memory, -1, self.locate()))

    def check_foreign_memory(self) -> None:
        """A tensor made from a numpy array or a buffer shares its memory, which a program cannot."""
        for tensor, as_read, memory, since, location in self._foreign:
            with modes_off():
                is_changed = as_read is not tensor and not torch.allclose(
                    tensor, as_read, 0, 0, equal_nan=True
                )
            if is_changed or memory.last_write > since:
                self.refuse(
                    "this tensor shares memory with an array, and forward writes one of them; clone() it",
                    is_final=True,
                    at=location,
                )

    def _change(self, tensor: torch.Tensor, slot: Slot, geometry: Geometry, memory: Memory) -> None:
        if geometry != slot.geometry:
            slot.geometry, slot.geometry_id = geometry, self._geometry_id(geometry)
            if stand_in_slot(tensor) is not None:
                with modes_off():
                    SET_DATA(tensor, new_stand_in(slot))
        slot.memory = memory

    def _geometry_id(self, geometry: Geometry) -> int:
        return self._geometry_ids.setdefault(geometry, len(self._geometry_ids))

    def _new_slot(self, value: SSAValue, geometry: Geometry, memory: Memory) -> Slot:
        return Slot(self, value, geometry, self._geometry_id(geometry), memory)

    def _memory_of(self, tensor: torch.Tensor) -> Memory:
        return self._memories.setdefault(storage_id(tensor), Memory())

    def _new_tensor(self, slot: Slot) -> torch.Tensor:
        tensor = new_stand_in(slot)
        self.stand_ins.append(weakref.ref(tensor))
        return tensor
