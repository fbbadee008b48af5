"""`x[index]` and `x[index] = value`, with NumPy's rules."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ....dialects.mge.index import WHOLE, Item, format_index, indexed_shape
from ....dialects.mge.specs import InvalidOperator
from ..tensor import Tensor
from . import arithmetic, shapes
from .applying import apply, integers, refusal
from .recording import active_recording


class _Index(NamedTuple):
    x: Tensor
    """With an axis added for each None."""
    text: str
    operands: list[Tensor]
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


def _varies(item: Any) -> bool:
    recording = active_recording()
    return isinstance(item, Tensor) and recording is not None and recording.varies(item._var)


def _is_mask(item: Any) -> bool:
    return isinstance(item, Tensor) and item.dtype == bool


def _items(index: Any) -> list[Any]:
    """Each becomes None, an ellipsis, a slice, an int or a tensor of integers."""
    items: list[Any] = []
    for item in index if isinstance(index, tuple) else (index,):
        item = Tensor(item) if isinstance(item, list | tuple | np.ndarray) else item
        if _is_mask(item):
            if _varies(item):
                message = (
                    "indexing with a mask (CondTake) is not supported, since the shape depends on the inputs"
                )
                raise refusal(message, "use `F.where`")
            items += map(Tensor, np.nonzero(item.numpy()))
        elif isinstance(item, Tensor) and (item.ndim or _varies(item)):
            items.append(item.astype("int32"))
        elif isinstance(item, slice):
            bounds = (item.start, item.stop, item.step)
            items.append(slice(*(None if bound is None else _bound(bound) for bound in bounds)))
        else:
            items.append(item if item is None or item is Ellipsis else int(item))
    return items


def _bound(bound: Any) -> int:
    return max(-(2**31), min(integers(bound)[0], 2**31 - 1))


def _resolve(x: Tensor, index: Any) -> _Index:
    items = _items(index)
    spare = x.ndim - sum(item is not None and item is not Ellipsis for item in items)
    if spare < 0:
        raise refusal(f"there are too many indices for a tensor of shape {x.shape}")
    items = [each for item in items for each in ([WHOLE] * spare if item is Ellipsis else [item])]
    if new_axes := [axis for axis, item in enumerate(items) if item is None]:
        x = shapes.expand_dims(x, new_axes)
    is_advanced = any(isinstance(item, Tensor) and item.ndim for item in items)
    if is_advanced:
        items = [Tensor(item) if isinstance(item, int) else item for item in items]
    listed = [
        (item.start, item.stop, item.step) if isinstance(item, slice) else (item,) for item in reversed(items)
    ]
    plain: list[Item] = [
        WHOLE if item is None else None if isinstance(item, Tensor) else item for item in items
    ]
    operands = [item for item in items if isinstance(item, Tensor)]
    inputs = [each for group in listed for each in group if each is not None]
    return _Index(x, format_index(plain), operands, inputs, is_advanced)


def get_item(x: Tensor, index: Any) -> Tensor:
    found = _resolve(x, index)
    return apply(
        "IndexingMultiAxisVec" if found.is_advanced else "Subtensor",
        [found.x, *found.operands],
        inputs=[found.x, *found.inputs],
        index=found.text,
        is_scalar=not found.shape or found.x._is_scalar,
    )


def set_item(x: Tensor, index: Any, value: Any, *, broadcasts: bool = True) -> Tensor:
    """`x` with the part replaced."""
    value = value.astype(x.dtype) if isinstance(value, Tensor) else Tensor(value, x.dtype)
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
