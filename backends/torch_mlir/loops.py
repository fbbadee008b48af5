"""Turns each scan and map into a loop that counts its rows."""

from __future__ import annotations

from xdsl.ir import Block, Operation, SSAValue

from ...core.xdsl_private import block_ops, clone_op, insert_op, operands_of
from ...dialects.model.control_flow import ScanOp, YieldOp, yielded
from ...dialects.types import INT, info_of
from .counted_loop import CountedLoopOp
from .rewriter import Rewriter


def scans_to_loops(root: Operation, rewriter: Rewriter | None = None) -> None:
    rewriter = rewriter or Rewriter()
    for op in rewriter.walk(root):
        if isinstance(op, ScanOp) and _has_static_rows(op):
            scans_to_loops(op, rewriter)
            rewriter.replace(op, _loop(rewriter, op))


def _has_static_rows(op: ScanOp) -> bool:
    return all(None not in info_of(result).shape[1:] for result in op.results[op.carried :])


def _loop(rewriter: Rewriter, op: ScanOp) -> list[SSAValue]:
    """The loop carries the scan's own values and the stacked results."""
    operands, (scanned,) = operands_of(op), op.blocks
    count = rewriter.size(operands[op.carried], 0)
    stacks = [
        rewriter.call(
            "aten.zeros", result.type, [count, *info_of(result).shape[1:]], dtype=info_of(result).dtype
        )
        for result in op.results[op.carried :]
    ]
    body = Block(arg_types=[INT, *op.result_types])
    with rewriter.inside(body):
        index, *state = body.args
        values: dict[SSAValue, SSAValue] = dict(zip(scanned.args, state[: op.carried]))
        for row, stacked in zip(scanned.args[op.carried :], operands[op.carried :]):
            values[row] = rewriter.call("aten.select.int", row.type, stacked, 0, index)
        for inner in block_ops(scanned)[:-1]:
            insert_op(clone_op(inner, values), body)
        results = [values.get(value, value) for value in yielded(scanned)]
        filled = [
            rewriter.call("aten.select_scatter", stack.type, stack, row, 0, index)
            for stack, row in zip(state[op.carried :], results[op.carried :])
        ]
        rewriter.insert(YieldOp.of([*results[: op.carried], *filled]))
    rounds = count if isinstance(count, SSAValue) else rewriter.call("sym.constant", INT, count)
    loop = CountedLoopOp.around([rounds, *operands[: op.carried], *stacks], op.result_types, [body])
    return list(rewriter.insert(loop).results)
