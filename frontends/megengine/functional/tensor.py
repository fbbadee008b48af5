"""Functions that make and rearrange tensors. Every `device` is accepted and ignored."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import pairwise
from typing import Any

import numpy as np

from ....dialects.mge.specs import shortest_float32
from ..core.tensor.dtype import from_numpy
from ..tensor import Tensor
from ..tracing import arithmetic, shapes
from ..tracing.applying import apply, apply_many, as_tensor, helper, integers, refusal
from ..tracing.arithmetic import where
from ..tracing.indexing import set_item
from ..tracing.shapes import reshape, squeeze, transpose
from ..tracing.unsupported import refuse_missing


def linspace(start: Any, stop: Any, num: Any, *, dtype: Any = "float32", device: Any = None) -> Tensor:
    bounds = {"start": shortest_float32(float(start)), "stop": shortest_float32(float(stop))}
    return apply("Linspace", [], size_inputs=[start, stop, num], num=integers(num)[0], **bounds).astype(dtype)


def arange(
    start: Any = 0, stop: Any = None, step: Any = 1, *, dtype: Any = "float32", device: Any = None
) -> Tensor:
    first, end, stride = (
        np.float32(float(x)) for x in ((0, start, step) if stop is None else (start, stop, step))
    )
    count = np.maximum(np.ceil((end - first) / stride), np.float32(0))
    return linspace(first, first + stride * (count - 1), count, dtype=dtype)


def eye(N: Any, M: Any = None, *, dtype: Any = "float32", device: Any = None) -> Tensor:
    given = integers(N if M is None else (N, M))
    return apply("Eye", [], size_inputs=[given], shape=(given[0], given[-1]), dtype=from_numpy(dtype))


def full(shape: Any, value: Any, *, dtype: Any = None, device: Any = None) -> Tensor:
    return shapes.broadcast_to(Tensor(value, dtype), shape)


def ones(shape: Any, *, dtype: Any = "float32", device: Any = None) -> Tensor:
    return shapes.broadcast_to(helper(1, dtype, "Fill"), shape, stem="Fill")


def zeros(shape: Any, *, dtype: Any = "float32", device: Any = None) -> Tensor:
    return shapes.broadcast_to(helper(0, dtype, "Fill"), shape, stem="Fill")


def full_like(inp: Tensor, value: float) -> Tensor:
    return shapes.broadcast_to(helper(value, inp.dtype, "FillLike"), inp.shape, stem="FillLike")


def zeros_like(inp: Tensor) -> Tensor:
    return full_like(inp, 0)


def ones_like(inp: Tensor) -> Tensor:
    return full_like(inp, 1)


def copy(inp: Tensor, device: Any = None) -> Tensor:
    return apply("Identity" if device is None else "Copy", [inp], is_scalar=as_tensor(inp)._is_scalar)


def broadcast_to(inp: Tensor, shape: Any) -> Tensor:
    return shapes.broadcast_to(inp, shape)


def flatten(inp: Tensor, start_axis: int = 0, end_axis: int = -1) -> Tensor:
    return inp.flatten(start_axis, end_axis)


def swapaxes(inp: Tensor, axis1: int, axis2: int) -> Tensor:
    first, second = shapes.axes((axis1, axis2), inp.ndim)
    return inp.transpose([{first: second, second: first}.get(axis, axis) for axis in range(inp.ndim)])


def expand_dims(inp: Tensor, axis: Any) -> Tensor:
    return shapes.expand_dims(as_tensor(inp), axis)


def concat(inps: Iterable[Tensor], axis: int = 0, device: Any = None) -> Tensor:
    parts = arithmetic.promote(list(inps))
    return copy(parts[0]) if len(parts) == 1 else apply("Concat", parts, axis=int(axis))


def stack(inps: Iterable[Tensor], axis: int = 0, device: Any = None) -> Tensor:
    parts = arithmetic.promote(list(inps))
    if len(parts) == 1:
        return expand_dims(parts[0], axis)
    return apply(
        "Concat", [shapes.expand_dims(part, axis, stem="") for part in parts], axis=int(axis), stem="Stack"
    )


def split(inp: Tensor, nsplits_or_sections: Any, axis: int = 0) -> list[Tensor]:
    """Into a number of parts, the first of which take any remainder, or at the places listed."""
    whole = inp.shape[shapes.axes(axis, inp.ndim)[0]]
    if np.ndim(nsplits_or_sections):
        sizes = tuple(end - start for start, end in pairwise((0, *integers(nsplits_or_sections), whole)))
    else:
        count = int(nsplits_or_sections)
        sizes = tuple((whole + count - 1 - part) // count for part in range(count))
    return apply_many("Split", [inp], size_inputs=sizes, axis=int(axis), sizes=sizes)


def _index_of_each(index: Tensor, axis: int, rank: int) -> tuple[Tensor, ...]:
    """Flat indices for all axes: `index` on its own axis, and each element's place on the others."""
    if index.ndim != rank:
        raise refusal(f"the index has rank {index.ndim}, but the tensor has rank {rank}")

    def places(along: int) -> Tensor:
        size = index.shape[along]
        line = linspace(0, size - 1, size).reshape([size if dim == along else 1 for dim in range(rank)])
        return broadcast_to(line, index.shape).reshape(-1).astype("int32")

    own = shapes.axes(axis, rank)[0]
    return tuple(index.reshape(-1) if dim == own else places(dim) for dim in range(rank))


def gather(inp: Tensor, axis: int, index: Tensor) -> Tensor:
    return inp[_index_of_each(index, axis, inp.ndim)].reshape(index.shape)


def scatter(inp: Tensor, axis: int, index: Tensor, source: Tensor) -> Tensor:
    """As in MegEngine, this changes `inp` too."""
    inp._reset(set_item(inp, _index_of_each(index, axis, inp.ndim), source.flatten(), broadcasts=False))
    return inp


def _copies(x: Tensor, axis: int, count: int, place: int) -> Tensor:
    """Makes an axis `count` times as long, through a new axis at `place`."""
    before, after = x.shape[:place], x.shape[place:]
    spread = broadcast_to(x.reshape(*before, 1, *after), (*before, count, *after))
    return spread.reshape(*x.shape[:axis], x.shape[axis] * count, *x.shape[axis + 1 :])


def repeat(inp: Tensor, repeats: int, axis: int | None = None) -> Tensor:
    x = inp.reshape(-1) if axis is None else inp
    along = shapes.axes(axis or 0, x.ndim)[0]
    return _copies(x, along, int(repeats), along + 1)


def tile(inp: Tensor, reps: Any) -> Tensor:
    counts = (1,) * (inp.ndim - len(integers(reps))) + integers(reps)
    extra = counts[: len(counts) - inp.ndim]
    for axis, count in enumerate(counts[len(extra) :]):
        inp = _copies(inp, axis, count, axis)
    if not extra:
        return inp
    return broadcast_to(inp.reshape((1,) * len(extra) + inp.shape), extra + inp.shape).reshape(
        extra + inp.shape
    )


def roll(inp: Tensor, shift: Any, axis: Any = None) -> Tensor:
    if axis is None:
        return roll(inp.flatten(), shift, 0).reshape(inp.shape)
    for steps, along in zip(integers(shift), shapes.axes(axis, inp.ndim), strict=True):
        if steps and (size := inp.shape[along]):
            inp = concat(split(inp, [-steps % size], along)[::-1], along)
    return inp


def cumsum(inp: Tensor, axis: int) -> Tensor:
    return apply("Cumsum", [inp], axis=int(axis))


def meshgrid(*inputs: Tensor, indexing: str = "xy") -> list[Tensor]:
    places = list(range(len(inputs)))
    if indexing == "xy":
        places[:2] = places[1::-1]
    shape = tuple(inputs[place].size for place in places)
    lines = [
        apply("Reshape", [x], shape=tuple(-1 if axis == place else 1 for axis in range(len(shape))), stem="")
        for x, place in zip(inputs, places)
    ]
    return [shapes.broadcast_to(line, shape, stem="") for line in lines]


__all__ = [
    "arange", "broadcast_to", "concat", "copy", "cumsum", "expand_dims", "eye", "flatten", "full",
    "full_like", "gather", "linspace", "meshgrid", "ones", "ones_like", "repeat", "reshape", "roll",
    "scatter", "split", "squeeze", "stack", "swapaxes", "tile", "transpose", "where", "zeros", "zeros_like",
]  # fmt: skip
__getattr__ = refuse_missing(globals())
