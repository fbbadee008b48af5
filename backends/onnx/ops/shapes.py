"""Ops that make tensors, or only move their elements. Values have no strides and no device in ONNX."""

from __future__ import annotations

from math import prod
from typing import Any

from ....dialects.types import info_of
from ..graph import LAST, GraphBuilder, Value
from .table import translates

translates("""
    alias clone contiguous detach lift_fresh lift_fresh_copy resolve_conj resolve_neg positive
    _to_copy to.dtype to.device to.other to.dtype_layout type_as
""")(lambda g, x, *_: x)

for _stem, _value in (("zeros", 0), ("ones", 1)):
    translates(_stem)(lambda g, sizes, *_, value=_value: g.full(sizes, value, g.dtype))
    translates(f"new_{_stem}")(lambda g, x, sizes, *_, value=_value: g.full(sizes, value, g.dtype))
    translates(f"{_stem}_like")(lambda g, x, *_, value=_value: g.full(g.sizes(x), value, g.dtype))
translates("empty.memory_format empty_strided empty_permuted")(lambda g, sizes, *_: g.full(sizes, 0, g.dtype))
translates("full")(lambda g, sizes, value, *_: g.full(sizes, value, g.dtype))
translates("new_full")(lambda g, x, sizes, value, *_: g.full(sizes, value, g.dtype))
translates("full_like fill.Scalar fill.Tensor")(lambda g, x, value, *_: g.full(g.sizes(x), value, g.dtype))
translates("scalar_tensor")(lambda g, value, *_: value)
translates("arange")(lambda g, end, *_: _arange(g, 0, end, 1))
translates("arange.start")(lambda g, start, end, *_: _arange(g, start, end, 1))


@translates("arange.start_step")
def _arange(g: GraphBuilder, start: Any, end: Any, step: Any, *_: Any) -> Value:
    if not any(type(x) is float or (type(x) is Value and x.is_float) for x in (start, end, step)):
        return g.Range(g.cast(start, "int64"), end, step)
    # Range would add up the steps, and their errors.
    count = g.shape[0] if type(g.shape[0]) is int else g.Ceil((g.cast(end, "float64") - start) / step)
    if "int" in g.dtype:
        start, step = g.cast(start, "int64"), g.cast(step, "int64")
    return g.cast(g.arange(count), "float64") * step + start


@translates("copy")
def _copy(g: GraphBuilder, x: Value, source: Any, *_: Any) -> Value:
    source = g.cast(source, g.dtype)
    return source if source.shape == x.shape else g.Expand(source, g.sizes(x))


@translates("view reshape _unsafe_view")
def _reshape(g: GraphBuilder, x: Value, sizes: list[Any]) -> Value:
    if x.shape == g.shape:
        return x
    # A size that is stated keeps an empty tensor from being ambiguous, and tells the runtime more.
    return g.reshape(x, [known if type(known) is int else size for size, known in zip(sizes, g.shape)])


translates("view_as reshape_as")(lambda g, x, other: _reshape(g, x, g.sizes(other)))


@translates("flatten.using_ints")
def _flatten(g: GraphBuilder, x: Value, first: int, last: int) -> Value:
    sizes = g.sizes(x) or [1]
    first, last = first % len(sizes), last % len(sizes) + 1
    return _reshape(g, x, [*sizes[:first], prod(sizes[first + 1 : last], start=sizes[first]), *sizes[last:]])


@translates("unflatten.int")
def _unflatten(g: GraphBuilder, x: Value, dim: int, parts: list[Any]) -> Value:
    sizes, dim = g.sizes(x), dim % x.rank
    parts = [sizes[dim] // prod(p for p in parts if p != -1) if part == -1 else part for part in parts]
    return _reshape(g, x, [*sizes[:dim], *parts, *sizes[dim + 1 :]])


@translates("squeeze squeeze.dim squeeze.dims")
def _squeeze(g: GraphBuilder, x: Value, dims: Any = None) -> Any:
    if x.rank == len(g.shape):
        return x
    asked = (
        range(x.rank) if dims is None else {dim % x.rank for dim in (dims if type(dims) is list else [dims])}
    )
    axes = sorted(
        asked if len(asked) == x.rank - len(g.shape) else (dim for dim in asked if x.shape[dim] == 1)
    )
    return g.Squeeze(x, axes) if len(axes) == x.rank - len(g.shape) else NotImplemented


translates("unsqueeze")(lambda g, x, dim: g.Unsqueeze(x, [dim]))
translates("permute")(lambda g, x, dims: g.permute(x, [dim % x.rank for dim in dims]))
translates("t numpy_T")(lambda g, x: g.permute(x, range(x.rank)[::-1]))


@translates("transpose.int")
def transpose(g: GraphBuilder, x: Value, first: int, second: int) -> Value:
    dims = list(range(x.rank))
    if dims:
        dims[first], dims[second] = dims[second], dims[first]
    return g.permute(x, dims)


@translates("expand")
def _expand(g: GraphBuilder, x: Value, sizes: list[Any], *_: Any) -> Value:
    if x.shape == g.shape:
        return x
    before = (None,) * (len(sizes) - x.rank) + x.shape
    return g.Expand(
        x, [1 if old == new or size == -1 else size for size, old, new in zip(sizes, before, g.shape)]
    )


translates("expand_as")(lambda g, x, other: _expand(g, x, g.sizes(other)))


@translates("repeat")
def _repeat(g: GraphBuilder, x: Value, counts: list[Any]) -> Value:
    x = g.Unsqueeze(x, list(range(len(counts) - x.rank))) if len(counts) > x.rank else x
    return g.Tile(x, counts) if counts else x


@translates("cat")
def _cat(g: GraphBuilder, tensors: list[Value], dim: int) -> Value:
    """torch skips an empty vector among tensors of any rank."""
    parts = [g.cast(x, g.dtype) for x in tensors if x.rank == len(g.shape) and x.shape[dim] != 0]
    return (
        g.Concat(*parts, axis=dim) if len(parts) > 1 else parts[0] if parts else g.cast(tensors[-1], g.dtype)
    )


@translates("stack")
def _stack(g: GraphBuilder, tensors: list[Value], dim: int) -> Value:
    return g.Concat(*(g.Unsqueeze(g.cast(x, g.dtype), [dim]) for x in tensors), axis=dim)


@translates("slice.Tensor")
def _slice(g: GraphBuilder, x: Value, dim: int, start: Any, end: Any, step: Any) -> Value:
    if x.shape == g.shape:
        return x
    return g.slice(x, dim, 0 if start is None else start, LAST if end is None else end, step)


translates("select.int")(lambda g, x, dim, index: g.Gather(x, g.cast(index, "int64"), axis=dim))


@translates("split_with_sizes split.sizes")
def _split(g: GraphBuilder, x: Value, sizes: list[Any], dim: int) -> Any:
    return g.Split(x, sizes, axis=dim, outputs=len(sizes)) if len(sizes) > 1 else [x] * len(sizes)


@translates("split.Tensor chunk")
def _split_evenly(g: GraphBuilder, x: Value, amount: Any, dim: int) -> Any:
    sizes = [info_of(result).shape[dim] for result in g.op.results]
    if None in sizes:
        length, count = g.size(x, dim), len(sizes)
        step = (length + amount - 1) // amount if g.op.stem == "chunk" else amount
        sizes = [*[step] * (count - 1), length - step * (count - 1)]
    return _split(g, x, sizes, dim)


translates("unbind.int")(
    lambda g, x, dim: [g.Gather(x, g.tensor(i), axis=dim) for i in range(len(g.op.results))]
)


@translates("flip")
def _flip(g: GraphBuilder, x: Value, dims: list[int]) -> Value:
    count = len(dims)
    return g.Slice(x, [-1] * count, [-LAST] * count, dims, [-1] * count) if count and x.rank else x


translates("tril")(lambda g, x, diagonal: g.Trilu(x, g.cast(diagonal, "int64"), upper=0))
translates("triu")(lambda g, x, diagonal: g.Trilu(x, g.cast(diagonal, "int64"), upper=1))


@translates("diagonal")
def _diagonal(g: GraphBuilder, x: Value, offset: int, first: int, second: int) -> Value:
    """Every (columns + 1)th element of the flat matrix."""
    first, second, sizes = first % x.rank, second % x.rank, g.sizes(x)
    others, rows, columns = (
        [d for d in range(x.rank) if d not in (first, second)],
        sizes[first],
        sizes[second],
    )
    flat = g.reshape(g.permute(x, [*others, first, second]), [*(sizes[d] for d in others), rows * columns])
    start = offset if offset >= 0 else -offset * columns
    count = g.shape[-1]
    if type(count) is not int:
        count = g.Max(g.Min(g.tensor(rows + min(offset, 0)), columns - max(offset, 0)), 0)
    return g.slice(flat, -1, start, start + count * (columns + 1), columns + 1)


@translates("constant_pad_nd")
def pad(g: GraphBuilder, x: Value, amounts: list[Any], value: Any = None, mode: str = "constant") -> Value:
    """Negative amounts crop afterwards, so what is cropped can still be mirrored."""
    axes = list(range(x.rank - len(amounts) // 2, x.rank))
    amounts = amounts[-2::-2] + amounts[::-2]  # torch starts at the last dimension.
    if all(amount == 0 for amount in amounts):
        return x
    value = None if value is None else g.cast(value, x.dtype)
    growth = [n if g.proves("ge", n, 0) else g.Max(n, 0) if type(n) is Value else 0 for n in amounts]
    padded = g.pad(x, x.rank, growth, value, mode)
    if growth == amounts:
        return padded
    before, after = g.Split(g.Min(g.vector(amounts), 0), outputs=2, num_outputs=2)
    return g.Slice(padded, -before, g.Where(after < 0, after, LAST), axes)


for _count in (1, 2, 3):
    translates(f"reflection_pad{_count}d")(lambda g, x, amounts: pad(g, x, amounts, mode="reflect"))
    translates(f"replication_pad{_count}d")(lambda g, x, amounts: pad(g, x, amounts, mode="edge"))


@translates("pad")
def _any_pad(g: GraphBuilder, x: Value, amounts: list[Any], mode: str, value: Any) -> Any:
    modes = {"constant": "constant", "reflect": "reflect", "replicate": "edge"}
    return pad(g, x, amounts, value, modes[mode]) if mode in modes else NotImplemented
