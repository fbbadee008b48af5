"""Eager's memory, modelled on values: the current contents of each view.

A write gives one view a new value. That value moves towards the root only when something outside the view is
read, and other views are taken again only when they are read.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from xdsl.ir import Operation, SSAValue

from ...analysis.geometry import Geometry
from ...analysis.view_steps import Gather, Same, Step, Strided, Windows, is_constant
from ...core.diagnostics import describe_op, op_error
from ...core.sizes import compute
from ...core.strides import extent
from ...dialects.types import INT, TensorInfo
from . import steps
from .emitter import Emitter, Refusal, located
from .view_tree import TrackedStorage, View

_REPEATS = (
    "writes to a view in which several elements share memory, so its result depends on the kernel's order; "
    "write to a clone, or to a part of the view without repeats"
)
_LONG_WAY = 16


class MemoryModel:
    def __init__(self, emit: Emitter, example_sizes: Mapping[str, int]) -> None:
        self.emit, self._example_sizes = emit, example_sizes
        self.keeps_layouts = False
        """A later op depends on strides, so no value may drift."""
        self.in_region = False
        self.copies_if: dict[Operation, Any] = {}
        """For an op that copies at some sizes and gives a view at others: a condition under which it copies."""

    def relation(self, first: View, second: View) -> str:
        """How two views lie: `apart`, `same`, `overlapping` or `unknown`.

        Eager's result is undefined wherever a written view overlaps a read one. With dynamic sizes we look for
        that in the captured call.
        """
        if first.storage is not second.storage:
            return "apart"
        if first.tensor is second.tensor:
            return "same"
        a, b = first.geometry, second.geometry
        if a is None or b is None or (first.storage.is_pinned and first.storage.geometry is None):
            return "unknown"
        if a.is_same(b):
            return "same"
        a, b = self._in_example(a), self._in_example(b)
        return "unknown" if not a or not b or a.is_same(b) else "overlapping" if a.overlaps(b) else "apart"

    def _in_example(self, geometry: Geometry | None) -> Geometry | None:
        is_known = geometry is not None and geometry.names <= self._example_sizes.keys()
        return geometry.at(self._example_sizes) if geometry and is_known else None

    def take(self, parent: View, path: Sequence[Step], offset: Any = None) -> View:
        """A new view. `offset` is where the parent starts in its storage, if that is known."""
        view = parent
        for step in path:
            if isinstance(step, Strided):
                view = self._take_strided(view, step, offset)
            else:
                view = View(view.storage, view, step, self.emit.location)
        return view

    def _take_strided(self, parent: View, step: Step, parent_offset: Any) -> View:
        """`as_strided` can reach beyond its operand, so it is a view of the whole storage."""
        sizes, strides, offset = step.args
        emit, anchor, storage = self.emit, parent.anchor, parent.storage
        if offset is None and parent is not anchor:
            offset = parent_offset
            if offset is None:
                offset = emit.symbol_for(emit.call("aten.sym_storage_offset", self.read(parent), result=INT))
        is_static = is_constant((sizes, strides))
        if storage.valid_parts is not None:
            start = parent_offset if offset is None else offset
            reach = Geometry(tuple(sizes), tuple(strides), start)
            is_known = is_static and anchor is storage.root and isinstance(start, int)
            if not (is_known and any(part.contains(reach) for part in storage.valid_parts)):
                raise Refusal(f"may reach from {storage.name} into memory that it shares; pass a clone of it")
        if is_static and not Geometry(tuple(sizes), tuple(strides)).overlaps_itself:
            return View(storage, anchor, replace(step, args=(sizes, strides, offset)), emit.location)
        length = emit.sizes.facts.compute(
            "select", compute("eq", math.prod(sizes), 0), 0, extent(sizes, strides)
        )
        flat = TensorInfo((length if type(length) is int else None,), step.info.dtype)
        span = replace(step, args=([length], [1], offset), shape=(length,), info=flat)
        windows = Windows(step.kind, (sizes, strides, None), (length,), step.shape, step.info)
        return View(storage, View(storage, anchor, span, emit.location), windows, emit.location)

    def read(self, view: View) -> SSAValue:
        storage = view.storage
        if storage.doubts:
            self._resolve_doubts(storage)
        version = storage.version
        if view.version == version:
            return view.value
        stale, top = [], view
        while top.version != version and not top.is_above_focus:
            stale.append(top)
            assert top.parent is not None
            top = top.parent
        if top.version != version:
            self._raise_focus(top)
        emit, location = self.emit, self.emit.location
        for child in reversed(stale):
            assert child.step is not None and child.parent is not None and child.location is not None
            emit.location = child.location
            child.value, child.version = steps.apply(emit, child.step, child.parent.value), version
        emit.location = location
        if len(stale) > _LONG_WAY:
            self._shorten(view, top)
        return view.value

    def _resolve_doubts(self, storage: TrackedStorage) -> None:
        emit, location = self.emit, self.emit.location
        for writer, op in storage.doubts:
            if op not in self.copies_if:
                raise op_error(
                    writer,
                    "cannot tell whether this write reaches a tensor that is used later; write to a clone instead",
                    f"it depends on whether {describe_op(op)} returns shared memory",
                )
            emit.location = op.location
            emit.require(self.copies_if[op], changed_aliasing(op, "a view"))
            if not self.in_region:
                self.copies_if[op] = True
        emit.location = location
        storage.doubts = []

    def _raise_focus(self, top: View) -> None:
        storage, emit, location = top.storage, self.emit, self.emit.location
        assert storage.writer is not None
        emit.location = storage.writer.location
        path = storage.focus.path_from(top)
        for view in reversed(path[1:]):
            assert view.parent is not None and view.step is not None
            try:
                view.parent.value = steps.invert(emit, view.step, view.parent.value, view.value)
            except Refusal as refusal:
                raise located(storage.writer, refusal) from None
            view.parent.version, view.is_above_focus = storage.version, False
        storage.focus = top
        if len(path) > _LONG_WAY:
            self._shorten(path[-1], top)
        emit.location = location

    def _shorten(self, view: View, top: View) -> None:
        """Where writes keep crossing a long chain of views, make it one step, so that the result stays linear."""
        storage = view.storage
        path = [
            child.step for child in view.path_from(top)[1:] if child.step and not isinstance(child.step, Same)
        ]
        storage.long_ways += len(path) > _LONG_WAY
        is_free = not (self.keeps_layouts or self.in_region or storage.is_pinned or view.barrier)
        if is_free and storage.long_ways > 2 and len(path) > _LONG_WAY and all(s.moves_only for s in path):
            positions = steps.positions_along(self.emit, path, storage.device)
            ends = path[0].parent_shape, path[-1].shape, path[-1].info
            storage.shortened.setdefault(view, (view.parent, view.step))
            view.step = steps.Indexed("aten.index.Tensor", (positions,), *ends, view.geometry)
            view.parent = top

    def reset(self, storage: TrackedStorage, value: SSAValue) -> None:
        """Give the root a value from which every view is taken again. The focus must be there."""
        storage.version += 1
        storage.root.value, storage.root.version = value, storage.version

    def settle(self, storage: TrackedStorage) -> SSAValue:
        """From now on, views of the storage are true views of the returned value."""
        value = self.read(storage.root)
        self.reset(storage, value)
        while storage.shortened:
            view, (view.parent, view.step) = storage.shortened.popitem()
        return value

    def write(
        self,
        op: Operation,
        view: View,
        new: SSAValue,
        repeats_agree: bool = False,
        keeps_layout: bool = False,
    ) -> None:
        """`new` has the view's type. `repeats_agree`: elements that share memory get equal values."""
        storage, emit = view.storage, self.emit
        self.read(view)
        self.note_write(op, storage)
        if storage.is_pinned:
            _check_reach(view)
        if view.barrier is not None:
            view, new = self._by_positions(view, view.barrier, new, repeats_agree)
        laid_out = storage.root.value
        above = view
        while not above.is_above_focus:
            above.is_above_focus = True
            assert above.parent is not None
            above = above.parent
        storage.version += 1
        storage.focus, view.value, view.version = view, new, storage.version
        if storage.is_pinned or ((keeps_layout or self.keeps_layouts) and new in emit.drifted):
            value = self.read(storage.root)
            is_exact = value not in emit.drifted or laid_out in emit.drifted
            self.reset(storage, value if is_exact else emit.update("aten.copy", laid_out, value))

    def note_write(self, op: Operation, storage: TrackedStorage) -> None:
        if storage.holder is not None:
            raise Refusal(
                f"writes a tensor that an object may hold since {describe_op(storage.holder)}; "
                "write to a clone, or give the object one"
            )
        storage.writer = op
        if storage.may_be or storage.may_be_in:
            storage.spread_doubt(op)

    def _by_positions(
        self, view: View, barrier: View, new: SSAValue, repeats_agree: bool
    ) -> tuple[View, SSAValue]:
        """Take the same views of a tensor of positions, and put the new elements where it says."""
        emit, base, device = self.emit, barrier.parent, view.storage.device
        assert base is not None
        path = view.path_from(barrier)
        while not all(child.step and child.step.moves_only for child in path):
            last = path.pop()
            assert last.step is not None
            new, repeats_agree = steps.invert(emit, last.step, path[-1].value, new), False
        taken = [child.step for child in path if child.step is not None]
        positions = steps.positions_along(emit, taken, device)
        if not repeats_agree and any(isinstance(step, Gather) and step.may_repeat for step in taken):
            geometry = path[-1].geometry
            if (example := self._in_example(geometry)) is not None and example.overlaps_itself:
                raise Refusal(_REPEATS)
            if geometry is None or geometry.names:
                steps.require_distinct(emit, taken[0], positions, device, f"the program {_REPEATS}")
        return base, steps.put(emit, taken[0], base.value, positions, new)


def changed_aliasing(op: Operation, what: str) -> str:
    return (
        f"at these sizes {describe_op(op)} gives {what}, which changes what a later write reaches; "
        "clone its result in the model, or call the program without functionalize"
    )


def _check_reach(view: View) -> None:
    """A write through `as_strided` must stay within the tensor that carries it back."""
    storage, strided = view.storage, view
    while strided.parent is not None and not isinstance(strided.step, Strided):
        strided = strided.parent
    if strided.parent is None:
        return
    is_inside = strided.parent.is_whole
    if is_inside and storage.name is not None and (root := storage.geometry) is not None and not root.names:
        reach = view.geometry or strided.geometry
        if reach is not None and not reach.names:
            is_inside = 0 in reach.shape or root.contains(reach)
        else:
            is_inside = root.is_dense and root.offset == 0
    if not is_inside:
        raise Refusal(
            f"writes through as_strided to memory that may lie outside {storage.name or 'its operand'}; "
            "take the view of the whole tensor instead"
        )
