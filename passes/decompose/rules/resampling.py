"""Resizing and adaptive max pooling, one dimension after another, as eager's CPU kernels compute them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from .table import aten, holds, is_static, positions, rule, torchs_rule, widened


def _source_step(before: Any, after: Any, align_corners: bool, scale: float | None) -> Any:
    if align_corners:
        return (before - 1) / torch.sym_max(after - 1, 1)
    if scale is None or scale <= 0:
        return before / after
    if not 1 < scale < 2:
        return 1 / scale
    # The kernel ignores a scale that is too small to change the size.
    return 1 + (1 / scale - 1) * torch.sym_min(after - before, 1)


def _resized_along(
    x: torch.Tensor, dim: int, size: Any, align_corners: bool, scale: float | None
) -> torch.Tensor:
    before = x.shape[dim]
    if type(before) is type(size) is int and before == size:
        return x + x * 0  # The kernel's second weight is 0, which still turns an infinity into NaN.
    step = _source_step(before, size, align_corners, scale)
    places = torch.arange(size, dtype=x.dtype, device=x.device)
    places = places * step if align_corners else ((places + 0.5) * step - 0.5).clamp(min=0)
    lower = places.long()
    upper = (lower + 1).clamp(max=before - 1)
    share = (places - lower).view(-1, *[1] * (x.dim() - 1 - dim))
    return x.index_select(dim, lower) * (1 - share) + x.index_select(dim, upper) * share


@rule("upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d")
def _resize(x: torch.Tensor, sizes: Sequence[Any], align_corners: bool, *scales: float | None) -> Any:
    """torch's rule subtracts neighbours, which gives NaN beside an infinity."""
    if not x.is_floating_point():
        return NotImplemented
    wide = widened(x)
    for index in reversed(range(len(sizes))):
        scale = scales[index] if index < len(scales) else None
        wide = _resized_along(wide, 2 + index, sizes[index], align_corners, scale)
    return wide.to(x.dtype)


def _scaled(resize: Any, x: torch.Tensor, sizes: Any, *rest: Any) -> Any:
    """For the overloads that take either sizes or, last, scales."""
    *options, scales = rest
    if sizes is None:
        sizes = [
            size * int(scale) if holds(scale == torch.sym_int(scale)) else torch.sym_int(size * scale)
            for size, scale in zip(x.shape[2:], scales, strict=True)
        ]
    return resize(x, sizes, *options, *(scales or ()))


def _triangle(distance: torch.Tensor) -> torch.Tensor:
    return (1 - distance).clamp(min=0)


def _cubic(distance: torch.Tensor) -> torch.Tensor:
    near, far = (
        (1.5 * distance - 2.5) * distance * distance + 1,
        ((distance - 5) * distance + 8) * distance - 4,
    )
    return torch.where(distance < 1, near, torch.where(distance < 2, far * -0.5, 0))


def _resize_smoothly(
    weigh: Any, reach: int, x: torch.Tensor, sizes: Any, align_corners: bool, *scales: Any
) -> Any:
    """With antialiasing: the filter widens by the factor by which the image shrinks."""
    if not x.is_floating_point():
        return NotImplemented
    wide = widened(x)
    for dim, scale in ((3, (*scales, None, None)[1]), (2, (*scales, None)[0])):
        before, after = x.shape[dim], sizes[dim - 2]
        if holds(before == after):
            continue
        if align_corners:
            step = (before - 1) * torch.sym_min(after - 1, 1) / torch.sym_max(after - 1, 1)
        else:
            step = before / after if scale is None else 1 / scale
        stretch = torch.sym_max(step, 1.0)
        centres = ((torch.arange(after, dtype=wide.dtype, device=x.device) + 0.5) * step).unsqueeze(1)
        first, end = (
            (centres - reach * stretch + 0.5).long().clamp(min=0),
            (centres + reach * stretch + 0.5).long(),
        )
        places = first + positions(2 * math.ceil(reach * stretch) + 1, x)
        is_used = places < end.clamp(max=before)
        weights = weigh(((places - centres + 0.5) / stretch).abs()) * is_used
        total = weights.sum(1, keepdim=True)
        weights = weights / torch.where(total == 0, 1, total)
        if not holds(before != after):  # The kernel skips a dimension whose size stays.
            is_same = torch.full((), before - after, device=x.device) == 0
            places = torch.where(is_same, positions(after, x).unsqueeze(1), places)
            is_used = torch.where(is_same, positions(places.shape[1], x) == 0, is_used)
            weights = torch.where(is_same, 1, weights)
        windows = wide.transpose(dim, -1)[..., places.clamp(max=before - 1)]
        wide = torch.where(is_used, windows * weights, 0).sum(-1).transpose(dim, -1)
    return wide.to(x.dtype)


def _nearest_sources(before: int, after: int, scale: float | None, is_fused: bool) -> Any:
    step = np.float32(1 / scale) if scale else np.float32(before) / np.float32(after)
    centres = np.arange(after, dtype=np.float32) + np.float32(0.5)
    if is_fused:
        return np.floor((centres.astype(np.float64) * step - 0.5).astype(np.float32) + np.float32(0.5))
    return np.floor(centres * step)


def _resize_to_nearest(x: torch.Tensor, sizes: Any, *scales: Any) -> Any:
    """Where a point lies halfway between two, rounding decides, and eager's kernels do not all round alike."""
    for dim, after, scale in zip(range(2, x.dim()), sizes, (*scales, None, None, None)):
        before = x.shape[dim]
        if holds(before == after):
            continue
        if is_static(before, after):
            agree = np.array_equal(
                *(_nearest_sources(before, after, scale, fused) for fused in (True, False))
            )
        else:
            agree = type(scale) is float and (scale.is_integer() or math.log2(scale).is_integer())
        if not agree or (x.dtype == torch.float64 and not scale):
            return NotImplemented
        step = 1 / scale if scale else x.new_full((), before, dtype=torch.float32) / after
        centres = torch.arange(after, dtype=torch.float32, device=x.device) + 0.5
        x = x.index_select(dim, (centres * step).long().clamp(max=before - 1))
    return x


rule("upsample_linear1d.vec", "upsample_trilinear3d.vec")(partial(_scaled, _resize))
for _name, _function in (
    ("_upsample_bilinear2d_aa", partial(_resize_smoothly, _triangle, 1)),
    ("_upsample_bicubic2d_aa", partial(_resize_smoothly, _cubic, 2)),
    *((f"_upsample_nearest_exact{_rank}d", _resize_to_nearest) for _rank in (1, 2, 3)),
):
    rule(_name)(_function)
    rule(f"{_name}.vec")(partial(_scaled, _function))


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
    if 0 in counts:
        return x.new_empty([*batch, *counts]), x.new_empty([*batch, *counts], dtype=torch.int64)
    if is_static(*sizes) and all(size % count == 0 for size, count in zip(sizes, counts)):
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


@rule("affine_grid_generator")
def _affine_grid(theta: torch.Tensor, size: Any, align_corners: bool) -> Any:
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
