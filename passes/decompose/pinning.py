"""Holds on to eager's layout where values depend on it: `as_strided` addresses memory, and random ops draw in
memory order. A decomposition may lay its result out otherwise than the op that it replaces."""

from __future__ import annotations

from collections.abc import Callable

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from ...analysis.layout import format_order, keeps_storage_layout, laid_out, value_depends_on_strides
from ...core.diagnostics import op_error
from ...core.rewriter import Sweep
from ...core.xdsl_private import nested_ops, operands_of, set_operands
from ...dialects.aten import traits
from ...dialects.aten.binding import Slot, bind
from ...dialects.aten.constants import to_attribute
from ...dialects.aten.ops import AtenOp, op_class
from ...dialects.aten.schema import Schema
from ...dialects.effects import effects_of
from ...dialects.structure import module_of
from ...rewriting.templates.functions import FunctionTracer
from ...runtime.inference import KernelCall, infer
from ...runtime.inference.layouts import EagerLayouts
from .rules.indexing import scatter_into_dense
from .rules.resizing import resize_nearest_exact

EXACT_RESIZES = ("aten._upsample_nearest_exact2d", "aten._upsample_nearest_exact3d")
_COPYING_WHEN_DECOMPOSED = ("aten.unfold", "aten.diagonal_scatter")


def pin_layouts(function: FuncOp, is_kept: Callable[[Schema], bool]) -> set[Operation]:
    """Returns the ops that must stay whole, since a reader of memory sees a storage through them."""
    calls = [op for op in nested_ops(function) if isinstance(op, AtenOp)]
    observing = {binding for binding, op in {op.binding: op for op in calls}.items() if _observes_layout(op)}
    if not observing:
        return set()
    layouts = EagerLayouts(function)
    observers = [op for op in calls if op.binding in observing]
    draws = {op for op in observers if effects_of(op).is_random}
    scatters = {
        op: order
        for op in observers
        if not is_kept(op.schema) and (order := _dense_target(op, layouts)) is not None
    }
    seen: set[SSAValue] = set()
    roots: dict[SSAValue, Operation] = {}
    for op in observers:
        if op not in draws and op not in scatters:
            roots |= dict.fromkeys(_new_root(op.operands[0], layouts, seen), op)
    between = {op for value in seen if value not in roots and isinstance(op := value.owner, AtenOp)}
    orders = {op: _drawing_order(op, layouts) for op in draws}

    sweep, tracer = Sweep(), FunctionTracer(module_of(function), None)
    for op in sweep.walk(function):
        if not isinstance(op, AtenOp):
            continue
        if op in scatters:
            target, source, *window = op.args.values()
            result = tracer.insert(sweep, scatter_into_dense, target, source, scatters[op], *window)
            sweep.replace(op, [result])
            continue
        if op in draws:
            _pin_draw(sweep, op, orders[op])
        elif op in between and op.stem in ("contiguous", "to") and op.operands[0].type == op.results[0].type:
            sweep.replace(op, op.operands[:1])
        for root in op.results:
            if root in roots:
                sweep.before = op.next_op
                sweep.replacements[root] = _pinned_root(sweep, root, layouts.of(root).dim_order, roots[root])
    return {op for op in between if op.name in _COPYING_WHEN_DECOMPOSED}


def lower_channels_last_resizes(function: FuncOp, is_kept: Callable[[Schema], bool]) -> None:
    """Eager has a kernel of its own for these, which may take the other pixel. A template knows no layout."""
    layouts, sweep, tracer = EagerLayouts(function), Sweep(), FunctionTracer(module_of(function), None)
    images = {
        op: layouts.of(op.operands[0]) for op in nested_ops(function) if op.name.startswith(EXACT_RESIZES)
    }
    for op in sweep.walk(function):
        if op not in images or not isinstance(op, AtenOp) or is_kept(op.schema) or "backward" in op.name:
            continue
        shape, order = images[op].shape, images[op].dim_order
        if order == format_order("channels_last", len(shape)) and shape[1] not in (1, 2, 3):
            sweep.replace(op, [tracer.insert(sweep, resize_nearest_exact, False, *op.args.values())])


def _observes_layout(op: AtenOp) -> bool:
    if not op.operands or not value_depends_on_strides(op) or op.schema.arguments[0].base != "Tensor":
        return False
    return op.stem not in traits.DRAWS_INSIDE and "attention" not in op.stem


def _storage_source(value: SSAValue, layouts: EagerLayouts) -> SSAValue | None:
    """The operand that a value is a view of, or whose whole storage it copies."""
    if not isinstance(op := value.owner, AtenOp):
        return None
    effects = effects_of(op)
    is_view = bool(effects.aliases) if effects.is_alias_certain else value in layouts.views
    if not is_view and not keeps_storage_layout(op):
        return None
    return op.operands[dict(effects.aliases).get(op.results.index(value), 0)]


def _new_root(value: SSAValue, layouts: EagerLayouts, seen: set[SSAValue]) -> list[SSAValue]:
    """The value whose storage this one has, unless the way there has been seen before."""
    while value not in seen:
        seen.add(value)
        if (source := _storage_source(value, layouts)) is None:
            return [value]
        value = source
    return []


def _dense_target(op: AtenOp, layouts: EagerLayouts) -> tuple[int, ...] | None:
    """For an `as_strided_scatter` into a tensor that fills its storage, the order of that tensor's dimensions."""
    if op.name != "aten.as_strided_scatter":
        return None
    root = target = op.operands[0]
    while (source := _storage_source(root, layouts)) is not None:
        root = source
    whole, part = layouts.of(root), layouts.of(target)
    fills = whole.dim_order is not None and whole.numel == part.numel and whole.dtype == part.dtype
    return part.dim_order if fills and part.offset == 0 else None


def _pinned_root(sweep: Sweep, root: SSAValue, order: tuple[int, ...] | None, reader: Operation) -> SSAValue:
    assert isinstance(root.owner, AtenOp)
    is_core = "core" in root.owner.schema.tags
    if order is None and is_core:
        return root  # Its gaps are its own doing, as with empty_strided.
    if order is None:
        raise op_error(
            reader,
            f"'{reader.name}' reads the memory of a tensor with gaps, which a decomposition may lay out differently",
            "call contiguous() on its operand in the model",
        )
    # A decomposition may even give a view into something larger.
    return laid_out(sweep, root, order, "aten.contiguous" if is_core else "aten.clone")


def _drawing_order(op: AtenOp, layouts: EagerLayouts) -> list[int]:
    """A random op fills a tensor like its operand."""
    like = op_class("aten.empty_like")
    call = KernelCall(like, bind(like.schema, [Slot(0)], {})[0], (layouts.of(op.operands[0]),))
    return list(infer(call, layouts.context).returned.geometry.dim_order or ())


def _pin_draw(sweep: Sweep, op: AtenOp, order: list[int]) -> None:
    source, *rest = operands_of(op)
    if op.binding.given.get("memory_format") not in (None, "preserve_format"):
        return
    if "memory_format" in op.schema.by_name and order == sorted(order):
        op.properties = op.properties | {"memory_format": to_attribute("contiguous_format")}
    elif len(order) > 1:
        set_operands(op, [laid_out(sweep, source, order, "aten.contiguous"), *rest])
