"""Which values may share memory, and which of those are written."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from ..core.components import DisjointSets
from ..core.xdsl_private import nested_ops, operands_of
from ..dialects.effects import effects_of, meets_object
from ..dialects.model.control_flow import RegionOp, ScanOp, WhileLoopOp, yielded
from ..dialects.model.declarations import GetOp, params_of
from ..dialects.model.signature import read_signature
from ..dialects.structure import module_of


class AliasClasses(DisjointSets[SSAValue]):
    """Groups the values of a function so that any two that may share memory are in one class."""

    def __init__(self, function: FuncOp) -> None:
        super().__init__()
        signature = read_signature(function)
        params = params_of(module_of(function))
        by_storage: dict[tuple[str, str], SSAValue] = {}
        written: list[tuple[int, SSAValue]] = []

        for value, declared in zip(function.args, signature.inputs):
            if declared.placement.storage is not None:
                self.join(value, by_storage.setdefault(("storage", declared.placement.storage), value))
        for position, op in enumerate(nested_ops(function)):
            if type(op) is GetOp:
                symbol, (value,) = op.symbol, op.results
                symbol = params[symbol].tied_to or symbol
                label = params[symbol].placement.storage
                key = ("param", symbol) if label is None else ("storage", label)
                if (first := by_storage.setdefault(key, value)) is not value:
                    self.join(value, first)
            elif isinstance(op, RegionOp):
                self._join_across_regions(op)
            else:
                effects, operands = effects_of(op), operands_of(op)
                for result, operand in effects.aliases:
                    self.join(op.results[result], operands[operand])
                written += [(position, operands[index]) for index in effects.writes]
                if effects.is_ordered and operands and meets_object(op):
                    # An object may keep, write and hand back any tensor that it meets.
                    written += [(position, value) for value in operands]
                    for value in (*operands, *op.results):
                        self.join(value, operands[0])
        self._last_writes = {self.representative(value): position for position, value in written}
        self.has_writes = bool(written)

    def _join_across_regions(self, op: RegionOp) -> None:
        for block in op.blocks:
            for argument, operand in zip(block.args, operands_of(op)):
                self.join(argument, operand)
        for block in op.blocks[1:] if isinstance(op, WhileLoopOp) else op.blocks:
            for result, value in zip(op.results, yielded(block)):
                self.join(result, value)
        carried = op.carried if isinstance(op, ScanOp) else len(op.operands)
        for result, operand in zip(op.results, operands_of(op)[:carried]):
            if op.blocks[0].args:
                self.join(result, operand)

    def is_written(self, value: SSAValue) -> bool:
        """Whether any op, before or after, may write the value's memory."""
        return self.representative(value) in self._last_writes

    def is_written_after(self, value: SSAValue, position: int) -> bool:
        """`position` counts the ops of the function, nested ones too."""
        return self._last_writes.get(self.representative(value), -1) > position


def written_values(ops: Sequence[Operation]) -> dict[SSAValue, Operation]:
    """What `ops` may write, and every value of which they make that a view, each with an op that writes it."""
    sources: dict[SSAValue, list[SSAValue]] = {}
    pending: list[tuple[SSAValue, Operation]] = []
    for op in ops:
        operands = operands_of(op)
        if isinstance(op, RegionOp):
            for block in op.blocks:
                for result, value in zip(op.results, yielded(block)):
                    sources.setdefault(result, []).append(value)
                for argument, operand in zip(block.args, operands):
                    sources.setdefault(argument, []).append(operand)
        elif not op.regions and operands:
            effects = effects_of(op)
            for result, operand in effects.aliases:
                sources.setdefault(op.results[result], []).append(operands[operand])
            if not effects.rebinds:
                pending += [(operands[index], op) for index in effects.writes]
    found: dict[SSAValue, Operation] = {}
    while pending:
        value, writer = pending.pop()
        if value not in found:
            found[value] = writer
            pending += [(source, writer) for source in sources.get(value, ())]
    return found
