"""Turns each op that reaches the dispatcher into an op of the IR, and answers it with stand-ins.

No op runs on the model's tensors, so nothing can change them. All but building the op is done once for each
distinct signature: the operator, its constants and its operands' geometries.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from typing import Any, NamedTuple, NoReturn

import torch
from xdsl.dialects.builtin import LocationAttr
from xdsl.ir import Attribute, SSAValue

from ....core.errors import Diagnostic, ScopeIRError, first_line
from ....core.provenance import origins
from ....core.sizes import Expr
from ....core.xdsl_private import erase_op, insert_op, operands_of
from ....dialects.aten.ops import AtenOp, op_class
from ....dialects.aten.size_values import SizeValues
from ....dialects.builder import ProgramBuilder
from ....dialects.effects import record_aliasing
from ....runtime.inference import Geometry, TensorResult, infer, map_nested
from ....runtime.inference.calls import CONSTANTS
from ....runtime.inference.dynamic import sample_of
from ....runtime.inference.static import ATTENTION, reads_value
from ....runtime.inference.torch_private import attention_settings
from ....runtime.operators import op_class_of
from ....runtime.symbolic import context_of, unwrap
from ....runtime.torch_private import OpOverload, script_class_name, storage_id
from ....runtime.values import type_of
from ..errors import located_error
from ..live.model_state import StateEntry
from ..live.wrapped_weights import is_wrapper
from . import number_builtins
from .autocast import autocast_device_types, hides_casts, is_opaque, may_hide_casts
from .constants import Constants
from .guards import TraceSizes
from .plans import Plan, bind_call, plan_call, why_unplanned
from .refusal import TRY_EXPORT, USES_AUTOGRAD, UntraceableError, higher_order
from .shared_arrays import SharedArray, shares_an_array
from .stand_ins import Memory, Slot, new_stand_in, stand_in_slot
from .state_reads import StateReads
from .torch_private import (
    SET_DATA,
    DispatchMode,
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
_PLAIN_KEYS = CONSTANTS - {bool, float, complex}
_AUTOGRAD_OPS = {"_make_dual", "_fw_primal", "_unpack_dual", "_backward"}


class _Traits(NamedTuple):
    may_hide_casts: bool
    is_attention: bool


_PASSED_THROUGH = _Traits(False, False)


class Recorder(DispatchMode):
    """`locate` gives each op's location. `TraceSession` runs code under it."""

    follows_values = True
    """`item()` gives a symbol."""
    has_autograd = False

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
        self.sizes = TraceSizes(self._source_line, self.refuse, self._check_when_run)
        self.steps: list[tuple[Plan, AtenOp]] = []
        self.memories: dict[SSAValue, Memory] = {}
        self.returned_numbers: dict[SSAValue, Any] = {}
        self._size_values = SizeValues(self._emit_size_op)
        self._has_symbols = False
        self._shared_arrays: list[SharedArray] = []
        self._input_slots: set[Slot] = set()
        self._constants = Constants()
        self._default_dtype = torch.get_default_dtype()
        self._position = 0
        self._plans: dict[Any, Plan] = {}
        self._hides_casts: dict[Any, bool] = {}
        self._traits: dict[Any, _Traits] = {}
        self._geometry_ids: dict[Geometry, int] = {}
        self._plain_slots: dict[int, tuple[torch.Tensor, Slot]] = {}
        self._storages: dict[int, Memory] = {}
        self._idle_ops: list[tuple[AtenOp, Memory, int]] = []

    def refuse(self, reason: str, *, is_final: bool = False, at: LocationAttr | None = None) -> NoReturn:
        """`is_final` is for what torch.export would get wrong without noticing."""
        if self.refusal is None:
            notes = () if is_final else (TRY_EXPORT,)
            error = located_error(at or self.locate(), ScopeIRError(Diagnostic(reason, notes=notes)))
            self.refusal = error if is_final else UntraceableError(error.diagnostics)
        raise type(self.refusal)(self.refusal.diagnostics)

    def add_input(self, example: Any, value: SSAValue, sizes: Any = None) -> Any:
        """What to give the model in place of an example. `sizes` is a symbolic shape, or a symbol for an integer."""
        if not isinstance(example, torch.Tensor):
            return self._symbolic_number(sizes, value)
        self.check_tensor(example)
        geometry = Geometry.of(example)
        if sizes is not None and sizes != geometry.shape:
            geometry = geometry.with_shape(sizes)
            self._note_symbols(value, geometry)
        slot = self._new_slot(value, geometry, self._memory_of(example))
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
                    self._watch_shared_array(tensor, tensor, self._memory_of(tensor))
                return self.adopt(tensor, self.reads.read(tensor))
        return known[1]

    def adopt(self, tensor: torch.Tensor, value: SSAValue) -> Slot:
        """From now on, a real tensor stands for `value`."""
        slot = self._new_slot(value, Geometry.of(tensor), self._memory_of(tensor))
        self._plain_slots[id(tensor)] = (tensor, slot)
        return slot

    def literal(self, value: SSAValue) -> torch.Tensor | None:
        """The tensor that a read of state gives, if forward made it from Python data."""
        return self._constants.values.get(value)

    def catch_gradients(self) -> None:
        """Called before the model differentiates."""
        self.refuse(USES_AUTOGRAD)

    def has_used(self, tensor: torch.Tensor) -> bool:
        return id(tensor) in self._plain_slots

    def is_setting(self, tensor: torch.Tensor) -> bool:
        """Whether a subclass answers `aten.item` of this tensor, because it is a fixed part of the model."""
        return False

    def object_operand(self, value: Any) -> SSAValue:
        """The operand for an argument that is neither a tensor nor a constant. Subclasses may allow some."""
        if context_of(value) is self.sizes:
            number = unwrap(value)
            if type(number) is Expr:
                operand = self._size_values.value_of(number)
            else:
                operand = self._emit_size_op("sym.constant", [number], type_of(number))
            self.returned_numbers[operand] = number
            return operand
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
        memory = self.slot_of(tensor).memory
        self._shared_arrays.append(SharedArray(shared, as_read, memory, self._position, self.locate()))
        return shared

    def refuse_reshaped_state(self) -> NoReturn:
        self.refuse(
            "forward changes the shape or type of a tensor that outlives it, so later calls would differ "
            "from the first; use a new tensor instead",
            is_final=True,
        )

    def keep_contiguous_call(self, tensor: torch.Tensor, memory_format: torch.memory_format) -> Any:
        """A `contiguous` that has nothing to do never reaches the dispatcher."""
        result = _CONTIGUOUS(tensor, memory_format=memory_format)
        op = self.builder.block.last_op
        if result is tensor and isinstance(op, AtenOp):
            self._idle_ops.append((op, self.slot_of(tensor).memory, self._position))
        return result

    def drop_idle_ops(self) -> None:
        """Keep those whose result is written: with another layout, the write would go to a copy."""
        for op, memory, position in self._idle_ops:
            if memory.last_write < position:
                op.results[0].replace_all_uses_with(operands_of(op)[0])
                erase_op(op)
        self._idle_ops.clear()

    def close(self) -> None:
        for table in (
            self._plans,
            self._plain_slots,
            self._hides_casts,
            self.reassigned,
            self._shared_arrays,
        ):
            table.clear()
        number_builtins.uninstall_for(self)
        self.sizes.close()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if types and any(map(is_wrapper, types)):
            return NotImplemented
        if func is _LIFT:
            return self._record_literal(args[0])
        traits = self._traits.get(func) or self._traits_of(func)
        if traits is _PASSED_THROUGH:
            return func(*args, **(kwargs or {}))
        if self.sizes.placeholders:
            args = map_nested(self.sizes.restore_placeholders, args)
            kwargs = {
                name: map_nested(self.sizes.restore_placeholders, item)
                for name, item in (kwargs or {}).items()
            }
            self.sizes.check_placeholders()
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
            if is_autocast and self._must_split(key, func, args, kwargs or {}):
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
            with self.failure_refused(func):
                bound = bind_call(func, args, kwargs, self.slot_of)
                if reads_value(bound.call) and all(slot.memory.is_fixed for slot in slots):
                    return self.read_constants(func, args)
                plan = plan_call(bound, infer(bound.call, self.sizes), slots, self.geometry_id)
            if not plan.has_new_symbols:
                self._plans[key] = plan
        if not plan.is_recorded:
            return self.sizes.wrap(plan.outcome.returned)
        op = self.emit(plan, operands, slots)
        is_constant, depends_on_sizes = plan.is_deterministic, plan.is_symbolic
        for slot in slots:
            is_constant = is_constant and slot.memory.is_constant
        if is_constant:
            depends_on_sizes = depends_on_sizes or any(slot.memory.depends_on_sizes for slot in slots)
            is_constant = self._constants.add(op, map(self.sizes.example_of, plan.call.operands))
        memory = Memory(is_constant, depends_on_sizes)
        if plan.is_simple:
            return self._result(
                plan.outcome.returned, op.results[0], plan.geometry_ids[0], memory, operands, slots
            )
        return self._results(plan, op, memory, operands, slots)

    def emit(self, plan: Plan, operands: list[Any], slots: list[Slot]) -> AtenOp:
        if len(operands) == len(slots):
            values = [slot.value for slot in slots]
        else:
            values = [
                self.slot_of(item).value
                if isinstance(item, torch.Tensor)
                else self._size_values.value_of(item)
                for item in operands
            ]
        if plan.order is not None:
            values = [values[position] for position in plan.order]
        call = plan.call
        if call.op_class.is_declared:
            self.builder.location = self.locate()
            op = self.builder.call(call.op_class, (), call.binding.arguments(values), plan.types)
        else:
            op = call.op_class.from_binding(call.binding, values, plan.types, self.locate())
            insert_op(op, self.builder.block)
        if plan.aliases is not None:
            record_aliasing(op, plan.aliases)
        self.steps.append((plan, op))
        self._position += 1
        if plan.is_idle:
            self._idle_ops.append((op, slots[0].memory, self._position))
        for index in plan.written:
            slots[index].memory.last_write = self._position
        return op

    def _results(
        self, plan: Plan, op: AtenOp, contents: Memory, operands: list[Any], slots: list[Slot]
    ) -> Any:
        tensors = [item for item in operands if isinstance(item, torch.Tensor)]
        memories = [slot.memory for slot in slots]
        for index in plan.written:
            memories[index].mix_in(contents)
        for index, change in plan.outcome.changed.items():
            if stand_in_slot(tensors[index]) is None:
                self.refuse_reshaped_state()
            memory = Memory() if change.shares is None else memories[change.shares]
            self._change(tensors[index], slots[index], change.geometry, memory)
        values = zip(op.results, plan.geometry_ids)

        def returned(result: Any) -> Any:
            value, geometry_id = next(values, (None, 0))
            if value is None or type(result) not in (TensorResult, Expr):
                return result
            if type(result) is Expr:
                if contents.is_constant:
                    self.sizes.examples[result.text] = self._constants.value_of(value)
                return self._symbolic_number(result, value)
            if plan.has_new_symbols:
                self._note_symbols(value, result.geometry)
            return self._result(result, value, geometry_id, copy(contents), tensors, slots)

        return map_nested(returned, plan.outcome.returned)

    def _result(
        self,
        result: TensorResult,
        value: Any,
        geometry_id: int,
        memory: Memory,
        tensors: list[Any],
        slots: list[Slot],
    ) -> Any:
        geometry, shares, is_operand = result
        if shares is not None:
            # A view that also depends on another tensor, as `narrow` by one does, has no value among the constants.
            slots[shares].memory.mix_in(memory)
            memory = slots[shares].memory
        self.memories[value] = memory
        if shares is not None and is_operand:
            slots[shares].value = value
            return tensors[shares]
        return self._new_tensor(Slot(self, value, geometry, geometry_id, memory))

    def _note_symbols(self, value: SSAValue, geometry: Geometry | None = None) -> None:
        if geometry is not None:
            self._size_values.note_tensor(value, geometry.shape)
        if not self._has_symbols:
            self._has_symbols = True
            number_builtins.install_for(self)

    def _symbolic_number(self, number: Any, value: SSAValue) -> Any:
        self._size_values.note_number(value, number)
        self._note_symbols(value)
        return self.sizes.wrap(number)

    def _emit_size_op(self, kind: str, args: Sequence[Any], result_type: Attribute) -> SSAValue:
        self.builder.location = self.locate()
        return self.builder.call(op_class(kind), args, {}, [result_type]).results[0]

    def _check_when_run(self, condition: Expr, message: str) -> None:
        arguments = self._size_values.value_of(condition), message
        self.builder.location = self.locate()
        self.builder.call(op_class("aten._assert_scalar"), arguments, {}, [])

    def _source_line(self) -> str:
        origin = next(iter(origins(self.locate())), None)
        if origin is not None and origin.file is not None:
            return f"{origin.file}:{origin.line}"
        return f"the layer '{origin.scope}'" if origin is not None and origin.scope else "the model's forward"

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
            elif context_of(value) is self.sizes:
                number = unwrap(value)
                operands += [number] if type(number) is Expr else []
                key.append((kind, str(number)))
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

    def _must_split(self, key: Any, func: OpOverload, args: Any, kwargs: Any) -> bool:
        with self.failure_refused(func):
            call = bind_call(func, args, kwargs, self.slot_of).call
            with keys_of_the_caller():
                device_types = autocast_device_types(call)
            key = (key, *device_types)
            if key not in self._hides_casts:
                self._hides_casts[key] = hides_casts(sample_of(call, self.sizes), device_types)
        if self._hides_casts[key] and is_opaque(call.schema):
            self.refuse(f"autocast acts inside '{call.schema.kind}', where a trace cannot see it")
        return self._hides_casts[key]

    @contextmanager
    def failure_refused(self, func: OpOverload) -> Iterator[None]:
        try:
            with function_modes_off():
                yield
        except Exception as error:
            self.refuse(why_unplanned(op_class_of(func).schema, error))

    def _record_literal(self, tensor: torch.Tensor) -> torch.Tensor:
        """A tensor just made from Python data. Each call of the program must get a new one."""
        if stand_in_slot(tensor) is not None or self.has_used(tensor):
            return tensor
        with function_modes_off():
            self.check_tensor(tensor)
            literal = tensor.clone() if shares_an_array(tensor) else tensor
            slot = self.adopt(literal, self.reads.read(literal))
            slot.memory.is_constant, self._constants.values[slot.value] = True, literal
            result = self.__torch_dispatch__(_LIFT_COPY, (), (literal,))
            self._watch_shared_array(tensor, literal, self.slot_of(result).memory)
        return result

    def _watch_shared_array(self, tensor: torch.Tensor, as_read: torch.Tensor, memory: Memory) -> None:
        if shares_an_array(tensor):
            self._shared_arrays.append(SharedArray(tensor, as_read, memory, -1, self.locate()))

    def check_foreign_memory(self) -> None:
        for shared in self._shared_arrays:
            if shared.is_written:
                self.refuse(
                    "this tensor shares memory with an array, and forward writes one of them; clone() it",
                    is_final=True,
                    at=shared.location,
                )

    def _change(self, tensor: torch.Tensor, slot: Slot, geometry: Geometry, memory: Memory) -> None:
        if geometry != slot.geometry:
            for size in slot.geometry.shape:  # It may be the only tensor that has them.
                self._size_values.value_of(size)
            slot.geometry, slot.geometry_id = geometry, self.geometry_id(geometry)
            if stand_in_slot(tensor) is not None:
                with modes_off():
                    SET_DATA(tensor, new_stand_in(slot, self.sizes))
        slot.memory = memory

    def geometry_id(self, geometry: Geometry) -> int:
        return self._geometry_ids.setdefault(geometry, len(self._geometry_ids))

    def _new_slot(self, value: SSAValue, geometry: Geometry, memory: Memory) -> Slot:
        self.memories[value] = memory
        return Slot(self, value, geometry, self.geometry_id(geometry), memory)

    def _memory_of(self, tensor: torch.Tensor) -> Memory:
        return self._storages.setdefault(storage_id(tensor), Memory())

    def _new_tensor(self, slot: Slot) -> torch.Tensor:
        tensor = new_stand_in(slot, self.sizes if self._has_symbols else None)
        self.stand_ins.append(weakref.ref(tensor))
        return tensor
