"""Turns `as_strided` into indexing. It addresses a tensor's memory, of which torch-mlir knows nothing.

That works where the memory is certainly a contiguous tensor that the program has. Any other use stays, and is refused.
"""

from __future__ import annotations

from math import prod
from typing import Any

from xdsl.dialects.func import FuncOp
from xdsl.ir import BlockArgument, OpResult, SSAValue

from ...analysis.layout import ContiguousValues
from ...core.strides import extent
from ...core.xdsl_private import nested_ops
from ...dialects.aten.ops import AtenOp
from ...dialects.effects import effects_of
from ...dialects.model.declarations import GetOp, params_of
from ...dialects.model.placement import CONTIGUOUS
from ...dialects.model.signature import read_signature
from ...dialects.structure import module_of
from ...dialects.types import info_of, tensor_type
from .rewriter import Rewriter
from .support import STRIDED_KINDS

_VIEWS_AT_SAME_OFFSET = {
    "view",
    "permute",
    "transpose",
    "t",
    "expand",
    "squeeze",
    "unsqueeze",
    "alias",
    "unfold",
}
_VIEWS = _VIEWS_AT_SAME_OFFSET | {"slice", "select", "diagonal", "as_strided", "split_with_sizes"}


def strided_to_indexing(function: FuncOp) -> None:
    memory, rewriter = _Memory(function), Rewriter()
    found: dict[AtenOp, SSAValue] = {}
    for op in nested_ops(function):
        memory.contiguous.visit(op)
        if isinstance(op, AtenOp) and op.name in STRIDED_KINDS and (base := memory.base_of(op)) is not None:
            found[op] = base
    indexed: dict[SSAValue, SSAValue] = {}
    for op in rewriter.walk(function):
        if isinstance(op, AtenOp) and op in found:
            indexed[op.results[0]] = value = _indexed(rewriter, op, indexed.get(found[op], found[op]))
            rewriter.replace(op, [value])


class _Memory:
    def __init__(self, function: FuncOp) -> None:
        self.contiguous = ContiguousValues(function, ())
        self._params = params_of(module_of(function))
        self._inputs = dict(zip(function.args, read_signature(function).inputs))

    def base_of(self, op: AtenOp) -> SSAValue | None:
        """The contiguous tensor at whose first element the op's offset starts."""
        args, value = op.args, op.operands[0]
        shape, has_offset = info_of(value).shape, args["storage_offset"] is not None
        is_static = all(type(each) is int for each in (*args["size"], *args["stride"], *shape))
        if not has_offset and is_static and value in self.contiguous:  # noqa: SIM102
            if extent(args["size"], args["stride"]) <= prod(size or 0 for size in shape):
                return value
        views = (_VIEWS if has_offset else _VIEWS_AT_SAME_OFFSET) if op.stem == "as_strided" else ()
        while isinstance(value, OpResult) and isinstance(value.op, AtenOp) and value.op.stem in views:
            value = value.op.operands[0]
        is_usable = value in self.contiguous and info_of(value).dtype == info_of(op.operands[0]).dtype
        return value if is_usable and self._owns_its_memory(value) else None

    def _owns_its_memory(self, value: SSAValue) -> bool:
        # These give a new tensor, or all of their operand's memory.
        while isinstance(value, OpResult) and value.op.name in ("aten.contiguous", "aten.permute"):
            value = value.op.operands[0]
        if isinstance(value, BlockArgument):
            return value in self._inputs and self._inputs[value].placement == CONTIGUOUS
        assert isinstance(value, OpResult)
        if isinstance(value.op, GetOp):
            return (
                self._params[self._params[value.op.symbol].tied_to or value.op.symbol].placement == CONTIGUOUS
            )
        return not effects_of(value.op).aliases


def _indexed(rewriter: Rewriter, op: AtenOp, base: SSAValue) -> SSAValue:
    args, (shape, dtype) = op.args, info_of(base)
    flat_type = tensor_type([None if None in shape else prod(size or 0 for size in shape)], dtype)
    flat = rewriter.call("aten.reshape", flat_type, base, [-1])
    sizes: list[Any] = [size if type(size) is int else None for size in args["size"]]
    positions = rewriter.as_tensor(args["storage_offset"] or 0, "int64")
    for dim, (size, stride) in enumerate(zip(args["size"], args["stride"])):
        row = tensor_type([sizes[dim]], "int64")
        steps = rewriter.call("aten.mul.Scalar", row, rewriter.call("aten.arange", row, size), stride)
        column = rewriter.call("aten.unsqueeze", tensor_type([*sizes[:dim], 1], "int64"), positions, dim)
        positions = rewriter.call("aten.add.Tensor", tensor_type(sizes[: dim + 1], "int64"), column, steps)
    if op.stem == "as_strided":
        return rewriter.call("aten.index.Tensor", op.results[0].type, flat, [positions])
    written = rewriter.call("aten.index_put", flat_type, flat, [positions], args["src"])
    return rewriter.call(
        "aten.reshape", base.type, written, [rewriter.size(base, d) for d in range(len(shape))]
    )
