"""Whether edited text may have a stale result type. It needs no torch, so it only suspects; `verify-shapes` decides."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from ..core.sizes import Expr, names_in
from ..core.xdsl_private import nested_ops, operands_of
from ..dialects.aten.ops import AtenOp
from ..dialects.effects import aten_name
from ..dialects.model.control_flow import AutocastOp
from ..dialects.model.input_sizes import size_names
from ..dialects.model.signature import read_signature
from ..dialects.types import tensor_info
from .dtypes import usual_dtypes
from .sizes import SizeAnalysis

if TYPE_CHECKING:
    from xdsl.dialects.func import FuncOp
    from xdsl.ir import Operation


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
    result = tensor_info(op.results[0].type) if op.results else None
    if result is None:
        return False
    lowered = {parent.settings[1] for parent in _parents(op) if isinstance(parent, AutocastOp)}
    return result.dtype not in usual_dtypes(op) | (lowered and lowered | {"float32"})


def _parents(op: Operation) -> Iterator[Operation]:
    while (parent := op.parent_op()) is not None:
        yield (op := parent)
