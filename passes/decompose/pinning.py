"""Holds on to eager's layout where values depend on it: `as_strided` addresses memory, and random ops draw in
memory order. A decomposition may lay its result out otherwise than the op that it replaces."""

from __future__ import annotations

from collections.abc import Mapping

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from ...analysis.geometry import Geometry, memory_order
from ...analysis.layout import keeps_storage_layout, laid_out, value_depends_on_strides
from ...core.diagnostics import op_error
from ...core.rewriter import Sweep
from ...core.strides import dense_dim_order
from ...core.xdsl_private import nested_ops, operands_of, set_operands
from ...dialects.aten.constants import to_attribute
from ...dialects.aten.ops import AtenOp
from ...dialects.effects import effects_of
from .eager_layouts import EagerLayout, eager_layouts

# These draw for tensors of their own making, whatever the layout of their operands.
_DRAWING_INSIDE = ("attention", "lstm", "gru", "rnn", "feature", "multinomial")


def pin_layouts(function: FuncOp) -> set[Operation]:
    """Returns the ops through which a reader of memory sees a storage; no copy may come between."""
    calls = [op for op in nested_ops(function) if isinstance(op, AtenOp)]
    examples = {op.binding: op for op in calls}
    observing = {binding for binding, op in examples.items() if _observes_layout(op)}
    observers = [op for op in calls if op.binding in observing] if observing else []
    if not observers:
        return set()
    layouts = eager_layouts(function)
    seen: set[SSAValue] = set()
    roots: dict[SSAValue, Operation] = {}
    draws = {op for op in observers if effects_of(op).is_random}
    for op in observers:
        if op not in draws and (root := _new_root_of(op.operands[0], layouts, seen)) is not None:
            roots[root] = op
    between: set[Operation] = {
        op for value in seen if value not in roots and isinstance(op := value.owner, AtenOp)
    }

    sweep = Sweep()
    for op in sweep.walk(function):
        if not isinstance(op, AtenOp):
            continue
        if op in draws:
            _pin_draw(sweep, op, layouts)
        elif op in between and op.stem in ("contiguous", "to") and op.operands[0].type == op.results[0].type:
            sweep.replace(op, op.operands[:1])
        for root in op.results:
            if root in roots:
                sweep.before = op.next_op
                sweep.replacements[root] = pinned = _pinned_root(sweep, root, layouts[root], roots[root])
                layouts[pinned] = layouts[root]
    return between


def _observes_layout(op: AtenOp) -> bool:
    if not op.operands or not value_depends_on_strides(op):
        return False
    return op.schema.arguments[0].base == "Tensor" and not any(word in op.stem for word in _DRAWING_INSIDE)


def _new_root_of(
    value: SSAValue, layouts: Mapping[SSAValue, EagerLayout], seen: set[SSAValue]
) -> SSAValue | None:
    """The value whose storage this one has; None if the way there has been seen before."""
    while value not in seen:
        seen.add(value)
        if not isinstance(op := value.owner, AtenOp) or value not in layouts:
            return value
        effects = effects_of(op)
        is_view = bool(effects.aliases) if effects.is_alias_certain else layouts[value].is_view
        if not is_view and not keeps_storage_layout(op):
            return value
        value = op.operands[dict(effects.aliases).get(op.results.index(value), 0)]
    return None


def _pinned_root(sweep: Sweep, root: SSAValue, layout: EagerLayout, reader: Operation) -> SSAValue:
    assert isinstance(root.owner, AtenOp)
    order = dense_dim_order(layout.shape, layout.strides)
    is_core = "core" in root.owner.schema.tags
    if order is None and is_core:
        return root  # Its gaps are its own doing, as with empty_strided.
    if order is None:
        raise op_error(
            reader,
            f"'{reader.name}' reads the memory of a tensor with gaps, which a decomposition may lay out otherwise",
            "call contiguous() on its operand in the model",
        )
    # A decomposition may even give a view into something larger.
    return laid_out(sweep, root, order, "aten.contiguous" if is_core else "aten.clone")


def _pin_draw(sweep: Sweep, op: AtenOp, layouts: dict[SSAValue, EagerLayout]) -> None:
    source, *rest = operands_of(op)
    layout = layouts.get(source)
    if layout is None or op.binding.given.get("memory_format") not in (None, "preserve_format"):
        return
    like = Geometry.dense(layout.shape, memory_order([Geometry(*layout[:2])], layout.shape))
    order = like.dim_order or ()
    if "memory_format" in op.schema.by_name and list(order) == sorted(order):
        op.properties = op.properties | {"memory_format": to_attribute("contiguous_format")}
    elif len(order) > 1:
        set_operands(op, [laid_out(sweep, source, order, "aten.contiguous"), *rest])
