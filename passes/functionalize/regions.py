"""Control flow. What a region writes outside itself becomes a further result, and in a loop is carried."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from xdsl.ir import Block, Operation, SSAValue

from ...analysis.aliasing import written_values
from ...analysis.view_steps import is_constant
from ...core.diagnostics import op_error
from ...core.xdsl_private import erase_op, nested_ops, operands_of, set_operands
from ...dialects.aten.constants import to_attribute
from ...dialects.effects import effects_of
from ...dialects.model.control_flow import AutocastOp, RegionOp, ScanOp, WhileLoopOp, yielded
from ...dialects.model.declarations import GetOp
from ...dialects.structure import used_from_outside
from ...dialects.types import is_tensor
from .emitter import Refusal
from .tracker import Tracker
from .view_tree import Doubt, TrackedStorage, View

_RESHAPES = "changes the shape of a tensor from outside its region; take a view instead"


class RegionRewrite:
    def __init__(self, tracker: Tracker, op: RegionOp, rewrite_ops: Callable[[Block], None]) -> None:
        self.tracker, self.memory, self.op, self.rewrite_ops = tracker, tracker.memory, op, rewrite_ops
        self.operands = operands_of(op)
        self.is_loop = isinstance(op, WhileLoopOp | ScanOp)
        self.carried = op.carried if isinstance(op, ScanOp) else len(self.operands) if self.is_loop else 0
        inner = nested_ops(op)
        state = [read.results[0] for read in inner if isinstance(read, GetOp)]
        outer = list(filter(is_tensor, [*used_from_outside(inner), *state]))
        outer, written = [value for value in outer if value.owner not in op.blocks], written_values(inner)
        self.outer = [tracker.view_of(v) for v in outer if tracker.is_written(v) or v in tracker.views]
        self.outer_storages = {view.storage for view in self.outer}
        self.writers = {tracker.view_of(value).storage: written[value] for value in outer if value in written}
        """The storages from outside that the regions write."""
        self.written_arguments: dict[int, Operation] = {}
        self.kept_in_place: set[int] = set()
        """The carried tensors that each round writes and hands on."""

    def run(self) -> None:
        tracker, memory, op, emit = self.tracker, self.memory, self.op, self.tracker.emit
        for view in self.outer:
            memory.read(view)
        current = tracker.refresh(op, self.operands)
        before = {storage: memory.read(storage.root) for storage in self.writers}
        saved = memory.keeps_layouts, memory.in_region, tracker.autocast
        memory.keeps_layouts, memory.in_region = memory.keeps_layouts or self.is_loop, True
        if isinstance(op, AutocastOp):
            tracker.autocast = op if op.settings[2] else None
        yields = []
        for block in op.blocks:
            with emit.numbers.region():
                emit.note(block.args)
                yields.append(self._rewrite_block(block, before))
        memory.keeps_layouts, memory.in_region, tracker.autocast = saved
        emit.move_to(op)
        if any(view.tensor.rebound is not None for view in self.outer):
            raise Refusal(_RESHAPES)

        own, stored, rows = self._extend(current, list(before.values()))
        if emit.drifted:
            emit.drifted.update((*own, *stored))
        for (storage, writer), value in zip(self.writers.items(), stored):
            memory.note_write(writer, storage)
            memory.reset(storage, value)
        for index, value in rows.items():
            self._write_operand(index, value)
        self._bind_results(own, yields[1:] if isinstance(op, WhileLoopOp) else yields)

    def _operand(self, index: int) -> View:
        return self.tracker.view_of(self.operands[index])

    def _write_operand(self, index: int, value: SSAValue) -> None:
        self.memory.write(self.written_arguments[index], self._operand(index), self.tracker.emit.drift(value))

    def _rewrite_block(self, block: Block, before: dict[TrackedStorage, SSAValue]) -> list[View | None]:
        """Returns the view behind each value that the block yields."""
        tracker, memory, op, emit = self.tracker, self.memory, self.op, self.tracker.emit
        is_condition = isinstance(op, WhileLoopOp) and block is op.blocks[0]
        arguments = {i: tracker.new_storage(v, v) for i, v in enumerate(block.args) if tracker.is_written(v)}
        for index, (storage, value) in enumerate(before.items()):
            if self.is_loop:
                storage.root.is_dense &= value not in emit.drifted
                value = block.insert_arg(value.type, self.carried + index)
            memory.reset(storage, value)
        if emit.drifted:
            emit.drifted.update(block.args)
        earlier = {storage: (storage.version, storage.writer) for storage in before}

        self.rewrite_ops(block)
        terminator = block.last_op
        assert terminator is not None
        emit.move_to(terminator)
        emit.location = op.location
        views = [tracker.view_of(value) if tracker.is_written(value) else None for value in yielded(block)]
        values = list(tracker.refresh(terminator, yielded(block)))
        if any(storage.root.rebound for storage in arguments.values()):
            raise Refusal(_RESHAPES)
        written = {index: storage.writer for index, storage in arguments.items() if storage.writer}
        if is_condition:
            writers = [*written.values(), *(s.writer for s in before if s.writer is not earlier[s][1])]
            if writers:
                raise op_error(writers[0] or op, "a loop's condition cannot write; move this into the body")
            return views
        if self.is_loop:
            self._check_loop(arguments, written, views)
        self.written_arguments = written
        position = self.carried if self.is_loop else len(values)
        values[position:position] = [memory.read(storage.root) for storage in before]
        values += [memory.read(arguments[index].root) for index in written if index >= self.carried]
        set_operands(terminator, values)
        return views

    def _check_loop(
        self, arguments: dict[int, TrackedStorage], written: dict[int, Operation], views: list[View | None]
    ) -> None:
        """A block's arguments are taken as memory of their own, which must hold in every round."""
        given = {index: self._operand(index).storage for index in arguments}
        handed_on = {index: view.storage for index, view in enumerate(views[: self.carried]) if view}
        for index, storage in arguments.items():
            sources = [given[index], *([handed_on[index]] if index in handed_on else [])]
            writer = written.get(index) or next(filter(None, map(self.writers.get, sources)), None)
            is_in_place = index < self.carried and views[index] is storage.root
            others = [*given.values(), *handed_on.values(), *arguments.values()]
            is_shared = bool(storage.doubts) or any(
                source in self.outer_storages
                or source.may_be
                or others.count(source) > 1 + (source is storage)
                for source in sources
            )
            if writer is not None and is_shared:
                raise op_error(
                    writer, "writes a tensor that the loop also reaches by another name; clone one of them"
                )
            if index in written and is_in_place:
                self.kept_in_place.add(index)
        for view in self.outer:
            if view.storage.doubts:
                self.memory.read(view)

    def _extend(
        self, operands: Sequence[SSAValue], before: list[SSAValue]
    ) -> tuple[Sequence[SSAValue], Sequence[SSAValue], dict[int, SSAValue]]:
        """The op's own results, the new contents of the outer storages, and those of the tensors that give rows."""
        op = self.op
        rows = [index for index in self.written_arguments if index >= self.carried]
        if not before and not rows:
            return op.results, (), {}
        position = self.carried if self.is_loop else len(op.results)
        types = [*op.result_types[:position], *(value.type for value in before), *op.result_types[position:]]
        types += [operands[index].type for index in rows]
        op_type, properties = type(op), dict(op.properties)
        if self.is_loop:
            operands = [*operands[:position], *before, *operands[position:]]
        if isinstance(op, ScanOp) and before:
            op_type, properties["carried"] = ScanOp, to_attribute(position + len(before))
        blocks = [region.detach_block(0) for region in op.regions]
        new = self.tracker.emit.insert(op_type.around(operands, types, blocks, **properties))
        new.attributes = op.attributes
        self.tracker.emit.move_to(op.next_op or new)
        self.tracker.emit.location = op.location
        erase_op(op)
        end, results = position + len(before), list(new.results)
        last = len(results) - len(rows)
        return results[:position] + results[end:last], results[position:end], dict(zip(rows, results[last:]))

    def _bind_results(self, values: Sequence[SSAValue], yields: list[list[View | None]]) -> None:
        tracker, op = self.tracker, self.op
        by_inner: dict[TrackedStorage, TrackedStorage] = {}
        sources = [
            tracker.view_of(value).storage for value in self.operands[: self.carried] if is_tensor(value)
        ]
        for index, writer in self.written_arguments.items():
            if index in self.kept_in_place:
                self._write_operand(index, values[index])
            elif index < self.carried:  # Only the first round writes the operand, if there is one.
                storage = self._operand(index).storage
                self.memory.note_write(writer, storage)
                storage.doubts.append(Doubt(writer, op))
        for index, (result, value) in enumerate(zip(op.results, values)):
            views = [view for block_views in yields if (view := block_views[index]) is not None]
            if not self.is_loop and len(views) == len(yields) and self._is_outer(views):
                tracker.views[result] = views[0]
            elif not is_tensor(result) and value is not result:
                tracker.stand_for(result, value)
            elif not views and value is result:
                tracker.emit.note([result])
            else:
                storage = tracker.new_storage(result, value)
                if self.is_loop and index >= self.carried:
                    continue
                inner = _with_ancestors(view.storage for view in views)
                storage.holder = next((member.holder for member in inner if member.holder), None)
                related = [
                    member if member in self.outer_storages else by_inner.setdefault(member, storage)
                    for member in inner
                ]
                if self.is_loop and index not in self.written_arguments:
                    related += [source for source in sources if not source.doubts]
                elif index in self.kept_in_place:
                    related.append(self._operand(index).storage)
                storage.link(op, related)

    def _is_outer(self, views: list[View]) -> bool:
        """Whether every region yields one view of outer memory that can be taken again outside."""
        view = views[0]
        if view.storage not in self.outer_storages or any(other is not view for other in views):
            return False
        outer = set(self.outer)
        path = view.path_from(view.storage.root)
        inside = path[max((depth for depth, child in enumerate(path) if child in outer), default=0) + 1 :]
        if not all(child.step is not None and is_constant(child.step.args) for child in inside):
            return False
        for child in inside:
            child.version = -1
        return True


def _with_ancestors(storages: Iterable[TrackedStorage]) -> list[TrackedStorage]:
    found = dict.fromkeys(storages)
    pending = list(found)
    for storage in pending:
        pending += [source for source in storage.may_be if source not in found]
        found.update(dict.fromkeys(storage.may_be))
    return list(found)


def check_foreign_regions(tracker: Tracker, op: Operation) -> None:
    """An op of another dialect may read through its regions, but we cannot carry a write out of them."""
    for inner in nested_ops(op):
        if effects_of(inner).writes:
            raise op_error(
                inner, f"cannot remove a write inside '{op.name}'; use the model dialect's control flow"
            )
        tracker.refresh(inner, operands_of(inner))
