"""Turns each op that reaches the dispatcher into an op of the IR, and answers it with stand-ins.

No op runs on the model's tensors, so nothing can change them. All but building the op is done once for each
distinct signature: the operator, its constants and its operands' geometries.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from xdsl.dialects.builtin import LocationAttr

from ....core.performance import Memo
from ....core.sizes import Expr
from ....core.xdsl_private import erase_op, operands_of, replace_uses
from ....dialects.aten.ops import AtenOp
from ....dialects.builder import ProgramBuilder
from ....dialects.effects import record_aliasing
from ....rewriting.recording import TensorSlot, TracedMemory, stand_in_slot
from ....runtime.inference import TensorResult, infer, map_nested
from ....runtime.inference.calls import CONSTANTS
from ....runtime.inference.dynamic import sample_of
from ....runtime.inference.static import reads_value
from ....runtime.inference.torch_private import attention_settings
from ....runtime.operators import op_class_of
from ....runtime.symbolic import context_of, unwrap
from ....runtime.torch_private import OpOverload
from ..live.model_state import StateEntry
from ..live.wrapped_weights import is_wrapper
from . import autocast
from .plans import Plan, plan_call, why_unplanned
from .refusal import PACKS_SEQUENCES, USES_AUTOGRAD, higher_order
from .shared_arrays import shares_an_array
from .torch_private import (
    eager_composite,
    function_modes_off,
    is_any_autocast_enabled,
    is_outside_custom_function,
    keys_of_the_caller,
)
from .traced_values import TracedValues

_aten = torch.ops.aten
_LIFT, _LIFT_COPY = _aten.lift_fresh.default, _aten.lift_fresh_copy.default
_NUMBERS = {bool, float, complex}
_PLAIN_KEYS = CONSTANTS - _NUMBERS | {type(...)}
_SEQUENCES = {list, tuple, torch.Size, slice}
_ATTENTION = _aten.scaled_dot_product_attention.default
_AUTOGRAD_OPS = {"_make_dual", "_fw_primal", "_unpack_dual", "_backward"}


class Recorder(TracedValues):
    """`TraceSession` runs code under it."""

    follows_values = True
    """`item()` gives a symbol."""
    has_autograd = False

    def __init__(
        self, builder: ProgramBuilder, state: Sequence[StateEntry], locate: Callable[[], LocationAttr]
    ) -> None:
        super().__init__(builder, state, locate)
        self.locate_op = locate
        """A trace that is only compared with another needs locations only for its guards and refusals."""
        self.last_operands: list[int] = []
        """The ids of those of the last op that came through the dispatcher."""
        self.no_grad_blocks: list[tuple[int, int]] = []
        """Ranges of `steps`."""
        self.loses_autograd_rules = False
        self.layer_log: Any = None
        self._default_dtype = torch.get_default_dtype()
        self._plans: dict[Any, Plan] = {}
        self._hides_casts: dict[Any, bool] = {}
        self._may_hide_casts = Memo(self._look_at)
        self._idle_ops: list[tuple[AtenOp, TracedMemory, int]] = []

    def catch_gradients(self) -> None:
        """Called before the model differentiates."""
        self.refuse(USES_AUTOGRAD)

    def note_idle_op(self, tensor: torch.Tensor) -> None:
        """The last op has given its operand as it is."""
        self._idle_ops.append((self.steps[-1][1], self.slot_of(tensor).memory, len(self.steps)))

    def drop_idle_ops(self) -> None:
        """Keep those whose result is written: with another layout, the write would go to a copy."""
        for op, memory, position in self._idle_ops:
            if memory.last_write < position:
                replace_uses(op.results[0], operands_of(op)[0])
                erase_op(op)
        self._idle_ops.clear()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if types and any(map(is_wrapper, types)):
            return NotImplemented
        kwargs = kwargs or {}
        if func is _LIFT:
            return self._record_literal(args[0])
        may_hide_casts = self._may_hide_casts[func]
        if func.namespace == "profiler":
            return func(*args, **kwargs)
        if self.sizes.placeholders:
            args = map_nested(self.sizes.restore_placeholders, args)
            kwargs = {
                name: map_nested(self.sizes.restore_placeholders, item) for name, item in kwargs.items()
            }
            self.sizes.check_placeholders()
        operands: list[Any] = []
        slots: list[TensorSlot] = []
        key = self.call_key(func, args, kwargs, operands, slots, self.object_operand)
        if func is _ATTENTION:
            key += attention_settings()
        if may_hide_casts:
            with keys_of_the_caller():
                is_autocast = is_any_autocast_enabled()
            if is_autocast and self._must_split(key, func, args, kwargs):
                with keys_of_the_caller(), function_modes_off(), self:
                    return eager_composite(func)(*args, **kwargs)
        if torch.get_default_dtype() is not self._default_dtype:
            self.refuse("forward changes the default dtype; pass dtype= to each op instead", is_final=True)
        return self.record(key, func, args, kwargs, operands, slots)

    def record(
        self, key: Any, func: OpOverload, args: Any, kwargs: Any, operands: list[Any], slots: list[TensorSlot]
    ) -> Any:
        plan = self._plans.get(key)
        if plan is None:
            with self.failure_refused(func):
                bound = self.bind(func, args, kwargs)
                if reads_value(bound.call) and all(slot.memory.is_fixed for slot in slots):
                    return self.read_constants(func, args)
                plan = plan_call(bound, infer(bound.call, self.sizes), slots)
            if not plan.has_new_symbols:
                self._plans[key] = plan
        if not plan.is_recorded:
            return self.sizes.wrap(plan.outcome.returned)
        self.last_operands = list(map(id, operands))
        return self.apply(plan, operands, slots)

    def apply(self, plan: Plan, operands: list[Any], slots: list[TensorSlot]) -> Any:
        """Add the plan's op, and return its results."""
        op = self.add_step(plan, operands, slots)
        is_constant, depends_on_sizes = plan.is_deterministic, plan.is_symbolic
        for slot in slots:
            is_constant = is_constant and slot.memory.is_constant
        if is_constant:
            depends_on_sizes = depends_on_sizes or any(slot.memory.depends_on_sizes for slot in slots)
            is_constant = self._constants.add(op, map(self.sizes.example_of, plan.call.operands))
        contents = TracedMemory(is_constant, depends_on_sizes)
        for index in plan.written:
            slots[index].memory.mix_in(contents)
        tensors = operands
        if len(operands) != len(slots):
            tensors = [item for item in operands if isinstance(item, torch.Tensor)]
        if plan.is_simple:
            return self.tensor_result(op.results[0], plan.outcome.returned, contents, tensors)
        if any(stand_in_slot(tensors[index]) is None for index in plan.outcome.changed):
            self.refuse_reshaped_state()
        for value, result in zip(op.results, plan.outcome.results) if plan.has_new_symbols else ():
            if type(result) is TensorResult:
                self._note_symbols(value, result.geometry.shape)
            elif type(result) is Expr and is_constant:
                self.sizes.examples[result.text] = self._constants.value_of(value)
        return self.results(op, plan.outcome, contents, tensors)

    def add_step(self, plan: Plan, operands: list[Any], slots: list[TensorSlot]) -> AtenOp:
        if len(operands) == len(slots):
            values = [slot.value for slot in slots]
        else:
            values = [
                self.slot_of(item).value
                if isinstance(item, torch.Tensor)
                else self.size_values.value_of(item)
                for item in operands
            ]
        if plan.order is not None:
            values = [values[position] for position in plan.order]
        op = self.append(plan.call, values, plan.outcome, plan.types, self.locate_op())
        if plan.aliases is not None:
            record_aliasing(op, plan.aliases)
        self.steps.append((plan, op))
        if not is_outside_custom_function():
            self.loses_autograd_rules = True
        if plan.is_idle:
            self._idle_ops.append((op, slots[0].memory, len(self.steps)))
        for index in plan.written:
            slots[index].memory.last_write = len(self.steps)
        return op

    def call_key(
        self,
        function: Any,
        args: Any,
        kwargs: Any,
        operands: list[Any],
        slots: list[TensorSlot],
        operand_for: Callable[[Any], Hashable],
    ) -> tuple[Any, ...]:
        """Equal for calls with one signature. Fills in `operands`, and `slots` for the tensors among them."""
        key = [function, *kwargs] if kwargs else [function]
        pending = [*args, *kwargs.values()] if kwargs else list(args)
        pending.reverse()
        while pending:
            kind = type(value := pending.pop())
            if kind in _PLAIN_KEYS:
                key.append(value)
            elif kind in _NUMBERS:
                key.append((kind, repr(value)))  # In Python 1 == 1.0 == True and 0.0 == -0.0.
            elif kind in _SEQUENCES:
                items = (value.start, value.stop, value.step) if kind is slice else value
                key.append((kind, len(items)))
                pending += reversed(items)
            elif issubclass(kind, torch.Tensor):
                operands.append(value)
                slots.append(slot := self.slot_of(value))
                key.append(slot.geometry)
            elif context_of(value) is self.sizes:
                number = unwrap(value)
                operands += [number] if type(number) is Expr else []
                key.append((kind, str(number)))
            else:
                operands.append(operand_for(value))
                key.append(operands[-1])
        return tuple(key)

    def _look_at(self, func: Any) -> bool:
        """Whether an operator may hide casts. Refuses one that no trace can hold."""
        if not isinstance(func, OpOverload):
            self.refuse(higher_order(repr(func.name())))
        if func.namespace == "profiler":
            return False
        schema = op_class_of(func).schema
        if schema.name in _AUTOGRAD_OPS:
            self.refuse(USES_AUTOGRAD)
        if schema.name == "_pack_padded_sequence":
            self.refuse(PACKS_SEQUENCES)
        return autocast.may_hide_casts(schema)

    def _must_split(self, key: Any, func: OpOverload, args: Any, kwargs: Any) -> bool:
        with self.failure_refused(func):
            call = self.bind(func, args, kwargs).call
            with keys_of_the_caller():
                device_types = autocast.enabled_device_types(call)
            key = (key, *device_types)
            if key not in self._hides_casts:
                self._hides_casts[key] = autocast.hides_casts(sample_of(call, self.sizes), device_types)
        if self._hides_casts[key] and autocast.is_opaque(call.schema):
            self.refuse(f"autocast acts inside '{call.schema.kind}', where a trace cannot see it")
        return self._hides_casts[key]

    @contextmanager
    def failure_refused(self, func: OpOverload) -> Iterator[None]:
        try:
            with function_modes_off():
                yield
        except Exception as error:
            self.refuse(why_unplanned(op_class_of(func).schema, error))

    def close(self) -> None:
        self.layer_log = None
        super().close()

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
