"""How a function uses each value's memory, and so whether two values may become one."""

from __future__ import annotations

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from ..core.components import DisjointSets
from ..core.xdsl_private import nested_ops, operands_of
from ..dialects.aten.ops import AtenOp
from ..dialects.effects import effects_of
from ..dialects.model.control_flow import AutocastOp, RegionOp, YieldOp, yielded
from ..dialects.model.declarations import GetOp
from ..dialects.structure import is_computing
from .aliasing import AliasClasses
from .layout import keeps_storage_layout, reads_storage

WRITTEN = 1
REBOUND = 2
"""An op such as `t_` changes one of its tensors' shape or storage, so even equal views must stay apart."""
PINNED = 4
"""Where it lies matters: `as_strided` reads around it, or control flow yields it, which must not alias."""
RETURNED = 8
EXTERNAL = 16
"""An input or state."""
VOLATILE = 32
"""An input that a caller may have made share memory with something that is written."""
_OUTLIVES_CALL = RETURNED | EXTERNAL


class MemoryUse:
    def __init__(self, function: FuncOp, aliases: AliasClasses) -> None:
        self._classes, self._sharers = aliases, DisjointSets(aliases)
        self._flags: dict[SSAValue, int] = {}
        external: list[SSAValue] = list(function.args)
        self._mark(yielded(function.body.block), RETURNED)
        for op in reversed(nested_ops(function)):
            if isinstance(op, GetOp):
                external.append(op.results[0])
            else:
                self._note(op)
        self._mark(tuple(external), EXTERNAL)
        self.written_inputs = {value for value in function.args if self.flags(value) & WRITTEN}
        if any(self.flags(value) & WRITTEN for value in external):
            self._mark(function.args, VOLATILE)

    def _note(self, op: Operation) -> None:
        operands = operands_of(op)
        if isinstance(op, AtenOp):
            effects = effects_of(op)
            if effects.writes:
                written = tuple(operands[index] for index in effects.writes)
                is_resized = any(operands[j].type != op.results[i].type for i, j in effects.aliases)
                self._mark(written, WRITTEN | (REBOUND if effects.rebinds or is_resized else 0))
            if reads_storage(op):
                self._mark(operands, PINNED)
            elif keeps_storage_layout(op) and self.flags(op.results[0]) & PINNED:
                self._mark(operands[:1], PINNED)
        elif isinstance(op, YieldOp):
            self._mark(operands, 0 if isinstance(op.parent_op(), AutocastOp) else PINNED)
        elif not isinstance(op, RegionOp) and is_computing(op) and not effects_of(op).is_pure:
            self._mark((*operands, *op.results), WRITTEN | REBOUND)

    def _mark(self, values: tuple[SSAValue, ...], flags: int) -> None:
        for value in values:
            root = self.root(value)
            self._flags[root] = self._flags.get(root, 0) | flags

    def root(self, value: SSAValue) -> SSAValue:
        """One value that stands for all that may share memory with this one."""
        return self._sharers.representative(value)

    def flags(self, value: SSAValue) -> int:
        """What happens to any value that may share memory with this one."""
        return self._flags.get(self.root(value), 0) | (WRITTEN if self._classes.is_written(value) else 0)

    def can_share(self, first: SSAValue, second: SSAValue) -> bool:
        """Whether nobody could tell if these equal tensors, each with its own memory, became one."""
        a, b = self.flags(first), self.flags(second)
        if (a | b) & (WRITTEN | REBOUND | PINNED | VOLATILE):
            return False
        return not (a & _OUTLIVES_CALL and b & _OUTLIVES_CALL)

    def share(self, kept: SSAValue, other: SSAValue) -> None:
        """Record that `other` now has the memory of `kept`."""
        self._mark((kept,), self.flags(kept) | self.flags(other))
        self._sharers.join(other, kept)
