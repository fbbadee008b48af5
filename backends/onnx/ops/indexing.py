"""Reading and writing at computed positions. An index out of range fails, as in eager."""

from __future__ import annotations

from functools import reduce
from math import inf, nan, prod
from typing import Any

import torch

from ....dialects.aten.traits import MASK_DTYPES
from ....runtime.values import TORCH_DTYPES
from ..graph import LAST, GraphBuilder, Value
from .table import shaped, translates


def _from_the_start(g: GraphBuilder, index: Value) -> Value:
    """For the ops that take no negative index. ONNX would count from the end, so it is put out of range."""
    index = g.cast(index, "int64")
    return g.shared(("index", index), lambda: g.Where(index < 0, 2**62, index))


translates("embedding")(lambda g, table, index, *_: g.Gather(table, _from_the_start(g, index)))
translates("index_select", True)(lambda g, x, dim, index: g.Gather(x, _from_the_start(g, index), axis=dim))
translates("gather", True)(
    lambda g, x, dim, index, _: g.GatherElements(x, _from_the_start(g, index), axis=dim)
)


@translates("nonzero")
def _nonzero(g: GraphBuilder, x: Value) -> Value:
    positions = g.Transpose(
        g.NonZero(g.cast(x, "bool") if x.rank else g.reshape(g.cast(x, "bool"), [1])), perm=[1, 0]
    )
    return positions if x.rank else g.slice(positions, 1, 0, 0)


@translates("masked_scatter")
def _masked_scatter(g: GraphBuilder, x: Value, mask: Value, source: Value) -> Value:
    mask = g.Expand(mask, g.Shape(x))
    flags = g.reshape(g.cast(mask, "int64"), [-1])
    elements = g.Concat(g.full([1], 0, x.dtype), g.reshape(source, [-1]), axis=0)
    return g.Where(mask, g.Reshape(g.Gather(elements, g.CumSum(flags, 0)), g.Shape(mask), allowzero=1), x)


class _Indices:
    """The indices of `x[...]`, with each mask as the positions that it picks."""

    def __init__(self, g: GraphBuilder, x: Value, indices: list[Value | None]) -> None:
        self._graph = g
        self.by_dim: dict[int, Value] = {}
        self.rank, dim = 0, 0
        for index in indices:
            if index is not None and index.dtype in MASK_DTYPES:
                positions = g.NonZero(index)
                self.by_dim |= {dim + row: g.Gather(positions, g.tensor(row)) for row in range(index.rank)}
                self.rank, dim = max(self.rank, 1), dim + index.rank
                continue
            if index is not None:
                self.by_dim[dim], self.rank = g.cast(index, "int64"), max(self.rank, index.rank)
            dim += 1
        self.others = [dim for dim in range(x.rank) if dim not in self.by_dim]
        self.order = [*self.by_dim, *self.others]
        first, count = self.order[0], len(self.by_dim)
        self.place = first if self.order[count - 1] == first + count - 1 else 0
        """Where the result has the indices' dimensions: in their place if they are neighbours, else in front."""

    def stacked(self) -> Value:
        g, indices = self._graph, list(self.by_dim.values())
        if len(indices) > 1:
            shape = g.Shape(reduce(Value.__add__, indices))
            indices = [g.Expand(index, shape) for index in indices]
        columns = [g.Unsqueeze(index, [-1]) for index in indices]
        return g.Concat(*columns, axis=-1) if len(columns) > 1 else columns[0]

    def result_order(self) -> list[int]:
        """From the indices' dimensions in front to eager's result."""
        rank, after = self.rank, self.rank + self.place
        return [*range(rank, after), *range(rank), *range(after, rank + len(self.others))]


def _inverse(order: list[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def _has_scalar_mask(indices: list[Value | None]) -> bool:
    return any(index is not None and index.dtype in MASK_DTYPES and not index.rank for index in indices)


@translates("index.Tensor _unsafe_index.Tensor")
def _index(g: GraphBuilder, x: Value, indices: list[Value | None]) -> Any:
    if _has_scalar_mask(indices):
        return NotImplemented
    found = _Indices(g, x, indices)
    if len(found.by_dim) == 1:
        return g.Gather(x, found.by_dim[found.place], axis=found.place)
    return g.permute(g.GatherND(g.permute(x, found.order), found.stacked()), found.result_order())


@translates("index_put _unsafe_index_put")
def _index_put(g: GraphBuilder, x: Value, indices: list[Value | None], values: Value, adds: bool) -> Any:
    values, mask = g.cast(values, x.dtype), indices[-1]
    is_one_mask = mask is not None and mask.dtype == "bool" and all(index is None for index in indices[:-1])
    if mask is not None and is_one_mask and set(values.shape) <= {1}:
        value, trailing = g.reshape(values, []), x.rank - len(indices) + 1 - mask.rank
        mask = g.Unsqueeze(mask, list(range(-trailing, 0))) if trailing else mask
        return g.Where(mask, x + value if adds else value, x)
    if _has_scalar_mask(indices):
        return NotImplemented
    found, sizes = _Indices(g, x, indices), g.sizes(x)
    positions, rest = found.stacked(), [sizes[dim] for dim in found.others]
    if (extra := values.rank - found.rank - len(rest)) > 0:
        values = g.Squeeze(values, list(range(extra)))
    shape = g.Concat(g.vector(rest[: found.place]), g.Shape(positions, end=-1), rest[found.place :], axis=0)
    values = g.permute(g.Expand(values, shape), _inverse(found.result_order()))
    x = g.permute(x, found.order)
    if not adds:
        return g.permute(g.ScatterND(x, positions, values), _inverse(found.order))
    # ONNX Runtime's ScatterND adds from several threads at once, and so loses terms with equal indices.
    indexed = [sizes[dim] for dim in found.by_dim]
    rows = g.GatherND(g.reshape(g.arange(prod(indexed)), indexed), positions)
    values = g.reshape(values, [g.Size(rows), prod(rest)])
    rows = g.Expand(g.reshape(rows, [-1, 1]), g.Shape(values))
    total = _reduce_into(g, g.reshape(x, [prod(indexed), prod(rest)]), 0, rows, values, "add")
    return g.permute(g.reshape(total, [*indexed, *rest]), _inverse(found.order))


def _reduce_into(g: GraphBuilder, x: Value, dim: int, index: Value, source: Value, how: str) -> Value:
    wide = g.cast(x, "int64") if x.dtype == "bool" else g.precise(x)
    return g.cast(g.ScatterElements(wide, index, source, axis=dim, reduction=how), x.dtype)


def _fitted(g: GraphBuilder, source: Any, index: Value) -> Value:
    """torch reads only as much of the source as the index covers."""
    if type(source) is not Value or source.number is not None:
        return g.full(g.sizes(index), source, g.dtype)
    return source if source.shape == index.shape else g.Slice(source, [0] * index.rank, g.sizes(index))


@translates("scatter.src scatter.value scatter.reduce scatter.value_reduce", True)
def _scatter(g: GraphBuilder, x: Value, dim: int, index: Value, source: Any, how: str | None = None) -> Value:
    if 0 in index.shape:
        return x
    source, index = _fitted(g, source, index), _from_the_start(g, index)
    if how is None:
        return g.ScatterElements(x, index, source, axis=dim)
    return _reduce_into(g, x, dim, index, source, how.removesuffix("tiply"))


translates("scatter_add", True)(lambda g, *args: _scatter(g, *args, how="add"))


@translates("scatter_reduce.two", True)
def _scatter_reduce(
    g: GraphBuilder, x: Value, dim: int, index: Value, source: Value, how: str, includes_self: bool
) -> Value:
    if 0 in index.shape:
        return x
    return _combine(g, x, dim, _from_the_start(g, index), _fitted(g, source, index), how, includes_self)


@translates("index_reduce", True)
def _index_reduce(g: GraphBuilder, x: Value, dim: int, index: Value, source: Value, *options: Any) -> Value:
    column = g.reshape(_from_the_start(g, index), [-1, *[1] * (x.rank - 1 - dim % x.rank)])
    return _combine(g, x, dim, g.Expand(column, g.Shape(source)), source, *options)


@translates("_embedding_bag")
def _embedding_bag(g: GraphBuilder, table: Value, index: Value, offsets: Value, *options: Any) -> Any:
    """What belongs to no bag goes into a further one, which is dropped."""
    _, mode, _, scales, has_last_offset, padding = options
    if any(map(g.is_used, (1, 2, 3))):
        return NotImplemented
    count, index = g.size(offsets, 0) - int(has_last_offset), g.cast(index, "int64")
    rows = g.Gather(table, _from_the_start(g, index))
    rows = rows if scales is None else rows * g.Unsqueeze(scales, [1])
    zeros, ones = g.Expand(g.tensor(0), g.Shape(index) + 1), g.Expand(g.tensor(1), g.Shape(offsets))
    bags = g.slice(g.CumSum(_reduce_into(g, zeros, 0, offsets, ones, "add"), 0), 0, 0, -1) - 1
    bags = g.Expand(g.Unsqueeze(g.Where(g.Equal(index, padding), count, bags), [1]), g.Shape(rows))
    empty = g.full([count + 1, g.size(table, 1)], 0, table.dtype)
    pooled = _combine(g, empty, 0, bags, rows, ("sum", "mean", "amax")[mode], mode == 0)
    return [g.slice(pooled, 0, 0, count), None, None, None]


def _combine(
    g: GraphBuilder, x: Value, dim: int, index: Value, source: Value, how: str, includes_self: bool
) -> Value:
    def counts(start: Value, flags: Value) -> Value:
        return _reduce_into(g, g.cast(start, "int64"), dim, index, flags, "add")

    reduction = {"sum": "add", "mean": "add", "prod": "mul", "amax": "max", "amin": "min"}[how]
    start = x
    if not includes_self:
        neutral = g.full(g.Shape(index), _neutral(reduction, x.dtype), x.dtype)
        start = g.ScatterElements(x, index, neutral, axis=dim)
    result = _reduce_into(g, start, dim, index, source, reduction)
    if how == "mean":
        count = g.Max(
            counts(g.full(g.Shape(x), int(includes_self), "int64"), g.full(g.Shape(index), 1, "int64")), 1
        )
        return result / count if x.is_float else result // g.cast(count, x.dtype)
    if how in ("amax", "amin") and x.is_float:
        return g.Where(counts(g.IsNaN(start), g.IsNaN(source)) > 0, nan, result)
    return result


def _neutral(reduction: str, dtype: str) -> Any:
    if reduction in ("add", "mul"):
        return int(reduction == "mul")
    if dtype == "bool" or "float" in dtype:
        return reduction == "min" if dtype == "bool" else inf if reduction == "min" else -inf
    limits = torch.iinfo(TORCH_DTYPES[dtype])
    return limits.max if reduction == "min" else limits.min


@translates("slice_scatter")
def _slice_scatter(
    g: GraphBuilder, x: Value, source: Value, dim: int, start: Any, end: Any, step: Any
) -> Any:
    start = 0 if start is None else start
    if step != 1:
        positions = g.slice(g.arange(g.size(x, dim)), 0, start, LAST if end is None else end, step)
        return _index_put(
            g, x, [*[None] * (dim % x.rank), shaped(positions, [source.shape[dim]])], source, False
        )
    source = g.cast(source, x.dtype)
    if source.shape == x.shape:
        return source
    if source.rank != x.rank or any(
        source.shape[d] != x.shape[d] for d in range(x.rank) if d != dim % x.rank
    ):
        source = g.Expand(source, g.Shape(g.slice(x, dim, start, LAST if end is None else end)))
        after = g.slice(g.slice(x, dim, start), dim, g.Gather(g.Shape(source), g.tensor(dim)))
    else:
        after = g.slice(g.slice(x, dim, start), dim, g.size(source, dim))
    return g.Concat(g.slice(x, dim, 0, start), source, after, axis=dim)


@translates("select_scatter")
def _select_scatter(g: GraphBuilder, x: Value, source: Value, dim: int, index: Any) -> Value:
    sizes = g.sizes(x)
    sizes[dim] = 1
    row = g.Expand(g.Unsqueeze(g.cast(source, x.dtype), [dim % x.rank - x.rank]), sizes)
    return g.ScatterElements(x, g.full(sizes, index, "int64"), row, axis=dim)
