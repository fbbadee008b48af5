"""The state of one function's rewrite: which view each of its original values stands for."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from ...analysis.aliasing import AliasClasses
from ...analysis.devices import devices_of
from ...core.xdsl_private import operands_of, set_operands
from ...dialects.aten.ops import AtenOp
from ...dialects.structure import module_of
from .emitter import Emitter
from .layouts import Layouts, sees_strides
from .memory import Memory, Storage, View
from .steps import Step


class Tracker:
    def __init__(self, function: FuncOp, ops: Sequence[Operation]) -> None:
        self.emit = Emitter()
        self.memory = Memory(self.emit)
        self.layouts = Layouts()
        self.aliases = AliasClasses(function)
        self.devices = devices_of(module_of(function))
        self.views: dict[SSAValue, View] = {}
        self.declared: dict[type[AtenOp], None] = {}
        """New ops whose schemas the module must declare."""
        self.rebinders: dict[View, Operation] = {}
        """For a tensor whose shape or storage was changed, the op that did it."""
        self.autocast: Operation | None = None
        """The enclosing `model.autocast`, while it is enabled."""
        self._pinned = {
            self.aliases.representative(value) for op in ops if sees_strides(op) for value in operands_of(op)
        }

    def view_of(self, value: SSAValue) -> View:
        view = self.views.get(value)
        if view is None:
            return self.new_storage(value, value).root
        while view.tensor.rebound is not None:
            view = self.views[value] = view.tensor.rebound
        return view

    def is_pinned(self, value: SSAValue) -> bool:
        return self.aliases.representative(value) in self._pinned

    def new_storage(self, original: SSAValue, value: SSAValue) -> Storage:
        """`original` has memory of its own, which now holds `value`."""
        storage = Storage(
            value,
            self.layouts.geometry.get(original),
            self.layouts.is_dense(original),
            self.is_pinned(original),
        )
        storage.device = self.devices.get(original)
        self.views[original] = storage.root
        return storage

    def take(self, source: SSAValue, path: Sequence[Step]) -> View:
        geometry = self.layouts.geometry.get(source)
        return self.memory.take(self.view_of(source), path, None if geometry is None else geometry.offset)

    def current(self, value: SSAValue) -> SSAValue:
        return self.memory.read(self.view_of(value)) if value in self.views else value

    def refresh(self, op: Operation, operands: Sequence[SSAValue]) -> Sequence[SSAValue]:
        """Make the op read the current contents of its operands."""
        if self.views.keys().isdisjoint(operands):
            return operands
        current = tuple(map(self.current, operands))
        if current != operands:
            set_operands(op, current)
        return current
