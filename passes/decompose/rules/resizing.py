"""Resizing and its gradient, one dimension after another, with the weights that eager's CPU kernels use."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import torch

from ..shortcuts import OpCall
from .table import aten, either, holds, positions, rule, torchs_rule, widened

_LARGEST_SMALL_IMAGE = 128
"""Up to this sum of the new height and width, the CPU resizes any image as one that is channels-last."""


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
        same = torch.zeros_like(changed) + same if holds(self.before == self.after) else same
        return either(self.before == self.after, same, changed, changed)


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
    centres = axis._replace(like=axis.like.float()).counted(offset)
    return (centres * axis.step).long().clamp(max=axis.before - 1)


def _nearest(axis: Axis) -> Taps:
    places = _nearest_places(axis, 0)
    if axis.scale is not None:
        counted = positions(axis.after, places).unsqueeze(1)
        places = axis.unless_same(
            either(axis.after == 2 * axis.before, counted // 2, places, places), counted
        )
    return Taps(places)


def _nearest_exact(axis: Axis) -> Taps:
    return Taps(_nearest_places(axis, 0.5))


def _general_nearest_exact(axis: Axis) -> torch.Tensor:
    """The CPU's general kernel takes 0.5 off in a fused multiply-add, and adds it again: it rounds twice."""
    dtype = torch.float64 if axis.like.dtype == torch.float64 else torch.float32
    centres = axis._replace(like=axis.like.double()).counted(0.5)
    sources = (centres * centres.new_full((), axis.step, dtype=dtype) - 0.5).to(dtype)
    return (sources + 0.5).float().long().clamp(max=axis.before - 1)


def gather_taps(x: torch.Tensor, dim: int, taps: Taps) -> torch.Tensor:
    if taps.weights is None:
        return x.index_select(dim, taps.places.flatten())
    windows = x.index_select(dim, taps.places.flatten()).unflatten(dim, taps.places.shape)
    products = _weighted(windows, dim, taps)
    # `sum` starts from 0.0, and so loses the sign of -0.0.
    return reduce(torch.add, products.unbind(dim + 1)) if taps.is_used is None else products.sum(dim + 1)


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


def _axes(like: torch.Tensor, before: Any, after: Any, align_corners: bool, *scales: Any) -> Any:
    """Pairs of a dimension and its axis, from the last."""
    sizes = zip(before[2:], after, (*scales, None, None, None))
    return list(enumerate((Axis(*size, align_corners, like) for size in sizes), 2))[::-1]


def _spelled_out(x: torch.Tensor, sizes: Any, *options: Any) -> tuple[Any, ...]:
    """The arguments after `x` of the plain overload, from those of either. `vec` ends with a list of scales."""
    if not options or not isinstance(scales := options[-1], Sequence):
        return sizes, *options
    sizes = [
        size * int(scale) if holds(scale == torch.sym_int(scale)) else torch.sym_int(size * scale)
        for size, scale in zip(x.shape[2:], scales, strict=True)
    ]
    return sizes, *options[:-1], *scales


def _resize(find: Any, x: torch.Tensor, *args: Any) -> Any:
    if not x.is_floating_point():
        return NotImplemented
    wide = widened(x)
    for dim, axis in _axes(wide, x.shape, *_spelled_out(x, *args)):
        wide = gather_taps(wide, dim, find(axis))
    return wide.to(x.dtype)


@rule(*(f"upsample_nearest{rank}d.vec" for rank in (1, 2, 3)))
def _resize_nearest(x: torch.Tensor, sizes: Any, scales: Any) -> Any:
    """torch's rule needs the value of each scale."""
    if all(type(scale) is float for scale in scales or ()):
        return torchs_rule(getattr(aten, f"upsample_nearest{x.dim() - 2}d").vec)(x, sizes, scales)
    sizes, *scales = _spelled_out(x, sizes, scales)
    for dim, axis in _axes(x, x.shape, sizes, False, *scales):
        x = gather_taps(x, dim, _nearest(axis))
    return x


def resize_nearest_exact(is_general: bool, x: torch.Tensor, *args: Any) -> Any:
    """Halfway between two pixels, rounding decides. `is_general` is false for a GPU or a channels-last image."""
    sizes, *scales = _spelled_out(x, *args)
    uses_general = is_general and (len(sizes) != 2 or sum(sizes) > _LARGEST_SMALL_IMAGE)
    for dim, axis in _axes(x, x.shape, sizes, False, *scales):
        places = either(uses_general, _general_nearest_exact(axis), _nearest_places(axis, 0.5), x)
        x = gather_taps(x, dim, Taps(places))
    return x


@rule(*(f"_upsample_nearest_exact{rank}d{overload}" for rank in (1, 2, 3) for overload in ("", ".vec")))
def _resize_nearest_exact(*args: Any, call: OpCall) -> Any:
    return resize_nearest_exact(call.device == "cpu", *args)


def _resize_backward(find: Any, gradient: torch.Tensor, sizes: Any, shape: Any, *options: Any) -> Any:
    wide = widened(gradient)
    options = (False, *options) if find in (_nearest, _nearest_exact) else options
    for dim, axis in _axes(wide, shape, sizes, *options):
        wide = scatter_taps(wide, dim, shape[dim], find(axis))
    return wide.to(gradient.dtype)


for _rank in (1, 2, 3):
    rule(f"upsample_nearest{_rank}d_backward")(partial(_resize_backward, _nearest))
    rule(f"_upsample_nearest_exact{_rank}d_backward")(partial(_resize_backward, _nearest_exact))

for _name, _find in {
    **dict.fromkeys(("upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d"), _linear),
    "upsample_bicubic2d": _cubic,
    "_upsample_bilinear2d_aa": partial(_antialiased, lambda distance: (1 - distance).clamp(min=0), 1),
    "_upsample_bicubic2d_aa": partial(_antialiased, partial(cubic_weight, a=-0.5), 2),
}.items():
    rule(_name, f"{_name}.vec")(partial(_resize, _find))
    rule(f"{_name}_backward")(partial(_resize_backward, _find))
