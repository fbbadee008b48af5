from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from ..analysis.devices import functions_of
from ..analysis.layout import (
    ContiguousValues,
    aten_name,
    copies_by_strides,
    is_strict_view,
    is_view_or_copy,
    layout_sources,
    requested_format,
    value_depends_on_strides,
)
from ..analysis.manager import Analyses
from ..analysis.memory import REBOUND, WRITTEN
from ..analysis.views import copied_value, has_ambiguous_format, is_identity_view, is_reshape, permutation_of
from ..core.rewriter import Sweep
from ..core.xdsl_private import erase_op, nested_ops, operands_of
from ..dialects.aten.ops import AtenOp, create_op
from ..dialects.effects import effects_of
from ..dialects.model.control_flow import YieldOp
from ..dialects.types import TensorInfo, tensor_info
from .cleanup.functions import Merges, is_unused, producer_of, with_arguments


def _observed_operands(op: Operation) -> tuple[SSAValue, ...]:
    is_custom = isinstance(op, AtenOp) and op.is_declared
    is_observer = is_custom or is_strict_view(op) or is_view_or_copy(op) or value_depends_on_strides(op)
    return operands_of(op) if is_observer or isinstance(op, ReturnOp | YieldOp) else ()


class _Folder:
    def __init__(self, function: FuncOp) -> None:
        self._function = function
        self._memory = Analyses(function).memory
        self._contiguous = ContiguousValues(function, self._memory.written_inputs)
        self._observed = layout_sources(function, _observed_operands)
        self._sweep = Sweep()
        self._heirs: dict[Operation, Operation | None] = {}
        """For each op that a later one now bypasses: that one, or None if the two cancelled."""

    def run(self) -> None:
        for op in self._sweep.walk(self._function):
            if isinstance(op, AtenOp) and len(op.results) == 1 and op.operands:
                op = self._fold(op)
            if op is not None:
                self._contiguous.visit(op)
        self._remove_bypassed()

    def _fold(self, op: AtenOp) -> AtenOp | None:
        """Returns the op that is left in its place."""
        info = tensor_info(op.results[0].type)
        if info is None or not effects_of(op).is_pure:
            return op
        source, result = op.operands[0], op.results[0]
        if (self._memory.flags(source) | self._memory.flags(result)) & REBOUND:
            return op
        if self._is_view(op):
            if tensor_info(source.type) == info and is_identity_view(op, info):
                return self._sweep.replace(op, [source])
        elif copied_value(op, info) is source and self._can_drop_copy(op, source, info):
            self._memory.share(source, result)
            return self._sweep.replace(op, [source])
        inner = producer_of(source)
        return op if inner is None else self._fold_pair(inner, op, info)

    def _is_view(self, op: AtenOp) -> bool:
        effects = effects_of(op)
        if effects.aliases != ((0, 0),) or effects.writes:
            return False
        if copies_by_strides(op) and (
            self._memory.written_inputs or self._memory.flags(op.results[0]) & WRITTEN
        ):
            return False  # It must stay, for the calls that pass other strides than the example had.
        is_plain = is_reshape(op) or (aten_name(op) == "contiguous" and requested_format(op) is None)
        return effects.is_alias_certain or (is_plain and op.operands[0] in self._contiguous)

    def _can_drop_copy(self, op: AtenOp, source: SSAValue, info: TensorInfo) -> bool:
        if not self._memory.can_share(source, op.results[0]):
            return False
        if op.results[0] not in self._observed:
            return True
        if requested_format(op) is not None or has_ambiguous_format(info):
            return False
        # A pointwise result has no gaps, so a copy that preserves its format has the same strides.
        producer = producer_of(source)
        is_dense = (
            producer is not None and "pointwise" in producer.schema.tags and not effects_of(producer).aliases
        )
        preserves = op.stem == "clone" and op.args["memory_format"] in (None, "preserve_format")
        return source in self._contiguous or (is_dense and preserves)

    def _fold_pair(self, inner: AtenOp, outer: AtenOp, info: TensorInfo) -> AtenOp | None:
        if (second := permutation_of(outer)) is not None and (first := permutation_of(inner)) is not None:
            order = [first[dim] for dim in second]
            new = create_op("aten.permute", inner.operands[0], order, results=outer.result_types)
        elif not (is_reshape(outer) and is_reshape(inner) and self._is_view(inner)):
            return outer
        elif outer.stem in ("view", "_unsafe_view", "reshape"):
            # A view keeps the elements' addresses in order, so what can view its result can view its operand.
            new = with_arguments(outer, self=inner.operands[0])
        elif self._is_view(outer) and None not in info.shape and not has_ambiguous_format(info):
            new = create_op("aten.view", inner.operands[0], list(info.shape), results=outer.result_types)
        else:
            return outer
        self._sweep.insert(new)
        self._memory.share(outer.results[0], new.results[0])
        source = new.operands[0]
        if tensor_info(source.type) == info and self._is_view(new) and is_identity_view(new, info):
            self._heirs.setdefault(inner, None)
            self._sweep.erase(new)
            return self._sweep.replace(outer, [source])
        self._heirs[inner] = new
        self._sweep.replace(outer, new.results)
        return new

    def _remove_bypassed(self) -> None:
        merges = Merges()
        removed: dict[Operation, Operation | None] = {}
        for op in reversed(nested_ops(self._function)) if self._heirs else ():
            if op in self._heirs and is_unused(op):
                heir = self._heirs[op]
                heir = removed[op] = heir and removed.get(heir, heir)
                if heir is not None:
                    merges.add(heir, op)
                erase_op(op)
        merges.apply()


def fold_views(module: ModuleOp) -> None:
    for function in functions_of(module):
        _Folder(function).run()


@dataclass(frozen=True)
class FoldViews(ModulePass):
    """Removes ops that change nothing, and folds chains of views into one.

    It removes views that equal their operand, such as a whole slice, `detach`, eval-mode dropout or a cast to
    the same dtype. It removes copies (`clone`, `x * 1`, padding by 0) where nothing can tell: neither tensor is
    written, no output starts to share memory with another output, an input or a weight, and no later op depends
    on the copy's strides. A chain of permutations, or of reshaping views, becomes one op that lists the origins
    of all. Needs neither weights nor torch.
    """

    name = "fold-views"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        fold_views(op)
