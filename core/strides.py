"""Arithmetic on the strides of tensors. Sizes and strides may be size expressions."""

from collections.abc import Sequence
from typing import Any


def dense_strides(shape: Sequence[int], dim_order: Sequence[int] | None = None) -> tuple[int, ...]:
    """The strides of a tensor without gaps. `dim_order` lists the dimensions from outermost to innermost."""
    strides = [0] * len(shape)
    step = 1
    for dim in reversed(range(len(shape)) if dim_order is None else dim_order):
        strides[dim] = step
        step *= shape[dim] or 1
    return tuple(strides)


def same_strides(shape: Sequence[int], first: Sequence[int], second: Sequence[int]) -> bool:
    """Whether both address the same elements; the stride of a dimension of size 1 does not matter."""
    return 0 in shape or all(size == 1 or a == b for size, a, b in zip(shape, first, second))


def is_contiguous(shape: Sequence[int], strides: Sequence[int]) -> bool:
    return same_strides(shape, strides, dense_strides(shape))


def dense_order(shape: Sequence[Any], strides: Sequence[Any]) -> list[int] | None:
    """The dimensions that are not 1, from outermost to innermost, if they leave no gap at any size."""
    remaining, order, step = [dim for dim, size in enumerate(shape) if size != 1], [], 1
    while remaining:
        dim = next((dim for dim in reversed(remaining) if strides[dim] == step), None)
        if dim is None:
            return None
        remaining.remove(dim)
        order.insert(0, dim)
        step *= shape[dim]
    return order


def dense_dim_order(shape: Sequence[Any], strides: Sequence[Any]) -> tuple[int, ...] | None:
    """The order of all of a tensor's dimensions in memory, or None if it has gaps or overlaps."""
    if is_contiguous(shape, strides):
        return tuple(range(len(shape)))
    if (order := dense_order(shape, strides)) is None:
        return None
    if all(type(stride) is int for stride in strides):
        return tuple(sorted(range(len(shape)), key=lambda dim: (-strides[dim], shape[dim] == 1)))
    return *(dim for dim, size in enumerate(shape) if size == 1), *order


def extent(shape: Sequence[int], strides: Sequence[int]) -> int:
    """How many elements lie from a tensor's first to its last, inclusive."""
    return 0 if 0 in shape else 1 + sum((size - 1) * stride for size, stride in zip(shape, strides))


def may_overlap(shape: Sequence[int], strides: Sequence[int]) -> bool:
    """False only if no two elements of the tensor can have one address."""
    reach = 0
    for stride, size in sorted((stride, size) for size, stride in zip(shape, strides) if size > 1):
        if stride <= reach:
            return 0 not in shape
        reach += (size - 1) * stride
    return False
