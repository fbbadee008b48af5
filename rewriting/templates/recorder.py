"""Records the ops that a function calls on tensors without data. Composite ops are recorded whole."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any, NamedTuple

import torch
from xdsl.dialects.builtin import LocationAttr
from xdsl.ir import SSAValue

from ...core.errors import first_line
from ...core.sizes import Expr, compute
from ...core.xdsl_private import UNKNOWN_LOCATION
from ...dialects.aten.ops import AtenOp, op_class
from ...dialects.aten.size_values import SizeValues
from ...dialects.builder import ProgramBuilder
from ...dialects.effects import needs_observation, record_aliasing
from ...dialects.types import TensorInfo
from ...runtime.inference import KernelCall, Outcome, TensorMeta, TensorResult, infer, map_nested
from ...runtime.inference.calls import bind_torch_call
from ...runtime.inference.geometry import CPU, META
from ...runtime.inference.torch_private import modes_off
from ...runtime.operators import op_class_of
from ...runtime.symbolic import SYMBOLIC, SizeContext, UndecidedError, unwrap
from ...runtime.torch_private import DispatchMode, OpOverload
from ...runtime.values import WeightMaker, plain_constant, type_of
from .branches import on_only_path
from .template import Declined, Operands, TraceError
from .torch_private import aten_form_of_prim, isolated, real_tensors

MAX_STEPS = 50_000
_CONSTANT = object()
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
    locate: Callable[[], LocationAttr | None] | None = None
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


class TemplateRecorder(DispatchMode):
    """Enter it around the call of the function."""

    def __init__(self, operands: Operands, setting: Setting, sizes: SizeContext) -> None:
        super().__init__()
        self.builder = ProgramBuilder(operands.types)
        self._setting = setting
        self.device = torch.device(setting.shown_device)
        self._sizes = sizes
        self._size_values = SizeValues(lambda kind, args, result: self.emit(kind, result, *args))
        self._step_count = 0
        self._tensors: dict[int, tuple[torch.Tensor, SSAValue, object]] = {}
        """With its value and a token for its memory. Holding each tensor keeps its id unique."""
        self.stand_ins = list(map(self._operand, operands.items, self.builder.inputs))

    def emit(self, kind: str, result: Any, *args: Any, **kwargs: Any) -> SSAValue:
        return self.builder.call(op_class(kind), args, kwargs, [result]).results[0]

    def value_of(self, item: Any) -> Any:
        """An SSA value for a tensor or a symbolic number; anything else as it is."""
        if isinstance(item, torch.Tensor):
            if id(item) not in self._tensors:
                memory = object() if item.is_inference() else _CONSTANT
                self._tensors[id(item)] = item, self._constant(item), memory
            return self._tensors[id(item)][1]
        return self._size_values.value_of(self._without_errors(unwrap(item)))

    def _without_errors(self, number: Any) -> Any:
        """A kernel divides by a size of 0 as floating point does, where the `sym` ops would raise."""
        if type(number) is not Expr or number.kind != "float" or number.op == "symbol":
            return number
        args = list(map(self._without_errors, number.args))
        if number.op != "truediv" or self._sizes.facts.proves("ne", args[1], 0):
            return compute(number.op, *args)
        is_zero = compute("eq", args[1], 0)
        quotient = compute("truediv", args[0], compute("select", is_zero, 1.0, compute("float", args[1])))
        return compute("mul", quotient, compute("select", is_zero, math.inf, 1.0))

    def is_view_of_operand(self, item: Any) -> bool:
        memories = [self._tensors[id(x)][2] for x in (item, *self.stand_ins) if id(x) in self._tensors]
        return id(item) in self._tensors and memories[0] in memories[1:]

    def _operand(self, item: Any, value: SSAValue) -> Any:
        if type(item) is TensorInfo:
            return self._stand_in(TensorMeta.contiguous(*item), value, object())
        if type(item) is not Expr:
            raise Declined(f"it takes a value of type {item}")
        return self._number(item, value)

    def _stand_in(self, geometry: TensorMeta, value: SSAValue, memory: object) -> torch.Tensor:
        self._size_values.note_tensor(value, geometry.shape)
        geometry = geometry._replace(device=self.device).map(self._sizes.facts.simplify)
        # torch cannot make an inference tensor a view of one that the function closes over.
        with torch.inference_mode(False) if memory is _CONSTANT else nullcontext():
            tensor = geometry.stand_in(self._sizes)
        if self._setting.keeps_idle_ops:
            # The method returns a contiguous tensor before the dispatcher sees it.
            tensor.contiguous = partial(torch.ops.aten.contiguous.default, tensor)
        self._tensors[id(tensor)] = tensor, value, memory
        return tensor

    def _number(self, number: Any, value: SSAValue) -> Any:
        self._size_values.note_number(value, number)
        return self._sizes.wrap(self._sizes.facts.simplify(number))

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

        call, operands = self._bind(func, args, kwargs)
        try:
            outcome = infer(call, self._sizes)
        except (RuntimeError, LookupError, ValueError, AssertionError) as error:
            raise TraceError(f"its call of {name} fails: {first_line(error)}") from None
        results = outcome.results if call.schema.results else []
        if results and not any(type(result) in (TensorResult, Expr) for result in results):
            return outcome.returned  # A fact about types, such as is_same_size.
        if len(results) == 1 and type(results[0]) is TensorResult and self._is_no_op(call, results[0]):
            return self._unchanged(operands[results[0].shares or 0], results[0])
        if name in _RESHAPES and any(unwrap(size) == -1 for size in args[1]):
            sizes = [self._explicit_size(*pair) for pair in zip(args[1], results[0].geometry.shape)]
            call, operands = self._bind(func, (args[0], sizes), {})
        return self._record(call, operands, outcome)

    def _bind(self, func: OpOverload, args: Any, kwargs: Any) -> tuple[KernelCall, list[Any]]:
        device = self._setting.device

        def argument(value: Any) -> Any:
            if type(value) in SYMBOLIC:
                return self._sizes.wrap(unwrap(value))
            return device if type(value) is torch.device and value.type == self.device.type else value

        named = {key: map_nested(argument, value) for key, value in kwargs.items()}
        called, binding, values, order = bind_torch_call(func, map_nested(argument, args), named)
        operands = [values[position] for position in order]
        place = torch.device(device)
        described = [
            TensorMeta.of(item, place) if isinstance(item, torch.Tensor) else unwrap(item)
            for item in operands
        ]
        return KernelCall(called, binding, tuple(described)), operands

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
        value = self.value_of(source)
        if result.is_operand:
            return source
        return self._stand_in(result.geometry, value, self._tensors[id(source)][2])

    def _explicit_size(self, asked: Any, found: Any) -> Any:
        """A -1 is ambiguous where a dynamic size beside it turns out to be 0."""
        return self._sizes.wrap(found) if unwrap(asked) == -1 and "//" not in str(found) else asked

    def _record(self, call: KernelCall, operands: list[Any], outcome: Outcome) -> Any:
        builder = self.builder
        if self._setting.locate is not None:
            builder.location = self._setting.locate() or UNKNOWN_LOCATION
        values = list(map(self.value_of, operands))
        op: AtenOp = builder.insert(call.op_class.from_binding(call.binding, values, outcome.types))
        if needs_observation(op):
            record_aliasing(op, outcome.results[0].shares is not None)
        for index, change in outcome.changed.items():
            if change.shares != index:
                raise TraceError(f"it gives a tensor other memory, with {op.name}")
            with modes_off():
                operands[index].data = self._stand_in(change.geometry, op.results[0], None)
        results = iter(op.results)

        def stand_in(result: Any) -> Any:
            value = next(results)
            if type(result) is not TensorResult:
                return self._number(result, value)
            if result.shares is None:
                return self._stand_in(result.geometry, value, object())
            source, _, memory = self._tensors[id(operands[result.shares])]
            if not result.is_operand:
                return self._stand_in(result.geometry, value, memory)
            self._tensors[id(source)] = source, value, memory
            return source

        return map_nested(stand_in, outcome.returned) if op.results else None

    def _give_own_storage(self, tensor: torch.Tensor, reader: str) -> None:
        """Strides that were worked out for a contiguous tensor hold only for one, so make a copy that is."""
        if not tensor.is_contiguous() or unwrap(tensor.storage_offset()) != 0:
            raise TraceError(f"it calls {reader} on a view")
        value = self.value_of(tensor)
        copy = self.emit("aten.clone", value.type, value, memory_format="contiguous_format")
        self._tensors[id(tensor)] = tensor, copy, object()
