"""Keeps every `view` of a functional program valid, whatever layouts the passes and the kernels gave it."""

from __future__ import annotations

from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue

from ...analysis.devices import functions_of
from ...analysis.layout import format_order, keeps_storage_layout, reads_storage
from ...core.performance import Memo
from ...core.rewriter import Sweep
from ...core.strides import dense_strides, same_strides
from ...core.xdsl_private import nested_ops, operands_of, set_operands
from ...dialects.aten.ops import AtenOp, create_op
from ...dialects.effects import ON_COPIES, effects_of
from ...dialects.model.declarations import GetOp, params_of
from ...dialects.model.placement import Placement
from ...dialects.model.signature import read_signature
from ...dialects.types import tensor_info
from .sizes import Sizes
from .strides import Layout, contiguous, result_layout, view_of

# Their kernels count on the composite that calls them to make their operands contiguous.
_NEED_CONTIGUOUS = ("aten.native_group_norm", "aten._pdist_forward", "aten._embedding_bag")
# These reinterpret the innermost dimension, which must have no gaps.
_REINTERPRETING = ("aten.view.dtype", "aten.view_as_complex")


def mend_views(
    module: ModuleOp, sizes: Sizes | None = None, keeps_contiguous: bool = True
) -> dict[SSAValue, Layout]:
    """Copy the operand of each `view` that is not sure to be possible. Returns the layouts that it relied on.

    Unless `keeps_contiguous`, each `contiguous` goes too: it becomes a copy, or nothing.
    """
    return _Mender(module, sizes, keeps_contiguous).run()


def _needs_contiguous(op_class: type[AtenOp]) -> bool:
    schema = op_class.schema
    if schema.kind in _NEED_CONTIGUOUS or schema.kind in _REINTERPRETING:
        return True
    is_inner_kernel = schema.kind.startswith("aten._") and schema.tags.isdisjoint(
        ("core", "composite", "random", ON_COPIES)
    )
    return is_inner_kernel and bool(schema.results) and schema.results[0].alias is None


_NEEDS_CONTIGUOUS = Memo(_needs_contiguous)
_READS_STORAGE = Memo[type[Operation], bool](lambda op_class: reads_storage(object.__new__(op_class)))


def _views_before_storage_readers(function: Operation) -> set[Operation]:
    """A copy in place of one of these would hide the storage from the op that reads it."""
    views: set[Operation] = set()
    for reader in [op for op in nested_ops(function) if _READS_STORAGE[type(op)]]:
        op = reader.operands[0].owner
        while isinstance(op, AtenOp) and op not in views and op.name != "aten.contiguous":
            if not effects_of(op).aliases and not keeps_storage_layout(op):
                break
            views.add(op)
            op = op.operands[0].owner
    return views


class _Mender:
    def __init__(self, module: ModuleOp, sizes: Sizes | None, keeps_contiguous: bool) -> None:
        self._module = module
        self._params = params_of(module)
        self._needs_sizes = sizes is None
        self._sizes = sizes or Sizes()
        self._keeps_contiguous = keeps_contiguous
        self._sweep = Sweep()
        self._trusted: set[Operation] = set()
        self._layouts: dict[SSAValue, Layout] = {}
        self._results = Memo[Any, Layout](lambda key: result_layout(*key))
        self._views = Memo[Any, Layout | None](lambda key: view_of(*key))

    def run(self) -> dict[SSAValue, Layout]:
        for function in functions_of(self._module):
            if self._needs_sizes:
                self._sizes.note_inputs(function)
            for value, each in zip(function.args, read_signature(function).inputs):
                self._place(value, each.placement)
            self._trusted = _views_before_storage_readers(function)
            for op in self._sweep.walk(function):
                if isinstance(op, AtenOp):
                    self._visit(op)
                elif isinstance(op, GetOp) and (param := self._params.get(op.symbol)) is not None:
                    self._place(op.results[0], self._params[param.tied_to or op.symbol].placement)
        return self._layouts

    def _place(self, value: SSAValue, placement: Placement) -> None:
        info = tensor_info(value.type)
        # A call may pass other strides for an input with gaps.
        if info is not None and placement.strides is None:
            shape = self._sizes.shape(value)
            self._layouts[value] = Layout(shape, dense_strides(shape, placement.dim_order))

    def _layout(self, value: SSAValue) -> Layout:
        return self._layouts.get(value) or Layout(self._sizes.shape(value))

    def _visit(self, op: AtenOp) -> None:
        if self._needs_sizes and op.results:
            self._sizes.note(op)
        name = op.name
        if name == "aten.view":
            self._mend(op)
            return
        if name == "aten.contiguous" and not self._keeps_contiguous:
            self._settle(op)
            return
        if _NEEDS_CONTIGUOUS[type(op)] and op not in self._trusted and not reads_storage(op):
            set_operands(op, [self._contiguous(each) for each in operands_of(op)])
        elif name == "aten.max_pool3d_with_indices" and len(self._sizes.shape(op.operands[0])) == 4:
            # Without a batch, its kernel rejects what passes for a channels-last image.
            op.operands[0] = self._contiguous(op.operands[0])
        layouts, shape_of = self._layouts, self._sizes.shape
        operands = tuple(
            [
                layouts.get(each) or Layout(shape_of(each))
                for each in operands_of(op)
                if each in layouts or tensor_info(each.type) is not None
            ]
        )
        for result in op.results:
            if result.first_use is not None and tensor_info(result.type) is not None:
                layouts[result] = self._results[op.binding, operands, shape_of(result)]

    def _mend(self, op: AtenOp) -> None:
        result = op.results[0]
        shape = self._sizes.shape(result)
        layout = self._views[self._layout(operands_of(op)[0]), shape]
        if layout is None and op not in self._trusted:
            source, *sizes = operands_of(op)
            set_operands(op, [self._copy(source, "contiguous_format"), *sizes])
            layout = contiguous(shape)
        self._layouts[result] = layout or Layout(shape)

    def _contiguous(self, value: SSAValue) -> SSAValue:
        is_ready = tensor_info(value.type) is None or self._layout(value).is_contiguous
        return value if is_ready else self._copy(value, "contiguous_format")

    def _settle(self, op: AtenOp) -> None:
        source, memory_format = op.args.values()
        shape, strides, is_exact = layout = self._layout(source)
        wanted = dense_strides(shape, format_order(memory_format, len(shape)))
        if memory_format == "preserve_format":
            is_in_format = True
        elif memory_format == "contiguous_format":
            is_in_format = layout.is_contiguous
        else:
            is_in_format = is_exact and strides is not None and same_strides(shape, strides, wanted)
        self._sweep.replace(op, [source if is_in_format else self._copy(source, memory_format)])

    def _copy(self, source: SSAValue, memory_format: str) -> SSAValue:
        clone = create_op("aten.clone", source, memory_format=memory_format, results=[source.type])
        (copy,) = self._sweep.insert(clone).results
        shape = self._sizes.shape(source)
        self._sizes.set_shape(copy, shape)
        self._layouts[copy] = Layout(shape, dense_strides(shape, format_order(memory_format, len(shape))))
        return copy
