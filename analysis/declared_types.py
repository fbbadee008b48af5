"""Whether edited text may have a stale result type. It needs no torch, so it only suspects; `verify-shapes` decides."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..core.dtypes import DTYPES
from ..core.sizes import Expr, names_in
from ..core.xdsl_private import nested_ops, operands_of
from ..dialects.aten.ops import AtenOp
from ..dialects.effects import aten_name, effects_of
from ..dialects.model.control_flow import AutocastOp
from ..dialects.model.input_sizes import size_names
from ..dialects.model.signature import read_signature
from ..dialects.types import tensor_info
from .sizes import SizeAnalysis

if TYPE_CHECKING:
    from xdsl.dialects.func import FuncOp


def has_suspect_types(function: FuncOp) -> bool:
    sizes, inputs = SizeAnalysis(function), set(size_names(read_signature(function)))
    static_calls: set[tuple[object, ...]] = set()
    for op in nested_ops(function):
        if not isinstance(op, AtenOp) or not aten_name(op):
            continue
        types = [value.type for value in (*operands_of(op), *op.results)]
        if (key := (op.binding, *map(id, types))) in static_calls:
            continue
        if _has_suspect_shape(op, sizes, inputs) or _has_suspect_dtype(op):
            return True
        if all((info := tensor_info(value_type)) and None not in info.shape for value_type in types):
            static_calls.add(key)
    return False


def _has_suspect_shape(op: AtenOp, sizes: SizeAnalysis, inputs: set[str]) -> bool:
    shapes = sizes.result_shapes(op) if op.results and tensor_info(op.results[0].type) else None
    # What a norm saves for its backward pass has another shape on each device.
    for result, shape in zip(op.results[:1] if "norm" in op.stem else op.results, shapes or ()):
        if (info := tensor_info(result.type)) is None or shape is None:
            continue
        if len(shape) != len(info.shape):
            return True
        for declared, size in zip(info.shape, shape):
            is_known = type(size) is int or (type(size) is Expr and names_in(size) <= inputs)
            if (
                declared is not None
                and is_known
                and declared != size
                and not sizes.facts.equal(declared, size)
            ):
                return True
    return shapes is not None and not len(shapes) == len(op.results) == sizes.result_count(op)


def _has_suspect_dtype(op: AtenOp) -> bool:
    """Of the first result: it is the dtype asked for, or a view's operand's, or that of the floats that go in."""
    result = tensor_info(op.results[0].type) if op.results else None
    operands = [info for value in operands_of(op) if (info := tensor_info(value.type))]
    if result is None or isinstance(op.parent_op(), AutocastOp):
        return False
    if asked := op.args.get("dtype") or op.args.get("out_dtype"):
        return asked != result.dtype
    floats = {info.dtype for info in operands if DTYPES[info.dtype].is_float and info.shape}
    if aten_name(op) in ("type_as", "to", "copy", "real", "imag", "view_as_real", "view_as_complex"):
        return False
    if operands and effects_of(op).aliases:
        return result.dtype not in {info.dtype for info in operands}
    if floats and DTYPES[result.dtype].is_float:
        is_widest = DTYPES[result.dtype].bytes == max(DTYPES[dtype].bytes for dtype in floats)
        return result.dtype not in floats or not (is_widest or "norm" in op.stem)
    return (
        bool(floats)
        and not DTYPES[result.dtype].is_complex
        and result.dtype not in ("bool", "int64", "int32")
    )
