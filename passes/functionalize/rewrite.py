"""The forward walk over one function."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce

from xdsl.ir import Block, Operation, SSAValue

from ...analysis.layout import kernel_sees_strides
from ...analysis.manager import Analyses
from ...analysis.view_steps import Itself
from ...analysis.views import is_reshape, steps_of
from ...core.rewriter import inherit_user_name
from ...core.sizes import compute
from ...core.xdsl_private import block_ops, erase_op, nested_ops, operands_of
from ...dialects.aten import traits
from ...dialects.aten.ops import AtenOp
from ...dialects.effects import ALIASES, Effects, aten_name, effects_of, meets_object
from ...dialects.model.control_flow import RegionOp
from ...dialects.model.declarations import GetOp
from ...dialects.types import INT, info_of, is_tensor
from .emitter import FAULTS, Refusal, located
from .externals import Externals
from .memory import changed_aliasing
from .regions import RegionRewrite, check_foreign_regions
from .tracker import Tracker, sees_strides
from .writes import rewrite_write


class FunctionRewrite:
    def __init__(self, analyses: Analyses) -> None:
        ops = nested_ops(analyses.function)
        self._ops = [op for op in block_ops(analyses.function.body.block) if type(op) is not GetOp]
        self.tracker = Tracker(analyses, [op for op in ops if type(op) is not GetOp])
        self._externals = Externals(self.tracker, analyses.function, ops)

    def run(self) -> None:
        tracker = self.tracker
        *body, terminator = self._ops
        last_sensitive = next(filter(_holds_op_that_needs_layout, reversed(body)), None)
        tracker.memory.keeps_layouts = last_sensitive is not None
        for op in body:
            if op is last_sensitive and not op.regions:
                tracker.memory.keeps_layouts = False
            self._rewrite(op)
        tracker.emit.move_to(terminator)
        try:
            self._externals.finish(terminator)
        except FAULTS as fault:
            raise located(terminator, fault) from None
        tracker.emit.drop_unused()

    def _rewrite_body(self, block: Block) -> None:
        for op in block_ops(block)[:-1]:
            if type(op) is not GetOp:
                self._rewrite(op)

    def _rewrite(self, op: Operation) -> None:
        tracker = self.tracker
        try:
            tracker.enter(op)
            if isinstance(op, RegionOp):
                RegionRewrite(tracker, op, self._rewrite_body).run()
            elif (effects := effects_of(op)).writes:
                if not isinstance(op, AtenOp):
                    raise Refusal("has no functional form; lower it to the aten dialect first")
                rewrite_write(tracker, op, effects)
                erase_op(op)
            else:
                tracker.emit.note(self._keep(op, effects))
        except FAULTS as fault:
            raise located(op, fault) from None

    def _keep(self, op: Operation, effects: Effects) -> Sequence[SSAValue]:
        """Returns the results of the op, or of the one that takes its place."""
        tracker, drifted = self.tracker, self.tracker.emit.drifted
        operands = operands_of(op)
        is_tracked = any(tracker.aliases.is_written(operands[index]) for _, index in effects.aliases)
        if is_tracked and isinstance(op, AtenOp):
            self._take_views(op, effects, operands)
        current = tracker.refresh(op, operands)
        if is_tracked:
            tracker.emit.built.append(op)  # So that it goes if nothing reads it.
        if op.regions:
            check_foreign_regions(tracker, op)
        if effects.is_ordered and meets_object(op):
            for value in filter(is_tensor, (*operands, *op.results)):
                self._hand_to_object(op, value)
        if drifted.isdisjoint(current):
            return op.results
        drifted.update(op.results)
        op.attributes.pop(ALIASES, None)
        is_strict = isinstance(op, AtenOp) and op.stem in traits.STRICT_VIEWS and is_reshape(op)
        return self._as_reshape(op, current[0]) if isinstance(op, AtenOp) and is_strict else op.results

    def _hand_to_object(self, op: Operation, value: SSAValue) -> None:
        pending = [self.tracker.view_of(value).storage]
        while pending:
            storage = pending.pop()
            if storage.holder is None:
                storage.holder = op
                pending += (*storage.may_be, *storage.may_be_in)

    def _take_views(self, op: AtenOp, effects: Effects, operands: Sequence[SSAValue]) -> None:
        tracker, emit = self.tracker, self.tracker.emit
        pairs = [
            (index, operands[operand]) for index, operand in effects.aliases if is_tensor(op.results[index])
        ]
        is_view = tracker.layouts.is_view(op)
        if is_view is False:
            return
        if aten_name(op) in traits.COPY_BY_STRIDES and None in info_of(operands[0]).shape:
            self._follow_sizes(op, is_view)
        changed = {}
        if op.name == "aten.narrow.Tensor":
            start = emit.call("aten._local_scalar_dense", tracker.current(operands[1]), result=INT)
            changed["start"] = emit.symbol_for(start)
        paths = steps_of(op, pairs, tracker.sizes, **changed) if is_view else [None] * len(pairs)
        for (index, source), path in zip(pairs, paths):
            result = op.results[index]
            if len(pairs) > 1 and not tracker.aliases.is_written(source):
                continue
            parent = tracker.view_of(source)
            if not path:
                known = tracker.views.get(result)
                (known.storage if known else tracker.new_storage(result, result)).link(op, [parent.storage])
                continue
            view = tracker.views[result] = tracker.take(source, path)
            if view.parent is parent:
                view.value, view.version = result, view.storage.version
            if type(view.step) is Itself:
                view.tensor = parent.tensor

    def _follow_sizes(self, op: AtenOp, is_view: bool | None) -> None:
        """A `reshape` that copies at most sizes may give a view where one is 1. We take one way, and check it."""
        tracker = self.tracker
        copies, shape = tracker.layouts.copy_condition(op), tracker.sizes.shape(op.operands[0])
        if copies is None and not is_view and ALIASES in op.attributes:  # The captured call copied.
            sizes = (compute("ne", size, 1) for size in shape if type(size) is not int)
            copies = reduce(lambda a, b: compute("and", a, b), sizes, True)
        if copies is not None:
            holds = compute(
                "or", compute("not", copies) if is_view else copies, compute("eq", math.prod(shape), 0)
            )
            if is_view:
                tracker.emit.require(holds, changed_aliasing(op, "a copy"))
            else:
                tracker.memory.copies_if[op] = holds

    def _as_reshape(self, op: AtenOp, source: SSAValue) -> Sequence[SSAValue]:
        """The strides may no longer allow a view. Nothing is written any more, so a copy does as well."""
        tracker, result = self.tracker, op.results[0]
        sizes = tracker.sizes.shape(result) if op.name == "aten.view_as" else op.args["size"]
        value = tracker.emit.call("aten.reshape", source, sizes, result=result.type)
        tracker.sizes.define(value, tracker.sizes.shape(result))
        inherit_user_name(op, value.owner)  # pyright: ignore[reportArgumentType]
        if result in tracker.views:
            tracker.views[result].value = value
        else:
            tracker.new_storage(result, value)
        erase_op(op)
        return [value]


def _holds_op_that_needs_layout(op: Operation) -> bool:
    return _needs_layout(op) or (bool(op.regions) and any(map(_needs_layout, nested_ops(op))))


def _needs_layout(op: Operation) -> bool:
    """Random numbers are dealt in memory order, and a custom kernel may assume any layout."""
    if isinstance(op, AtenOp) and (effects_of(op).is_random or kernel_sees_strides(op)):
        return any(map(is_tensor, op.operands))
    return sees_strides(op)
