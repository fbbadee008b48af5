"""The tensors that a traced model computes with: shapes, strides and devices, but no data."""

from __future__ import annotations

import threading
from typing import Any

import torch
from xdsl.ir import SSAValue

from ....runtime.inference import TensorMeta
from ....runtime.symbolic import SizeContext
from .torch_private import swap_contents


class TracedMemory:
    """A storage. Tensors alias exactly when they have the same one."""

    __slots__ = ("depends_on_sizes", "is_constant", "last_write")

    def __init__(self, is_constant: bool = False, depends_on_sizes: bool = False) -> None:
        self.is_constant = is_constant
        """Its contents follow from literals and sizes alone."""
        self.depends_on_sizes = depends_on_sizes
        """Some of those sizes are dynamic."""
        self.last_write = -1
        """The position of the last op that wrote it."""

    def mix_in(self, other: TracedMemory) -> None:
        self.is_constant &= other.is_constant
        self.depends_on_sizes |= other.depends_on_sizes

    @property
    def is_fixed(self) -> bool:
        """Its contents are the same on every call."""
        return self.is_constant and not self.depends_on_sizes


class TensorSlot:
    """What a recorder knows about a tensor object."""

    __slots__ = ("geometry", "geometry_id", "memory", "recorder", "value")

    def __init__(
        self, recorder: object, value: SSAValue, geometry: TensorMeta, geometry_id: int, memory: TracedMemory
    ) -> None:
        self.recorder = recorder
        self.value = value
        self.geometry = geometry
        self.geometry_id = geometry_id
        """Equal for equal geometries, and quicker to hash."""
        self.memory = memory


class _ThisThread(threading.local):
    recorder: Any = None


THIS_THREAD = _ThisThread()


_SLOT = "_scopeir_slot"


def new_stand_in(slot: TensorSlot, sizes: SizeContext | None) -> torch.Tensor:
    tensor = slot.geometry.stand_in(sizes)
    setattr(tensor, _SLOT, slot)
    return tensor


def stand_in_slot(value: Any) -> TensorSlot | None:
    """None for anything but a stand-in."""
    return value.__dict__.get(_SLOT) if type(value) is torch.Tensor else None


def make_real(stand_in: torch.Tensor, value: torch.Tensor) -> None:
    delattr(stand_in, _SLOT)
    swap_contents(stand_in, value.detach())
