"""The operators that only rearrange a tensor."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from .applying import apply, as_tensor, integers, refusal
from .traced import Result, Traced, tensor_for


def axes(axis: Any, rank: int) -> list[int]:
    """One axis or several, counted from the front."""
    given = integers(axis)
    if not all(-max(rank, 1) <= index < max(rank, 1) for index in given):
        raise refusal(f"axis {axis} is out of range for a tensor of rank {rank}")
    return [index % max(rank, 1) for index in given]


def reshape(inp: Any, target_shape: Any) -> Result:
    x, sizes = as_tensor(inp), integers(target_shape)
    if x._is_scalar and sizes in ((), (1,)):
        return tensor_for(x._var, is_scalar=not sizes)
    return apply("Reshape", [x], size_inputs=[sizes or (1,)], shape=sizes or (1,), is_scalar=not sizes)


def broadcast_to(x: Any, shape: Any, stem: str | None = None) -> Result:
    """None keeps the size that the axis has."""
    x = as_tensor(x)
    if isinstance(shape, list | tuple):
        shape = [x.shape[axis - len(shape)] if size is None else size for axis, size in enumerate(shape)]
    sizes = integers(shape)
    return apply("Broadcast", [x], size_inputs=[sizes], shape=sizes, stem=stem) if sizes else x


def transpose(inp: Traced, pattern: Iterable[Any]) -> Result:
    """An "x" in the pattern inserts an axis."""
    order = tuple(-1 if isinstance(item, str) else axes(item, inp.ndim)[0] for item in pattern)
    if inp._is_scalar and not order:
        return inp
    return apply("Dimshuffle", [inp], pattern=order or tuple(range(inp.ndim))[::-1])


def expand_dims(x: Traced, axis: Any, stem: str = "AddAxis") -> Result:
    added = sorted(axes(axis, x.ndim + len(integers(axis))))
    if x._is_scalar:
        x, added = tensor_for(x._var), list(range(len(added) - 1))
    return apply("AxisAddRemove", [x], add=tuple(added), stem=stem) if added else x


def squeeze(inp: Traced, axis: Any = None) -> Result:
    ones = [index for index, size in enumerate(inp.shape) if size == 1]
    remove = tuple(sorted(ones if axis is None else axes(axis, inp.ndim)))
    if not remove or inp.shape in ((), (1,)):
        return tensor_for(inp._var, is_scalar=True) if remove else inp
    return apply("AxisAddRemove", [inp], remove=remove, stem="RemoveAxis", is_scalar=len(remove) == inp.ndim)
