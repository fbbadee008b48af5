from __future__ import annotations

import math

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import ReturnOp
from xdsl.ir import Operation, SSAValue

from ..analysis import layout
from ..analysis import view_steps as steps
from ..analysis.manager import Analyses, analyses_of
from ..analysis.memory import REBOUND, WRITTEN
from ..analysis.views import is_reshape, permutation_of, steps_of
from ..core.xdsl_private import erase_op, nested_ops, operands_of
from ..dialects.aten.ops import AtenOp
from ..dialects.aten.traits import COPIES
from ..dialects.effects import aten_name, effects_of
from ..dialects.model.control_flow import YieldOp
from ..dialects.structure import functions_of, is_unused
from ..dialects.types import info_of, is_tensor, tensor_info
from ..rewriting.builder import Builder
from ..rewriting.merges import Merges

# Neither x + 0 nor x - -0.0 is among them: both turn -0.0 into 0.0.
_NEUTRAL = {"mul": ("other", 1), "div": ("other", 1), "sub": ("other", 0), "pow": ("exponent", 1)}


def _is_exact_copy(op: AtenOp) -> bool:
    """For an op whose result has the type of its first operand."""
    name, given = aten_name(op), op.binding.given
    # A copy also resolves a lazy conjugation, and complex arithmetic with 1 turns infinities into NaNs.
    if "complex" in info_of(op.results[0]).dtype:
        return False
    if name in _NEUTRAL:
        argument, neutral = _NEUTRAL[name]
        number = given.get(argument)
        is_plain = given.keys() == {"self", argument} and type(number) in (int, float)
        return is_plain and number == neutral and math.copysign(1, given[argument]) > 0
    if name in ("constant_pad_nd", "repeat"):
        return set(given.get("pad", ())) <= {0} and set(given.get("repeats", ())) <= {1}
    if name in COPIES or name == "_to_copy":
        return given.keys() <= {"self", "dtype", "memory_format", "non_blocking"}
    return name == "cat" and len(op.operands) == 1


def _observed_operands(op: Operation) -> tuple[SSAValue, ...]:
    is_observer = (
        layout.is_strict_view(op) or layout.is_view_or_copy(op) or layout.value_depends_on_strides(op)
    )
    is_strict = layout.kernel_sees_strides(op)
    return operands_of(op) if is_observer or is_strict or isinstance(op, ReturnOp | YieldOp) else ()


class _ViewFolder:
    def __init__(self, analyses: Analyses) -> None:
        self._function, self._memory = analyses.function, analyses.memory
        self._sizes, self._layouts = analyses.sizes, analyses.layouts
        self._observed = layout.layout_sources(self._function, _observed_operands)
        self._aligned = {
            self._memory.root(op.operands[0])
            for op in nested_ops(self._function)
            if layout.regroups_bytes(op)
        }
        """The memory whose offset matters."""
        self._has_conv1d = bool(analyses.ops_where(layout.is_conv1d))
        self._builder = Builder()
        self._successors: dict[Operation, Operation | None] = {}
        """For each op that a later one now bypasses: that one, or None if the two cancelled."""

    def run(self) -> None:
        for op in self._builder.walk(self._function):
            if isinstance(op, AtenOp) and len(op.results) == 1 and op.operands and is_tensor(op.results[0]):
                self._fold(op)
        self._remove_bypassed()

    def _fold(self, op: AtenOp) -> None:
        source, result = op.operands[0], op.results[0]
        if (self._memory.flags(source) | self._memory.flags(result)) & REBOUND or not effects_of(op).is_pure:
            return
        if self._is_identity(op) or self._is_needless_copy(op):
            self._memory.share(source, result)
            self._builder.replace(op, [source])
        elif isinstance(inner := source.owner, AtenOp):
            self._fold_pair(inner, op)

    def _is_view(self, op: AtenOp) -> bool:
        effects = effects_of(op)
        if effects.aliases != ((0, 0),) or effects.writes:
            return False
        if not layout.copies_by_strides(op):
            return self._layouts.is_view(op) is True
        if self._memory.written_inputs or self._memory.flags(op.results[0]) & WRITTEN:
            return False  # It must stay, for the calls that pass other strides than the example had.
        is_observed = effects.is_alias_certain and None not in info_of(op.operands[0]).shape
        return is_observed or self._layouts.is_view(op) is True

    def _is_identity(self, op: AtenOp) -> bool:
        source, result = op.operands[0], op.results[0]
        if tensor_info(source.type) != info_of(result) or not self._is_view(op):
            return False
        try:
            paths = steps_of(op, [(0, source)], self._sizes)
        except (LookupError, ValueError, ArithmeticError):  # Edited text; the run will tell what is wrong.
            return False
        match paths:
            case [[steps.Same()]]:
                return True
            case [[steps.Permute(args=[dims])]]:
                return dims == sorted(dims)
            case [[steps.Slice(args=[_, _, _, 1])]]:
                return self._sizes.same_shape(source, result)
            case [[steps.Reshape()]]:
                return self._sizes.same_shape(source, result) and self._has_same_format(source, result)
        return False

    def _has_same_format(self, first: SSAValue, second: SSAValue) -> bool:
        """For two tensors whose strides can differ only in dimensions of size 1."""
        if not layout.has_ambiguous_format(self._sizes.shape(first), self._has_conv1d):
            return True
        geometry = self._layouts.of(first)
        return geometry.has_known_strides and geometry.strides == self._layouts.of(second).strides

    def _is_needless_copy(self, op: AtenOp) -> bool:
        source, result, layouts = op.operands[0], op.results[0], self._layouts
        if tensor_info(source.type) != info_of(result) or not _is_exact_copy(op):
            return False
        if not self._memory.can_share(source, result) or self._memory.root(result) in self._aligned:
            return False
        if result not in self._observed:
            return True
        if layout.requested_format(op) is not None or not self._has_same_format(source, result):
            return False
        # A pointwise result has no gaps, so a copy that preserves its format has the same strides.
        producer = source.owner
        is_dense = (
            isinstance(producer, AtenOp)
            and "pointwise" in producer.schema.tags
            and not effects_of(producer).aliases
        )
        preserves = op.stem == "clone" and op.args["memory_format"] in (None, "preserve_format")
        return layouts.of(source).is_contiguous or (is_dense and preserves)

    def _fold_pair(self, inner: AtenOp, outer: AtenOp) -> None:
        builder, result = self._builder, outer.results[0]
        if (second := permutation_of(outer)) is not None and (first := permutation_of(inner)) is not None:
            value = builder.call(
                "aten.permute", inner.operands[0], [first[dim] for dim in second], result=result.type
            )
        elif not (is_reshape(outer) and is_reshape(inner) and self._is_view(inner)):
            return
        elif outer.stem in ("view", "_unsafe_view", "reshape"):
            # A view keeps the elements' addresses in order, so what can view its result can view its operand.
            (value,) = builder.again(outer, self=inner.operands[0])
            value.owner.attributes = outer.attributes  # pyright: ignore[reportAttributeAccessIssue]
        elif (
            None in (shape := info_of(result).shape)
            or layout.has_ambiguous_format(shape, self._has_conv1d)
            or not self._is_view(outer)
        ):
            return
        else:
            value = builder.call("aten.view", inner.operands[0], shape, result=result.type)
        self._memory.share(result, value)
        new = value.owner
        assert isinstance(new, AtenOp)
        if self._is_identity(new):
            self._successors.setdefault(inner, None)
            value = inner.operands[0]
            builder.erase(new)
        else:
            self._successors[inner] = new
        builder.replace(outer, [value])

    def _remove_bypassed(self) -> None:
        merges = Merges()
        removed: dict[Operation, Operation | None] = {}
        for op in reversed(nested_ops(self._function)) if self._successors else ():
            if op in self._successors and is_unused(op):
                successor = self._successors[op]
                successor = removed[op] = successor and removed.get(successor, successor)
                if successor is not None:
                    merges.add(successor, op)
                erase_op(op)
        merges.apply()


def fold_views(module: ModuleOp, context: Context | None = None) -> None:
    """Removes ops that change nothing, and folds a chain of permutations or of reshaping views into one op.

    It removes views that equal their operand, such as a whole slice, `detach` or eval-mode dropout, and copies
    (`clone`, `x * 1`, padding by 0) where no write, output or stride can tell. Needs neither weights nor torch.
    """
    for function in functions_of(module):
        _ViewFolder(analyses_of(context, function)).run()
