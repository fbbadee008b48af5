"""Which elements of a storage a tensor covers, and whether two tensors share any."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

from ..core.strides import dense_dim_order, dense_strides, extent, is_contiguous, same_strides

_MAX_SOLVER_STEPS = 100_000


class Geometry(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0

    @staticmethod
    def contiguous(shape: Sequence[int]) -> Geometry:
        return Geometry(tuple(shape), dense_strides(shape))

    @property
    def end(self) -> int:
        """One past the last element."""
        return self.offset + extent(self.shape, self.strides)

    @property
    def is_contiguous(self) -> bool:
        return is_contiguous(self.shape, self.strides)

    @property
    def is_dense(self) -> bool:
        return dense_dim_order(self.shape, self.strides) is not None

    def is_same(self, other: Geometry) -> bool:
        is_alike = (self.shape, self.offset) == (other.shape, other.offset)
        return is_alike and same_strides(self.shape, self.strides, other.strides)

    def contains(self, other: Geometry) -> bool:
        """Whether this has no gaps, and spans `other`."""
        return self.is_dense and self.offset <= other.offset and other.end <= self.end

    def in_bytes(self, item_size: int) -> Geometry:
        strides = tuple(stride * item_size for stride in self.strides)
        return Geometry((*self.shape, item_size), (*strides, 1), self.offset * item_size)

    def narrowed(self, dim: int, start: int, length: int, step: int = 1) -> Geometry:
        shape, strides = list(self.shape), list(self.strides)
        shape[dim], strides[dim] = length, strides[dim] * step
        return Geometry(tuple(shape), tuple(strides), self.offset + start * self.strides[dim])

    def without(self, *dims: int) -> Geometry:
        kept = [dim for dim in range(len(self.shape)) if dim not in dims]
        return self.permuted(kept)

    def permuted(self, dims: Sequence[int]) -> Geometry:
        return Geometry(tuple(self.shape[d] for d in dims), tuple(self.strides[d] for d in dims), self.offset)

    def with_last(self, size: int, stride: int) -> Geometry:
        return Geometry((*self.shape, size), (*self.strides, stride), self.offset)

    def viewed(self, shape: Sequence[int]) -> Geometry | None:
        """As `Tensor.view` gives it; None where only a copy can have that shape."""
        if math.prod(shape) != math.prod(self.shape):
            return None
        if 0 in shape:
            return Geometry(tuple(shape), dense_strides(shape), self.offset)
        runs: list[tuple[int, int]] = []
        for size, stride in zip(self.shape, self.strides):
            if size != 1 and runs and runs[-1][1] == size * stride:
                runs[-1] = (runs[-1][0] * size, stride)
            elif size != 1:
                runs.append((size, stride))
        strides = []
        left, stride = 1, 1
        for size in reversed(shape):
            if left == 1 and size != 1:
                left, stride = runs.pop()
            if left % size:
                return None
            strides.append(stride)
            left, stride = left // size, stride * size
        return Geometry(tuple(shape), tuple(reversed(strides)), self.offset)

    def overlaps(self, other: Geometry) -> bool:
        """Exact, except that a case too hard to decide quickly counts as overlapping."""
        if max(self.offset, other.offset) >= min(self.end, other.end):
            return False
        if self.offset == other.offset or (self.is_dense and other.is_dense):
            return True
        import numpy

        try:
            return numpy.shares_memory(_phantom(self), _phantom(other), max_work=_MAX_SOLVER_STEPS)  # pyright: ignore
        except (numpy.exceptions.TooHardError, OverflowError, ValueError):
            return True

    @property
    def overlaps_itself(self) -> bool:
        dims = sorted((stride, size) for size, stride in zip(self.shape, self.strides) if size > 1)
        reach = 0
        for stride, size in dims:
            if stride <= reach:
                return any(
                    self.narrowed(dim, 0, 1).overlaps(self.narrowed(dim, 1, length - 1))
                    for dim, length in enumerate(self.shape)
                    if length > 1
                )
            reach += stride * (size - 1)
        return False


def _phantom(geometry: Geometry) -> Any:
    """An array at a made-up address, for numpy's solver, which never reads it."""
    import numpy

    layout = {"shape": geometry.shape, "strides": geometry.strides, "data": (geometry.offset + 1, True)}
    return numpy.asarray(SimpleNamespace(__array_interface__={"version": 3, "typestr": "|u1", **layout}))


def overlapping_pairs(geometries: Sequence[Geometry]) -> Iterator[tuple[int, int]]:
    """The indices of each two that share an element. Those that lie apart are never compared."""
    reaching: list[tuple[int, int]] = []
    for index in sorted(range(len(geometries)), key=lambda index: geometries[index].offset):
        geometry = geometries[index]
        reaching = [(other, end) for other, end in reaching if end > geometry.offset]
        yield from ((other, index) for other, _ in reaching if geometry.overlaps(geometries[other]))
        reaching.append((index, geometry.end))
