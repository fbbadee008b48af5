"""Which elements of a storage a tensor covers, and whether two tensors share any."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from itertools import accumulate, combinations
from operator import mul
from types import SimpleNamespace
from typing import Any, NamedTuple

from ..core.performance import Memo
from ..core.sizes import Expr, compute, evaluate, exact_quotient, names_in, symbol
from ..core.strides import dense_dim_order, dense_strides, extent, is_contiguous, may_overlap, same_strides

_MAX_SOLVER_STEPS = 100_000
UNKNOWN_OFFSET = symbol("?")
_IS_CONTIGUOUS = Memo[Any, bool](lambda key: is_contiguous(*key))


class Geometry(NamedTuple):
    """Each entry is an integer or a size expression. A stride that nothing tells is a symbol such as `?0`.

    So a test such as `is_contiguous` holds only where it is certain. The tests for overlap need integers.
    """

    shape: tuple[Any, ...]
    strides: tuple[Any, ...]
    offset: Any = 0

    @staticmethod
    def dense(shape: Sequence[Any], dim_order: Sequence[int] | None = None) -> Geometry:
        return Geometry(tuple(shape), dense_strides(shape, dim_order))

    @staticmethod
    def unknown(shape: Sequence[Any]) -> Geometry:
        return Geometry(tuple(shape), tuple(symbol(f"?{dim}") for dim in range(len(shape))), UNKNOWN_OFFSET)

    @property
    def names(self) -> frozenset[str]:
        return names_in(*self.shape, *self.strides, self.offset)

    @property
    def is_static(self) -> bool:
        return not self.names

    @property
    def has_known_strides(self) -> bool:
        return not any(name[0] == "?" for name in names_in(*self.strides))

    def at(self, sizes: Mapping[str, int]) -> Geometry:
        shape, strides = (tuple(evaluate(entry, sizes) for entry in part) for part in self[:2])
        return Geometry(shape, strides, evaluate(self.offset, sizes))

    @property
    def end(self) -> Any:
        """One past the last element."""
        return self.offset + extent(self.shape, self.strides)

    @property
    def is_contiguous(self) -> bool:
        return _IS_CONTIGUOUS[self.shape, self.strides]

    @property
    def dim_order(self) -> tuple[int, ...] | None:
        """From outermost to innermost, if it has neither gaps nor overlaps."""
        return dense_dim_order(self.shape, self.strides)

    @property
    def is_dense(self) -> bool:
        return self.dim_order is not None

    def is_same(self, other: Geometry) -> bool:
        is_alike = (self.shape, self.offset) == (other.shape, other.offset)
        return is_alike and same_strides(self.shape, self.strides, other.strides)

    def contains(self, other: Geometry) -> bool:
        """Whether this has no gaps, and spans `other`."""
        return self.is_dense and self.offset <= other.offset and other.end <= self.end

    def in_bytes(self, item_size: int) -> Geometry:
        strides = tuple(stride * item_size for stride in self.strides)
        return Geometry((*self.shape, item_size), (*strides, 1), self.offset * item_size)

    def narrowed(self, dim: int, start: Any, length: Any, step: Any = 1) -> Geometry:
        shape, strides = list(self.shape), list(self.strides)
        shape[dim], strides[dim] = length, strides[dim] * step
        return Geometry(tuple(shape), tuple(strides), self.offset + start * self.strides[dim])

    def without(self, *dims: int) -> Geometry:
        kept = [dim for dim in range(len(self.shape)) if dim not in dims]
        return self.permuted(kept)

    def permuted(self, dims: Sequence[int]) -> Geometry:
        return Geometry(tuple(self.shape[d] for d in dims), tuple(self.strides[d] for d in dims), self.offset)

    def with_last(self, size: Any, stride: Any) -> Geometry:
        return Geometry((*self.shape, size), (*self.strides, stride), self.offset)

    def viewed(self, shape: Sequence[Any]) -> Geometry | None:
        """As `Tensor.view` gives it; None unless that is sure to be possible."""
        if self.is_contiguous or 0 in shape:
            return Geometry(tuple(shape), dense_strides(shape), self.offset)
        runs: list[tuple[Any, Any]] = []
        for size, stride in zip(self.shape, self.strides):
            if size != 1 and runs and runs[-1][1] == size * stride:
                runs[-1] = (runs[-1][0] * size, stride)
            elif size != 1:
                runs.append((size, stride))
        strides = []
        left, stride = 1, runs[-1][1]
        for size in reversed(shape):
            if left == 1 and size != 1 and runs:
                left, stride = runs.pop()
            strides.append(stride)
            left, stride = exact_quotient(left, size), stride * size
            if left is None:
                return None
        return None if runs or left != 1 else Geometry(tuple(shape), tuple(reversed(strides)), self.offset)

    def needs_copy(self, shape: Sequence[Any]) -> Any:
        """The condition under which no view has this shape: it would merge two dimensions across a gap."""

        def across(outer: int, inner: int) -> Any:
            position = math.prod(self.shape[: outer + 1])
            parts = [
                compute("ne", self.strides[outer], self.shape[inner] * self.strides[inner]),
                *(compute("ne", self.shape[dim], 1) for dim in (outer, inner)),
                *(compute("eq", size, 1) for size in self.shape[outer + 1 : inner]),
                *(compute("ne", position, boundary) for boundary in accumulate(shape, mul)),
            ]
            return reduce(lambda a, b: compute("and", a, b), parts)

        gaps = (across(*pair) for pair in combinations(range(len(self.shape)), 2))
        return reduce(lambda a, b: compute("or", a, b), gaps, False)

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
        return may_overlap(self.shape, self.strides) and any(
            self.narrowed(dim, 0, 1).overlaps(self.narrowed(dim, 1, length - 1))
            for dim, length in enumerate(self.shape)
            if length > 1
        )


def memory_order(operands: Sequence[Geometry], shape: Sequence[Any]) -> tuple[int, ...] | None:
    """The order in which torch lays out an elementwise result, outermost first; None if that is not certain.

    The first operand that tells two dimensions apart decides.
    """
    rank = len(shape)
    if all(o.is_contiguous if o.shape == shape else o.strides == dense_strides(o.shape) for o in operands):
        return tuple(range(rank))
    rows = [_broadcast_strides(operand, shape) for operand in operands]

    def outer_first(a: int, b: int) -> int | None:
        for row in rows:
            if row[a] == 0 or row[b] == 0:
                continue
            if row[a] is None or row[b] is None:
                return None
            if row[a] != row[b]:
                return _compare(row[a], row[b])
            if shape[a] != shape[b] and (verdict := _compare(shape[a], shape[b])) != -1:
                return verdict
        return 0

    order = list(reversed(range(rank)))
    for start in range(1, rank):
        moving = start
        for other in reversed(range(start)):
            verdict = outer_first(order[other], order[moving])
            if verdict is None:
                return None
            if verdict < 0:
                break
            if verdict > 0:
                order[other], order[moving] = order[moving], order[other]
                moving = other
    return tuple(reversed(order))


def _broadcast_strides(operand: Geometry, shape: Sequence[Any]) -> list[Any]:
    """0 for a dimension that the operand repeats, and None where its stride is not known."""
    padding = len(shape) - len(operand.shape)
    if not operand.has_known_strides:
        is_vector = sum(size != 1 for size in operand.shape) < 2
        return [0] * padding + [0 if is_vector else None] * len(operand.shape)
    return [0] * padding + [
        stride if size == full else 0 if size == 1 else None if type(size) is Expr else stride
        for size, stride, full in zip(operand.shape, operand.strides, shape[padding:])
    ]


def _compare(a: Any, b: Any) -> int | None:
    """1 or -1, for two different positive numbers; of two expressions, one must be a multiple of the other."""
    if type(a) is int and type(b) is int:
        return 1 if a > b else -1
    return 1 if exact_quotient(a, b) is not None else -1 if exact_quotient(b, a) is not None else None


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
