"""Keeps every `view` of a functional program valid, whatever layouts the passes and the kernels gave it."""

from __future__ import annotations

from collections.abc import Mapping

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from ...analysis.layout import Layouts, format_order, keeps_storage_layout, reads_storage
from ...analysis.sizes import SizeAnalysis
from ...core.performance import Memo
from ...core.strides import dense_strides
from ...core.xdsl_private import nested_ops, operands_of, set_operands
from ...dialects.aten import traits
from ...dialects.aten.ops import AtenOp
from ...dialects.effects import ON_COPIES, effects_of
from ...dialects.structure import functions_of
from ...dialects.types import info_of
from ...rewriting.builder import Builder
from ...rewriting.layout_repair import can_view, made_contiguous


def repair_views(module: ModuleOp, sizes: Mapping[FuncOp, SizeAnalysis], keeps_contiguous: bool) -> None:
    """Copy the operand of each `view` that is not sure to be possible.

    Unless `keeps_contiguous`, each `contiguous` goes too: it becomes a copy, or nothing.
    """
    builder = Builder()

    for function in functions_of(module):
        layouts, trusted = Layouts(function, sizes[function]), _views_before_storage_readers(function)
        for op in builder.walk(function):
            name = op.name
            if name == "aten.contiguous" and not keeps_contiguous:
                builder.replace(op, [_in_format(builder, layouts, op)])
            elif not isinstance(op, AtenOp) or (trusted and op in trusted):
                continue
            elif name == "aten.view":
                if not can_view(layouts, op):
                    op.operands[0] = builder.contiguous_copy(op.operands[0])
            elif _NEEDS_CONTIGUOUS[type(op)]:
                # Group norm has a kernel for channels-last images too, which is the one that eager ran.
                kept = (
                    op.operands[0]
                    if name == "aten.native_group_norm" and _is_channels_last(layouts, op)
                    else None
                )
                set_operands(
                    op, [v if v is kept else made_contiguous(builder, layouts, v) for v in operands_of(op)]
                )
            elif name == "aten.max_pool3d_with_indices" and len(info_of(op.operands[0]).shape) == 4:
                # Without a batch, its kernel rejects what passes for a channels-last image.
                op.operands[0] = made_contiguous(builder, layouts, op.operands[0])


def _is_channels_last(layouts: Layouts, op: Operation) -> bool:
    shape, strides, _ = layouts.of(op.operands[0])
    return len(shape) == 4 and strides == dense_strides(shape, format_order("channels_last", 4))


def _in_format(builder: Builder, layouts: Layouts, op: Operation) -> SSAValue:
    assert isinstance(op, AtenOp)
    source, memory_format = op.args.values()
    geometry = layouts.of(source)
    if (
        memory_format == "preserve_format"
        or geometry.permuted(format_order(memory_format, len(geometry.shape))).is_contiguous
    ):
        return source
    return builder.call("aten.clone", source, memory_format=memory_format, result=source.type)


def _needs_contiguous(op_class: type[AtenOp]) -> bool:
    schema, name = op_class.schema, op_class.schema.aten_name
    if name in traits.NEEDS_CONTIGUOUS or schema.kind in ("aten.view.dtype", "aten.view_as_complex"):
        return True
    is_inner_kernel = name.startswith("_") and schema.tags.isdisjoint(
        ("core", "composite", "random", ON_COPIES)
    )
    is_new = bool(schema.results) and schema.results[0].alias is None
    return is_inner_kernel and is_new and name not in traits.READS_STORAGE


_NEEDS_CONTIGUOUS = Memo(_needs_contiguous)


def _views_before_storage_readers(function: Operation) -> set[Operation]:
    """A copy in place of one of these would hide the storage from the op that reads it."""
    views: set[Operation] = set()
    for reader in nested_ops(function):
        if getattr(reader, "stem", "") in traits.READS_STORAGE and reads_storage(reader):
            op = reader.operands[0].owner
            while isinstance(op, AtenOp) and op not in views and op.name != "aten.contiguous":
                if not effects_of(op).aliases and not keeps_storage_layout(op):
                    break
                views.add(op)
                op = op.operands[0].owner
    return views
