"""Scans, sorting, searching and counting, for which Core ATen has only `cumsum`, `sort` and `scatter_add`."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.nn.functional import pad

from .table import (
    aten,
    count_into,
    doublings,
    fallback,
    holds,
    is_static,
    positions,
    require,
    rule,
    torchs_rule,
)

Tensors = list[torch.Tensor]


def _scan(combine: Callable[[Tensors, Tensors], Tensors], tensors: Tensors, dim: int) -> Tensors:
    """After the round with distance d, each element sums up the 2d elements that end with it."""
    shape = tensors[0].shape
    if not shape:
        return tensors
    places = positions(shape[dim], tensors[0])
    for distance in doublings(shape[dim]):
        sources = (places - distance).clamp(min=0)
        is_reached = (places >= distance).view(shape[dim], *[1] * (len(shape) - 1 - dim % len(shape)))
        combined = combine([x.index_select(dim, sources) for x in tensors], tensors)
        tensors = [torch.where(is_reached, new, old) for new, old in zip(combined, tensors)]
    return tensors


@rule("cumprod")
def _cumprod(x: torch.Tensor, dim: int, *, dtype: Any = None) -> Any:
    """The CPU kernel also multiplies in float64. In a float64 result, a partial product might overflow."""
    x = x.to(dtype or (x.dtype if x.is_floating_point() or x.is_complex() else torch.int64))
    if x.is_complex() or x.dtype == torch.float64:
        return NotImplemented
    if not x.is_floating_point():
        return _scan(lambda earlier, later: [earlier[0] * later[0]], [x], dim)[0]
    # A zero stays one, however large the product of the elements after it.
    limit, is_finite = torch.finfo(torch.float64).max, (~x.isfinite()).cumsum(dim) == 0

    def multiply(earlier: Tensors, later: Tensors) -> Tensors:
        product = earlier[0] * later[0]
        return [torch.where(is_finite, product.clamp(-limit, limit), product)]

    return _scan(multiply, [x.double()], dim)[0].to(x.dtype)


@fallback("logcumsumexp")
def _log_running_sum(x: torch.Tensor, dim: int) -> torch.Tensor:
    return _scan(lambda earlier, later: [torch.logaddexp(*earlier, *later)], [x.double()], dim)[0].to(x.dtype)


def _running_extreme(replaces: Any, x: torch.Tensor, dim: int) -> Any:
    """Of equal elements the last wins, and a NaN beats any number."""

    def pick(earlier: Tensors, later: Tensors) -> Tensors:
        wins = replaces(later[0], earlier[0])
        wins = wins | later[0].isnan() if x.is_floating_point() else wins
        return [torch.where(wins, new, old) for new, old in zip(later, earlier)]

    return _scan(pick, [x, torch.ones_like(x, dtype=torch.int64).cumsum(dim) - 1], dim)


rule("cummax")(partial(_running_extreme, torch.ge))
rule("cummin")(partial(_running_extreme, torch.le))


@rule("logsumexp")
def _logsumexp(x: torch.Tensor, dims: list[int], keepdim: bool = False) -> Any:
    """torch's rule takes a maximum, which fails if a dynamic size turns out to be 0."""
    x = x if x.is_floating_point() or x.is_complex() else x.to(torch.get_default_dtype())
    for dim in dims if x.dim() else ():
        if not is_static(x.shape[dim]) and not holds(x.shape[dim] > 0):
            x = pad(x, [0, 0] * (x.dim() - 1 - dim % x.dim()) + [0, 1], value=-math.inf)
    return torchs_rule(aten.logsumexp.default)(x, dims, keepdim)


def _starts_run(x: torch.Tensor, merges_nans: bool = False) -> torch.Tensor:
    """Along the last dimension, whether each element differs from the one before it."""
    places = positions(x.shape[-1], x)
    before = x.index_select(-1, (places - 1).clamp(min=0))
    differs = (x != before) & ~(x.isnan() & before.isnan()) if merges_nans else x != before
    return differs | (places == 0)


@rule("sort.stable")
def _sort(x: torch.Tensor, *, stable: bool | None, dim: int = -1, descending: bool = False) -> Any:
    """Core ATen's sort need not be stable, so a second one orders the indices of equal elements."""
    if not stable or x.dim() == 0:
        return aten.sort.default(x, dim, descending)
    x = x.transpose(dim, -1)
    values, indices = aten.sort.default(x, -1, descending)
    runs = _starts_run(values, merges_nans=x.is_floating_point()).cumsum(-1)
    indices = indices.gather(-1, aten.sort.default(runs * x.shape[-1] + indices)[1])
    return x.gather(-1, indices).transpose(dim, -1), indices.transpose(dim, -1)


@rule("searchsorted.Tensor", "searchsorted.Scalar")
def _searchsorted(
    sequence: torch.Tensor,
    values: Any,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Any = None,
) -> Any:
    """The kernel's own binary search, which gives the same even for a sequence that is not sorted."""
    dtype = torch.result_type(sequence, values)
    if not isinstance(values, torch.Tensor):
        values = sequence.new_full((), values, dtype=dtype)
    sequence = sequence if sorter is None else sequence.gather(-1, sorter)
    size, padded = sequence.shape[-1], pad(sequence.to(dtype), (0, 1))
    wanted = (values.reshape(-1) if sequence.dim() == 1 else values).to(dtype)
    low, high = (torch.full_like(wanted, end, dtype=torch.int64) for end in (0, size))
    for _ in doublings(size + 1):
        middle = (low + high) // 2
        found = padded.gather(-1, middle)
        is_below = (found > wanted if right or side == "right" else found >= wanted) | (low == high)
        low, high = torch.where(is_below, low, middle + 1), torch.where(is_below, middle, high)
    return low.reshape(values.shape).to(torch.int32 if out_int32 else torch.int64)


@rule("bucketize.Tensor", "bucketize.Scalar")
def _bucketize(values: Any, boundaries: torch.Tensor, **options: Any) -> Any:
    return _searchsorted(boundaries, values, **options)


@rule("histc")
def _histc(x: torch.Tensor, bins: int = 100, low: Any = 0, high: Any = 0) -> Any:
    if x.dtype in (torch.float16, torch.bfloat16) or not (holds(low != high) or holds(low == high)):
        return NotImplemented
    x = x.reshape(-1)
    wide = x if x.is_floating_point() else x.long()
    if holds(low != high):
        low, high = wide.new_full((), low), wide.new_full((), high)
    elif bins == 1:
        return x.new_full([1], x.shape[0])
    elif holds(x.shape[0] > 0):
        low, high = wide.amin(), wide.amax()
        require((high - low).isfinite(), "histc: the range of the values is not finite")
        low, high = torch.where(low == high, low - 1, low), torch.where(low == high, high + 1, high)
    else:
        return NotImplemented
    is_inside = (wide >= low) & (wide <= high)
    places = torch.div(
        (wide - low) * bins, high - low, rounding_mode="trunc" if not x.is_floating_point() else None
    )
    places = torch.where(is_inside, places, 0).long().clamp(max=bins - 1)
    return count_into(places, bins, is_inside.long()).to(x.dtype)


@rule("bincount")
def _bincount(x: torch.Tensor, weights: Any = None, minlength: Any = 0) -> Any:
    size = pad(x.long() + 1, (0, 1)).amax().clamp(min=minlength).item()
    torch._check(size >= 0)
    if weights is not None and weights.dtype != torch.float32:
        weights = weights.double()
    return count_into(x.long(), size, weights)


@rule("repeat_interleave.Tensor")
def _repeat_interleave(repeats: torch.Tensor, *, output_size: Any = None) -> Any:
    require(repeats >= 0, "repeat_interleave: repeats can not be negative")
    if output_size is None:
        output_size = repeats.sum().item()
        torch._check(output_size >= 0)
    else:
        require(repeats.sum() == output_size, "repeat_interleave: output_size is not the sum of the repeats")
    return count_into(repeats.cumsum(0), output_size + 1)[:-1].cumsum(0).to(repeats.dtype)


@rule("unique_consecutive")
def _unique_consecutive(x: torch.Tensor, inverse: bool = False, counts: bool = False, dim: Any = None) -> Any:
    if dim is not None:
        return NotImplemented
    flat, nothing = x.reshape(-1), x.new_zeros([0], dtype=torch.int64)
    is_first = _starts_run(flat)
    values, runs = flat[is_first], is_first.cumsum(0) - 1
    return (
        values,
        runs.view(x.shape) if inverse else nothing,
        count_into(runs, values.shape[0]) if counts else nothing,
    )


@rule("_unique2")
def _unique(x: torch.Tensor, is_sorted: bool = True, inverse: bool = False, counts: bool = False) -> Any:
    """The kernel calls the same `sort`, which orders NaNs and zeros as it likes."""
    ordered, indices = x.reshape(-1).sort()
    values, runs, lengths = _unique_consecutive(ordered, inverse, counts)
    return values, runs.scatter(0, indices, runs).view(x.shape) if inverse else runs, lengths


def _ranked(x: torch.Tensor, dim: int, keeps: bool, choose: Callable[[torch.Tensor], torch.Tensor]) -> Any:
    """The element of each sorted row, in which NaNs come last, that `choose` gives the place of."""
    values, indices = x.sort(stable=True, dim=dim)
    place = choose(values.isnan().logical_not())
    found = values.gather(dim, place), indices.gather(dim, place)
    return found if keeps or not x.dim() else tuple(tensor.squeeze(dim) for tensor in found)


@fallback("median.dim")
def _median(x: torch.Tensor, dim: int, keeps: bool = False) -> Any:
    def middle(is_number: torch.Tensor) -> torch.Tensor:
        count = is_number.sum(dim, keepdim=True)
        return torch.where(is_number.all(dim, keepdim=True), (count - 1) // 2, count)

    return _ranked(x, dim, keeps, middle)


@fallback("nanmedian.dim")
def _median_of_numbers(x: torch.Tensor, dim: int, keeps: bool = False) -> Any:
    return _ranked(x, dim, keeps, lambda is_number: (is_number.sum(dim, keepdim=True) - 1).clamp(min=0) // 2)


@fallback("kthvalue")
def _kth_value(x: torch.Tensor, k: Any, dim: int = -1, keeps: bool = False) -> Any:
    return _ranked(x, dim, keeps, lambda is_number: is_number.sum(dim, keepdim=True) * 0 + (k - 1))


fallback("median")(lambda x: _median(x.reshape(-1), 0)[0] if x.numel() != 0 else NotImplemented)
fallback("nanmedian")(lambda x: _median_of_numbers(x.reshape(-1), 0)[0] if x.numel() != 0 else NotImplemented)
