"""Records the ops that a function calls on tensors without data. Composite ops are recorded whole."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any, NamedTuple

import torch
from xdsl.ir import SSAValue

from ...core.errors import first_line
from ...core.sizes import Expr, compute
from ...core.xdsl_private import UNKNOWN_LOCATION
from ...dialects.builder import ProgramBuilder
from ...dialects.effects import needs_observation, record_aliasing
from ...dialects.types import TensorInfo
from ...runtime.inference import KernelCall, Outcome, TensorMeta, TensorResult, infer
from ...runtime.inference.geometry import CPU, META
from ...runtime.operators import op_class_of
from ...runtime.symbolic import SizeContext, UndecidedError, unwrap
from ...runtime.torch_private import OpOverload
from ...runtime.values import WeightMaker, plain_constant, type_of
from ..recording import BoundCall, OpRecorder, TensorSlot, TracedMemory, stand_in_slot
from .branches import on_only_path
from .template import Declined, Operands, TraceError
from .torch_private import aten_form_of_prim, isolated, real_tensors

MAX_STEPS = 50_000
_RESHAPES = ("aten.view", "aten.reshape", "aten._unsafe_view")
_NO_OPS_IF_SAME_SHAPE = {*_RESHAPES, "aten.expand", "aten.alias", "aten.detach", "aten.lift_fresh"}
_SPELLED_DEFAULTS = {"layout": torch.strided, "pin_memory": False}


class Setting(NamedTuple):
    """One way to trace."""

    device: str
    """Where the program computes."""
    shown_device: str = "meta"
    """What the function sees. On "meta" no composite picks a kernel of one device, but `torch.tensor` has no data."""
    keeps_composites: bool = True
    autocast: str | None = None
    """The dtype that autocast lowers to on the device, if it is on."""
    on_op: Callable[[], None] = lambda: None
    skips_special_cases: bool = False
    keeps_idle_ops: bool = False
    """Record `contiguous` and eval-mode dropout: the operands only stand in as contiguous, and a pattern may be one."""


def record(
    operands: Operands, function: Callable[[TemplateRecorder], Any], settings: Sequence[Setting]
) -> Any:
    """What `function` returns in the first setting that works. It reads the recorder's `stand_ins`."""

    def trace(setting: Setting, sizes: SizeContext) -> Any:
        with isolated(setting.shown_device, setting.keeps_composites, setting.autocast):
            return function(TemplateRecorder(operands, setting, sizes))

    reason = ""
    for setting in settings:
        try:
            return on_only_path(operands, partial(trace, setting), setting.skips_special_cases)
        except Declined:
            raise
        except (TraceError, UndecidedError) as error:
            reason = str(error)
        except Exception as error:
            reason = f"it raised {type(error).__name__}: {first_line(error)}"
    raise TraceError(reason)


class TemplateRecorder(OpRecorder):
    """Enter it around the call of the function."""

    def __init__(self, operands: Operands, setting: Setting, sizes: SizeContext) -> None:
        super().__init__(ProgramBuilder(operands.types), sizes)
        self._setting = setting
        self.device = torch.device(setting.shown_device)
        self._step_count = 0
        self._outside = TracedMemory()
        """The memory of the tensors that the function closes over."""
        self.stand_ins = list(map(self._operand, operands.items, self.builder.inputs))

    def value_of(self, item: Any) -> Any:
        """An SSA value for a tensor or a symbolic number; anything else as it is."""
        if isinstance(item, torch.Tensor):
            return self.slot_of(item).value
        return self.size_values.value_of(self._without_errors(unwrap(item)))

    def _without_errors(self, number: Any) -> Any:
        """A kernel divides by a size of 0 as floating point does, where the `sym` ops would raise."""
        if type(number) is not Expr or number.kind != "float" or number.op == "symbol":
            return number
        args = list(map(self._without_errors, number.args))
        if number.op != "truediv" or self.sizes.facts.proves("ne", args[1], 0):
            return compute(number.op, *args)
        is_zero = compute("eq", args[1], 0)
        quotient = compute("truediv", args[0], compute("select", is_zero, 1.0, compute("float", args[1])))
        return compute("mul", quotient, compute("select", is_zero, math.inf, 1.0))

    def is_view_of_operand(self, item: Any) -> bool:
        slots = filter(None, map(stand_in_slot, self.stand_ins))
        return (own := stand_in_slot(item)) is not None and any(slot.memory is own.memory for slot in slots)

    def _operand(self, item: Any, value: SSAValue) -> Any:
        if type(item) is TensorInfo:
            self.size_values.note_tensor(value, item.shape)
            return self.stand_in(value, TensorMeta.contiguous(*item), TracedMemory())
        if type(item) is not Expr:
            raise Declined(f"it takes a value of type {item}")
        return self.number(value, item)

    def make_tensor(self, slot: TensorSlot) -> torch.Tensor:
        geometry = slot.geometry._replace(device=self.device).map(self.sizes.facts.simplify)
        # torch cannot make an inference tensor a view of one that the function closes over.
        with torch.inference_mode(False) if slot.memory is self._outside else nullcontext():
            tensor = geometry.stand_in(self.sizes)
        if self._setting.keeps_idle_ops:
            # The method returns a contiguous tensor before the dispatcher sees it.
            tensor.contiguous = partial(torch.ops.aten.contiguous.default, tensor)
        return tensor

    def geometry_of(self, tensor: torch.Tensor) -> TensorMeta:
        return TensorMeta.of(tensor, torch.device(self._setting.device))

    def read_real(self, tensor: torch.Tensor) -> TensorSlot:
        memory = TracedMemory() if tensor.is_inference() else self._outside
        slot = TensorSlot(self, self._constant(tensor), self.geometry_of(tensor), memory)
        self.real_slots[id(tensor)] = tensor, slot
        return slot

    def _constant(self, tensor: torch.Tensor) -> SSAValue:
        if tensor.is_meta:
            raise TraceError("it makes a tensor outside the dispatcher")
        value_type = type_of(tensor)
        with real_tensors():
            if tensor.numel() == 1:
                options = {"dtype": plain_constant(tensor.dtype), "device": self._setting.device}
                return self.emit("aten.full", value_type, list(tensor.shape), tensor.item(), **options)
            weight = WeightMaker().weight(tensor.clone(memory_format=torch.contiguous_format))
        name = self.builder.unused_param_name("constant")
        self.builder.declare_param(name, value_type, weight, "constant")
        return self.builder.read(name)

    def __torch_dispatch__(self, func: OpOverload, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func.namespace == "prims":
            with self:
                return aten_form_of_prim(func)(*args, **kwargs)
        name = op_class_of(func).name
        if name == "aten.size":
            raise TraceError("it calls C++ that takes only static sizes")
        if name == "aten._assert_tensor_metadata":
            return None
        if name == "aten.detach_":  # `torch.tensor` ends with it.
            return args[0]
        if name == "aten.empty.memory_format" and self.device == META and kwargs.get("device") == CPU:
            return func(*args, **kwargs)  # C++ fills it unseen, so it is read as a constant.
        if name == "aten._reshape_alias":  # How C++ reshapes, with strides that hold only for the stand-in.
            return self.__torch_dispatch__(torch.ops.aten.view.default, types, args[:2])
        if name.startswith("aten.as_strided"):
            self._give_own_storage(args[0], name)
        self._step_count += 1
        if self._step_count > MAX_STEPS:
            raise Declined(f"it has more than {MAX_STEPS} ops")
        kwargs = {key: value for key, value in kwargs.items() if _SPELLED_DEFAULTS.get(key, ...) is not value}

        call, operands, _ = self._bind(func, args, kwargs)
        try:
            outcome = infer(call, self.sizes)
        except (RuntimeError, LookupError, ValueError, AssertionError) as error:
            raise TraceError(f"its call of {name} fails: {first_line(error)}") from None
        results = outcome.results if call.schema.results else []
        if results and not any(type(result) in (TensorResult, Expr) for result in results):
            return outcome.returned  # A fact about types, such as is_same_size.
        if len(results) == 1 and type(results[0]) is TensorResult and self._is_no_op(call, results[0]):
            return self._unchanged(operands[results[0].shares or 0], results[0])
        if name in _RESHAPES and any(unwrap(size) == -1 for size in args[1]):
            sizes = [self._explicit_size(*pair) for pair in zip(args[1], results[0].geometry.shape)]
            call, operands, _ = self._bind(func, (args[0], sizes), {})
        return self._record(call, operands, outcome)

    def _bind(self, func: OpOverload, args: Any, kwargs: Any) -> BoundCall:
        def argument(value: Any) -> Any:
            is_shown = type(value) is torch.device and value.type == self.device.type
            return self._setting.device if is_shown else value

        named = {key: argument(value) for key, value in kwargs.items()}
        return self.bind(func, list(map(argument, args)), named)

    def _is_no_op(self, call: KernelCall, result: TensorResult) -> bool:
        if self._setting.keeps_idle_ops and call.schema.name in ("contiguous", "dropout"):
            return False
        if result.is_operand:
            return (
                not any(argument.is_written for argument in call.schema.arguments)
                and "device" not in call.binding.given
            )
        return call.op_class.name in _NO_OPS_IF_SAME_SHAPE and result.geometry.shape == call.operands[0].shape

    def _unchanged(self, source: torch.Tensor, result: TensorResult) -> torch.Tensor:
        slot = self.slot_of(source)
        return source if result.is_operand else self.stand_in(slot.value, result.geometry, slot.memory)

    def _explicit_size(self, asked: Any, found: Any) -> Any:
        """A -1 is ambiguous where a dynamic size beside it turns out to be 0."""
        return self.sizes.wrap(found) if unwrap(asked) == -1 and "//" not in str(found) else asked

    def _record(self, call: KernelCall, operands: list[Any], outcome: Outcome) -> Any:
        self._setting.on_op()
        if any(change.shares != index for index, change in outcome.changed.items()):
            raise TraceError(f"it gives a tensor other memory, with {call.op_class.name}")
        op = self.append(call, list(map(self.value_of, operands)), outcome, outcome.types, UNKNOWN_LOCATION)
        if needs_observation(op):
            record_aliasing(op, outcome.results[0].shares is not None)
        for value, result in zip(op.results, outcome.results):
            if type(result) is TensorResult:
                self.size_values.note_tensor(value, result.geometry.shape)
        return self.results(op, outcome, TracedMemory(), operands)

    def _give_own_storage(self, tensor: torch.Tensor, reader: str) -> None:
        """Strides that were worked out for a contiguous tensor hold only for one, so make a copy that is."""
        if not tensor.is_contiguous() or unwrap(tensor.storage_offset()) != 0:
            raise TraceError(f"it calls {reader} on a view")
        slot = self.slot_of(tensor)
        slot.value = self.emit("aten.clone", slot.value.type, slot.value, memory_format="contiguous_format")
        slot.memory = TracedMemory()
