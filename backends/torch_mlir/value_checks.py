"""Checks that torch's kernels make and the lowerings do not: indices within bounds, and no integer divided by zero.

The op also gets a harmless operand, since a runtime may start it before it has read the check's outcome.
"""

from __future__ import annotations

from typing import Any

from xdsl.ir import Operation, SSAValue

from ...core.provenance import scope_of
from ...dialects.aten.ops import AtenOp
from ...dialects.effects import aten_name
from ...dialects.types import BOOL, INT, info_of, tensor_info, tensor_type
from ...rewriting.builder import Builder
from .support import has_mask

_ALONG_A_DIMENSION = ("gather", "index_select", "scatter", "scatter_add", "scatter_reduce")
_DIVISIONS = ("floor_divide", "remainder", "fmod", "div")


def insert_value_checks(root: Operation) -> None:
    builder = Builder()
    for op in builder.walk(root):
        if isinstance(op, AtenOp) and (changes := _checked_arguments(builder, op)):
            builder.replace(op, builder.again(op, **changes))


def _checked_arguments(builder: Builder, op: AtenOp) -> dict[str, Any]:
    name, args = aten_name(op), op.args
    if name == "embedding":
        return {"indices": _within(builder, op, args["indices"], args["weight"], 0)}
    if name in _ALONG_A_DIMENSION and info_of(args["self"]).shape:
        return {"index": _within(builder, op, args["index"], args["self"], args["dim"])}
    if name in ("index", "index_put") and not has_mask(op):
        indices = enumerate(args["indices"])
        return {"indices": [x and _within(builder, op, x, args["self"], dim, True) for dim, x in indices]}
    if name == "select" and not all(
        type(n) is int for n in (args["index"], info_of(op.operands[0]).shape[args["dim"]])
    ):
        position = builder.full([], args["index"], "int64")
        position = _within(builder, op, position, args["self"], args["dim"], True)
        return {"index": builder.call("aten.item", position, result=INT)}
    if name in _DIVISIONS and "int" in info_of(op.results[0]).dtype:
        divisor = args["other"]
        if isinstance(divisor, SSAValue) and tensor_info(divisor.type):
            is_zero = builder.pointwise("aten.eq.Scalar", divisor, 0, dtype="bool")
            return {"other": _unless(builder, op, is_zero, divisor, 1, "an integer is divided by zero")}
    return {}


def _within(
    builder: Builder, op: AtenOp, index: SSAValue, tensor: SSAValue, dim: int, wraps: bool = False
) -> SSAValue:
    """With `wraps`, a negative index counts from the end."""
    index, size = builder.cast(index, "int64"), builder.size(tensor, dim)
    if wraps:
        is_negative = builder.pointwise("aten.lt.Scalar", index, 0, dtype="bool")
        index = builder.pointwise(
            "aten.where.self", is_negative, builder.pointwise("aten.add.Scalar", index, size), index
        )
    below = builder.pointwise("aten.lt.Scalar", index, 0, dtype="bool")
    above = builder.pointwise("aten.ge.Scalar", index, size, dtype="bool")
    return _unless(
        builder, op, builder.pointwise("aten.logical_or", below, above), index, 0, "an index is out of range"
    )


def _unless(
    builder: Builder, op: AtenOp, is_wrong: SSAValue, tensor: SSAValue, harmless: int, fault: str
) -> SSAValue:
    count = builder.call("aten.sum", builder.cast(is_wrong, "int64"), result=tensor_type((), "int64"))
    holds = builder.call("sym.eq", builder.call("aten.item", count, result=INT), 0, result=BOOL)
    layer = f" of the layer '{scope}'" if (scope := scope_of(op)) else ""
    builder.build("aten._assert_scalar", holds, f"{fault} in {op.name}{layer}", results=[])
    return builder.pointwise(
        "aten.where.self", is_wrong, builder.full([], harmless, info_of(tensor).dtype), tensor
    )
