"""The lowering of indexing and item assignment."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from xdsl.ir import SSAValue

from ...dialects.mge.index import Item, indexed_shape, parse_index
from ...dialects.mge.specs import Ints, replace_axis
from ...dialects.mge.types import shape_of, spec_of
from .builder import MgeBuilder, lowers

_Restore = Callable[[SSAValue], SSAValue]


def _take(ir: MgeBuilder, x: SSAValue, axis: int, item: int | slice) -> tuple[SSAValue, _Restore]:
    """A part of `x`, and the function that gives `x` with that part replaced."""
    shape = shape_of(x)
    if isinstance(item, int):
        place = (axis, item % shape[axis])
        return ir.select(x, *place), lambda new: ir.shaped("aten.select_scatter", shape, x, new, *place)
    picked = range(*item.indices(shape[axis]))
    is_reversed = picked.step < 0 and len(picked) > 1
    ascending = picked[::-1] if picked.step < 0 else picked
    bounds = (ascending[0], ascending[-1] + 1, ascending.step) if picked else (0, 0, 1)

    def restore(new: SSAValue) -> SSAValue:
        new = ir.flip(new, axis) if is_reversed else new
        return (
            new if shape_of(new) == shape else ir.shaped("aten.slice_scatter", shape, x, new, axis, *bounds)
        )

    part = ir.slice(x, axis, *bounds)
    return ir.flip(part, axis) if is_reversed else part, restore


def _narrow(ir: MgeBuilder, x: SSAValue, items: list[Item]) -> tuple[SSAValue, list[_Restore]]:
    """Apply the numbers and slices, last axis first so that the others keep their places."""
    restores: list[_Restore] = []
    for axis, item in reversed(list(enumerate(items))):
        if item is not None:
            x, restore = _take(ir, x, axis, item)
            restores.append(restore)
    return x, restores


def _index_tensors(
    ir: MgeBuilder, items: list[Item], operands: Sequence[SSAValue], is_advanced: bool
) -> list[SSAValue | None]:
    """ATen's list of indices for what `_narrow` leaves. An index of rank 0 drops its axis."""
    tensors = iter([ir.cast(index if is_advanced else ir.reshape(index, ()), "int64") for index in operands])
    indices = [None if item is not None else next(tensors) for item in items if not isinstance(item, int)]
    while indices[-1] is None:
        indices.pop()
    return indices


def _part_shape(x: SSAValue, index: str, operands: Sequence[SSAValue], is_advanced: bool) -> Ints:
    return indexed_shape(spec_of(x), index, list(map(spec_of, operands)), is_advanced=is_advanced)


@lowers("Subtensor", is_advanced=False)
@lowers("IndexingMultiAxisVec", is_advanced=True)
def _get(ir: MgeBuilder, x: SSAValue, *operands: SSAValue, index: str, is_advanced: bool) -> SSAValue:
    items = parse_index(index)
    part, _ = _narrow(ir, x, items)
    if operands:
        shape = _part_shape(x, index, operands, is_advanced)
        part = ir.shaped("aten.index.Tensor", shape, part, _index_tensors(ir, items, operands, is_advanced))
    return part


@lowers("SetSubtensor", is_advanced=False)
@lowers("IndexingSetMultiAxisVec", is_advanced=True)
def _set(
    ir: MgeBuilder, x: SSAValue, value: SSAValue, *operands: SSAValue, index: str, is_advanced: bool
) -> SSAValue:
    items = parse_index(index)
    part, restores = _narrow(ir, x, items)
    shape = _part_shape(x, index, operands, is_advanced)
    new = ir.expand(value, shape) if shape else ir.reshape(value, ())
    if operands:
        new = ir.shaped(
            "aten.index_put", shape_of(part), part, _index_tensors(ir, items, operands, is_advanced), new
        )
    for restore in reversed(restores):
        new = restore(new)
    return new


def _one_hot_index(ir: MgeBuilder, x: SSAValue, index: SSAValue, axis: int) -> SSAValue:
    return ir.cast(ir.reshape(index, replace_axis(shape_of(x), axis, 1)), "int64")


@lowers("IndexingOneHot")
def _pick(ir: MgeBuilder, x: SSAValue, index: SSAValue, *, axis: int) -> SSAValue:
    return ir.shaped("aten.gather", ir.result.shape, x, axis, _one_hot_index(ir, x, index, axis))


@lowers("IndexingSetOneHot")
def _set_picked(ir: MgeBuilder, x: SSAValue, index: SSAValue, value: SSAValue, *, axis: int) -> SSAValue:
    return ir.shaped("aten.scatter.src", shape_of(x), x, axis, _one_hot_index(ir, x, index, axis), value)
