"""Turns each scan and map into a while loop over its rows, the one kind of loop that torch-mlir has."""

from __future__ import annotations

from xdsl.ir import Block, Operation, SSAValue

from ...core.xdsl_private import block_ops, clone_op, insert_op, operands_of
from ...dialects.model.control_flow import ScanOp, WhileLoopOp, YieldOp, yielded
from ...dialects.types import BOOL, INT, info_of
from .rewrites import Rewriter


def scans_to_loops(root: Operation, rewriter: Rewriter | None = None) -> None:
    rewriter = rewriter or Rewriter()
    for op in rewriter.walk(root):
        if isinstance(op, ScanOp) and _has_static_rows(op):
            scans_to_loops(op, rewriter)
            rewriter.replace(op, _loop(rewriter, op))


def _has_static_rows(op: ScanOp) -> bool:
    return all(None not in info_of(result).shape[1:] for result in op.results[op.carried :])


def _loop(rewriter: Rewriter, op: ScanOp) -> list[SSAValue]:
    """The loop carries the row's index, the scan's own values and the stacked results."""
    operands, (scanned,) = operands_of(op), op.blocks
    count = rewriter.size(operands[op.carried], 0)
    stacks = [
        rewriter.call(
            "aten.zeros", result.type, [count, *info_of(result).shape[1:]], dtype=info_of(result).dtype
        )
        for result in op.results[op.carried :]
    ]
    types = [INT, *op.result_types]
    condition, body = Block(arg_types=types), Block(arg_types=types)
    with rewriter.inside(condition):
        rewriter.insert(YieldOp.of([rewriter.call("sym.lt", BOOL, condition.args[0], count)]))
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
        rewriter.insert(YieldOp.of([rewriter.sym("add", index, 1), *results[: op.carried], *filled]))
    initial = [rewriter.call("sym.constant", INT, 0), *operands[: op.carried], *stacks]
    return list(rewriter.insert(WhileLoopOp.around(initial, types, [condition, body])).results[1:])
