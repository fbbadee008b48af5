"""Keeps a program right after a pass has given some of its values other strides.

Where strides decide values, a replacement is copied into the old layout at once. Any other may have what strides
it likes, and the ops that read it get a copy afterwards if they need one.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from xdsl.ir import Operation, SSAValue

from ..analysis import layout
from ..analysis.geometry import Geometry
from ..analysis.layout import Layouts
from ..analysis.manager import Analyses
from ..analysis.memory import PINNED, WRITTEN
from ..core.performance import Memo
from ..core.rewriter import Cursor
from ..core.xdsl_private import nested_ops, operands_of, set_operands
from ..dialects.aten import traits
from ..dialects.aten.ops import create_op
from ..dialects.effects import ALIASES, aten_name, effects_of
from ..dialects.types import info_of, is_tensor, tensor_type
from .builder import Builder


def laid_out(cursor: Cursor, value: SSAValue, order: Sequence[int], copy: str = "aten.clone") -> SSAValue:
    """The same elements with the dimensions in this order in memory, made of a contiguous tensor and views."""

    def permuted(source: SSAValue, dims: list[int]) -> SSAValue:
        if dims == sorted(dims):
            return source
        shape, dtype = info_of(source)
        result = tensor_type([shape[dim] for dim in dims], dtype)
        return cursor.insert(create_op("aten.permute", source, dims, results=[result])).results[0]

    value = permuted(value, list(order))
    dense = cursor.insert(create_op(copy, value, memory_format="contiguous_format", results=[value.type]))
    return permuted(dense.results[0], [order.index(dim) for dim in range(len(order))])


def expected_orders(layouts: Layouts, op: Operation) -> dict[int, Sequence[int]]:
    """For an op that `goes_by_format`: the order of dimensions that it finds in each operand that could be a copy."""
    effects, orders = effects_of(op), {}
    shared = {*effects.writes, *(operand for _, operand in effects.aliases)}
    for index, value in enumerate(operands_of(op)):
        if not is_tensor(value) or (rank := len(info_of(value).shape)) < 2 or index in shared:
            continue
        if not aten_name(op):
            order = layouts.of(value).dim_order
        elif (order := layouts.order_of(value)) not in (None, layout.format_order("channels_last", rank)):
            order = range(rank)
        if order is not None:
            orders[index] = order
    return orders


def fit_operands(builder: Builder, layouts: Layouts, op: Operation, needs_contiguous: bool = False) -> None:
    """Copies each operand on whose strides the op may fail."""
    name = aten_name(op)
    if name in traits.STRICT_VIEWS:
        if not _can_view(layouts, op):
            op.operands[0] = builder.contiguous_copy(op.operands[0])
    elif needs_contiguous or layout.needs_contiguous(op):

        def fits(value: SSAValue) -> bool:
            geometry = layouts.of(value)
            has_own_kernel = name in traits.KERNEL_FOR_EACH_FORMAT and len(geometry.shape) in (4, 5)
            return geometry.is_contiguous or (has_own_kernel and layouts.has_format(value, "channels_last"))

        set_operands(
            op, [v if not is_tensor(v) or fits(v) else builder.contiguous_copy(v) for v in operands_of(op)]
        )


def _can_view(layouts: Layouts, op: Operation) -> bool:
    if layout.regroups_bytes(op):
        return layouts.of(op.operands[0]).is_contiguous
    before, after = map(layouts.sizes.shape, (op.operands[0], op.results[0]))
    return _ONLY_SPLITS[before, after] or layouts.of(op.operands[0]).viewed(after) is not None


_ONLY_SPLITS = Memo[tuple[Any, Any], bool](
    lambda shapes: Geometry.unknown(shapes[0]).viewed(shapes[1]) is not None
)


class LayoutRepair:
    """Make it before the edits. Pass each new value through `replacement`, and call `finish` after the last."""

    def __init__(self, analyses: Analyses, old_layouts: Layouts | None = None) -> None:
        """`old_layouts` may know more than the analyses do."""
        self._analyses, function = analyses, analyses.function
        self.exact = (
            set() if analyses.is_plain else layout.layout_sources(function, self._needs_exact_strides)
        )
        """The values whose strides decide other values, or whether a write reaches a tensor."""
        self.changed: set[SSAValue] = set()
        """Those whose strides may no longer be eager's."""
        self._expected = {
            op: expected_orders(old_layouts or analyses.layouts, op)
            for op in analyses.ops_where(layout.goes_by_format)
        }

    def _needs_exact_strides(self, op: Operation) -> tuple[SSAValue, ...]:
        if layout.value_depends_on_strides(op):
            return operands_of(op)
        may_be_view = (layout.is_strict_view(op) or layout.is_view_or_copy(op)) and effects_of(op).aliases
        is_noticed = may_be_view and self._analyses.memory.flags(op.results[0]) & (WRITTEN | PINNED)
        return operands_of(op)[:1] if is_noticed else ()

    def can_replace(self, old: SSAValue) -> bool:
        """False where its strides matter and are not known."""
        return old not in self.exact or self._analyses.layouts.of(old).dim_order is not None

    def replacement(self, cursor: Cursor, old: SSAValue, new: SSAValue) -> SSAValue | None:
        """What should take the place of `old`: `new`, or a copy of it in the old layout."""
        analyses = self._analyses
        if not self.can_replace(old):
            return None
        if old in self.exact and (geometry := analyses.layouts.of(old)) != analyses.layouts.of(new):
            new = laid_out(cursor, new, geometry.dim_order or ())
        (self.exact if old in self.exact else self.changed).add(new)
        if "memory" in vars(analyses) or not analyses.is_plain:
            analyses.memory.share(old, new)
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
            elif not changed.isdisjoint(operands_of(op)) and op.results:
                key = getattr(op, "binding", op), id(op.results[0].type)
                if key not in roles:
                    roles[key] = _may_view(op) or layout.kernel_sees_strides(op), layout.ignores_strides(op)
                may_notice, stops = roles[key]
                if may_notice:
                    builder.move_to(op)
                    self._repair(builder, layouts, op)
                if not stops:
                    changed.update(op.results)

    def _repair(self, builder: Builder, layouts: Layouts, op: Operation) -> None:
        if _may_view(op):
            if op.operands[0] not in self.changed or op.operands[0] in self.exact:
                return
            self._keep_copy_apart(builder, op)
            op.attributes.pop(ALIASES, None)
        for index, order in self._expected.get(op, {}).items():
            if (value := op.operands[index]) in self.changed and not layouts.of(value).permuted(
                order
            ).is_contiguous:
                op.operands[index] = laid_out(builder, value, order)
        fit_operands(builder, layouts, op)

    def _keep_copy_apart(self, builder: Builder, op: Operation) -> None:
        """What copied its operand for the old strides may give a view for the new ones."""
        if layout.is_view_or_copy(op) and not effects_of(op).aliases:
            memory, source, result = self._analyses.memory, op.operands[0], op.results[0]
            if memory.can_share(source, result):
                memory.share(source, result)
            else:
                op.operands[0] = builder.contiguous_copy(source)


def _may_view(op: Operation) -> bool:
    return layout.is_strict_view(op) or aten_name(op) in traits.VIEW_OR_COPY
