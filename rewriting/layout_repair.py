"""Keeps a program right after a pass has given some of its values other strides."""

from __future__ import annotations

from functools import cached_property
from typing import Any

from xdsl.ir import Operation, SSAValue

from ..analysis.geometry import Geometry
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
from ..analysis.memory import PINNED, WRITTEN, MemoryUse
from ..core.performance import Memo
from ..core.rewriter import Cursor
from ..core.xdsl_private import nested_ops, operands_of, set_operands
from ..dialects.aten.traits import NEEDS_CONTIGUOUS, VIEW_OR_COPY
from ..dialects.effects import ALIASES, aten_name, effects_of
from ..dialects.model.control_flow import yielded
from ..dialects.types import is_tensor
from .builder import Builder


def can_view(layouts: Layouts, op: Operation) -> bool:
    """Whether an op that fails on some strides is sure to work."""
    if regroups_bytes(op):
        return layouts.of(op.operands[0]).is_contiguous
    before, after = map(layouts.sizes.shape, (op.operands[0], op.results[0]))
    return _ONLY_SPLITS[before, after] or layouts.of(op.operands[0]).viewed(after) is not None


_ONLY_SPLITS = Memo[tuple[Any, Any], bool](
    lambda shapes: Geometry.unknown(shapes[0]).viewed(shapes[1]) is not None
)


def made_contiguous(builder: Builder, layouts: Layouts, value: SSAValue) -> SSAValue:
    return (
        value if not is_tensor(value) or layouts.of(value).is_contiguous else builder.contiguous_copy(value)
    )


class LayoutRepair:
    """Make it before the edits. Pass each new value through `replacement`, and call `finish` after the last."""

    def __init__(self, analyses: Analyses) -> None:
        self._analyses = analyses
        self.exact = (
            set() if analyses.is_plain else layout_sources(analyses.function, self._needs_exact_strides)
        )
        """The values whose strides decide other values, or whether a write reaches a tensor."""
        self.changed: set[SSAValue] = set()
        """Those whose strides may no longer be eager's."""

    @property
    def _memory(self) -> MemoryUse:
        return self._analyses.memory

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
        if old not in self.exact:
            self.changed.add(new)
        elif (order := (layouts := self._analyses.layouts).of(old).dim_order) is None:
            return None
        elif layouts.of(old) != layouts.of(new):
            new = laid_out(cursor, new, order)
        if old in self.exact:
            self.exact.add(new)
        if "memory" in vars(self._analyses) or not self._analyses.is_plain:
            self._memory.share(old, new)
        return new

    def finish(self) -> None:
        changed, builder, function = self.changed, Builder(), self._analyses.function
        if not changed:
            return
        layouts = Analyses(function).layouts
        roles: dict[object, tuple[bool, bool]] = {}
        for op in nested_ops(function):
            if op.regions:
                changed.update(op.results, *(block.args for region in op.regions for block in region.blocks))
            elif not changed.isdisjoint(operands := operands_of(op)) and op.results:
                key = getattr(op, "binding", op), id(op.results[0].type)
                if key not in roles:
                    roles[key] = is_strict_view(op) or aten_name(op) in VIEW_OR_COPY, ignores_strides(op)
                may_view, stops = roles[key]
                if may_view and operands[0] in changed and operands[0] not in self.exact:
                    builder.move_to(op)
                    self._protect(builder, layouts, op)
                elif getattr(op, "stem", "") in NEEDS_CONTIGUOUS:
                    builder.move_to(op)
                    set_operands(op, [made_contiguous(builder, layouts, value) for value in operands])
                if not stops:
                    changed.update(op.results)

    @cached_property
    def _may_be_returned(self) -> set[SSAValue]:
        """The outputs, and whatever they may be views of."""
        found: set[SSAValue] = set()
        pending = list(yielded(self._analyses.function.body.block))
        while pending:
            if (value := pending.pop()) not in found and isinstance(op := value.owner, Operation):
                found.add(value)
                pending += operands_of(op) if is_view_or_copy(op) or effects_of(op).aliases else ()
        return found

    def _protect(self, builder: Builder, layouts: Layouts, op: Operation) -> None:
        """Keeps a view possible, and a copy apart from its operand, whatever the strides have become."""
        source, result = op.operands[0], op.results[0]
        could_be_noticed = not self._analyses.is_plain or result in self._may_be_returned
        was_copy = could_be_noticed and is_view_or_copy(op) and not effects_of(op).aliases
        must_copy = was_copy and not self._memory.can_share(source, result)
        if must_copy or (is_strict_view(op) and not can_view(layouts, op)):
            op.operands[0] = builder.contiguous_copy(source)
        elif was_copy:
            self._memory.share(source, result)
        op.attributes.pop(ALIASES, None)
