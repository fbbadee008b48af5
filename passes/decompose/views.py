"""Keeps every `view` of a functional program valid, whatever layouts the passes and the kernels gave it."""

from __future__ import annotations

from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue

from ...core.performance import Memo
from ...core.rewriter import Sweep
from ...core.strides import dense_strides, same_strides
from ...core.xdsl_private import operands_of, set_operands
from ...dialects.aten.ops import AtenOp, create_op
from ...dialects.devices import functions_of
from ...dialects.model.declarations import GetOp, params_of
from ...dialects.model.placement import Placement
from ...dialects.model.signature import read_signature
from ...dialects.types import tensor_info
from .sizes import Sizes
from .strides import Layout, contiguous, format_order, result_layout, view_of

# These reinterpret the innermost dimension, which must have no gaps.
_REINTERPRETING = ("aten.view.dtype", "aten.view_as_complex")


def mend_views(module: ModuleOp, sizes: Sizes | None = None, keeps_contiguous: bool = True) -> None:
    """Copy the operand of each `view` that is not sure to be possible.

    Unless `keeps_contiguous`, each `contiguous` goes too: it becomes a copy, or nothing.
    """
    _Mender(module, sizes, keeps_contiguous).run()


class _Mender:
    def __init__(self, module: ModuleOp, sizes: Sizes | None, keeps_contiguous: bool) -> None:
        self._module = module
        self._params = params_of(module)
        self._needs_sizes = sizes is None
        self._sizes = sizes or Sizes()
        self._keeps_contiguous = keeps_contiguous
        self._sweep = Sweep()
        self._layouts: dict[SSAValue, Layout] = {}
        self._results = Memo[Any, Layout](lambda key: result_layout(*key))
        self._views = Memo[Any, Layout | None](lambda key: view_of(*key))

    def run(self) -> None:
        for function in functions_of(self._module):
            if self._needs_sizes:
                self._sizes.note_inputs(function)
            for value, each in zip(function.args, read_signature(function).inputs):
                self._place(value, each.placement)
            for op in self._sweep.walk(function):
                if isinstance(op, AtenOp):
                    self._visit(op)
                elif isinstance(op, GetOp) and (param := self._params.get(op.symbol)) is not None:
                    self._place(op.results[0], self._params[param.tied_to or op.symbol].placement)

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
        if name in _REINTERPRETING and not self._layout(op.operands[0]).is_contiguous:
            self._copy_source(op)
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
        if layout is None:
            self._copy_source(op)
        self._layouts[result] = layout or contiguous(shape)

    def _copy_source(self, op: Operation) -> None:
        source, *rest = operands_of(op)
        set_operands(op, [self._copy(source, "contiguous_format"), *rest])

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
