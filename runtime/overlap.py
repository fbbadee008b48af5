"""Which of a call's tensors share memory. Real tensors go by address; fake and meta ones by storage."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterator, Mapping
from itertools import combinations
from typing import Any, TypeVar

import torch

from ..analysis.geometry import Geometry
from ..core.strides import extent
from .torch_private import pytree, storage_id

Key = TypeVar("Key")


def geometry_of(tensor: torch.Tensor) -> Geometry:
    return Geometry(tuple(tensor.shape), tensor.stride(), int(tensor.storage_offset()))


def address_of(tensor: torch.Tensor, elements: int = 0) -> tuple[Hashable, Any]:
    """An address space, and in it the byte that lies `elements` after the tensor's first."""
    size = tensor.element_size()
    try:
        if type(tensor) in (torch.Tensor, torch.nn.Parameter) and not tensor.is_meta:
            return tensor.device, tensor.data_ptr() + elements * size
        return storage_id(tensor), (tensor.storage_offset() + elements) * size
    except (RuntimeError, NotImplementedError):  # It has no storage: it is sparse, or wrapped by vmap.
        return id(tensor), 0


def tensors_held_by(value: object) -> list[torch.Tensor]:
    """What a torchbind object shows through `__obj_flatten__`, which every traceable class has."""
    flatten = getattr(value, "__obj_flatten__", None) if isinstance(value, torch.ScriptObject) else None
    return [
        leaf for leaf in pytree.tree_leaves(flatten() if flatten else ()) if isinstance(leaf, torch.Tensor)
    ]


def sharing_memory(
    tensors: Mapping[Key, torch.Tensor], of_interest: Collection[Key]
) -> Iterator[tuple[Key, Key]]:
    """The pairs that share a byte, where at least one of the two is of interest."""
    if torch.compiler.is_dynamo_compiling():  # Dynamo hides memory, but keeps identity.
        yield from ((a, b) for a in of_interest for b in tensors if a != b and tensors[a] is tensors[b])
        return
    spaces: dict[Hashable, list[tuple[Any, Key]]] = {}
    for key, tensor in tensors.items():
        space, address = address_of(tensor)
        spaces.setdefault(space, []).append((address, key))
    for entries in spaces.values():
        if len(entries) < 2:
            continue
        if not all(type(address) is int and type(tensors[key].numel()) is int for address, key in entries):
            keys = [key for _, key in entries]
            yield from (pair for pair in combinations(keys, 2) if any(key in of_interest for key in pair))
            continue
        reaching: list[tuple[int, int, Key]] = []
        for start, key in sorted(entries, key=lambda entry: entry[0]):
            tensor = tensors[key]
            reaching = [entry for entry in reaching if entry[1] > start]
            for other_start, _, other in reaching:
                is_relevant = key in of_interest or other in of_interest
                if is_relevant and _bytes(tensor, start).overlaps(_bytes(tensors[other], other_start)):
                    yield other, key
            is_plain = tensor.layout is not torch.strided or tensor.is_contiguous()
            length = tensor.numel() if is_plain else extent(tensor.shape, tensor.stride())
            reaching.append((start, start + length * tensor.element_size(), key))


def _bytes(tensor: torch.Tensor, address: int) -> Geometry:
    strides = tensor.stride() if tensor.layout is torch.strided else (0,) * tensor.dim()
    return Geometry(tuple(tensor.shape), strides).in_bytes(tensor.element_size())._replace(offset=address)
