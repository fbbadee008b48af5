"""Selecting, moving and scattering elements."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch

from ..shortcuts import OpCall
from .table import aten, broadcast, holds, is_static, positions, require, rule, torchs_rule


@rule("masked_select")
def _masked_select(x: torch.Tensor, mask: torch.Tensor) -> Any:
    x, mask = torch.broadcast_tensors(x, mask)
    return aten.index.Tensor(x.flatten(), [mask.flatten()])


@rule("take")
def _take(x: torch.Tensor, index: torch.Tensor) -> Any:
    """torch's rule reads an index without dimensions into Python."""
    return aten.index.Tensor(x.reshape(-1), [index.reshape(-1)]).view(index.shape)


@rule("put")
def _put(x: torch.Tensor, index: torch.Tensor, source: torch.Tensor, accumulate: bool = False) -> Any:
    return x.reshape(-1).index_put((index.reshape(-1),), source.reshape(-1), accumulate).view(x.shape)


@rule("diagonal_scatter")
def _diagonal_scatter(
    x: torch.Tensor, source: torch.Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1
) -> Any:
    steps = positions(source.shape[-1], x)
    places = [steps + max(-offset, 0), steps + max(offset, 0)]
    moved = aten.index_put(x.movedim((dim1, dim2), (0, 1)), places, source.movedim(-1, 0).to(x.dtype))
    return moved.movedim((0, 1), (dim1, dim2))


def scatter_into_dense(
    x: torch.Tensor, source: torch.Tensor, order: Any, sizes: Any, strides: Any, offset: Any
) -> Any:
    """`as_strided_scatter`, for a tensor that fills its storage with its dimensions in this order."""
    places = x.new_full((), offset or 0, dtype=torch.int64)
    for size, stride in zip(sizes, strides):
        places = places.unsqueeze(-1) + positions(size, x) * stride
    ordered = x.permute(order)
    written = ordered.reshape(-1).index_put((places.reshape(-1),), source.reshape(-1).to(x.dtype))
    return written.view(ordered.shape).permute([order.index(dim) for dim in range(x.dim())])


def _triangle_indices(name: str, rows: Any, columns: Any, offset: Any = 0, **options: Any) -> Any:
    """torch's rules branch on the sizes."""
    if is_static(rows, columns, offset):
        return torchs_rule(getattr(aten, f"{name}_indices").default)(rows, columns, offset, **options)
    is_inside = getattr(aten, name)(torch.ones(rows, columns, device=options.get("device")), offset)
    return is_inside.nonzero().T.to(options.get("dtype") or torch.int64)


rule("tril_indices")(partial(_triangle_indices, "tril"))
rule("triu_indices")(partial(_triangle_indices, "triu"))


@rule("isin.Tensor_Tensor")
def _isin(
    x: torch.Tensor, choices: torch.Tensor, *, assume_unique: bool = False, invert: bool = False
) -> Any:
    """torch's rule chooses its method by the sizes."""
    if is_static(*x.shape, *choices.shape) and choices.numel() < 10 * x.numel() ** 0.145:
        return torchs_rule(aten.isin.Tensor_Tensor)(x, choices, invert=invert)
    dtype = torch.result_type(x, choices)
    x, choices = x.to(dtype), choices.to(dtype).reshape(-1)
    if x.is_floating_point():  # A NaN equals nothing, and would mislead the search.
        count, choices = (~choices.isnan()).sum(), choices.nan_to_num(torch.inf, torch.inf, -torch.inf)
    else:
        count = choices.shape[0]
    ordered = choices.sort()[0]
    places = torch.searchsorted(ordered, x)
    nearest = torch.nn.functional.pad(ordered, (0, 1)).gather(0, places.reshape(-1)).view(x.shape)
    is_found = (nearest == x) & (places < count)
    return ~is_found if invert else is_found


@rule("roll")
def _roll(x: torch.Tensor, shifts: Any, dims: Any = ()) -> Any:
    """torch's rule divides by a size, which a dynamic one of 0 does not survive."""
    if not dims:
        return _roll(x.flatten(), shifts, [0]).view(x.shape)
    for shift, dim in zip(shifts, dims, strict=True):
        x = x.index_select(dim, (positions(x.shape[dim], x) - shift) % torch.sym_max(x.shape[dim], 1))
    return x


@rule("_pad_circular")
def _pad_circular(x: torch.Tensor, amounts: Any) -> Any:
    """The composite writes slices, and branches on their sizes."""
    for dim, before, after in zip(range(x.dim() - 1, -1, -1), amounts[::2], amounts[1::2]):
        if not holds(before >= 0) or not holds(after >= 0):
            x = aten.slice.Tensor(x, dim, torch.sym_max(-before, 0), x.shape[dim] + torch.sym_min(after, 0))
            before, after = torch.sym_max(before, 0), torch.sym_max(after, 0)
        x = x.index_select(
            dim, (positions(x.shape[dim] + before + after, x) - before) % torch.sym_max(x.shape[dim], 1)
        )
    return x


@rule("split.Tensor", "unsafe_split.Tensor")
def _split(x: torch.Tensor, size: Any, dim: int = 0, *, call: OpCall) -> Any:
    whole = len(call.result_types) - 1
    return x.split_with_sizes([size] * whole + [x.shape[dim] - size * whole], dim)


@rule("chunk", "unsafe_chunk")
def _chunk(x: torch.Tensor, chunks: int, dim: int = 0, *, call: OpCall) -> Any:
    return _split(x, (x.shape[dim] + chunks - 1) // chunks, dim, call=call)


@rule("squeeze")
def _squeeze(x: torch.Tensor) -> Any:
    """The program's types say that no dynamic size goes."""
    return aten.squeeze.dims(x, [dim for dim, size in enumerate(x.shape) if holds(size == 1)])


@rule("sum_to_size")
def _sum_to_size(x: torch.Tensor, sizes: Any) -> Any:
    extra = x.dim() - len(sizes)
    dims = [dim for dim, size in enumerate(sizes, extra) if not holds(size == x.shape[dim])]
    if not all(holds(sizes[dim - extra] == 1) for dim in dims):
        return NotImplemented
    return x.sum([*range(extra), *dims], keepdim=True).view(sizes) if extra or dims else x


@rule("take_along_dim")
def take_along_dim(input: torch.Tensor, indices: torch.Tensor, dim: int | None = None) -> Any:
    if dim is None:
        return input.reshape(-1).gather(0, indices.reshape(-1))
    x, indices = input.movedim(dim, -1), indices.movedim(dim, -1)
    batch = broadcast(x.shape[:-1], indices.shape[:-1])
    indices = indices % torch.sym_max(x.shape[-1], 1)
    return x.expand(*batch, -1).gather(-1, indices.expand(*batch, -1)).movedim(-1, dim)


@rule("diff")
def _diff(x: torch.Tensor, order: int = 1, dim: int = -1, before: Any = None, after: Any = None) -> Any:
    if order and (before is not None or after is not None):
        x = torch.cat([part for part in (before, x, after) if part is not None], dim)
    for _ in range(order):
        later, earlier = aten.slice.Tensor(x, dim, 1), aten.slice.Tensor(x, dim, 0, -1)
        x = later ^ earlier if x.dtype == torch.bool else later - earlier
    return x


@rule("_unsafe_masked_index")
def _masked_index(x: torch.Tensor, *rest: Any) -> Any:
    return torchs_rule(aten._unsafe_masked_index.default)(x, *rest) if is_static(*x.shape) else NotImplemented


@rule("tensor_split.sections")
def _tensor_split(x: torch.Tensor, count: int, dim: int = 0) -> Any:
    return x.split_with_sizes([(x.shape[dim] + count - 1 - index) // count for index in range(count)], dim)


rule("_embedding_bag_forward_only")(lambda *args: aten._embedding_bag(*args))


@rule("embedding_bag", "embedding_bag.padding_idx")
def _embedding_bag_composite(*args: Any) -> Any:
    """Core's op, where the composite would pick a variant that skips what only gradients need."""
    if len(args) == 9:
        rows = args[0].shape[0]
        args = (*args[:8], -1 if args[8] is None else args[8] + rows if args[8] < 0 else args[8])
    return aten._embedding_bag(*args)


@rule("embedding_renorm")
def _embedding_renorm(table: torch.Tensor, indices: torch.Tensor, limit: float, order: float) -> Any:
    rows = table[indices.flatten()]
    norms = torch.linalg.vector_norm(rows, order, 1, keepdim=True)
    return table.index_put(
        [indices.flatten()], torch.where(norms > limit, rows * (limit / (norms + 1e-7)), rows)
    )


@rule("one_hot")
def _one_hot(x: torch.Tensor, count: Any = -1) -> Any:
    if holds(count == -1):
        count = x.amax().item() + 1
        torch._check(count >= 0)
    require((x >= 0) & (x < count), "one_hot: a class is negative, or not below num_classes")
    return (x.unsqueeze(-1) == positions(count, x)).long()
