"""The tensors that a traced model computes with: real shapes, strides and devices, but no data.

Their class is exactly torch.Tensor, since models branch on that too.
"""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from xdsl.ir import Attribute, SSAValue

from ....dialects.types import tensor_type
from ....runtime.values import DTYPE_NAMES
from .torch_private import set_lazy_bits, swap_contents, tensor_without_data

if TYPE_CHECKING:
    from .recorder import Recorder


class Geometry(NamedTuple):
    """All that an op's result types and layouts can depend on, short of values."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    dtype: torch.dtype
    device: torch.device
    is_conj: bool = False
    is_neg: bool = False

    @staticmethod
    def of(tensor: torch.Tensor, device: torch.device | None = None) -> Geometry:
        layout = tuple(tensor.shape), tensor.stride(), int(tensor.storage_offset())
        return Geometry(*layout, tensor.dtype, device or tensor.device, tensor.is_conj(), tensor.is_neg())

    @property
    def type(self) -> Attribute:
        return tensor_type(self.shape, DTYPE_NAMES[self.dtype])


class Memory:
    """A storage. Tensors alias exactly when they have the same one."""

    __slots__ = ("is_constant", "last_write")

    def __init__(self, is_constant: bool = False) -> None:
        self.is_constant = is_constant
        """Its contents follow from literals and sizes alone."""
        self.last_write = -1
        """The position of the last op that wrote it."""


class Slot:
    """What the recorder knows about a tensor object."""

    __slots__ = ("geometry", "geometry_id", "memory", "recorder", "value")

    def __init__(
        self, recorder: Recorder, value: SSAValue, geometry: Geometry, geometry_id: int, memory: Memory
    ) -> None:
        self.recorder = recorder
        self.value = value
        self.geometry = geometry
        self.geometry_id = geometry_id
        """Equal for equal geometries, and quicker to hash."""
        self.memory = memory


class _ThisThread(threading.local):
    recorder: Recorder | None = None


THIS_THREAD = _ThisThread()


_SLOT = "_scopeir_slot"


def new_stand_in(slot: Slot) -> torch.Tensor:
    shape, strides, offset, dtype, device, is_conj, is_neg = slot.geometry
    tensor = tensor_without_data(shape, strides, offset, dtype, device)
    if is_conj or is_neg:
        set_lazy_bits(tensor, is_conj, is_neg)
    setattr(tensor, _SLOT, slot)
    return tensor


def stand_in_slot(value: Any) -> Slot | None:
    """None for anything but a stand-in."""
    return value.__dict__.get(_SLOT) if type(value) is torch.Tensor else None


def make_real(stand_in: torch.Tensor, value: torch.Tensor) -> None:
    delattr(stand_in, _SLOT)
    swap_contents(stand_in, value.detach())
