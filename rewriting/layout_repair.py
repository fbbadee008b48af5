"""Keeps a program right after a pass has given some of its values other strides."""

from __future__ import annotations

from xdsl.ir import Operation, SSAValue

from ..analysis.layout import (
    Layouts,
    ignores_strides,
    is_strict_view,
    is_view_or_copy,
    laid_out,
    layout_sources,
    regroups_bytes,
    value_depends_on_strides,
)
from ..analysis.manager import Analyses
from ..analysis.memory import PINNED, WRITTEN
from ..core.rewriter import Cursor
from ..core.xdsl_private import operands_of
from ..dialects.effects import ALIASES, effects_of
from ..dialects.model.control_flow import RegionOp
from .builder import Builder


def can_view(layouts: Layouts, op: Operation) -> bool:
    """Whether an op that fails on some strides is sure to work."""
    source = layouts.of(op.operands[0])
    if regroups_bytes(op):
        return source.is_contiguous
    return source.viewed(layouts.sizes.shape(op.results[0])) is not None


class LayoutRepair:
    """Make it before the edits. Pass each new value through `replacement`, and call `finish` after the last."""

    def __init__(self, analyses: Analyses) -> None:
        self._analyses, self._memory = analyses, analyses.memory
        self.exact = layout_sources(analyses.function, self._needs_exact_strides)
        """The values whose strides decide other values, or whether a write reaches a tensor."""
        self.changed: set[SSAValue] = set()
        """Those whose strides may no longer be eager's."""

    def _needs_exact_strides(self, op: Operation) -> tuple[SSAValue, ...]:
        if value_depends_on_strides(op):
            return operands_of(op)
        may_be_view = (is_strict_view(op) or is_view_or_copy(op)) and effects_of(op).aliases
        return (
            operands_of(op)[:1]
            if may_be_view and self._memory.flags(op.results[0]) & (WRITTEN | PINNED)
            else ()
        )

    def can_replace(self, old: SSAValue) -> bool:
        """False where its strides matter and are not known."""
        return old not in self.exact or self._analyses.layouts.of(old).dim_order is not None

    def replacement(self, cursor: Cursor, old: SSAValue, new: SSAValue) -> SSAValue | None:
        """What should take the place of `old`: `new`, or a copy of it in the old layout."""
        layouts = self._analyses.layouts
        if old not in self.exact:
            self.changed.add(new)
        elif (order := layouts.of(old).dim_order) is None:
            return None
        elif layouts.of(old) != layouts.of(new):
            new = laid_out(cursor, new, order)
        if old in self.exact:
            self.exact.add(new)
        self._memory.share(old, new)
        return new

    def finish(self) -> None:
        changed, builder = self.changed, Builder()
        if not changed:
            return
        layouts = Analyses(self._analyses.function).layouts
        for op in builder.walk(self._analyses.function):
            if isinstance(op, RegionOp):
                changed.update(op.results, *(block.args for block in op.blocks))
            elif not changed.isdisjoint(operands := operands_of(op)):
                if operands[0] in changed and operands[0] not in self.exact and op.results:
                    self._protect(builder, layouts, op)
                if not ignores_strides(op):
                    changed.update(op.results)

    def _protect(self, builder: Builder, layouts: Layouts, op: Operation) -> None:
        """Keeps a view possible, and a copy apart from its operand, whatever the strides have become."""
        source, result = op.operands[0], op.results[0]
        was_copy = is_view_or_copy(op) and not effects_of(op).aliases
        must_copy = was_copy and not self._memory.can_share(source, result)
        if must_copy or (is_strict_view(op) and not can_view(layouts, op)):
            op.operands[0] = builder.contiguous_copy(source)
        elif was_copy:
            self._memory.share(source, result)
        op.attributes.pop(ALIASES, None)
