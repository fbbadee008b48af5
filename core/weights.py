"""A program's weights, held outside the IR under their state_dict names. Imports neither torch nor numpy.

Weights are values: nothing writes to a Storage, so programs share them freely. Whatever runs a program gets
tensors that are copied on write (`runtime/storages.py`).
"""

from __future__ import annotations

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, MutableMapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from .dtypes import DTYPES
from .strides import dense_dim_order, dense_strides, extent

if TYPE_CHECKING:
    from numpy.typing import NDArray


class Storage(ABC):
    """A run of bytes that never changes. Weights are views of one tensor exactly when they have one Storage."""

    size: int
    loaded: Storage | None = None
    """The same bytes in torch's memory, once torch has needed them. From then on no file matters."""

    def read(self) -> memoryview:
        return (self.loaded or self).fetch().toreadonly()

    @abstractmethod
    def fetch(self) -> memoryview:
        """The bytes, from where they first lay."""


class MemoryStorage(Storage):
    def __init__(self, data: bytes | bytearray | memoryview) -> None:
        self._data = memoryview(data)
        self.size = self._data.nbytes

    def fetch(self) -> memoryview:
        return self._data


@dataclass(frozen=True)
class Weight:
    """A view of a storage. Strides and offset count elements."""

    storage: Storage
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0

    @staticmethod
    def from_numpy(array: NDArray[Any]) -> Weight:
        shape = tuple(array.shape)
        data = array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes()
        return Weight(MemoryStorage(data), array.dtype.name, shape, dense_strides(shape))

    @property
    def size(self) -> int:
        """The bytes that a contiguous copy takes."""
        return math.prod(self.shape) * DTYPES[self.dtype].bytes

    def fits_storage(self) -> bool:
        if len(self.shape) != len(self.strides) or min((self.offset, *self.shape, *self.strides)) < 0:
            return False
        span = extent(self.shape, self.strides)
        return span == 0 or (self.offset + span) * DTYPES[self.dtype].bytes <= self.storage.size

    def fills_storage(self) -> bool:
        return self.size == self.storage.size and dense_dim_order(self.shape, self.strides) is not None

    def to_numpy(self, data: bytearray | None = None) -> NDArray[Any]:
        """A read-only view, or this view of `data`. A dtype that numpy lacks, such as bfloat16, comes as raw items."""
        import numpy as np

        dtype = DTYPES[self.dtype]
        item = np.dtype(dtype.numpy or f"V{dtype.bytes}")
        if 0 in self.shape:
            return np.empty(self.shape, item)
        strides = [stride * dtype.bytes for stride in self.strides]
        return np.ndarray(self.shape, item, data or self.storage.read(), self.offset * dtype.bytes, strides)


class WeightSource(Protocol):
    """A file whose table of weights is read only when something asks for it."""

    @property
    def name(self) -> str: ...

    def weights(self) -> dict[str, Weight]: ...


class WeightStore(MutableMapping[str, Weight]):
    """Weights by name."""

    def __init__(self, source: WeightSource | None = None, why_empty: str | None = None) -> None:
        self.source = source
        self.why_empty = why_empty
        """Why the program has no weights, for the message of whatever needs them."""
        self.objects: dict[str, object] = {}
        """Live objects, such as torchbind instances, by parameter name. They are not saved."""
        self.unsaved: dict[str, Weight] = {}
        """The weights that the text's file lacks, or holds with other values."""
        self._table: dict[str, Weight] | None = None

    @property
    def _weights(self) -> dict[str, Weight]:
        if self._table is None:
            self._table = (self.source.weights() if self.source is not None else {}) | self.unsaved
        return self._table

    def copy(self) -> WeightStore:
        store = copy.copy(self)
        store.objects, store.unsaved = dict(self.objects), dict(self.unsaved)
        store._table = None if self._table is None else dict(self._table)
        return store

    def __getitem__(self, name: str) -> Weight:
        return self._weights[name]

    def __setitem__(self, name: str, weight: Weight) -> None:
        if self._weights.get(name) != weight:
            self._weights[name] = self.unsaved[name] = weight

    def __delitem__(self, name: str) -> None:
        del self._weights[name]
        self.unsaved.pop(name, None)

    def __iter__(self) -> Iterator[str]:
        return iter(self._weights)

    def __len__(self) -> int:
        return len(self._weights)
