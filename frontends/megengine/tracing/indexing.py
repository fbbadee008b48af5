"""`x[index]` and `x[index] = value`, with NumPy's rules."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ....dialects.mge.index import WHOLE, Item, format_index, indexed_shape
from ....dialects.mge.specs import INT32, InvalidOperator
from . import arithmetic, shapes
from .applying import apply, integers, refusal
from .traced import Result, Traced, new_tensor


class _Index(NamedTuple):
    x: Traced
    """With an axis added for each None."""
    text: str
    operands: list[Traced]
    inputs: list[Any]
    """As MegEngine lists them: the bounds too, and the last axis first."""
    is_advanced: bool

    @property
    def shape(self) -> tuple[int, ...]:
        specs = [operand._var.spec for operand in self.operands]
        try:
            return indexed_shape(self.x._var.spec, self.text, specs, is_advanced=self.is_advanced)
        except InvalidOperator as error:
            raise refusal(f"invalid index: {error}") from None


def _is_mask(item: Any) -> bool:
    return isinstance(item, Traced) and item.dtype == bool


def _items(index: Any) -> list[Any]:
    """Each becomes None, an ellipsis, a slice, an int or a tensor of integers."""
    items: list[Any] = []
    for item in index if isinstance(index, tuple) else (index,):
        item = new_tensor(item) if isinstance(item, list | tuple | np.ndarray) else item
        if _is_mask(item):
            if item._varies:
                message = (
                    "indexing with a mask (CondTake) is not supported, since the shape depends on the inputs"
                )
                raise refusal(message, "use `F.where`")
            items += map(new_tensor, np.nonzero(item.numpy()))
        elif isinstance(item, Traced) and (item.ndim or item._varies):
            items.append(arithmetic.convert(item, INT32))
        elif isinstance(item, slice):
            bounds = (item.start, item.stop, item.step)
            items.append(slice(*(None if bound is None else _bound(bound) for bound in bounds)))
        else:
            items.append(item if item is None or item is Ellipsis else integers(item)[0])
    return items


def _bound(bound: Any) -> int:
    return max(-(2**31), min(integers(bound)[0], 2**31 - 1))


def _resolve(x: Traced, index: Any) -> _Index:
    items = _items(index)
    spare = x.ndim - sum(item is not None and item is not Ellipsis for item in items)
    if spare < 0:
        raise refusal(f"there are too many indices for a tensor of shape {x.shape}")
    items = [part for item in items for part in ([WHOLE] * spare if item is Ellipsis else [item])]
    if new_axes := [axis for axis, item in enumerate(items) if item is None]:
        x = shapes.expand_dims(x, new_axes)
    is_advanced = any(isinstance(item, Traced) and item.ndim for item in items)
    if is_advanced:
        items = [new_tensor(item) if isinstance(item, int) else item for item in items]
    listed = [
        (item.start, item.stop, item.step) if isinstance(item, slice) else (item,) for item in reversed(items)
    ]
    plain: list[Item] = [
        WHOLE if item is None else None if isinstance(item, Traced) else item for item in items
    ]
    operands = [item for item in items if isinstance(item, Traced)]
    inputs = [bound for group in listed for bound in group if bound is not None]
    return _Index(x, format_index(plain), operands, inputs, is_advanced)


def get_item(x: Traced, index: Any) -> Result:
    found = _resolve(x, index)
    return apply(
        "IndexingMultiAxisVec" if found.is_advanced else "Subtensor",
        [found.x, *found.operands],
        inputs=[found.x, *found.inputs],
        index=found.text,
        is_scalar=not found.shape or found.x._is_scalar,
    )


def set_item(x: Traced, index: Any, value: Any, *, broadcasts: bool = True) -> Result:
    """`x` with the part replaced."""
    value = (
        arithmetic.convert(value, x._var.spec.dtype)
        if isinstance(value, Traced)
        else new_tensor(value, x.dtype)
    )
    if _is_mask(index) and value.size == 1:
        trailing = range(index.ndim, x.ndim)
        return arithmetic.where(shapes.expand_dims(index, trailing) if trailing else index, value, x)
    found = _resolve(x, index)
    shape = found.shape
    if value.ndim > max(len(shape), 1):
        value = value.reshape(value.shape[-max(len(shape), 1) :])
    if broadcasts:
        value = shapes.broadcast_to(value, shape)
    result = apply(
        "IndexingSetMultiAxisVec" if found.is_advanced else "SetSubtensor",
        [found.x, value, *found.operands],
        inputs=[found.x, value, *found.inputs],
        index=found.text,
        is_scalar=found.x._is_scalar,
    )
    return result if result.shape == x.shape else result.reshape(x.shape)
