"""Records the ops that one decomposition calls. Those are not decomposed here: they have templates of their own."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from xdsl.ir import Attribute, OpResult, SSAValue

from ...core.xdsl_private import UNKNOWN_LOCATION, set_type
from ...dialects.aten.ops import AtenOp, op_class
from ...dialects.builder import ProgramBuilder
from ...dialects.effects import effects_of, needs_observation, record_aliasing
from ...dialects.types import NONE, tensor_info
from ...runtime.operators import op_class_of, torch_call
from ...runtime.torch_private import OpOverload, pytree, storage_id
from ...runtime.values import WeightMaker, flat_results, plain_constant, type_of
from .size_ops import SYMBOLIC, SizeOps
from .stand_ins import Setting, stand_ins
from .template import MAX_STEPS, Call, Declined, TraceError
from .torch_private import (
    FakeTensor,
    TorchDispatchMode,
    aten_form_of_prim,
    expression_of,
    fake_mode,
    real_tensors,
)

_RESHAPES = ("aten.view", "aten.reshape", "aten._unsafe_view")
_NO_OPS_IF_SAME_TYPE = {
    f"aten.{name}" for name in ("view", "reshape", "_unsafe_view", "expand", "alias", "detach", "lift_fresh")
}
# The statistics and buffers that these return have other shapes or dtypes on each device.
_DEVICE_DEPENDENT = ("norm", "embedding_bag", "log_sigmoid")
_SPELLED_DEFAULTS = {"layout": "strided", "pin_memory": False}


def record(call: Call, rule: Callable[..., Any], setting: Setting) -> tuple[ProgramBuilder, list[SSAValue]]:
    """The ops that `rule` runs for the call, and its results."""
    builder = call.new_builder()
    op = call.op_in(builder)
    with stand_ins(call, setting) as (operands, _):
        _, args, kwargs = torch_call(op, operands)
        args, kwargs = pytree.tree_map_only(
            torch.device, lambda _: torch.device(setting.device), (args, kwargs)
        )
        recorder = _Recorder(call, builder, operands, setting)
        with recorder:
            returned = rule(*args, **kwargs)
        if returned is NotImplemented:
            raise Declined("its decomposition does not apply to these arguments")
        results = flat_results(returned) if op.schema.results else []
        if not effects_of(op).aliases:
            with recorder:
                results = _apart_from(operands, results)
        return builder, recorder.results(results, call.result_types)


def record_function(
    call: Any, function: Callable[[list[Any]], Any], setting: Setting, locate: Callable[[], Any] | None
) -> tuple[ProgramBuilder, Any]:
    """The ops that `function` runs on the operands, and what it returns, with SSA values for tensors."""
    builder = call.new_builder()
    with stand_ins(call, setting) as (operands, _):
        recorder = _Recorder(call, builder, operands, setting, locate)
        with recorder:
            returned = function(operands)
        return builder, pytree.tree_map_only((torch.Tensor, *SYMBOLIC), recorder._argument, returned)


def _apart_from(operands: Sequence[Any], results: Sequence[Any]) -> list[Any]:
    """A view in place of a copy would see what is written back to an input or a buffer after the call."""
    storages = {storage_id(each) for each in operands if isinstance(each, torch.Tensor)}
    return [
        each.clone() if isinstance(each, torch.Tensor) and storage_id(each) in storages else each
        for each in results
    ]


class _Recorder(TorchDispatchMode):
    def __init__(
        self,
        call: Call,
        builder: ProgramBuilder,
        operands: Sequence[Any],
        setting: Setting,
        locate: Callable[[], Any] | None = None,
    ) -> None:
        super().__init__()
        self._call = call
        self._locate = locate
        self._builder = builder
        self._setting = setting
        self._sizes = SizeOps(builder)
        self._step_count = 0
        self._tensors: dict[int, tuple[torch.Tensor, SSAValue]] = {}
        """Holding each tensor keeps its id unique."""
        for operand, value in zip(operands, builder.inputs):
            self._track(operand, value)

    def _track(self, traced: Any, value: SSAValue) -> None:
        if isinstance(traced, torch.Tensor):
            self._tensors[id(traced)] = traced, value
        if self._setting.is_fake:
            self._sizes.note(traced, value)

    def __torch_dispatch__(self, func: OpOverload, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func.namespace == "prim":
            return func(*args, **kwargs)
        if func.namespace == "prims":
            with self:
                return aten_form_of_prim(func)(*args, **kwargs)
        called = op_class_of(func)
        if called.name == "aten._assert_tensor_metadata":
            return None
        if called.name.startswith("aten.as_strided"):
            self._own_storage(args[0], called)
        if called.name == "aten.empty.memory_format" and self._is_real(kwargs.get("device")):
            # C++ fills it behind the dispatcher's back; it is read as a constant.
            return func(*args, **kwargs)
        self._step_count += 1
        if self._step_count > MAX_STEPS:
            raise Declined(f"its decomposition has more than {MAX_STEPS} ops")
        returned = self._run(func, called, args, kwargs)
        results = flat_results(returned) if called.schema.results else []
        if results and not any(isinstance(each, (torch.Tensor, *SYMBOLIC)) for each in results):
            return returned  # A fact about types, such as is_same_size.
        if args and self._is_no_op(called, args[0], returned):
            self._track(returned, self._argument(args[0]))
            return returned

        if self._locate is not None:
            self._builder.location = self._locate() or UNKNOWN_LOCATION
        if called.name in _RESHAPES:
            args = args[0], _explicit_sizes(args[1], returned.shape)
        named = {name: self._argument(value) for name, value in kwargs.items()}
        named = {name: value for name, value in named.items() if _SPELLED_DEFAULTS.get(name, ...) != value}
        if "device" in called.schema.by_name and self._call.device != self._call.source_device:
            named["device"] = self._call.device
        op = self._builder.call(called, self._argument(args), named, [type_of(each) for each in results])
        if needs_observation(op):
            record_aliasing(op, storage_id(results[0]) == storage_id(pytree.tree_leaves(args)[0]))
        for traced, value in zip(results, op.results):
            self._track(traced, value)
        return returned

    def _is_real(self, device: torch.device | None) -> bool:
        return not self._setting.is_fake and (device is None or device.type != "meta")

    def _run(self, func: OpOverload, called: type[AtenOp], args: Any, kwargs: Any) -> Any:
        schema = called.schema
        if "device" in schema.by_name and schema.by_name["device"].is_keyword_only:
            kwargs = {**kwargs, "device": torch.device(self._setting.device)}
        elif "random" in schema.tags and self._is_real(getattr(args[0], "device", None)):
            raise TraceError("tracing its decomposition would draw random numbers")
        depends_on_device = len(schema.results) > 1 and any(word in schema.name for word in _DEVICE_DEPENDENT)
        if not depends_on_device or self._setting.device != "meta" or self._call.device == "meta":
            return func(*args, **kwargs)

        def moved(device: str, values: Any) -> Any:
            return pytree.tree_map_only(
                torch.Tensor, lambda each: torch.empty(each.shape, dtype=each.dtype, device=device), values
            )

        if self._setting.is_fake:
            return moved("meta", func(*moved(self._call.device, args), **kwargs))
        with fake_mode():
            returned = func(*moved(self._call.device, args), **kwargs)
        return moved("meta", returned)

    def _is_no_op(self, called: type[AtenOp], source: Any, returned: Any) -> bool:
        if returned is source:
            return not any(argument.is_written for argument in called.schema.arguments)
        return called.name in _NO_OPS_IF_SAME_TYPE and _sizes(source) == _sizes(returned)

    def _own_storage(self, tensor: torch.Tensor, called: type[AtenOp]) -> None:
        """Strides that were worked out for a contiguous tensor hold only for one, so make a copy that is."""
        if not tensor.is_contiguous() or tensor.storage_offset() != 0:
            raise TraceError(f"its decomposition calls {called.name} on a view")
        value = self._argument(tensor)
        copy = self._builder.call(
            op_class("aten.clone"), [value], {"memory_format": "contiguous_format"}, [value.type]
        )
        self._track(tensor, copy.results[0])

    def _argument(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            if id(value) not in self._tensors:
                self._track(value, self._constant(value))
            return self._tensors[id(value)][1]
        if isinstance(value, list | tuple):
            return [self._argument(item) for item in value]
        if isinstance(value, SYMBOLIC):
            return self._sizes.value_of(value)
        return self._call.device if isinstance(value, torch.device) else plain_constant(value)

    def _constant(self, tensor: torch.Tensor) -> SSAValue:
        if tensor.is_meta or isinstance(tensor, FakeTensor):
            raise TraceError("its decomposition makes a tensor outside the dispatcher")
        value_type = type_of(tensor)
        with real_tensors():
            if tensor.numel() == 1:
                options = {"dtype": plain_constant(tensor.dtype), "device": self._call.device}
                args = [list(tensor.shape), tensor.item()]
                return self._builder.call(op_class("aten.full"), args, options, [value_type]).results[0]
            weight = WeightMaker().weight(tensor.clone(memory_format=torch.contiguous_format))
        name = self._builder.unused_param_name("constant")
        self._builder.declare_param(name, value_type, weight, "constant")
        return self._builder.read(name)

    def results(self, returned: Sequence[Any], types: Sequence[Attribute]) -> list[SSAValue]:
        if len(returned) != len(types):
            raise TraceError(f"its decomposition gives {len(returned)} results, not {len(types)}")
        return [self._result(self._argument(traced), wanted) for traced, wanted in zip(returned, types)]

    def _result(self, value: Any, wanted: Attribute) -> SSAValue:
        if not isinstance(value, SSAValue):
            if value is None or type_of(value) != wanted:
                raise TraceError(f"its decomposition gives {value!r}, not a {wanted}")
            return self._builder.call(op_class("sym.constant"), [value], {}, [wanted]).results[0]
        if wanted in (value.type, NONE):
            return value
        if not _may_agree(value.type, wanted):
            raise TraceError(f"its decomposition gives a {value.type}, not a {wanted}")
        # The program knows more or less about the sizes than this one call shows.
        if not isinstance(value, OpResult) or not isinstance(value.op, AtenOp) or effects_of(value.op).writes:
            return self._builder.call(op_class("aten.alias"), [value], {}, [wanted]).results[0]
        set_type(value, wanted)
        return value


def _explicit_sizes(given: Sequence[Any], found: Sequence[Any]) -> list[Any]:
    """Without a -1, which is ambiguous where a dynamic size beside it turns out to be 0."""
    is_ambiguous = any(type(size) is not int for size in given)

    def explicit(asked: Any, size: Any) -> Any:
        is_inferred = is_ambiguous and type(asked) is int
        return size if type(size) is int or (is_inferred and expression_of(size).is_polynomial()) else asked

    return list(map(explicit, given, found))


def _sizes(tensor: torch.Tensor) -> list[Any]:
    """Comparing these asks no question about a symbol's value."""
    return [size if type(size) is int else str(size) for size in tensor.shape]


def _may_agree(first: Attribute, second: Attribute) -> bool:
    a, b = tensor_info(first), tensor_info(second)
    if a is None or b is None or a.dtype != b.dtype or len(a.shape) != len(b.shape):
        return False
    return all(x is None or y is None or x == y for x, y in zip(a.shape, b.shape))
