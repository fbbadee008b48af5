"""A tensor made from a numpy array or a buffer shares its memory, which a program cannot."""

from __future__ import annotations

from typing import NamedTuple

import torch
from xdsl.dialects.builtin import LocationAttr

from ....rewriting.recording import TracedMemory
from .torch_private import modes_off


class SharedArray(NamedTuple):
    tensor: torch.Tensor
    as_read: torch.Tensor
    memory: TracedMemory
    since: int
    """The position of the last op before it was shared."""
    location: LocationAttr

    @property
    def is_written(self) -> bool:
        """Through the tensor or through the array."""
        with modes_off():
            is_same = self.as_read is self.tensor or torch.allclose(
                self.tensor, self.as_read, 0, 0, equal_nan=True
            )
        return not is_same or self.memory.last_write > self.since


def shares_an_array(tensor: torch.Tensor) -> bool:
    with modes_off():
        return not tensor.untyped_storage().resizable()
