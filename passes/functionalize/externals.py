"""Inputs and state: the memory that the caller sees, how it overlaps, and the results that are copied back."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from ...analysis.aliasing import written_values
from ...analysis.call_contract import CallContract, layout_bound_inputs
from ...analysis.geometry import Geometry, overlapping_pairs
from ...analysis.view_steps import Windows
from ...core.components import connected
from ...core.diagnostics import describe_op, op_error
from ...core.xdsl_private import insert_op, operands_of, set_operands
from ...dialects.model.declarations import GetOp, params_of
from ...dialects.model.placement import Placement
from ...dialects.model.signature import read_signature, write_signature
from ...dialects.structure import module_of
from ...dialects.types import info_of
from . import steps
from .tracker import Tracker
from .view_tree import TrackedStorage, View


@dataclass(eq=False)
class External:
    target: str | int
    """A parameter's symbol or an input's index."""
    name: str
    placement: Placement
    values: list[SSAValue] = field(default_factory=list)
    dims: tuple[str, ...] = ()
    writer: Operation | None = None
    """An op that may write it by its own name, rather than through another that overlaps it."""


class Externals:
    def __init__(self, tracker: Tracker, function: FuncOp, ops: Sequence[Operation]) -> None:
        self._tracker, self._function = tracker, function
        self._signature = read_signature(function)
        self._fixed_layouts = layout_bound_inputs(function, tracker.aliases)
        self._overlaps: list[list[str | int]] = []
        self._views: dict[External, View] = {}
        self._reshaped: list[Any] = []
        by_storage: dict[object, list[External]] = {}
        externals = self._find(ops)
        writers = written_values(ops) if externals else {}
        for external in externals:
            external.writer = next(filter(None, map(writers.get, external.values)), None)
            by_storage.setdefault(external.placement.storage or external, []).append(external)
        for sharers in by_storage.values():
            for group in self._overlapping_groups(sharers):
                storage = self._track(group)
                if len(sharers) > 1 or storage.root is not self._views[group[0]]:
                    known = [self._geometry(external) for external in group]
                    storage.valid_parts = [part for part in known if part.is_static and part.is_dense]

    def _find(self, ops: Sequence[Operation]) -> list[External]:
        """The tensors whose memory may be written."""
        found: dict[str | int, External] = {}
        is_written, params = self._tracker.is_written, cache(lambda: params_of(module_of(self._function)))
        for index, (item, value) in enumerate(zip(self._signature.inputs, self._function.args)):
            if is_written(value):
                found[index] = External(index, f"the input '{item.name}'", item.placement, [value], item.dims)
        for op in ops:
            if type(op) is GetOp and is_written(op.results[0]):
                name = params()[op.symbol].tied_to or op.symbol
                if name not in found:
                    found[name] = External(name, f"'{name}'", params()[name].placement)
                found[name].values.append(op.results[0])
        return list(found.values())

    def _overlapping_groups(self, sharers: list[External]) -> Iterator[list[External]]:
        """Overlap that we cannot compile in is left out here, so that each call checks for it."""
        groups = [sharers]
        if not all(_is_same_tensor(sharers[0], external) for external in sharers):
            by_dtype: dict[str, list[External]] = {}
            for external in sharers:
                if self._geometry(external).is_static:
                    by_dtype.setdefault(info_of(external.values[0]).dtype, []).append(external)
            pairs = [
                (members[first], members[second])
                for members in by_dtype.values()
                for first, second in overlapping_pairs(list(map(self._geometry, members)))
            ]
            groups = connected(sharers, pairs)
        for group in groups:
            yield from [group] if any(item.writer for item in group) else [[item] for item in group]

    def _geometry(self, external: External) -> Geometry:
        return self._tracker.layouts.of(external.values[0])

    def _initial_value(self, external: External, is_needed_first: bool) -> SSAValue:
        value, block = external.values[0], self._function.body.block
        if isinstance(external.target, int):
            return value
        self._tracker.emit.built += [op for value in external.values if isinstance(op := value.owner, GetOp)]
        if isinstance(value.owner, GetOp) and value.owner.parent is block and not is_needed_first:
            return value
        read = GetOp.read(external.target, value.type)
        insert_op(read, block, block.first_op)
        return read.results[0]

    def _track(self, group: list[External]) -> TrackedStorage:
        tracker, first = self._tracker, group[0]
        geometry = self._geometry(first)
        repeats = geometry.is_static and first.writer is not None and geometry.overlaps_itself
        if not repeats and all(_is_same_tensor(first, external) for external in group):
            storage = tracker.new_storage(first.values[0], self._initial_value(first, len(group) > 1))
            # It may be part of a larger storage, which `as_strided` can see.
            storage.root.is_dense = first.placement.strides is None and not storage.is_pinned
            views = [storage.root] * len(group)
        else:
            storage, views = self._gather(group)
        storage.name = first.name
        if len(group) > 1 or repeats:
            self._overlaps.append([external.target for external in group])
        for external, view in zip(group, views):
            self._views[external] = view
            tracker.views.update(dict.fromkeys(external.values, view))
        return storage

    def _gather(self, group: list[External]) -> tuple[TrackedStorage, list[View]]:
        """Rebuild the storage that they share as one flat tensor, of which each is a view."""
        tracker, emit, first = self._tracker, self._tracker.emit, group[0]
        writer = next(external.writer for external in group if external.writer)
        is_pinned = tracker.is_pinned(first.values[0])
        start_op: Any = self._function.body.block.first_op
        values = [self._initial_value(external, True) for external in group]
        emit.move_to(start_op)
        emit.location = writer.location
        geometries = [self._geometry(external) for external in group]
        start = 0 if is_pinned else min(part.offset for part in geometries)
        length, dtype = max(part.end for part in geometries) - start, info_of(values[0]).dtype
        device = tracker.devices.get(first.values[0])
        flat, taken = emit.full([length], 0, dtype, device), []
        for (shape, strides, offset), value in zip(geometries, values):
            step = Windows(
                "aten.as_strided", (shape, strides, offset - start), (length,), shape, info_of(value)
            )
            flat = steps.put(emit, step, flat, steps.positions_along(emit, [step], device), value)
            taken.append(step)
        emit.drifted.discard(flat)
        storage = TrackedStorage(flat, (length,), Geometry.dense([length]), True, is_pinned)
        storage.device = device
        return storage, [View(storage, storage.root, step, writer.location) for step in taken]

    def finish(self, return_op: Operation) -> None:
        """Return the new contents of whatever was written, after the function's own results."""
        tracker, memory, signature = self._tracker, self._tracker.memory, self._signature
        returned = operands_of(return_op)
        outputs = [tracker.view_of(value) if value in tracker.views else None for value in returned]
        changed: dict[str | int, View] = {}
        for external, view in self._views.items():
            self._check_visible_effects(external, view)
            is_reached = external.writer is not None or view.parent is None or view.storage.is_pinned
            is_written = view.storage.writer is not None and is_reached
            if is_written and external.target not in signature.writes:
                changed[external.target] = view

        # Outputs that share memory in eager do so here, and those in an input or in state can be found there.
        visible = {view.storage: target for target, view in reversed(changed.items())}
        seen = set(visible)
        shared: dict[TrackedStorage, None] = {}
        for view in outputs:
            if view is not None and view.storage.writer is not None:
                if view.storage in seen:
                    shared[view.storage] = None
                seen.add(view.storage)
        for storage in shared:
            self._settle(storage, storage in visible)

        set_operands(return_op, [*map(tracker.current, returned), *map(memory.read, changed.values())])
        self._function.update_function_type()
        own_targets = {view: target for target, view in reversed(changed.items())}
        aliases: list[list[str | int]] = [
            [index, own_targets.get(view, visible[view.storage])]
            for index, view in enumerate(outputs[: signature.outputs.leaf_count])
            if view is not None and view.storage in visible
        ]
        if changed:
            signature.writes += changed
            write_signature(self._function, signature)
        known = CallContract.of(self._function)
        CallContract(
            sorted({*known.fixed_layouts, *self._fixed_layouts}),
            known.overlaps + [group for group in self._overlaps if not changed.keys().isdisjoint(group)],
            known.aliased_outputs + aliases,
            known.reshaped_inputs + self._reshaped,
        ).store(self._function)

    def _settle(self, storage: TrackedStorage, is_visible: bool) -> None:
        tracker = self._tracker
        value = tracker.memory.settle(storage)
        has_order = len(info_of(value).shape) + (not storage.root.is_dense) > 1
        if is_visible and has_order and value in tracker.emit.drifted:
            assert storage.writer is not None
            tracker.emit.location = storage.writer.location
            tracker.memory.reset(storage, tracker.emit.update("aten.copy", storage.initial, value))

    def _check_visible_effects(self, external: External, view: View) -> None:
        tracker, storage = self._tracker, view.storage
        if storage.doubts:
            tracker.memory.read(view)
        if storage.holder is not None and storage.writer is not None:
            raise op_error(
                storage.writer,
                f"writes {external.name}, which an object may hold since {describe_op(storage.holder)}; "
                "give the object a clone",
            )
        final = tracker.view_of(external.values[0])
        if tracker.memory.relation(view, final) == "same":
            return
        before, after = storage.geometry, final.geometry if final.storage is storage else None
        is_own_input = type(external.target) is int and external.placement.storage is None and not view.parent
        if not is_own_input or before is None or after is None or before.names | after.names:
            raise op_error(
                tracker.rebinders[view.tensor],
                f"changes the shape or strides of {external.name}, which only an input of static shape and with "
                "memory of its own allows, within that memory; use the op without the underscore",
            )
        self._reshaped.append(
            [external.target, before.strides, after.shape, after.strides, after.offset - before.offset]
        )


def _is_same_tensor(first: External, second: External) -> bool:
    a, b = first.values[0], second.values[0]
    return (a.type, first.placement, first.dims) == (b.type, second.placement, second.dims)
