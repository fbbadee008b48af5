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
from .terms import Term, where

_ALONG_A_DIMENSION = ("gather", "index_select", "scatter", "scatter_add", "scatter_reduce")
_DIVISIONS = ("floor_divide", "remainder", "fmod", "div")


def insert_value_checks(root: Operation) -> None:
    builder = Builder()
    for op in builder.walk(root):
        if isinstance(op, AtenOp) and (changes := _checked_arguments(builder, op)):
            builder.replace(op, builder.again(op, **changes))


def _checked_arguments(builder: Builder, op: AtenOp) -> dict[str, Any]:
    name = aten_name(op)

    def within(index: Any, dim: int, wraps: bool = False) -> SSAValue:
        """Of the first operand. With `wraps`, a negative index counts from the end."""
        index, size = Term(builder, index, "int64"), builder.size(op.operands[0], dim)
        index = where(index < 0, index + size, index) if wraps else index
        return _unless(op, (index < 0) | (index >= size), index, 0, "an index is out of range")

    if name == "embedding":
        return {"indices": within(op.args["indices"], 0)}
    if name in _ALONG_A_DIMENSION and info_of(op.operands[0]).shape:
        return {"index": within(op.args["index"], op.args["dim"])}
    if name in ("index", "index_put") and not has_mask(op):
        return {"indices": [x and within(x, dim, True) for dim, x in enumerate(op.args["indices"])]}
    if name in ("select", "select_scatter"):
        tensor, *_, dim, index = op.args.values()
        if type(index) is not int or info_of(tensor).shape[dim] is None:
            return {"index": builder.call("aten.item", within(index, dim, True), result=INT)}
    if name in _DIVISIONS and "int" in info_of(op.results[0]).dtype:
        other = op.args["other"]
        if isinstance(other, SSAValue) and tensor_info(other.type):
            divisor = Term(builder, other)
            return {"other": _unless(op, divisor.eq(0), divisor, 1, "an integer is divided by zero")}
    return {}


def _unless(op: AtenOp, is_wrong: Term, tensor: Term, harmless: int, fault: str) -> SSAValue:
    builder = tensor.builder
    count = builder.call("aten.sum", is_wrong.to("int64").value, result=tensor_type((), "int64"))
    holds = builder.call("sym.eq", builder.call("aten.item", count, result=INT), 0, result=BOOL)
    layer = f" of the layer '{scope}'" if (scope := scope_of(op)) else ""
    builder.build("aten._assert_scalar", holds, f"{fault} in {op.name}{layer}", results=[])
    return where(is_wrong, harmless, tensor).value
