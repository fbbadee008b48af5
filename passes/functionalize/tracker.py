"""The state of one function's rewrite: which view each of its original values stands for."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.ir import Operation, SSAValue

from ...analysis.geometry import Geometry
from ...analysis.layout import reads_strides, regroups_bytes
from ...analysis.manager import Analyses
from ...analysis.view_steps import Step, Strided
from ...core.xdsl_private import operands_of, set_operands
from ...dialects.aten import traits
from ...dialects.aten.ops import AtenOp
from ...dialects.effects import effects_of, meets_object
from ...dialects.model.control_flow import AutocastOp, RegionOp
from ...dialects.model.input_sizes import example_sizes
from ...dialects.model.signature import read_signature
from ...dialects.structure import is_unused
from ...dialects.types import is_tensor
from .emitter import Emitter
from .memory import MemoryModel
from .view_tree import TrackedStorage, View

_MAY_SEE_STRIDES = (traits.READS_STORAGE | traits.READS_STRIDES | traits.STRICT_VIEWS) - {"set_"}


def sees_strides(op: Operation) -> bool:
    """The op sees its operand's exact strides and offset, or may keep the operand itself."""
    if not isinstance(op, AtenOp) or op.is_declared:
        return meets_object(op)
    return op.stem in _MAY_SEE_STRIDES and (reads_strides(op) or regroups_bytes(op))


class Tracker:
    def __init__(self, analyses: Analyses, ops: Sequence[Operation]) -> None:
        self.sizes, self.aliases, self.devices = analyses.sizes, analyses.aliases, analyses.devices
        self.layouts = analyses.captured_layouts
        """Eager's, for the values of the program as it was before the pass."""
        self.emit = Emitter(analyses)
        self.memory = MemoryModel(self.emit, example_sizes(read_signature(analyses.function)))
        self.views: dict[SSAValue, View] = {}
        self.rebinders: dict[View, Operation] = {}
        """For a tensor whose shape or storage was changed, the op that did it."""
        self.rebound_values: dict[View, SSAValue] = {}
        """For what it became, that op's result, which has the new type."""
        self.autocast: AutocastOp | None = None
        """The enclosing `model.autocast`, while it is enabled."""
        self._pinned = {
            self.aliases.representative(value) for op in ops if sees_strides(op) for value in operands_of(op)
        }

    def enter(self, op: Operation) -> None:
        """Call it before the op is changed."""
        self.emit.move_to(op)
        if self.rebound_values:
            set_operands(op, list(map(self._latest, operands_of(op))))
        is_in_place = isinstance(op, AtenOp) and "inplace" in op.schema.tags
        if is_in_place and is_unused(op) and not effects_of(op).rebinds:
            return  # Nothing will ask about its result.
        for result in op.results:
            self.layouts.of(result) if is_tensor(result) else self.sizes.number(result)

    def _latest(self, value: SSAValue) -> SSAValue:
        return self.rebound_values.get(self.view_of(value).tensor, value) if value in self.views else value

    def view_of(self, value: SSAValue) -> View:
        view = self.views.get(value)
        if view is None:
            return self.new_storage(value, value).root
        while view.tensor.rebound is not None:
            view = self.views[value] = view.tensor.rebound
        return view

    def is_written(self, value: SSAValue) -> bool:
        return self.aliases.is_written(value) and is_tensor(value)

    def is_pinned(self, value: SSAValue) -> bool:
        return self.aliases.representative(value) in self._pinned

    def is_contiguous(self, *values: SSAValue) -> bool:
        return all(self.layouts.of(value).is_contiguous for value in values)

    def geometry(self, value: SSAValue) -> Geometry | None:
        """Where its strides and its offset are known."""
        geometry = self.layouts.of(value)
        return None if any(name[0] == "?" for name in geometry.names) else geometry

    def new_storage(self, original: SSAValue, value: SSAValue) -> TrackedStorage:
        """`original` has memory of its own, which now holds `value`."""
        is_dense, shape = self.layouts.fills_memory(original), self.sizes.shape(original)
        storage = TrackedStorage(value, shape, self.geometry(original), is_dense, self.is_pinned(original))
        storage.device = self.devices.get(original)
        self.views[original] = storage.root
        if value is not original or isinstance(value.owner, RegionOp):
            self.emit.numbers.note_tensor(value, shape)
        return storage

    def stand_for(self, original: SSAValue, value: SSAValue) -> None:
        """A new op gives what was a result of the one that it replaces: new memory, or no tensor."""
        if is_tensor(original):
            self.new_storage(original, value)
        else:
            self.emit.numbers.note_number(value, self.sizes.number(original))
            original.replace_all_uses_with(value)

    def take(self, source: SSAValue, path: Sequence[Step]) -> View:
        geometry = self.geometry(source) if type(path[0]) is Strided else None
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
