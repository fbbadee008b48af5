"""The forward walk over one function."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue

from ...core.rewriter import inherit_user_name
from ...core.xdsl_private import block_ops, erase_op, nested_ops, operands_of
from ...dialects.aten.ops import AtenOp, op_class
from ...dialects.effects import ALIASES, Effects, effects_of, meets_object, returns_operand
from ...dialects.model.control_flow import RegionOp
from ...dialects.model.declarations import GetOp
from . import steps
from .emitter import FAULTS, Refusal, located, sizes_of
from .externals import Externals
from .layouts import depends_on_layout
from .memory import is_tensor, link
from .regions import RegionRewrite, check_foreign_regions
from .tracker import Tracker
from .views import steps_of
from .writes import rewrite_write

_NEED_STRIDES = {"aten.view", "aten._unsafe_view", "aten.view_as", "aten._reshape_alias"}


class FunctionRewrite:
    def __init__(self, function: FuncOp, ops: Sequence[Operation]) -> None:
        self._block = function.body.block
        self._ops = block_ops(self._block)
        self.tracker = Tracker(function, ops)
        self._externals = Externals(self.tracker, function, ops)

    def run(self) -> None:
        tracker = self.tracker
        *body, terminator = self._ops
        last_sensitive = next((op for op in reversed(body) if _depends_on_layout(op)), None)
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
            self._rewrite(op)

    def _rewrite(self, op: Operation) -> None:
        if type(op) is GetOp:
            return
        tracker = self.tracker
        tracker.emit.move_to(op)
        try:
            if isinstance(op, RegionOp):
                RegionRewrite(tracker, op, self._rewrite_body).run()
            elif (effects := effects_of(op)).writes:
                if not isinstance(op, AtenOp):
                    raise Refusal("has no functional form; lower it to the aten dialect first")
                rewrite_write(tracker, op, effects)
                erase_op(op)
            else:
                self._keep(op, effects)
        except FAULTS as fault:
            raise located(op, fault) from None

    def _keep(self, op: Operation, effects: Effects) -> None:
        tracker, drifted = self.tracker, self.tracker.emit.drifted
        operands = operands_of(op)
        current = tracker.refresh(op, operands)
        if op.regions:
            check_foreign_regions(tracker, op)
        if effects.is_ordered and meets_object(op):
            for value in filter(is_tensor, (*operands, *op.results)):
                self._hand_to_object(op, value)
        has_drifted = not drifted.isdisjoint(current)
        if has_drifted:
            drifted.update(op.results)
        if not isinstance(op, AtenOp):
            return
        if effects.aliases:
            self._take_views(op, effects, operands, current)
        else:
            tracker.layouts.compute(op, operands)
        if has_drifted:
            op.attributes.pop(ALIASES, None)
            if op.name in _NEED_STRIDES:
                self._as_reshape(op, current)

    def _hand_to_object(self, op: Operation, value: SSAValue) -> None:
        pending = [self.tracker.view_of(value).storage]
        while pending:
            storage = pending.pop()
            if storage.holder is None:
                storage.holder = op
                pending += (*storage.may_be, *storage.may_be_in)

    def _take_views(
        self, op: AtenOp, effects: Effects, operands: Sequence[SSAValue], current: Sequence[SSAValue]
    ) -> None:
        tracker = self.tracker
        pairs = [(result, operand) for result, operand in effects.aliases if is_tensor(op.results[result])]
        is_view: bool | None = True
        if not effects.is_alias_certain:
            devices = {tracker.devices.get(value) for value in (op.results[0], operands[0])}
            is_view = len(devices) == 1 and tracker.layouts.aliases(op, operands[0])
        if is_view is False or not pairs:
            tracker.layouts.compute(op, operands)
            return
        paths = steps_of(op, [(result, current[operand]) for result, operand in pairs]) if is_view else None
        is_tracked = False
        for index, (position, operand) in enumerate(pairs):
            result, source, path = op.results[position], operands[operand], paths[index] if paths else None
            tracker.layouts.take_view(result, source, path)
            if not tracker.aliases.is_written(source):
                continue
            is_tracked, parent = True, tracker.view_of(source)
            if not path:
                storage = (
                    tracker.views[result].storage
                    if result in tracker.views
                    else tracker.new_storage(result, result)
                )
                link(op, storage, [parent.storage])
                continue
            view = tracker.views[result] = tracker.take(source, path)
            if view.parent is parent:
                view.value, view.version = result, view.storage.version
            if type(view.step) is steps.Same and returns_operand(op):
                view.tensor = parent.tensor
        if is_tracked:
            tracker.emit.droppable.append(op)

    def _as_reshape(self, op: AtenOp, current: Sequence[SSAValue]) -> None:
        """The strides may no longer allow a view. Nothing is written any more, so a copy does as well."""
        tracker, emit, result = self.tracker, self.tracker.emit, op.results[0]
        sizes = emit.resolve(sizes_of(current[1])) if op.name == "aten.view_as" else op.args["size"]
        new = emit.build(op_class("aten.reshape"), (current[0], sizes), {}, op.result_types)
        inherit_user_name(op, new)
        view = tracker.views.get(result)
        if view is None:
            tracker.new_storage(result, new.results[0])
        else:
            view.value = new.results[0]
            emit.droppable.append(new)
        erase_op(op)


def _depends_on_layout(op: Operation) -> bool:
    return any(depends_on_layout(each, effects_of(each)) for each in (op, *nested_ops(op)))
