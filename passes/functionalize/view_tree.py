"""The storages of an eager run, and the tree of views on each."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from xdsl.dialects.builtin import LocationAttr
from xdsl.ir import Operation, SSAValue

from ...analysis.geometry import Geometry
from ...analysis.shape_rules import Shape
from ...analysis.view_steps import Gather, Step


class Doubt(NamedTuple):
    """A write that may or may not have reached a storage, and the op that leaves this open."""

    writer: Operation
    op: Operation


class TrackedStorage:
    def __init__(
        self, value: SSAValue, shape: Shape, geometry: Geometry | None, is_dense: bool, is_pinned: bool
    ) -> None:
        self.version = 0
        self.initial = value
        self.root = self.focus = View(self, None, None, None)
        """The focus holds the latest write. The views above it are out of date in that part alone."""
        self.root.value, self.root.version, self.root.is_above_focus = value, 0, True
        self.root.is_dense = is_dense
        self.root.place(geometry or Geometry.dense(shape))
        self.geometry = geometry
        """The root's, in eager, where it is known."""
        self.is_pinned = is_pinned
        """Some op sees its strides, so each new value of the root keeps them."""
        self.device: str | None = None
        self.name: str | None = None
        """How the caller knows it, if it is an input or state."""
        self.valid_parts: list[Geometry] | None = None
        """Where other inputs or state share the storage: the parts of it that the root stands for."""
        self.writer: Operation | None = None
        """The latest op that wrote it."""
        self.holder: Operation | None = None
        """A call of an object that may have kept it."""
        self.may_be: list[TrackedStorage] = []
        self.may_be_in: list[TrackedStorage] = []
        """Storages that may be this one at run time: those it came from, and those that came from it."""
        self.made_by: Operation | None = None
        """The op whose result this is, if it may or may not be a view."""
        self.doubts: list[Doubt] = []
        self.long_ways = 0
        """How often a write has been carried up through a long chain of views."""
        self.shortened: dict[View, tuple[View | None, Step | None]] = {}
        """The views whose chain has become one indexing step, with the parent and the step that they had."""

    def link(self, op: Operation, sources: Iterable[TrackedStorage]) -> None:
        """It is made by `op`, and may be any of `sources`. That matters only once one of them is written."""
        self.made_by = op
        for source in sources:
            if source is not self:
                self.may_be.append(source)
                source.may_be_in.append(self)
                self.holder = self.holder or source.holder

    def spread_doubt(self, writer: Operation) -> None:
        """Each link is followed once: to read its far end is an error, or else settles that it is no link."""
        reached = [(self, self.made_by)]
        for storage, _ in reached:
            reached += [(source, storage.made_by) for source in storage.may_be]
            storage.may_be = []
        for storage, op in reached:
            reached += [(later, later.made_by) for later in storage.may_be_in]
            storage.may_be_in = []
            if storage is not self and op is not None:
                storage.doubts.append(Doubt(writer, op))


class View:
    __slots__ = (
        *("storage", "parent", "step", "location", "value", "version", "is_above_focus", "is_dense"),
        *("is_whole", "barrier", "anchor", "tensor", "rebound", "_geometry", "_is_placed"),
    )
    value: SSAValue

    def __init__(
        self, storage: TrackedStorage, parent: View | None, step: Step | None, location: LocationAttr | None
    ) -> None:
        self.storage, self.parent, self.step, self.location = storage, parent, step, location
        self.version = -1
        """`value` is current if this equals the storage's version."""
        self.is_above_focus = False
        self.tensor: View = self
        """The first view of this same Python object."""
        self.rebound: View | None = None
        """What that object became through `t_` or the like."""
        self._geometry: Geometry | None = None
        self._is_placed = False
        self.is_dense = self.is_whole = True
        self.barrier: View | None = None
        """The topmost view on the way here whose step has no inverse."""
        self.anchor: View = self
        """The topmost view on the way here with this dtype."""
        if parent is not None and step is not None:
            self.is_whole = parent.is_whole and step.covers_parent
            self.is_dense = parent.is_dense and step.covers_parent and step.moves_only
            self.barrier = parent.barrier or (self if isinstance(step, Gather) else None)
            self.anchor = parent.anchor if step.moves_only else self

    def place(self, geometry: Geometry | None) -> None:
        self._geometry, self._is_placed = geometry, True

    @property
    def geometry(self) -> Geometry | None:
        """Where it lies in a root of the known layout, or else in a contiguous one. Few views are ever asked."""
        unplaced, top = [], self
        while not top._is_placed and top.parent is not None:
            unplaced.append(top)
            top = top.parent
        geometry = top._geometry
        for view in reversed(unplaced):
            try:
                geometry = geometry and view.step and view.step.geometry(geometry)
            except OverflowError:
                geometry = None
            view.place(geometry)
        return geometry

    def path_from(self, top: View) -> list[View]:
        path: list[View] = [self]
        while path[-1] is not top:
            assert path[-1].parent is not None
            path.append(path[-1].parent)
        return path[::-1]
