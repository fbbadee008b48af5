"""Ops that a pass has built wait outside the program until they replace something, and only then get a place."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from xdsl.dialects.builtin import LocationAttr
from xdsl.ir import Attribute, Block, Operation, SSAValue

from ..analysis.layout import is_strict_view
from ..analysis.manager import Analyses
from ..analysis.memory import EXTERNAL
from ..analysis.positions import Positions
from ..core.diagnostics import op_error
from ..core.names import kind_of, set_name, user_name_of
from ..core.provenance import merge_locations
from ..core.rewriter import OpT, inherit_location, inherit_user_name
from ..core.xdsl_private import (
    block_ops,
    erase_op,
    insert_op,
    nested_ops,
    operands_of,
    replace_uses,
    set_operands,
)
from ..dialects.aten.binding import Binding
from ..dialects.aten.ops import AtenOp
from ..dialects.effects import effects_of, written_by
from ..dialects.model.declarations import GetOp
from ..dialects.structure import is_computing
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


class Stage(Builder):
    def __init__(self, analyses: Analyses) -> None:
        super().__init__()
        self._function_analyses = analyses
        self.positions = Positions(analyses)
        self.stand_ins: set[SSAValue] = set()
        """New values that have taken the place of an old one."""
        self.own_locations: set[Operation] = set()
        """New ops that know where they come from."""
        self.dying: set[Any] = set()
        """Ops that go at the end, unless the pass builds on them again."""
        self._last_users: dict[Operation, Operation] = {}
        """While that one lives, the other users of an op need no look."""
        self._doomed: list[Operation] = []
        self._edits: list[Edit] = []
        self._placed_by: dict[Operation, Edit] = {}
        self._build_order: dict[Operation, int] = {}
        self._handed_over: set[SSAValue] = set()
        self._waiting_effects: list[Operation] = []

    @property
    def analyses(self) -> Analyses:
        return self._function_analyses

    @cached_property
    def layouts(self) -> LayoutRepair:
        return LayoutRepair(self.analyses)

    def emit(
        self,
        op_type: type[AtenOp],
        binding: Binding,
        operands: Sequence[SSAValue],
        types: Sequence[Attribute],
    ) -> Sequence[SSAValue]:
        return self.insert(op_type.from_binding(binding, operands, types)).results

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
        # What computed the old op's own operands does not stand for it.
        upstream = {self._placed_by.get(value.owner) for op in edit.origins for value in operands_of(op)}  # pyright: ignore
        pending = [*self._waiting_effects, *(value.owner for value in values if value not in self.stand_ins)]
        self._waiting_effects, needed = [], {}
        while pending:
            op = pending.pop()
            earlier = self._placed_by.get(op)
            if op in needed or op not in self._build_order or (earlier is not None and earlier in upstream):
                continue
            needed[op] = self._build_order[op]
            sources = [value.owner for value in operands_of(op) if value not in self.stand_ins]
            pending += [op for op in sources if earlier is None or self._placed_by.get(op) is earlier]  # pyright: ignore
        edit.ops = sorted(needed, key=needed.__getitem__)
        for op in edit.ops:
            if op not in self._placed_by:
                self._placed_by[op] = edit
                inherit_location(op, next(iter(edit.origins)).location)  # For now; more origins may die.
            if op.parent is self.block or not self.positions.is_visible(op.results[0], before):
                before = self._insert(op, before)
        self._edits.append(edit)
        return edit

    def _insert(self, op: Operation, before: Operation) -> Operation:
        """Returns the op before which it went."""
        block, operands = before.parent, list(operands_of(op))
        assert block is not None and op.parent is not None
        for value in operands:
            is_later = not isinstance(owner := value.owner, GetOp | Block) and owner.parent is block
            if is_later and not self.positions.precedes(owner, before):  # pyright: ignore
                before = owner.next_op  # pyright: ignore[reportAssignmentType, reportAttributeAccessIssue]
        if any(isinstance(value.owner, GetOp) for value in operands):
            set_operands(op, [self.visible_read(value, before) for value in operands])
        insert_op(op.parent.detach_op(op), block, before)
        self.positions.note_inserted(op)
        self._revive(operands_of(op))
        if is_strict_view(op):  # It was traced on a contiguous stand-in.
            self.layouts.changed.add(op.operands[0])
        for result, operand in effects_of(op).aliases:
            self._share(op.operands[operand], op.results[result])
        return before

    def visible_read(self, value: SSAValue, before: Operation) -> SSAValue:
        """A weight is read again where its first read comes too late. Any other value stays as it is."""
        if not isinstance(read := value.owner, GetOp) or self.positions.is_visible(value, before):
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
            is_weight = isinstance(source.owner, GetOp)
            if source.owner in self._build_order and not is_weight and source not in self._handed_over:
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
        while pending:
            value = pending.pop()
            op: Any = value.owner
            aliases = (
                effects_of(op).aliases if op in self._build_order and value not in self.stand_ins else ()
            )
            viewed = [op.operands[operand] for result, operand in aliases if op.results[result] is value]
            pending += viewed
            found += [] if viewed else [value]
        return found

    def note_alike(self, old: SSAValue, new: SSAValue) -> None:
        """Tell the analyses that have been made so far of a replacement with the old strides."""
        self._share(old, new)
        for values in (self.layouts.changed, self.layouts.exact) if "layouts" in vars(self) else ():
            values.update([new] if old in values else ())

    def hand_over(self, old: SSAValue, new: SSAValue) -> None:
        """All users of `old` read `new`."""
        self._handed_over.update(self._sources_of_memory(new), [new])
        if new.owner in self._build_order:
            self.stand_ins.add(new)
        self._revive([new])
        self._last_users.pop(old.owner, None)  # pyright: ignore[reportArgumentType, reportCallIssue]
        replace_uses(old, new)

    def pass_name(self, op: Operation, successor: SSAValue | None) -> None:
        """A name that the user gave goes to the op that takes over."""
        if successor is not None and isinstance(owner := successor.owner, Operation) and is_computing(owner):
            inherit_user_name(op, owner)

    def retire(self, op: Operation) -> None:
        self._edits[-1].released += [value for inner in nested_ops(op) for value in operands_of(inner)]
        erase_op(op)

    def is_live(self, op: Operation | None) -> bool:
        """It is in the program, and no replacement has left it unused."""
        return op is not None and op.parent not in (None, self.block) and op not in self.dying

    def note_unused(self, values: Iterable[SSAValue]) -> None:
        """Their ops go only at the end, since the pass may yet build on one."""
        pending = list(values)
        while pending:
            op: Any = pending.pop().owner
            if type(op) in (Block, GetOp) or not self.is_live(op) or self.is_live(self._last_users.get(op)):
                continue
            if users := [
                use.operation for result in op.results for use in result.uses if self.is_live(use.operation)
            ]:
                self._last_users[op] = max(users, key=lambda user: self.positions.index.get(user, 0))
            elif effects_of(op).is_pure:
                self.dying.add(op)
                pending += operands_of(op)

    def _revive(self, values: Iterable[SSAValue]) -> None:
        pending = list(values)
        while pending:
            if (op := pending.pop().owner) in self.dying:
                self.dying.remove(op)
                pending += operands_of(op)  # pyright: ignore

    def doom(self, op: Operation) -> None:
        """Have an op erased at the end, once its users are."""
        self._doomed.append(op)
        self.dying.add(op)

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
        locations: dict[Operation, list[LocationAttr]] = defaultdict(list)
        for edit in self._edits:
            location = merge_locations(origin.location for origin in edit.origins)
            for op in edit.ops:
                if is_computing(op) and op not in self.own_locations:
                    locations[op].append(location)
                    op.location = locations[op][0]  # A later edit may stand for this op.
        for op, found in locations.items():
            op.location = merge_locations(found) if len(found) > 1 else found[0]
        if "layouts" in vars(self):
            self.layouts.finish()
        return unread

    def _erase_doomed(self, op: Operation, unread: set[str]) -> None:
        if (use := next((result.first_use for result in op.results if result.first_use), None)) is not None:
            raise op_error(
                op, f"cannot erase '{kind_of(op)}': '{kind_of(use.operation)}' reads it; replace it instead"
            )
        released = [value for member in (op, *nested_ops(op)) for value in operands_of(member)]
        erase_op(op)
        self._erase_dead(Edit({}, released=released), unread)

    def _erase_dead(self, edit: Edit, unread: set[str]) -> None:
        pending = [*edit.released, *(result for op in edit.ops for result in op.results)]
        while pending:
            op = pending.pop().owner
            if isinstance(op, Block) or op.parent is None or not _is_dead(op):
                continue
            sources: Sequence[SSAValue] = operands_of(op)
            pending += sources
            if isinstance(op, GetOp):
                unread.add(op.symbol)
            elif op not in self._build_order:
                edit.origins[op] = None
                if edit.ops and (name := user_name_of(op)) and user_name_of(edit.ops[-1]) is None:
                    set_name(edit.ops[-1], name)
            elif sources and isinstance(source := sources[0].owner, Operation) and is_computing(source):
                inherit_user_name(op, source)
            erase_op(op)


def _is_dead(op: Operation) -> bool:
    return all(result.first_use is None for result in op.results) and effects_of(op).is_pure
