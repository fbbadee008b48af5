"""The cost of ops that have no cost rule of their own, taken from the ops that they lower to."""

from __future__ import annotations

from xdsl.ir import Operation

from ...analysis.costs import op_costs
from ...analysis.flops import Flops
from ...core.document import Document
from ...core.provenance import make_location, origin_of, origins
from ...dialects.structure import computing_ops
from ..infrastructure.manager import run_passes


def flops_by_lowering(document: Document) -> dict[Operation, Flops | None]:
    """For each `mge` op, the arithmetic of the ATen ops that it lowers to. Raises if the lowering does."""
    ops = computing_ops(document.module)
    if not any(op.name.startswith("mge.") for op in ops):
        return {}
    lowered = document.clone()
    # New ops inherit their location, so a line number can carry the index of the op that they came from.
    for index, op in enumerate(computing_ops(lowered.module)):
        origin = origin_of(op)
        op.location = make_location(origin.call if origin else "", "op", index)
    run_passes(lowered, "convert-mge-to-aten")
    flops: dict[Operation, Flops | None] = dict.fromkeys(ops, Flops())
    for cost in op_costs(lowered):
        op = ops[origins(cost.op.location)[0].line]
        before, more = flops[op], cost.flops
        flops[op] = before and more and Flops(before.matrix + more.matrix, before.other + more.other)
    return flops
