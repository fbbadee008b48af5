"""Eager's memory, modelled on values: storages, the tree of views on each, and their current contents.

A write gives one view a new value. That value moves towards the root only when something outside the view is
read, and other views are taken again only when they are read. So the work is linear in the ops that result.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from xdsl.dialects.builtin import LocationAttr
from xdsl.ir import Operation, SSAValue

from ...analysis.geometry import Geometry
from ...core.diagnostics import describe_op, op_error
from ...core.strides import dense_strides
from ...dialects.types import info_of, tensor_info
from . import steps
from .emitter import Emitter, Formula, Refusal, Size, compute, located, product, sizes_of
from .steps import STAND_IN, Step

_REPEATS = (
    "writes to a view in which several elements share memory, so its result depends on the kernel's order; "
    "write to a clone, or to a part of the view without repeats"
)


class Storage:
    def __init__(self, value: SSAValue, geometry: Geometry | None, is_dense: bool, is_pinned: bool) -> None:
        self.version = 0
        self.initial = value
        self.root = self.focus = View(self, None, None, None)
        """The focus holds the latest write. The views above it are out of date in that part alone."""
        self.root.value, self.root.version, self.root.is_above_focus = value, 0, True
        self.root.is_dense = is_dense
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
        self.may_be: list[Storage] = []
        self.may_be_in: list[Storage] = []
        """Storages that may be this one at run time: those it came from, and those that came from it."""
        self.doubt: Operation | None = None
        """The op whose result this is, if it may or may not be a view."""
        self.spoiled: tuple[Operation, Operation] | None = None
        """A write that may or may not have reached it, and the op that leaves this open."""


class View:
    __slots__ = (
        *("storage", "parent", "step", "location", "value", "version", "is_above_focus", "is_dense"),
        *("is_whole", "barrier", "anchor", "tensor", "rebound", "geometry", "has_geometry", "is_static"),
    )
    value: SSAValue

    def __init__(
        self, storage: Storage, parent: View | None, step: Step | None, location: LocationAttr | None
    ) -> None:
        self.storage, self.parent, self.step, self.location = storage, parent, step, location
        self.version = -1
        """`value` is current if this equals the storage's version."""
        self.is_above_focus = False
        self.tensor: View = self
        """The first view of this same Python object."""
        self.rebound: View | None = None
        """What that object became through `t_` or the like."""
        self.geometry: Geometry | None = None
        self.has_geometry = False
        self.is_dense = self.is_whole = self.is_static = True
        self.barrier: View | None = None
        """The topmost view on the way here whose step has no inverse."""
        self.anchor: View = self
        """The topmost view on the way here with this dtype."""
        if parent is not None and step is not None:
            self.is_whole = parent.is_whole and step.covers_parent
            self.is_dense = parent.is_dense and step.covers_parent and step.moves_only
            self.is_static = parent.is_static and None not in step.shape and steps.is_constant(step.args)
            self.barrier = parent.barrier or (self if step.needs_positions else None)
            self.anchor = parent.anchor if step.moves_only else self

    def path_from(self, top: View) -> list[View]:
        path: list[View] = [self]
        while path[-1] is not top:
            assert path[-1].parent is not None
            path.append(path[-1].parent)
        return path[::-1]

    def elements(self) -> Geometry | None:
        """Where it lies in a root of the known layout, or else in a contiguous one, with stand-in sizes."""
        path, view = [], self
        while not view.has_geometry and view.parent is not None:
            path.append(view)
            view = view.parent
        if not view.has_geometry:
            shape = tuple(STAND_IN if size is None else size for size in info_of(view.value).shape)
            view.geometry = view.storage.geometry or Geometry(shape, dense_strides(shape))
            view.has_geometry = True
        geometry = view.geometry
        for view in reversed(path):
            assert view.step is not None
            view.geometry = geometry = None if geometry is None else view.step.geometry(geometry)
            view.has_geometry = True
        return geometry


def relation(first: View, second: View) -> str:
    """How two views lie: `apart`, `same`, `overlapping` or `unknown`. For dynamic sizes, at one large size."""
    if first.storage is not second.storage:
        return "apart"
    if first.tensor is second.tensor:
        return "same"
    a, b = first.elements(), second.elements()
    if a is None or b is None or (first.storage.is_pinned and first.storage.geometry is None):
        return "unknown"
    return "same" if a.is_same(b) else "overlapping" if a.overlaps(b) else "apart"


class Memory:
    def __init__(self, emit: Emitter) -> None:
        self.emit = emit
        self.keeps_layouts = False
        """A later op depends on strides, so no value may drift."""

    def take(self, parent: View, path: Sequence[Step], offset: Size | None = None) -> View:
        """A new view. `offset` is where the parent starts in its storage, if that is known."""
        view = parent
        for step in path:
            if isinstance(step, steps.Strided):
                view = self._take_strided(view, step, offset)
            else:
                view = View(view.storage, view, step, self.emit.location)
        return view

    def _take_strided(self, parent: View, step: Step, parent_offset: Size | None) -> View:
        """`as_strided` can reach beyond its operand, so it is a view of the whole storage."""
        sizes, strides, offset = step.args
        anchor, storage, location = parent.anchor, parent.storage, self.emit.location
        if offset is None and parent is not anchor:
            offset = parent_offset
            if offset is None:
                offset = Formula("aten.sym_storage_offset", (self.read(parent),))
        if storage.valid_parts is not None:
            start = parent_offset if offset is None else offset
            is_known = steps.is_constant((sizes, strides)) and anchor is storage.root
            reach = Geometry(sizes, strides, start) if is_known and isinstance(start, int) else None
            if reach is None or not any(part.contains(reach) for part in storage.valid_parts):
                raise Refusal(f"may reach from {storage.name} into memory that it shares; pass a clone of it")
        if steps.is_constant((sizes, strides)) and not Geometry(sizes, strides).overlaps_itself:
            direct = steps.Strided(step.kind, (sizes, strides, offset), step.shape, step.dtype)
            return View(storage, anchor, direct, location)
        length: Size = 1
        for size, stride in zip(sizes, strides):
            length = compute("add", length, compute("mul", compute("sub", size, 1), stride))
        shape = (length if isinstance(length, int) else None,)
        span = View(
            storage, anchor, steps.Strided(step.kind, ([length], [1], offset), shape, step.dtype), location
        )
        return View(
            storage, span, steps.Windows(step.kind, (sizes, strides, None), step.shape, step.dtype), location
        )

    def read(self, view: View) -> SSAValue:
        storage = view.storage
        if storage.spoiled is not None:
            writer, doubt = storage.spoiled
            raise op_error(
                writer,
                "cannot tell whether this write reaches a tensor that is used later; write to a clone instead",
                f"it depends on whether {describe_op(doubt)} returns shared memory",
            )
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
        for each in reversed(stale):
            assert each.step is not None and each.parent is not None and each.location is not None
            emit.location = each.location
            each.value, each.version = each.step.apply(emit, each.parent.value), version
        emit.location = location
        return view.value

    def _raise_focus(self, top: View) -> None:
        storage, emit, location = top.storage, self.emit, self.emit.location
        assert storage.writer is not None
        emit.location = storage.writer.location
        view = storage.focus
        while view is not top:
            parent, step = view.parent, view.step
            assert parent is not None and step is not None
            try:
                parent.value = step.invert(emit, parent.value, view.value)
            except Refusal as refusal:
                raise located(storage.writer, refusal) from None
            parent.version, view.is_above_focus = storage.version, False
            view = parent
        storage.focus, emit.location = top, location

    def reset(self, storage: Storage, value: SSAValue) -> None:
        """Give the root a value from which every view is taken again. The focus must be there."""
        storage.version += 1
        storage.root.value, storage.root.version = value, storage.version

    def settle(self, storage: Storage) -> SSAValue:
        """From now on, views of the storage are true views of the returned value."""
        value = self.read(storage.root)
        self.reset(storage, value)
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

    def note_write(self, op: Operation, storage: Storage) -> None:
        if storage.holder is not None:
            raise Refusal(
                f"writes a tensor that an object may hold since {describe_op(storage.holder)}; "
                "write to a clone, or give the object one"
            )
        storage.writer = op
        if storage.may_be or storage.may_be_in:
            _spoil_relatives(op, storage)

    def _by_positions(
        self, view: View, barrier: View, new: SSAValue, repeats_agree: bool
    ) -> tuple[View, SSAValue]:
        """Take the same views of a tensor of positions, and put the new elements where it says."""
        emit, base = self.emit, barrier.parent
        assert base is not None
        path = view.path_from(barrier)
        while not all(each.step and each.step.moves_only for each in path):
            last = path.pop()
            assert last.step is not None
            new, repeats_agree = last.step.invert(emit, path[-1].value, new), False
        taken = [each.step for each in path if each.step is not None]
        sizes = sizes_of(base.value)
        positions = every = emit.positions(product(sizes), view.storage.device)
        positions = emit.reshape(positions, sizes)
        for step in taken:
            positions = step.apply(emit, positions)
        if not repeats_agree and any(step.may_repeat for step in taken):
            elements = path[-1].elements()
            if elements is None:
                emit.assert_distinct(positions, every, f"the program {_REPEATS}")
            elif elements.overlaps_itself:
                raise Refusal(_REPEATS)
        flat = emit.reshape(base.value, [product(sizes)])
        return base, emit.drift(
            emit.reshape(emit.call("aten.index_put", flat, [positions], new, result=flat.type), sizes)
        )


def _check_reach(view: View) -> None:
    """A write through `as_strided` must stay within the tensor that carries it back."""
    storage, strided = view.storage, view
    while strided.parent is not None and not isinstance(strided.step, steps.Strided):
        strided = strided.parent
    if strided.parent is None:
        return
    is_inside = strided.parent.is_whole
    if is_inside and storage.name is not None and (root := storage.geometry) is not None:
        reach = view.elements() or strided.elements()
        if reach is not None:
            is_inside = 0 in reach.shape or root.contains(reach)
        else:
            is_inside = root.is_dense and root.offset == 0
    if not is_inside:
        raise Refusal(
            f"writes through as_strided to memory that may lie outside {storage.name or 'its operand'}; "
            "take the view of the whole tensor instead"
        )


def link(op: Operation, storage: Storage, sources: Iterable[Storage]) -> None:
    """`storage`, made by `op`, may be any of `sources`. That is an error only if a write makes it matter."""
    storage.doubt = op
    for source in sources:
        if source is not storage:
            storage.may_be.append(source)
            source.may_be_in.append(storage)
            storage.holder = storage.holder or source.holder


def _spoil_relatives(writer: Operation, storage: Storage) -> None:
    """Each link is followed once, since a spoiled storage stays so."""
    sources = [(storage, storage.doubt)]
    for each, _ in sources:
        sources += [(source, each.doubt) for source in each.may_be]
        each.may_be = []
    for each, doubt in sources:
        sources += [(later, later.doubt) for later in each.may_be_in]
        each.may_be_in = []
        if each is not storage and each.spoiled is None and doubt is not None:
            each.spoiled = (writer, doubt)


def is_tensor(value: SSAValue) -> bool:
    return tensor_info(value.type) is not None
