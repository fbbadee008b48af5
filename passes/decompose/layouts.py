"""A decomposition may lay its result out otherwise than the op that it replaces.

So eager's layout is pinned beforehand where values depend on it, and afterwards each op gets operands that it takes.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from ...analysis import layout
from ...analysis.layout import Layouts
from ...analysis.manager import Analyses
from ...analysis.sizes import SizeAnalysis
from ...core.diagnostics import op_error
from ...core.performance import Memo
from ...core.xdsl_private import nested_ops
from ...dialects.aten import traits
from ...dialects.aten.constants import to_attribute
from ...dialects.aten.ops import AtenOp
from ...dialects.aten.schema import Schema
from ...dialects.effects import ON_COPIES, effects_of
from ...dialects.structure import module_of
from ...dialects.types import info_of
from ...rewriting.builder import Builder
from ...rewriting.eager_layouts import EagerLayouts
from ...rewriting.layout_repair import expected_orders, fit_operands, laid_out
from ...rewriting.templates.functions import FunctionTracer
from .rules.indexing import scatter_into_dense
from .rules.resizing import resize_nearest_exact

_COPYING_WHEN_DECOMPOSED = ("aten.unfold", "aten.diagonal_scatter")


def pin_layouts(analyses: Analyses, is_kept: Callable[[Schema], bool]) -> set[Operation]:
    """Returns the ops that must stay whole, since a reader of memory sees a storage through them."""
    observers = analyses.ops_where(_observes_layout)
    return _Pins(EagerLayouts(analyses), is_kept).run(analyses.function, observers) if observers else set()


def _observes_layout(op: Operation) -> bool:
    if not isinstance(op, AtenOp) or not op.operands:
        return False
    sees_first = layout.reads_strides(op) or layout.draws_in_memory_order(op)
    return layout.goes_by_format(op) or (sees_first and op.schema.arguments[0].base == "Tensor")


class _Pins:
    """A pin is a `contiguous` between two permutations. `repair_layouts` drops those that turn out to be needless."""

    def __init__(self, layouts: Layouts, is_kept: Callable[[Schema], bool]) -> None:
        self._layouts, self._is_kept, self._builder = layouts, is_kept, Builder()
        self._rules: dict[Operation, tuple[Callable[..., Any], Any]] = {}
        """A template knows no layout. Where that matters: the op's rule, and the first argument, which tells it."""
        self._orders: dict[Operation, dict[int, Sequence[int]]] = {}
        self._roots: dict[SSAValue, tuple[tuple[int, ...] | None, Operation]] = {}
        """The tensors whose storage is read, each with its order of dimensions and a reader."""
        self._sources: dict[SSAValue, SSAValue | None] = {}
        """For each value on the way from a reader to such a tensor, the next."""
        self._counts_from_start = False
        """Some op is given an offset, which counts from the start of the storage and not of its operand."""

    def run(self, function: Operation, observers: Sequence[Any]) -> set[Operation]:
        self._counts_from_start = any("storage_offset" in op.binding.given for op in observers)
        for op in observers:
            self._plan(op)
        between = {value.owner for value, source in self._sources.items() if source is not None}
        builder, tracer = self._builder, FunctionTracer(module_of(function), None)
        for op in builder.walk(function):
            if not isinstance(op, AtenOp):
                continue
            if op in self._rules:
                builder.replace(op, [tracer.insert(builder, *self._rules[op], *op.args.values())])
                continue
            if op in self._orders:
                self._pin_operands(op)
            elif op in between and _returns_operand(op):
                builder.replace(op, op.operands[:1])
            for root in filter(self._roots.__contains__, op.results):
                builder.before = op.next_op
                builder.replacements[root] = self._pinned_root(op, root, *self._roots[root])
        return {op for op in between if isinstance(op, AtenOp) and op.name in _COPYING_WHEN_DECOMPOSED}

    def _plan(self, op: AtenOp) -> None:
        layouts, value, is_kept = self._layouts, op.operands[0], self._is_kept(op.schema)
        if "nearest_exact" in op.stem and not is_kept and not op.is_declared:
            # Eager's kernel for channels-last images may take the other pixel.
            shape, order = layouts.of(value).shape, layouts.order_of(value)
            if order == layout.format_order("channels_last", len(shape)) and shape[1] not in (1, 2, 3):
                self._rules[op] = resize_nearest_exact, False
        elif layout.goes_by_format(op):
            self._orders[op] = {
                index: order
                for index, order in expected_orders(layouts, op).items()
                if not op.is_declared or _may_be_decomposed(op.operands[index])
            }
        elif effects_of(op).is_random:
            self._orders[op] = {0: layouts.order_of(value) or ()}
        elif op.name == "aten.as_strided_scatter" and not is_kept and self._fills_storage(value):
            self._rules[op] = _scatter, layouts.of(value).dim_order
        else:
            while value not in self._sources:
                source = self._sources[value] = self._storage_source(value)
                if source is None:
                    self._roots[value] = layouts.of(value).dim_order, op
                value = source or value

    def _storage_source(self, value: SSAValue) -> SSAValue | None:
        """The operand that a value is a view of, or whose whole storage it copies."""
        op = value.owner
        if not isinstance(op, AtenOp) or not (layout.keeps_storage_layout(op) or self._layouts.is_view(op)):
            return None
        return op.operands[dict(effects_of(op).aliases).get(op.results.index(value), 0)]

    def _fills_storage(self, value: SSAValue) -> bool:
        root = value
        while (source := self._storage_source(root)) is not None:
            root = source
        whole, part = self._layouts.of(root), self._layouts.of(value)
        is_as_large = prod(whole.shape) == prod(part.shape) and info_of(root).dtype == info_of(value).dtype
        is_at_start = part.offset == 0 or (part.offset == whole.offset and not self._counts_from_start)
        return is_as_large and is_at_start and whole.is_dense and part.is_dense

    def _pin_operands(self, op: AtenOp) -> None:
        if op.binding.given.get("memory_format") not in (None, "preserve_format") and not op.is_declared:
            return
        for index, order in self._orders[op].items():
            if "memory_format" in op.schema.by_name and not op.is_declared and list(order) == sorted(order):
                op.properties = op.properties | {"memory_format": to_attribute("contiguous_format")}
            elif len(order) > 1:
                op.operands[index] = laid_out(self._builder, op.operands[index], order, "aten.contiguous")

    def _pinned_root(
        self, op: AtenOp, root: SSAValue, order: Sequence[int] | None, reader: Operation
    ) -> SSAValue:
        is_core = "core" in op.schema.tags
        if order is not None:  # A decomposition may even give a view into something larger.
            return laid_out(self._builder, root, order, "aten.contiguous" if is_core else "aten.clone")
        if is_core:
            return root  # Its gaps are its own doing, as with empty_strided.
        raise op_error(
            reader,
            f"'{reader.name}' reads the memory of a tensor with gaps, which a decomposition may lay out differently",
            "call contiguous() on its operand in the model",
        )


def _returns_operand(view: AtenOp) -> bool:
    return view.stem in ("contiguous", "to") and view.operands[0].type == view.results[0].type


def _scatter(order: Sequence[int], target: Any, source: Any, *window: Any) -> Any:
    return scatter_into_dense(target, source, order, *window)


def _may_be_decomposed(value: SSAValue) -> bool:
    return isinstance(value.owner, AtenOp) and not value.owner.is_declared


def repair_layouts(function: FuncOp, sizes: SizeAnalysis, keeps_contiguous: bool) -> None:
    """For a functional program. Unless `keeps_contiguous`, each `contiguous` becomes a copy, or nothing."""
    builder, layouts, trusted = Builder(), Layouts(function, sizes), set[Operation]()
    for reader in filter(layout.reads_storage, nested_ops(function)):
        layout.add_storage_sources(reader, trusted)
    for op in builder.walk(function):
        if not isinstance(op, AtenOp):
            continue
        if op.name == "aten.contiguous" and not keeps_contiguous:
            value, memory_format = op.args.values()
            if memory_format != "preserve_format" and not layouts.has_format(value, memory_format):
                value = builder.call("aten.clone", value, memory_format=memory_format, result=value.type)
            builder.replace(op, [value])
        elif op not in trusted:
            fit_operands(builder, layouts, op, _IS_INNER_KERNEL[type(op)])


def _is_inner_kernel(op_class: type[AtenOp]) -> bool:
    """Such a kernel counts on the composite that calls it to make its operands contiguous."""
    schema, name = op_class.schema, op_class.schema.aten_name
    is_private = name.startswith("_") and schema.tags.isdisjoint(("core", "composite", "random", ON_COPIES))
    is_new = bool(schema.results) and schema.results[0].alias is None
    return is_private and is_new and name not in traits.READS_STORAGE


_IS_INNER_KERNEL = Memo(_is_inner_kernel)
