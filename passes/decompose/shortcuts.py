"""Decompositions that need no trace: they turn on devices or strides, which a trace lacks, or are renamings."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from xdsl.ir import Attribute, Block, SSAValue

from ...core.dtypes import DTYPES
from ...dialects.aten.binding import Binding
from ...dialects.aten.ops import AtenOp, op_class
from ...dialects.builder import ProgramBuilder
from ...dialects.types import TensorInfo, info_of, tensor_info, tensor_type
from ...rewriting.templates.template import Operands


class OpCall(NamedTuple):
    """All that a decomposition can depend on."""

    op_class: type[AtenOp]
    binding: Binding
    operands: Operands
    result_types: tuple[Attribute, ...]
    """`none` for a result that nothing reads, and that may have any type."""
    device: str
    source_device: str
    """That of the first operand."""

    @property
    def op(self) -> AtenOp:
        """The call as an op, outside any program."""
        return self.op_class.from_binding(
            self.binding, Block(arg_types=self.operands.types).args, self.result_types
        )

    @property
    def result(self) -> TensorInfo:
        info = tensor_info(self.result_types[0])
        assert info is not None
        return info

    @property
    def is_quantized(self) -> bool:
        infos = map(tensor_info, (*self.operands.types, *self.result_types))
        return any(info is not None and DTYPES[info.dtype].is_quantized for info in infos)


Shortcut = Callable[[OpCall, ProgramBuilder, dict[str, Any]], Sequence[SSAValue] | None]
"""Given the arguments by name, it builds the results; None leaves the call to torch's decomposition."""


def _emit(call: OpCall, builder: ProgramBuilder, kind: str, *args: Any, **kwargs: Any) -> Sequence[SSAValue]:
    return builder.call(op_class(kind), args, kwargs, call.result_types).results


def _identity(call: OpCall, builder: ProgramBuilder, args: dict[str, Any]) -> Sequence[SSAValue]:
    source = builder.inputs[0]
    return [source] if source.type == call.result_types[0] else _emit(call, builder, "aten.alias", source)


def _reshape(call: OpCall, builder: ProgramBuilder, args: dict[str, Any]) -> Sequence[SSAValue]:
    """`repair_layouts` adds the copy where the strides call for one."""
    source, size, *_ = args.values()
    if not call.operands.bounds and source.type == call.result_types[0]:
        return [source]
    return _emit(call, builder, "aten.view", source, size)


def _convert(call: OpCall, builder: ProgramBuilder, args: dict[str, Any]) -> Sequence[SSAValue] | None:
    if args.get("layout") not in (None, "strided") or args.get("pin_memory"):
        return None
    source, dtype = args["self"], call.result.dtype
    changes = {}
    if dtype != info_of(source).dtype:
        changes["dtype"] = dtype
    if call.device != call.source_device:
        changes["device"] = call.device
    asked = args.get("memory_format")
    layout = {} if asked in (None, "preserve_format") else {"memory_format": asked}
    if changes:
        return _emit(call, builder, "aten._to_copy", source, **changes, **layout)
    if args.get("copy"):
        return _emit(call, builder, "aten.clone", source, **layout)
    if layout:
        return _emit(call, builder, "aten.contiguous", source, **layout)
    return _identity(call, builder, args)


def _dropout(call: OpCall, builder: ProgramBuilder, args: dict[str, Any]) -> Sequence[SSAValue] | None:
    source, rate = args["input"], args["p"]
    if args["train"] is False or rate == 0:
        return _identity(call, builder, args)
    if rate == 1:  # Eager draws nothing.
        return _emit(call, builder, "aten.mul.Tensor", source, False)  # It keeps every dtype.
    if call.op_class.name != "aten.dropout":
        return None
    types = [*call.result_types, tensor_type(info_of(source).shape, "bool")]
    return builder.call(op_class("aten.native_dropout"), [source, rate, args["train"]], {}, types).results[:1]


def _strided_copy(call: OpCall, builder: ProgramBuilder, args: dict[str, Any]) -> Sequence[SSAValue]:
    (view,) = _emit(call, builder, "aten.as_strided", **args)
    return _emit(call, builder, "aten.clone", view, memory_format="contiguous_format")


def _batch_norm(call: OpCall, builder: ProgramBuilder, args: dict[str, Any]) -> Sequence[SSAValue] | None:
    """What the rule comes to in the usual case, without torch's slow meta kernel."""
    shape, dtype = info_of(args["input"])
    if args["training"] is not False or 0 in shape or dtype not in ("float32", "float64"):
        return None
    unused = tensor_type((0,) if call.device == "cpu" else shape[1:2], dtype)
    passed = [value for name, value in args.items() if name not in ("training", "cudnn_enabled")]
    kind = op_class("aten._native_batch_norm_legit_no_training")
    return builder.call(kind, passed, {}, [*call.result_types, unused, unused]).results[:1]


def _convolution(call: OpCall, builder: ProgramBuilder, args: dict[str, Any]) -> Sequence[SSAValue] | None:
    shape, dtype = info_of(args["input"])
    if len(shape) != len(info_of(args["weight"]).shape) or "complex" in dtype:
        return None
    *leading, groups = args.values()
    return _emit(call, builder, "aten.convolution", *leading, False, [0] * (len(shape) - 2), groups)


def _max_pool(call: OpCall, builder: ProgramBuilder, args: dict[str, Any]) -> Sequence[SSAValue] | None:
    """Its meta kernel branches on sizes, which a trace with dynamic ones cannot follow."""
    if call.is_quantized:
        return None
    types = [*call.result_types, tensor_type(call.result.shape, "int64")]
    return builder.call(op_class(f"{call.op_class.name}_with_indices"), (), args, types).results[:1]


def _max_pool_1d(call: OpCall, builder: ProgramBuilder, args: dict[str, Any]) -> Sequence[SSAValue] | None:
    """No rule could pass on a window of dynamic size: torch takes only plain numbers for it."""
    if call.is_quantized:
        return None

    def as_image(shape: Sequence[Any], dtype: str) -> Attribute:
        return tensor_type([*shape[:-1], 1, shape[-1]], dtype)

    source, kernel, stride, padding, dilation, ceil_mode = args.values()
    image = builder.call(op_class("aten.unsqueeze"), [source, -2], {}, [as_image(*info_of(source))])
    window = [1, *kernel], [1, *(stride or kernel)], [0, *padding], [1, *dilation]
    types = [as_image(call.result.shape, dtype) for dtype in (call.result.dtype, "int64")]
    pooled = builder.call(
        op_class("aten.max_pool2d_with_indices"), [*image.results, *window, ceil_mode], {}, types
    )
    return [
        builder.call(op_class("aten.squeeze.dims"), [value, [-2]], {}, [wanted]).results[0]
        for value, wanted in zip(pooled.results, call.result_types)
    ]


SHORTCUTS: dict[str, Shortcut] = {
    f"aten.{name}": shortcut
    for names, shortcut in (
        (("detach", "lift", "lift_fresh", "data"), _identity),
        (("reshape", "_unsafe_view"), _reshape),
        (("_reshape_alias",), lambda call, builder, args: _emit(call, builder, "aten.as_strided", **args)),
        (("_reshape_alias_copy", "as_strided_copy"), _strided_copy),
        (("batch_norm",), _batch_norm),
        (("max_pool1d", "max_pool1d_with_indices"), _max_pool_1d),
        (("max_pool2d", "max_pool3d"), _max_pool),
        (("conv1d", "conv2d", "conv3d"), _convolution),
        (("to.dtype", "to.device", "to.dtype_layout", "to.other", "type_as"), _convert),
        (("dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout"), _dropout),
    )
    for name in names
}
