"""Ops that a pass has built wait outside the program until they replace something, and only then get a place."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from operator import is_not
from typing import Any

from xdsl.dialects.builtin import LocationAttr
from xdsl.ir import Operation, SSAValue

from ..analysis.layout import is_strict_view
from ..analysis.manager import Analyses
from ..analysis.memory import EXTERNAL
from ..analysis.positions import Positions
from ..core.diagnostics import op_error
from ..core.names import kind_of
from ..core.provenance import merge_locations
from ..core.rewriter import OpT, inherit_location, inherit_user_name
from ..core.xdsl_private import (
    block_ops,
    defining_op,
    erase_op,
    insert_op,
    nested_ops,
    operands_of,
    replace_uses,
    set_operands,
    users_of,
)
from ..dialects.effects import effects_of, written_by
from ..dialects.model.declarations import GetOp
from ..dialects.structure import is_computing, is_unused, used_from_outside
from .builder import Builder
from .layout_repair import LayoutRepair


@dataclass(eq=False)
class Edit:
    """One replacement."""

    origins: dict[Operation, None]
    """The old ops that it stands for, the main one first."""
    ops: list[Operation] = field(default_factory=list)
    """The new ops that it needs, which get those origins."""
    released: list[SSAValue] = field(default_factory=list)
    """Values that may be dead because of it."""
    upstream: set[Edit] | None = None
    """The edits that computed operands of its origins."""


class Stage(Builder):
    def __init__(self, analyses: Analyses) -> None:
        super().__init__(analyses)
        self.positions = Positions(analyses)
        self._stand_ins: set[SSAValue] = set()
        """New values that have taken the place of an old one."""
        self.own_locations: set[Operation] = set()
        """New ops that know where they come from."""
        self._dying: set[Operation] = set()
        """Ops that go at the end, unless the pass builds on them again."""
        self._last_users: dict[Operation | None, Operation] = {}
        """While that one lives, the other users of an op need no look."""
        self._doomed: list[Operation] = []
        self._edits: list[Edit] = []
        self._placed_by: dict[Operation, Edit] = {}
        self._build_order: dict[Operation, int] = {}
        self._handed_over: set[SSAValue] = set()
        self._waiting_effects: list[Operation] = []

    @cached_property
    def layouts(self) -> LayoutRepair:
        return LayoutRepair(self.analyses)

    def insert(self, op: OpT) -> OpT:
        self._build_order[super().insert(op)] = len(self._build_order)
        if not effects_of(op).is_pure:
            self._waiting_effects.append(op)
            self.analyses.is_plain = False
        devices = vars(self.analyses).get("devices")
        if devices and (source := next((value for value in operands_of(op) if value in devices), None)):
            devices.update(dict.fromkeys(op.results, devices[source]))
        return op

    def _share(self, kept: SSAValue, other: SSAValue) -> None:
        """An analysis that is made later sees this for itself."""
        if "memory" in vars(self.analyses):
            self.analyses.memory.share(kept, other)

    def place(self, values: Iterable[SSAValue], before: Operation, origins: Iterable[Operation]) -> Edit:
        """Insert the ops behind `values`, and all that have effects: before an op, or later if an operand is."""
        edit = Edit(dict.fromkeys(origins))
        edit.ops = self._needed_ops(values, edit)
        location = next(iter(edit.origins)).location  # For now; more origins may die.
        for op in edit.ops:
            if op not in self._placed_by:
                self._placed_by[op] = edit
                inherit_location(op, location)
            if op.parent is self.block or not self.positions.is_visible(op.results[0], before):
                before = self._insert(op, before)
        self._edits.append(edit)
        return edit

    def _needed_ops(self, values: Iterable[SSAValue], edit: Edit) -> list[Operation]:
        """The new ops that stand for the edit's origins, in the order in which they were built."""
        placed_by, needed = self._placed_by, set()
        pending, self._waiting_effects = [*self._waiting_effects, *self._new_producers(values)], []
        while pending:
            op = pending.pop()
            earlier = placed_by.get(op)
            if op in needed or (earlier is not None and (type(op) is GetOp or self._feeds(earlier, edit))):
                continue
            needed.add(op)
            sources = self._new_producers(_values_read(op))
            pending += sources if earlier is None else [op for op in sources if placed_by.get(op) is earlier]
        return sorted(needed, key=self._build_order.__getitem__)

    def _is_new(self, value: SSAValue) -> bool:
        return defining_op(value) in self._build_order and value not in self._stand_ins

    def _new_producers(self, values: Iterable[SSAValue]) -> list[Any]:
        return [value.owner for value in values if self._is_new(value)]

    def _feeds(self, earlier: Edit, edit: Edit) -> bool:
        """What computed the old ops' own operands does not stand for them."""
        if edit.upstream is None:
            sources = (defining_op(value) for op in edit.origins for value in operands_of(op))
            edit.upstream = {self._placed_by[op] for op in sources if op and op in self._placed_by}
        return earlier in edit.upstream

    def _insert(self, op: Operation, before: Operation) -> Operation:
        """Returns the op before which it went."""
        block, operands = before.parent, operands_of(op)
        assert block is not None and op.parent is not None
        sources = list(map(defining_op, _values_read(op)))
        for source in sources:
            is_computed_here = source is not None and source.parent is block and type(source) is not GetOp
            if is_computed_here and source and not self.positions.precedes(source, before):
                before = source.next_op or before
        visible = tuple([self.visible_read(value, before) for value in operands])
        if any(map(is_not, visible, operands)):
            set_operands(op, visible)
        insert_op(op.parent.detach_op(op), block, before)
        self.positions.note_inserted(op)
        self._revive(sources)
        if is_strict_view(op):  # It was traced on a contiguous stand-in.
            self.layouts.changed.add(visible[0])
        for result, operand in effects_of(op).aliases:
            self._share(visible[operand], op.results[result])
        return before

    def visible_read(self, value: SSAValue, before: Operation) -> SSAValue:
        """A weight is read again where its first read comes too late. Any other value stays as it is."""
        if not isinstance(read := defining_op(value), GetOp) or self.positions.is_visible(value, before):
            return value
        assert before.parent is not None
        again = GetOp.read(read.symbol, value.type)
        insert_op(again, before.parent, before)
        self.positions.note_inserted(again)
        self._share(value, again.results[0])
        return again.results[0]

    def kept_apart(self, old: SSAValue, new: SSAValue) -> SSAValue:
        """`new`, or a copy of it if it shares memory that `old` did not, and a write or the caller could tell."""
        for source in self._sources_of_memory(new):
            is_weight = isinstance(op := defining_op(source), GetOp)
            if op in self._build_order and not is_weight and source not in self._handed_over:
                continue
            memory = self.analyses.memory
            # The analysis does not know a new weight for one.
            is_noticed = (is_weight and memory.flags(old) & ~EXTERNAL) or not memory.can_share(source, old)
            if is_noticed and memory.root(source) is not memory.root(old):
                return self.call("aten.clone", new, result=new.type)
        return new

    def waiting_write(self) -> Operation | None:
        """A new op, not yet placed, that writes to a value of the program."""
        for op in self._waiting_effects:
            sources = (source for value in written_by(op) for source in self._sources_of_memory(value))
            if any(source.owner.parent is not self.block for source in sources):
                return op
        return None

    def _sources_of_memory(self, value: SSAValue) -> list[SSAValue]:
        """Looks through the views that the pass has built."""
        found, pending = [], [value]
        for value in pending:
            op: Any = defining_op(value)
            aliases = effects_of(op).aliases if self._is_new(value) else ()
            if viewed := [op.operands[operand] for result, operand in aliases if op.results[result] is value]:
                pending += viewed
            else:
                found.append(value)
        return found

    def note_alike(self, old: SSAValue, new: SSAValue) -> None:
        """Tell the analyses that have been made so far of a replacement with the old strides."""
        self._share(old, new)
        for values in (self.layouts.changed, self.layouts.exact) if "layouts" in vars(self) else ():
            if old in values:
                values.add(new)

    def hand_over(self, old: SSAValue, new: SSAValue) -> None:
        """All users of `old` read `new`."""
        self._handed_over.update(self._sources_of_memory(new), [new])
        if (op := defining_op(new)) in self._build_order:
            self._stand_ins.add(new)
        self._revive([op])
        self._last_users.pop(defining_op(old), None)
        replace_uses(old, new)

    def is_live(self, op: Operation | None) -> bool:
        """It is in the program, and no replacement has left it unused."""
        block = op and op.parent
        return block is not None and block is not self.block and op not in self._dying

    def note_unused(self, values: Iterable[SSAValue]) -> None:
        """Their ops go only at the end, since the pass may yet build on one."""
        pending = list(map(defining_op, values))
        while pending:
            op = pending.pop()
            if not op or type(op) is GetOp or not self.is_live(op) or self.is_live(self._last_users.get(op)):
                continue
            if users := list(filter(self.is_live, users_of(op.results))):
                self._last_users[op] = max(users, key=lambda user: self.positions.index.get(user, 0))
            elif effects_of(op).is_pure:
                self._dying.add(op)
                pending += map(defining_op, operands_of(op))

    def _revive(self, ops: list[Operation | None]) -> None:
        for op in ops:
            if op and op in self._dying:
                self._dying.remove(op)
                ops += map(defining_op, operands_of(op))

    @property
    def has_edits(self) -> bool:
        return bool(self._edits or self._doomed)

    def doom(self, op: Operation) -> None:
        """Have an op erased at the end, once its users are."""
        self._doomed.append(op)
        self._dying.add(op)

    def finish(self) -> set[str]:
        """Drop what is unused, and give the rest its origins. Returns the weights of which a read went."""
        unread: set[str] = set()
        for op in reversed(block_ops(self.block)):
            if isinstance(op, GetOp):
                unread.add(op.symbol)
            erase_op(op)
        for edit in reversed(self._edits):
            self._erase_dead(edit, unread)
        for op in sorted(self._doomed, key=self.positions.index.__getitem__, reverse=True):
            if op.parent is not None:
                self._erase_doomed(op, unread)
        self._set_locations()
        if "layouts" in vars(self):
            self.layouts.finish()
        return unread

    def _set_locations(self) -> None:
        shared: dict[Operation, list[LocationAttr]] = defaultdict(list)
        for edit in self._edits:
            location = merge_locations([origin.location for origin in edit.origins])
            for op in edit.ops:
                if is_computing(op) and op not in self.own_locations:
                    shared[op].append(location)
                    op.location = shared[op][0]  # A later edit may stand for this op.
        for op, locations in shared.items():
            if len(locations) > 1:
                op.location = merge_locations(locations)

    def _erase_doomed(self, op: Operation, unread: set[str]) -> None:
        if users := users_of(op.results):
            raise op_error(
                op, f"cannot erase '{kind_of(op)}': '{kind_of(users[0])}' reads it; replace it instead"
            )
        released = list(_values_read(op))
        erase_op(op)
        self._erase_dead(Edit({}, released=released), unread)

    def _erase_dead(self, edit: Edit, unread: set[str]) -> None:
        pending = [*map(defining_op, edit.released), *edit.ops]
        while pending:
            op = pending.pop()
            if op is None or op.parent is None or not is_unused(op) or not effects_of(op).is_pure:
                continue
            sources = list(map(defining_op, _values_read(op)))
            pending += sources
            if isinstance(op, GetOp):
                unread.add(op.symbol)
            elif op not in self._build_order:
                edit.origins[op] = None
                if edit.ops:
                    inherit_user_name(op, edit.ops[-1])
            elif sources and sources[0] is not None and is_computing(sources[0]):
                inherit_user_name(op, sources[0])
            erase_op(op)


def _values_read(op: Operation) -> Sequence[SSAValue]:
    """Also by the ops in its regions."""
    return used_from_outside([op, *nested_ops(op)]) if op.regions else operands_of(op)
