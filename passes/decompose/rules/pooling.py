"""Adaptive pooling, the gradients of pooling, and sampling grids."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from .resizing import Taps, scatter_taps
from .table import aten, holds, is_static, positions, rule, torchs_rule, widened


def _windows(size: Any, count: Any, like: torch.Tensor) -> torch.Tensor:
    """The positions in each window. A shorter one repeats its last."""
    starts = positions(count, like).unsqueeze(1) * size
    width = (size + 2 * count - 2) // count
    return (starts // count + positions(width, like)).minimum((starts + (size - 1)) // count)


@rule("adaptive_max_pool2d", "adaptive_max_pool3d")
def _adaptive_max_pool(x: torch.Tensor, counts: Sequence[int]) -> Any:
    """torch's rule declines uneven windows. The kernel finds the last NaN, or else the first maximum."""
    rank = len(counts)
    batch, sizes = x.shape[:-rank], x.shape[-rank:]
    if any(holds(count == 0) for count in counts):
        return x.new_empty([*batch, *counts]), x.new_empty([*batch, *counts], dtype=torch.int64)
    if is_static(*sizes, *counts) and all(size % count == 0 for size, count in zip(sizes, counts)):
        return getattr(aten, f"max_pool{rank}d_with_indices")(
            x, [n // count for n, count in zip(sizes, counts)]
        )
    places = x.new_zeros((), dtype=torch.int64)
    for dim, (size, count) in enumerate(zip(sizes, counts)):
        windows, shape = _windows(size, count, x), [1] * (2 * rank)
        shape[dim], shape[rank + dim] = windows.shape
        places = places * size + windows.view(shape)
    places = places.flatten(rank)
    windows = x.flatten(-rank)[..., places]
    values = windows.amax(-1)
    first = torch.where(windows == values.unsqueeze(-1), places, math.prod(sizes)).amin(-1)
    return values, torch.where(values.isnan(), (places * windows.isnan()).amax(-1), first)


@rule("adaptive_avg_pool2d", "adaptive_avg_pool3d")
def _adaptive_avg_pool(x: torch.Tensor, counts: Sequence[Any]) -> Any:
    """The composites branch on a count being 1."""
    if all(holds(count == 1) for count in counts):
        return x.mean(list(range(-len(counts), 0)), keepdim=True)
    return getattr(aten, f"_adaptive_avg_pool{len(counts)}d")(x, counts)


def _max_pool_backward(rank: int, gradient: torch.Tensor, x: torch.Tensor, *rest: Any) -> Any:
    """The indices come last."""
    zeros = torch.zeros_like(x).flatten(-rank)
    return zeros.scatter_add(-1, rest[-1].flatten(-rank), gradient.flatten(-rank)).view(x.shape)


rule("adaptive_max_pool2d_backward", "fractional_max_pool2d_backward")(partial(_max_pool_backward, 2))
rule("adaptive_max_pool3d_backward", "fractional_max_pool3d_backward", "max_pool3d_with_indices_backward")(
    partial(_max_pool_backward, 3)
)


def _spread(
    gradient: torch.Tensor, dim: int, size: Any, start: Any, end: Any, width: Any, divisor: Any
) -> Any:
    """Shares each element out among the places from its `start` to its `end`, which are columns."""
    places = start + positions(width, gradient)
    weights = divisor.to(gradient.dtype).reciprocal()
    return scatter_taps(
        gradient, dim, size, Taps(places.clamp(0, size - 1), weights, (places >= 0) & (places < end))
    )


def _adaptive_avg_pool_backward(rank: int, gradient: torch.Tensor, x: torch.Tensor) -> Any:
    wide = widened(gradient)
    for dim in range(x.dim() - rank, x.dim()):
        size, count = x.shape[dim], gradient.shape[dim]
        steps = positions(count, x).unsqueeze(1) * size
        start, end = steps // count, (steps + (size + count - 1)) // count
        wide = _spread(wide, dim, size, start, end, (size + 2 * count - 2) // count, end - start)
    return wide.to(x.dtype)


def _avg_pool_backward(
    rank: int, gradient: torch.Tensor, x: torch.Tensor, kernel: Any, stride: Any, padding: Any, *rest: Any
) -> Any:
    _, counts_padding, divisor = rest
    wide = widened(gradient) / (divisor or 1)
    settings = ([*values] * rank for values in (kernel, stride or kernel, padding))
    for dim, width, step, pad in zip(range(x.dim() - rank, x.dim()), *settings):
        size = x.shape[dim]
        start = positions(gradient.shape[dim], x).unsqueeze(1) * step - pad
        end = (start + width).clamp(max=size)
        count = (start + width).clamp(max=size + pad) - start if counts_padding else end - start.clamp(min=0)
        wide = _spread(wide, dim, size, start, end, width, torch.ones_like(count) if divisor else count)
    return wide.to(x.dtype)


for _rank in (2, 3):
    rule(f"_adaptive_avg_pool{_rank}d_backward")(partial(_adaptive_avg_pool_backward, _rank))
    rule(f"avg_pool{_rank}d_backward")(partial(_avg_pool_backward, _rank))


@rule("affine_grid_generator")
def affine_grid(theta: torch.Tensor, size: Any, align_corners: bool) -> Any:
    """torch's rule branches on each size being 1."""
    if is_static(*size[2:]):
        return torchs_rule(aten.affine_grid_generator.default)(theta, size, align_corners)
    wide, axes = widened(theta), []
    for count in size[2:]:
        steps = torch.arange(count, dtype=wide.dtype, device=theta.device) * 2 - (count - 1)
        axes.append(steps / (torch.sym_max(count - 1, 1) if align_corners else count))
    axes = torch.meshgrid(axes, indexing="ij")
    points = torch.stack([*reversed(axes), torch.ones_like(axes[0])], -1)
    return (points.flatten(0, -2) @ wide.mT).unflatten(1, size[2:]).to(theta.dtype)
