"""Arithmetic on the strides of tensors with known sizes."""

from collections.abc import Sequence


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


def dense_dim_order(shape: Sequence[int], strides: Sequence[int]) -> tuple[int, ...] | None:
    """The order of a tensor's dimensions in memory, or None if it has gaps or overlaps."""
    if is_contiguous(shape, strides):
        return tuple(range(len(shape)))
    order = tuple(sorted(range(len(shape)), key=lambda dim: (-strides[dim], shape[dim] == 1)))
    return order if same_strides(shape, strides, dense_strides(shape, order)) else None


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
