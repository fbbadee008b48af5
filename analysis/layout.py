"""Which ops depend on the strides of their operands, and which give known strides. Types do not hold them."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Sequence

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from ..core.rewriter import Cursor
from ..core.xdsl_private import nested_ops, operands_of
from ..dialects.aten.ops import AtenOp, create_op
from ..dialects.effects import ALIASES, effects_of
from ..dialects.model.control_flow import RegionOp, yielded
from ..dialects.model.declarations import GetOp, params_of
from ..dialects.model.signature import read_signature
from ..dialects.structure import module_of
from ..dialects.types import info_of, tensor_info, tensor_type

_CHANNELS_LAST = ("channels_last", "channels_last_3d")
_STORAGE_READERS = {
    *("as_strided", "as_strided_", "as_strided_copy", "as_strided_scatter", "_reshape_alias"),
    *("_reshape_alias_copy", "set", "set_", "resize", "resize_", "resize_as", "resize_as_"),
    *("storage_offset", "sym_storage_offset", "is_set_to"),
}
_STRIDE_READERS = {"stride", "sym_stride", "is_contiguous", "sym_is_contiguous", "is_strides_like_format"}
_STRICT_VIEWS = {"view", "view_as", "_unsafe_view", "view_as_complex", "view_copy", "view_as_complex_copy"}
_ALWAYS_CONTIGUOUS = {"mm", "addmm", "bmm", "_softmax", "_log_softmax", "native_layer_norm", "embedding"}
_FACTORIES = {"arange", "full", "zeros", "ones", "scalar_tensor"}
STORAGE_COPIES = {"copy", "select_scatter", "slice_scatter", "diagonal_scatter", "as_strided_scatter"}
"""Their result is a copy of their first operand's whole storage."""
RESHAPES = {
    *("view", "view_as", "_unsafe_view", "reshape", "reshape_as", "flatten", "unflatten", "ravel"),
    *("squeeze", "unsqueeze"),
}
"""These keep the elements in their order. `view.dtype` does not belong, though it has the name."""


def aten_name(op: Operation | None) -> str:
    """Such as `view`, for any overload; empty for any op but the ATen ops of the schema table."""
    return op.stem if isinstance(op, AtenOp) and not op.is_declared and op.schema.namespace == "aten" else ""


def format_order(memory_format: str, rank: int) -> tuple[int, ...]:
    """The dimensions from outermost to innermost."""
    return tuple(range(rank)) if memory_format == "contiguous_format" else (0, *range(2, rank), 1)


def laid_out(cursor: Cursor, value: SSAValue, order: Sequence[int], copy: str = "aten.clone") -> SSAValue:
    """The same elements with the dimensions in this order in memory, made of a contiguous tensor and views."""

    def permuted(source: SSAValue, dims: list[int]) -> SSAValue:
        if dims == sorted(dims):
            return source
        shape, dtype = info_of(source)
        result = tensor_type([shape[dim] for dim in dims], dtype)
        return cursor.insert(create_op("aten.permute", source, dims, results=[result])).results[0]

    value = permuted(value, list(order))
    dense = cursor.insert(create_op(copy, value, memory_format="contiguous_format", results=[value.type]))
    return permuted(dense.results[0], [order.index(dim) for dim in range(len(order))])


def requested_format(op: Operation) -> str | None:
    """The channels-last format that the op gives its result, if any."""
    if not isinstance(op, AtenOp) or aten_name(op) in _STRIDE_READERS:
        return None
    memory_format = op.binding.given.get("memory_format")
    return memory_format if memory_format in _CHANNELS_LAST else None


def reads_storage(op: Operation) -> bool:
    """It addresses its operand's storage, not just its elements."""
    return aten_name(op) in _STORAGE_READERS


def keeps_storage_layout(op: Operation) -> bool:
    return aten_name(op) in STORAGE_COPIES and len(op.results) == 1


def value_depends_on_strides(op: Operation) -> bool:
    """Other strides give other values. Random ops draw in memory order."""
    is_random = isinstance(op, AtenOp) and effects_of(op).is_random
    return is_random or reads_storage(op) or aten_name(op) in _STRIDE_READERS


def is_strict_view(op: Operation) -> bool:
    """It fails on some strides."""
    return aten_name(op) in _STRICT_VIEWS


def is_view_or_copy(op: Operation) -> bool:
    """Strides may decide whether its result shares memory with its operand."""
    return isinstance(op, AtenOp) and (ALIASES in op.attributes or not effects_of(op).is_alias_certain)


def copies_by_strides(op: AtenOp) -> bool:
    """Like `is_view_or_copy`, but for the conversions that a dtype or a device decides."""
    return is_view_or_copy(op) and (op.stem not in ("to", "type_as") or "memory_format" in op.binding.given)


def gives_contiguous(op: Operation) -> bool:
    """Whatever the strides of its operands."""
    name = aten_name(op)
    if not isinstance(op, AtenOp) or effects_of(op).writes:
        return False
    if name in ("clone", "contiguous", "_to_copy"):
        return op.binding.constants["memory_format"] == "contiguous_format"
    return name in _ALWAYS_CONTIGUOUS or name in _FACTORIES


def layout_sources(function: FuncOp, observed: Callable[[Operation], Iterable[SSAValue]]) -> set[SSAValue]:
    """The values whose strides can reach one that some op observes, those included."""
    found: set[SSAValue] = set()
    for op in reversed(nested_ops(function)):
        found.update(observed(op))
        if isinstance(op, RegionOp):
            # A loop feeds what it yields back in, so all that a region computes counts, or none of it.
            inner = nested_ops(op)
            if any(not found.isdisjoint((*each.results, *each.operands)) for each in (op, *inner)):
                found.update(value for each in (op, *inner) for value in operands_of(each))
                found.update(value for block in op.blocks for value in yielded(block))
        elif not found.isdisjoint(op.results) and not gives_contiguous(op):
            found.update(operands_of(op))
    return found


class ContiguousValues:
    """The values that are certainly contiguous. Show it every op, in program order."""

    def __init__(self, function: FuncOp, written_inputs: Container[SSAValue]) -> None:
        """A call's inputs are copied into their declared layout, except for those that are written."""
        self._params = params_of(module_of(function))
        inputs = zip(function.args, read_signature(function).inputs)
        self._known: set[SSAValue] = {
            value for value, each in inputs if each.placement.is_contiguous and value not in written_inputs
        }

    def __contains__(self, value: SSAValue) -> bool:
        return value in self._known

    def visit(self, op: Operation) -> None:
        if self._is_contiguous(op):
            self._known.add(op.results[0])

    def _is_contiguous(self, op: Operation) -> bool:
        if isinstance(op, GetOp):
            return self._params[self._params[op.symbol].tied_to or op.symbol].placement.is_contiguous
        if not isinstance(op, AtenOp) or not op.results or not (name := aten_name(op)):
            return False
        if gives_contiguous(op):
            return True
        if name in RESHAPES or name in ("clone", "_to_copy", "alias", "detach"):
            return op.operands[0] in self._known and requested_format(op) is None
        if "pointwise" not in op.schema.tags:
            return False
        # With broadcasting, torch merges the operands' orders, in which sizes of 1 can tip the balance.
        tensors = [value for value in operands_of(op) if (info := tensor_info(value.type)) and info.shape]
        shape = (info := tensor_info(op.results[0].type)) and info.shape
        return all(
            v in self._known and (info := tensor_info(v.type)) and info.shape == shape for v in tensors
        )
