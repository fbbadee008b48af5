"""torch's indexing and `torch.tensor` ask for plain numbers. These do the same with ops, which take symbols."""

from __future__ import annotations

from typing import Any

import torch

from ....rewriting.recording import stand_in_slot
from ....runtime.symbolic import SYMBOLIC

read_item = torch.ops.aten.item


def holds(data: list[Any] | tuple[Any, ...], classes: Any) -> bool:
    return any(
        holds(item, classes) if isinstance(item, list | tuple) else isinstance(item, classes) for item in data
    )


def tensor_of(data: Any, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """`torch.tensor(data)` for nested lists of numbers, some of them symbolic."""
    if isinstance(data, list | tuple):
        return torch.stack([tensor_of(item, dtype, device) for item in data])
    return torch.full((), data, dtype=dtype, device=device)


def as_list(tensor: torch.Tensor) -> Any:
    return [as_list(row) for row in tensor.unbind()] if tensor.dim() else read_item(tensor)


def without_symbolic_integers(tensor: torch.Tensor, index: Any) -> tuple[torch.Tensor, Any]:
    """A view and an index into it that select what `tensor[index]` does."""
    items = [_as_number(item, tensor) for item in (index if type(index) is tuple else [index])]
    if torch.SymInt not in map(type, items):
        return tensor, tuple(items) if type(index) is tuple else items[0]
    counts = list(map(_dimensions_used, items))
    dim, rest, skipped = 0, [], tensor.dim() - sum(counts)
    for item, count in zip(items, counts):
        if type(item) is torch.SymInt:
            tensor = tensor.select(dim, item)  # pyright: ignore[reportArgumentType]
        else:
            rest.append(item)
            dim += skipped if item is ... else count
    return tensor, tuple(rest)


def _as_number(item: Any, indexed: torch.Tensor) -> Any:
    kind = type(item)
    if kind is slice and torch.Tensor in (type(item.start), type(item.stop)):
        bounds = [
            read_item(bound) if type(bound) is torch.Tensor else bound for bound in (item.start, item.stop)
        ]
        return slice(bounds[0], bounds[1], item.step)
    if kind is list and holds(item, SYMBOLIC):
        return tensor_of(item, torch.int64, indexed.device)
    if kind is torch.Tensor and (slot := stand_in_slot(item)) and not slot.memory.is_fixed:
        is_integer = slot.geometry.shape == () and slot.geometry.dtype in (torch.int64, torch.int32)
        return read_item(item) if is_integer else item
    return item


def _dimensions_used(item: Any) -> int:
    if item is None or item is ... or type(item) is bool:
        return 0
    is_mask = isinstance(item, torch.Tensor) and item.dtype in (torch.bool, torch.uint8)
    return item.dim() if is_mask else 1
