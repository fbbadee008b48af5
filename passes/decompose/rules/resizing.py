"""Resizing and its gradient, one dimension after another, with the weights that eager's CPU kernels use."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

from .table import as_tensor, holds, is_static, positions, rule, widened


class Taps(NamedTuple):
    """For each new element, a row of the old elements that it is made of."""

    places: torch.Tensor
    weights: torch.Tensor | None = None
    """None where there is one, which is copied."""
    is_used: torch.Tensor | None = None
    """Unlike a weight of 0, this keeps out a NaN."""


class Axis(NamedTuple):
    before: Any
    after: Any
    scale: Any
    align_corners: bool
    like: torch.Tensor
    """It has the dtype and the device to compute with."""

    @property
    def step(self) -> Any:
        """How far apart the new elements lie among the old."""
        if self.align_corners:
            return (self.before - 1) * torch.sym_min(self.after - 1, 1) / torch.sym_max(self.after - 1, 1)
        return self.before / self.after if self.scale is None or holds(self.scale <= 0) else 1 / self.scale

    def counted(self, offset: float = 0.0) -> torch.Tensor:
        column = torch.arange(self.after, dtype=self.like.dtype, device=self.like.device).unsqueeze(1)
        return column + offset if offset else column

    def sources(self) -> torch.Tensor:
        return self.counted() * self.step if self.align_corners else self.counted(0.5) * self.step - 0.5

    def unless_same(self, changed: torch.Tensor, same: Any) -> torch.Tensor:
        """Most kernels ignore a scale that is too small to change the size."""
        if holds(self.before != self.after):
            return changed
        return torch.where(as_tensor(self.before == self.after, self.like), same, changed)


def _linear(axis: Axis) -> Taps:
    sources = axis.sources().clamp(min=0)
    if axis.scale is not None:
        sources = axis.unless_same(sources, axis.counted())
    lower = sources.long().clamp(max=axis.before - 1)
    share = (sources - lower).clamp(max=1)
    upper = axis.unless_same((lower + 1).clamp(max=axis.before - 1), lower)
    return Taps(torch.cat([lower, upper], 1), torch.cat([1 - share, share], 1))


def cubic_weight(distance: torch.Tensor, a: float) -> torch.Tensor:
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = (((distance - 5) * distance + 8) * distance - 4) * a
    return torch.where(distance < 1, near, torch.where(distance < 2, far, 0))


def _cubic(axis: Axis) -> Taps:
    sources = axis.sources()
    places = sources.floor().long() + (positions(4, sources) - 1)
    return Taps(places.clamp(0, axis.before - 1), cubic_weight((places - sources).abs(), -0.75))


def _antialiased(weigh: Callable[[torch.Tensor], torch.Tensor], reach: int, axis: Axis) -> Taps:
    """The filter widens by the factor by which the image shrinks."""
    stretch, centres = torch.sym_max(axis.step, 1.0), axis.counted(0.5) * axis.step
    offsets = positions(2 * math.ceil(reach * stretch) + 1, centres)
    places = (centres - reach * stretch + 0.5).long().clamp(min=0) + offsets
    is_used = places < (centres + reach * stretch + 0.5).long().clamp(max=axis.before)
    weights = weigh(((places - centres + 0.5) / stretch).abs()) * is_used
    total = weights.sum(1, keepdim=True)
    return Taps(
        axis.unless_same(places.clamp(max=axis.before - 1), axis.counted().long()),
        axis.unless_same(weights / torch.where(total == 0, 1, total), 1),
        axis.unless_same(is_used, offsets == 0),
    )


def _nearest_places(axis: Axis, offset: float) -> torch.Tensor:
    single = axis._replace(like=axis.like.float())
    step = single.like.new_full((), axis.before) / axis.after if axis.scale is None else axis.step
    return (single.counted(offset) * step).long().clamp(max=axis.before - 1)


def _nearest(axis: Axis) -> Taps:
    places = _nearest_places(axis, 0)
    if axis.scale is not None:
        counted = positions(axis.after, places).unsqueeze(1)
        places = torch.where(as_tensor(axis.after == 2 * axis.before, places), counted // 2, places)
        places = axis.unless_same(places, counted)
    return Taps(places)


def _nearest_exact(axis: Axis) -> Taps | None:
    """Where a point lies halfway between two, rounding decides, and eager's kernels do not all round alike."""
    before, after, scale = axis[:3]
    if type(scale) is not float or not (scale.is_integer() or math.log2(scale).is_integer()):
        if not is_static(before, after) or axis.like.dtype == torch.float64:
            return None
        step = np.float32(1 / scale) if scale else np.float32(before) / np.float32(after)
        centres = np.arange(after, dtype=np.float32) + np.float32(0.5)
        fused = (centres.astype(np.float64) * step - 0.5).astype(np.float32) + np.float32(0.5)
        if not np.array_equal(np.floor(fused), np.floor(centres * step)):
            return None
    return Taps(_nearest_places(axis, 0.5))


def gather_taps(x: torch.Tensor, dim: int, taps: Taps) -> torch.Tensor:
    if taps.weights is None:
        return x.index_select(dim, taps.places.flatten())
    windows = x.index_select(dim, taps.places.flatten()).unflatten(dim, taps.places.shape)
    return _weighted(windows, dim, taps).sum(dim + 1)


def scatter_taps(gradient: torch.Tensor, dim: int, size: Any, taps: Taps) -> torch.Tensor:
    """The gradient of `gather_taps`."""
    parts = (
        gradient
        if taps.weights is None
        else _weighted(gradient.unsqueeze(dim + 1), dim, taps).flatten(dim, dim + 1)
    )
    zeros = parts.new_zeros([*parts.shape[:dim], size, *parts.shape[dim + 1 :]])
    return zeros.index_add(dim, taps.places.flatten(), parts)


def _weighted(windows: torch.Tensor, dim: int, taps: Taps) -> torch.Tensor:
    shape = [*taps.places.shape, *[1] * (windows.dim() - dim - 2)]
    assert taps.weights is not None
    products = windows * taps.weights.expand(taps.places.shape).reshape(shape)
    return products if taps.is_used is None else torch.where(taps.is_used.view(shape), products, 0)


def _taps_by_dim(find: Any, like: torch.Tensor, before: Any, after: Any, options: Sequence[Any]) -> Any:
    """`options` has align_corners, unless the op lacks it, and then the scales that were given."""
    align_corners, *scales = options if find not in (_nearest, _nearest_exact) else (False, *options)
    axes = (
        Axis(*sizes, align_corners, like) for sizes in zip(before[2:], after, (*scales, None, None, None))
    )
    return list(enumerate(map(find, axes), 2))[::-1]


def _resize(find: Any, x: torch.Tensor, sizes: Any, *options: Any) -> Any:
    wide = x if find is _nearest_exact else widened(x)
    found = _taps_by_dim(find, wide, x.shape, sizes, options)
    if not (x.is_floating_point() or find is _nearest_exact) or any(taps is None for _, taps in found):
        return NotImplemented
    for dim, taps in found:
        wide = gather_taps(wide, dim, taps)
    return wide.to(x.dtype)


def _resize_by_size_or_scale(find: Any, x: torch.Tensor, sizes: Any, *options: Any) -> Any:
    *options, scales = options  # pyright: ignore[reportAssignmentType]
    if sizes is None:
        sizes = [
            size * int(scale) if holds(scale == torch.sym_int(scale)) else torch.sym_int(size * scale)
            for size, scale in zip(x.shape[2:], scales, strict=True)
        ]
    return _resize(find, x, sizes, *options, *(scales or ()))


def _resize_backward(find: Any, gradient: torch.Tensor, sizes: Any, shape: Any, *options: Any) -> Any:
    wide = widened(gradient)
    for dim, taps in _taps_by_dim(find, wide, shape, sizes, options):
        if taps is None:
            return NotImplemented
        wide = scatter_taps(wide, dim, shape[dim], taps)
    return wide.to(gradient.dtype)


for _name, _find in {
    **dict.fromkeys(("upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d"), _linear),
    **dict.fromkeys((f"upsample_nearest{rank}d" for rank in (1, 2, 3)), _nearest),
    **dict.fromkeys((f"_upsample_nearest_exact{rank}d" for rank in (1, 2, 3)), _nearest_exact),
    "upsample_bicubic2d": _cubic,
    "_upsample_bilinear2d_aa": partial(_antialiased, lambda distance: (1 - distance).clamp(min=0), 1),
    "_upsample_bicubic2d_aa": partial(_antialiased, partial(cubic_weight, a=-0.5), 2),
}.items():
    rule(f"{_name}_backward")(partial(_resize_backward, _find))
    if _find is not _nearest:  # torch's rule for these is exact.
        rule(_name)(partial(_resize, _find))
        rule(f"{_name}.vec")(partial(_resize_by_size_or_scale, _find))
