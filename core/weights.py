"""A program's weights, held outside the IR under their state_dict names. Imports neither torch nor numpy."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, MutableMapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from .dtypes import DTYPES
from .strides import dense_strides, extent

if TYPE_CHECKING:
    from numpy.typing import NDArray


class Storage(ABC):
    """A run of bytes. Weights share memory exactly when they hold the same Storage object."""

    size: int

    @abstractmethod
    def read(self) -> memoryview:
        """The bytes, mapped or copied on first use. Writing to them never changes a file."""


class MemoryStorage(Storage):
    def __init__(self, data: bytearray | memoryview) -> None:
        self._data = memoryview(data)
        self.size = self._data.nbytes

    def read(self) -> memoryview:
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
        data = bytearray(array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes())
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

    def to_numpy(self) -> NDArray[Any]:
        """A view of the storage. A dtype that numpy lacks, such as bfloat16, comes as raw items."""
        import numpy as np

        dtype = DTYPES[self.dtype]
        item = np.dtype(dtype.numpy or f"V{dtype.bytes}")
        if 0 in self.shape:
            return np.empty(self.shape, item)
        strides = [stride * dtype.bytes for stride in self.strides]
        return np.ndarray(self.shape, item, self.storage.read(), self.offset * dtype.bytes, strides)


class WeightSource(Protocol):
    """A file whose table of weights is read only when something asks for it."""

    @property
    def name(self) -> str: ...

    def weights(self) -> dict[str, Weight]: ...


class WeightStore(MutableMapping[str, Weight]):
    """Weights by name. A weight is never changed in place: a pass stores a new one under a new name."""

    def __init__(self, source: WeightSource | None = None, why_empty: str | None = None) -> None:
        self.source = source
        self.why_empty = why_empty
        """Why the program has no weights, for the message of whatever needs them."""
        self.is_modified = False
        self.objects: dict[str, object] = {}
        """Live objects, such as torchbind instances, by parameter name. They are not saved."""
        self._loaded: dict[str, Weight] | None = None

    @property
    def _weights(self) -> dict[str, Weight]:
        if self._loaded is None:
            self._loaded = dict(self.source.weights()) if self.source is not None else {}
        return self._loaded

    def copy(self) -> WeightStore:
        """A store with its own table and the same storages."""
        store = WeightStore(self.source, self.why_empty)
        store.is_modified = self.is_modified
        store.objects = dict(self.objects)
        store._loaded = None if self._loaded is None else dict(self._loaded)
        return store

    def __getitem__(self, name: str) -> Weight:
        return self._weights[name]

    def __setitem__(self, name: str, weight: Weight) -> None:
        self._weights[name] = weight
        self.is_modified = True

    def __delitem__(self, name: str) -> None:
        del self._weights[name]
        self.is_modified = True

    def __iter__(self) -> Iterator[str]:
        return iter(self._weights)

    def __len__(self) -> int:
        return len(self._weights)
