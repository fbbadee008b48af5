"""Which op comes first, and which effects lie between two places in a function."""

from __future__ import annotations

from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterable, Iterator
from functools import cached_property

from xdsl.ir import Block, Operation, SSAValue

from ..core.xdsl_private import defining_op, nested_ops
from ..dialects.effects import effects_of, written_by
from ..dialects.model.control_flow import RegionOp
from ..dialects.structure import is_computing
from .manager import Analyses
from .memory import EXTERNAL, VOLATILE


def _has_effects(op: Operation) -> bool:
    return not effects_of(op).is_pure and is_computing(op) and not isinstance(op, RegionOp)


class Positions:
    """Stays true through edits if it is told of each op that is inserted."""

    def __init__(self, analyses: Analyses) -> None:
        self._analyses = analyses
        self.index: dict[Operation, float] = {
            op: position for position, op in enumerate(nested_ops(analyses.function))
        }
        """New ops share the position just before the next old op. An erased op keeps its own."""

    @cached_property
    def _effects(self) -> list[Operation]:
        return sorted(filter(_has_effects, self.index), key=self.index.__getitem__)

    def note_inserted(self, op: Operation) -> None:
        assert op.next_op is not None
        following = self.index[op.next_op]
        self.index[op] = following - 0.5 if following % 1 == 0 else following
        if op.regions:
            self.index.update(dict.fromkeys(nested_ops(op), self.index[op]))
        if "_effects" in vars(self) and _has_effects(op):
            insort(self._effects, op, key=self.index.__getitem__)

    def precedes(self, first: Operation, second: Operation) -> bool:
        position = self.index[first]
        if position != self.index[second]:
            return position < self.index[second]
        op = first.next_op
        while op is not None and op is not second and self.index[op] == position:
            op = op.next_op
        return op is second

    def is_visible(self, value: SSAValue, user: Operation) -> bool:
        """Whether an op just before `user` could read the value."""
        op = defining_op(value)
        block = value.owner if op is None else op.parent
        if block is not user.parent:
            place = block.find_ancestor_op_in_block(user) if isinstance(block, Block) else None
            return place is not None and self.is_visible(value, place)
        return block is not None and (op is None or self.precedes(op, user))

    def effects_between(self, first: Operation, second: Operation) -> Iterator[Operation]:
        """The writes, draws and asserts from one op to the other, both included, in either order."""
        start, end = sorted((self.index[first], self.index[second]))
        effects, key = self._effects, self.index.__getitem__
        found = effects[bisect_left(effects, start, key=key) : bisect_right(effects, end, key=key)]
        return (op for op in found if op.parent is not None)

    def may_write(self, op: Operation, values: Iterable[SSAValue]) -> bool:
        """Whether `op` may change one of the values, through any alias."""
        for target in written_by(op):
            memory = self._analyses.memory
            root, is_external = memory.root(target), memory.flags(target) & EXTERNAL
            if any(
                memory.root(value) is root or (is_external and memory.flags(value) & VOLATILE)
                for value in values
            ):
                return True
        return False
