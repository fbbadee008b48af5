"""The lowering of indexing and item assignment."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ...dialects.mge.index import Item, indexed_shape, parse_index
from ...dialects.mge.specs import Ints, replace_axis
from .emitter import INT64, Emitter, Operand, lowers

_Restore = Callable[[Operand], Operand]


def _take(e: Emitter, x: Operand, axis: int, item: int | slice) -> tuple[Operand, _Restore]:
    """A part of `x`, and the function that gives `x` with that part replaced."""
    if isinstance(item, int):
        index = item % x.shape[axis]
        return e.select(x, axis, index), lambda new: e.shaped("select_scatter", x.shape, x, new, axis, index)
    picked = range(*item.indices(x.shape[axis]))
    is_reversed = picked.step < 0 and len(picked) > 1
    bounds = (
        (0, 0, 1)
        if not picked
        else (min(picked[0], picked[-1]), max(picked[0], picked[-1]) + 1, abs(picked.step))
    )

    def restore(new: Operand) -> Operand:
        new = e.flip(new, axis) if is_reversed else new
        return new if new.shape == x.shape else e.shaped("slice_scatter", x.shape, x, new, axis, *bounds)

    part = e.slice(x, axis, *bounds)
    return e.flip(part, axis) if is_reversed else part, restore


def _narrow(e: Emitter, x: Operand, items: list[Item]) -> tuple[Operand, list[_Restore]]:
    """Apply the numbers and slices, last axis first so that the others keep their places."""
    restores: list[_Restore] = []
    for axis, item in reversed(list(enumerate(items))):
        if item is not None:
            x, restore = _take(e, x, axis, item)
            restores.append(restore)
    return x, restores


def _index_tensors(
    e: Emitter, items: list[Item], operands: Sequence[Operand], is_advanced: bool
) -> list[Operand | None]:
    """ATen's list of indices for what `_narrow` leaves. An index of rank 0 drops its axis."""
    tensors = iter([e.cast(index if is_advanced else e.reshape(index, ()), INT64) for index in operands])
    indices = [None if item is not None else next(tensors) for item in items if not isinstance(item, int)]
    while indices[-1] is None:
        indices.pop()
    return indices


def _part_shape(x: Operand, index: str, operands: Sequence[Operand], is_advanced: bool) -> Ints:
    return indexed_shape(x.spec, index, [operand.spec for operand in operands], is_advanced=is_advanced)


def _get(e: Emitter, x: Operand, operands: Sequence[Operand], index: str, is_advanced: bool) -> Operand:
    items = parse_index(index)
    part, _ = _narrow(e, x, items)
    if operands:
        shape = _part_shape(x, index, operands, is_advanced)
        part = e.shaped("index.Tensor", shape, part, _index_tensors(e, items, operands, is_advanced))
    return e.reshape(part, e.result.shape)


def _set(
    e: Emitter, x: Operand, value: Operand, operands: Sequence[Operand], index: str, is_advanced: bool
) -> Operand:
    items = parse_index(index)
    part, restores = _narrow(e, x, items)
    shape = _part_shape(x, index, operands, is_advanced)
    new = e.expand(value, shape) if shape else e.reshape(value, ())
    if operands:
        new = e.shaped("index_put", part.shape, part, _index_tensors(e, items, operands, is_advanced), new)
    for restore in reversed(restores):
        new = restore(new)
    return new


@lowers("Subtensor")
def _subtensor(e: Emitter, x: Operand, *operands: Operand, index: str) -> Operand:
    return _get(e, x, operands, index, is_advanced=False)


@lowers("IndexingMultiAxisVec")
def _advanced_index(e: Emitter, x: Operand, *operands: Operand, index: str) -> Operand:
    return _get(e, x, operands, index, is_advanced=True)


@lowers("SetSubtensor")
def _set_subtensor(e: Emitter, x: Operand, value: Operand, *operands: Operand, index: str) -> Operand:
    return _set(e, x, value, operands, index, is_advanced=False)


@lowers("IndexingSetMultiAxisVec")
def _set_advanced_index(e: Emitter, x: Operand, value: Operand, *operands: Operand, index: str) -> Operand:
    return _set(e, x, value, operands, index, is_advanced=True)


def _one_hot_index(e: Emitter, x: Operand, index: Operand, axis: int) -> Operand:
    return e.cast(e.reshape(index, replace_axis(x.shape, axis, 1)), INT64)


@lowers("IndexingOneHot")
def _pick(e: Emitter, x: Operand, index: Operand, *, axis: int) -> Operand:
    return e.shaped("gather", e.result.shape, x, axis, _one_hot_index(e, x, index, axis))


@lowers("IndexingSetOneHot")
def _set_picked(e: Emitter, x: Operand, index: Operand, value: Operand, *, axis: int) -> Operand:
    return e.shaped("scatter.src", x.shape, x, axis, _one_hot_index(e, x, index, axis), value)
