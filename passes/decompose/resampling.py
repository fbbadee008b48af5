"""Linear resizing and adaptive max pooling, one dimension after another, as eager's CPU kernels compute them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

aten = torch.ops.aten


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


def _resize(x: torch.Tensor, sizes: Sequence[Any], align_corners: bool, *scales: float | None) -> Any:
    """torch's rule subtracts neighbours, which gives NaN beside an infinity."""
    if not x.is_floating_point():
        return NotImplemented
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    for index in reversed(range(len(sizes))):
        scale = scales[index] if index < len(scales) else None
        wide = _resized_along(wide, 2 + index, sizes[index], align_corners, scale)
    return wide.to(x.dtype)


def _resize_by_size_or_scale(x: torch.Tensor, sizes: Any, align_corners: bool, scales: Any) -> Any:
    if sizes is None:
        sizes = [
            size * int(scale) if scale == int(scale) else torch.sym_int(size * scale)
            for size, scale in zip(x.shape[2:], scales, strict=True)
        ]
    return _resize(x, sizes, align_corners, *(scales or ()))


def _windows(size: int, count: int, device: torch.device) -> tuple[torch.Tensor, int]:
    """The positions in each window in turn, and their number. A shorter window repeats its last."""
    width = max(-(-(cell + 1) * size // count) - cell * size // count for cell in range(count))
    starts = torch.arange(0, count * size, size, device=device).unsqueeze(1)
    positions = starts.div(count, rounding_mode="floor") + torch.arange(width, device=device)
    return positions.minimum((starts + (size - 1)).div(count, rounding_mode="floor")).flatten(), width


def _adaptive_max_pool(x: torch.Tensor, counts: Sequence[int]) -> Any:
    """torch's rule declines uneven windows, and of several NaNs in a single one it finds another."""
    rank = len(counts)
    sizes = x.shape[-rank:]
    is_static = all(type(size) is int for size in sizes)
    pool = getattr(aten, f"max_pool{rank}d_with_indices")
    if math.prod(counts) == 1:
        values = x.amax(list(range(-rank, 0)), keepdim=True)
        return values, pool(x, sizes)[1] if is_static else x.flatten(-rank).argmax(-1).view(values.shape)
    if 0 in counts:
        shape = *x.shape[:-rank], *counts
        return x.new_empty(shape), x.new_empty(shape, dtype=torch.int64)
    if not is_static:
        return NotImplemented
    if all(size % count == 0 for size, count in zip(sizes, counts)):
        return pool(x, [size // count for size, count in zip(sizes, counts)])
    origins, widths = torch.arange(math.prod(sizes), device=x.device).view(sizes), []
    for dim, size, count in zip(range(-rank, 0), sizes, counts):
        positions, width = _windows(size, count, x.device)
        x, origins = x.index_select(dim, positions), origins.index_select(dim, positions)
        widths.append(width)
    values, indices = pool(x, widths)
    return values, origins.flatten()[indices]


RESAMPLING_RULES: dict[str, Callable[..., Any]] = {
    "aten.upsample_linear1d": _resize,
    "aten.upsample_bilinear2d": _resize,
    "aten.upsample_trilinear3d": _resize,
    "aten.upsample_linear1d.vec": _resize_by_size_or_scale,
    "aten.upsample_trilinear3d.vec": _resize_by_size_or_scale,
    "aten.adaptive_max_pool2d": _adaptive_max_pool,
    "aten.adaptive_max_pool3d": _adaptive_max_pool,
}
