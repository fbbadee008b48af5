from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, SSAValue

from ..analysis.devices import devices_of
from ..core.xdsl_private import block_ops, clone_op, insert_op, nested_ops, operands_of
from ..dialects.model.control_flow import ScanOp, WhileLoopOp, YieldOp, yielded
from ..dialects.types import BOOL, INT, info_of
from ..rewriting.builder import Builder


def lower_scans(module: ModuleOp) -> None:
    """Turns each `model.scan` and `model.map` into a `model.while_loop` that counts the rows.

    One stays if the rows of its results have a dynamic size.
    """
    scans = [op for op in nested_ops(module) if isinstance(op, ScanOp) and _has_static_rows(op)]
    builder, devices = Builder(), devices_of(module) if scans else {}
    for op in reversed(scans):  # An inner scan goes before the one around it is copied.
        builder.move_to(op)
        builder.replace(op, _loop(builder, op, devices.get(op.operands[op.carried])))


def _has_static_rows(op: ScanOp) -> bool:
    return all(None not in info_of(result).shape[1:] for result in op.results[op.carried :])


def _loop(builder: Builder, op: ScanOp, device: str | None) -> list[SSAValue]:
    """The loop carries the index of the row, the scan's own values, and the stacked results."""
    operands, (scanned,) = operands_of(op), op.blocks
    count = builder.size(operands[op.carried], 0)
    stacks = [
        builder.full([count, *(size or 0 for size in shape[1:])], 0, dtype, device)
        for shape, dtype in map(info_of, op.results[op.carried :])
    ]
    types = [INT, *op.result_types]
    condition, body = Block(arg_types=types), Block(arg_types=types)
    with builder.inside(condition):
        builder.insert(YieldOp.of([builder.call("sym.lt", condition.args[0], count, result=BOOL)]))
    with builder.inside(body):
        index, *state = body.args
        rows = [builder.select(stacked, 0, index) for stacked in operands[op.carried :]]
        values: dict[SSAValue, SSAValue] = dict(zip(scanned.args, [*state[: op.carried], *rows]))
        for inner in block_ops(scanned)[:-1]:
            insert_op(clone_op(inner, values), body)
        results = [values.get(value, value) for value in yielded(scanned)]
        filled = [
            builder.call("aten.select_scatter", stack, row, 0, index, result=stack.type)
            for stack, row in zip(state[op.carried :], results[op.carried :])
        ]
        following = builder.call("sym.add", index, 1, result=INT)
        builder.insert(YieldOp.of([following, *results[: op.carried], *filled]))
    initial = [builder.call("sym.constant", 0, result=INT), *operands[: op.carried], *stacks]
    return list(builder.insert(WhileLoopOp.around(initial, types, [condition, body])).results[1:])
