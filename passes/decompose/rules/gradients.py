"""The backward ops for which torch has no rule. Those of attention, resizing and pooling are in those files."""

from __future__ import annotations

import math
from typing import Any

import torch

from ....dialects.aten.schema import per_dimension
from .resizing import Taps, cubic_weight, scatter_taps
from .table import count_into, fallback, positions, rule, widened

_MEAN, _MAX = 1, 2
_NEAREST, _BICUBIC = 1, 2
_ZEROS, _REFLECTION = 0, 2


@rule("hardshrink_backward", "softshrink_backward")
def _shrink_backward(gradient: torch.Tensor, x: torch.Tensor, limit: Any) -> Any:
    return torch.where(x.abs() <= limit, 0, gradient)


@rule("masked_scatter_backward")
def _masked_scatter_backward(gradient: torch.Tensor, mask: torch.Tensor, sizes: Any) -> Any:
    gradient, mask = (x.reshape(-1) for x in torch.broadcast_tensors(gradient, mask))
    count = math.prod(sizes)
    places = torch.where(mask, mask.cumsum(0) - 1, count)
    return gradient.new_zeros([count + 1]).scatter(0, places, gradient)[:count].view(sizes)


@rule("replication_pad1d_backward", "replication_pad2d_backward", "replication_pad3d_backward")
def _replication_pad_backward(gradient: torch.Tensor, x: torch.Tensor, padding: Any) -> Any:
    for dim, before in zip(range(x.dim() - 1, -1, -1), padding[::2]):
        places = (positions(gradient.shape[dim], x) - before).clamp(0, x.shape[dim] - 1)
        gradient = scatter_taps(gradient, dim, x.shape[dim], Taps(places))
    return gradient


@rule("reflection_pad1d_backward", "reflection_pad2d_backward", "reflection_pad3d_backward")
def _reflection_pad_backward(gradient: torch.Tensor, x: torch.Tensor, padding: Any) -> Any:
    for dim, before in zip(range(x.dim() - 1, -1, -1), padding[::2]):
        last = x.shape[dim] - 1
        places = last - ((positions(gradient.shape[dim], x) - before).abs() - last).abs()
        gradient = scatter_taps(gradient, dim, x.shape[dim], Taps(places))
    return gradient


@rule("_weight_norm_interface_backward")
def _weight_norm_backward(
    gradient: torch.Tensor, v: torch.Tensor, g: torch.Tensor, norms: Any, dim: int
) -> Any:
    others = [index for index in range(v.dim()) if index != dim]
    products = widened(gradient) * v
    along = (products.sum(others, keepdim=True) if others else products) / norms
    return (g / norms * (gradient - v * along / norms)).to(v.dtype), along.to(g.dtype)


@rule("_cdist_backward")
def _cdist_backward(gradient: torch.Tensor, left: Any, right: Any, p: float, distances: torch.Tensor) -> Any:
    gaps, distances = left.unsqueeze(-2) - right.unsqueeze(-3), distances.unsqueeze(-1)
    if p == 0:
        slopes = torch.zeros_like(gaps)
    elif p == torch.inf:
        slopes = gaps.sign() * (gaps.abs() == distances)
    else:
        slopes = torch.where(gaps == 0, 0, gaps.sign() * (gaps.abs() / distances) ** (p - 1))
    return (slopes * gradient.unsqueeze(-1)).sum(-2)


@rule("_pdist_backward")
def _pdist_backward(gradient: torch.Tensor, x: torch.Tensor, p: float, distances: torch.Tensor) -> Any:
    rows = positions(x.shape[0], x)
    low, high = rows.minimum(rows.unsqueeze(1)), rows.maximum(rows.unsqueeze(1))
    # The place of each pair, after one element of padding.
    places = torch.where(low == high, 0, low * (2 * x.shape[0] - 3 - low) // 2 + high)
    gradient, distances = (torch.nn.functional.pad(pairs, (1, 0))[places] for pairs in (gradient, distances))
    return _cdist_backward(gradient, x, x, p, distances)


def _bags(indices: torch.Tensor, offsets: torch.Tensor, count: Any) -> torch.Tensor:
    """The bag of each index."""
    starts = offsets[1:count].long()
    return count_into(starts, indices.shape[0] + 1)[:-1].cumsum(0)


@rule("_embedding_bag_backward")
def _embedding_bag_backward(
    gradient: torch.Tensor, indices: torch.Tensor, offsets: torch.Tensor, *rest: Any
) -> Any:
    _, _, chosen, rows, scales_by_frequency, mode, is_sparse, weights, padding, *_ = *rest, -1
    if scales_by_frequency or is_sparse:
        return NotImplemented
    bags, is_used = _bags(indices, offsets, gradient.shape[0]), indices != padding
    sizes = count_into(bags, gradient.shape[0], is_used.to(gradient.dtype)).unsqueeze(1)
    table = gradient.new_zeros([rows, gradient.shape[1]])
    if mode == _MAX:
        return table.scatter_add(0, chosen.long().clamp(min=0), torch.where(sizes > 0, gradient, 0))
    parts = (gradient / sizes if mode == _MEAN else gradient)[bags]
    parts = parts if weights is None else parts * weights.unsqueeze(1)
    return table.index_add(0, indices, torch.where(is_used.unsqueeze(1), parts, 0))


@rule("_embedding_bag_per_sample_weights_backward")
def _bag_weights_backward(gradient: torch.Tensor, table: Any, indices: Any, offsets: Any, *rest: Any) -> Any:
    _, _, padding, *_ = *rest, -1
    products = gradient[_bags(indices, offsets, gradient.shape[0])] * table[indices]
    return torch.where(indices != padding, products.sum(1), 0)


def _brought_inside(places: torch.Tensor, size: Any, padding: int, align_corners: bool) -> tuple[Any, Any]:
    """Where a place outside the image reads, and the slope of that."""
    slopes = torch.ones_like(places)
    if padding == _REFLECTION:
        low, span = (0, torch.sym_max(size - 1, 1)) if align_corners else (-0.5, size)
        turned = (places - low) % (2 * span) - span
        places, slopes = span - turned.abs() + low, torch.where(turned < 0, slopes, -slopes)
    if padding == _ZEROS:
        return places, slopes
    return places.clamp(0, size - 1), slopes * ((places > 0) & (places < size - 1))


def _grid_taps(
    grid: torch.Tensor, size: Any, mode: int, padding: int, align_corners: bool
) -> list[torch.Tensor]:
    """Along one axis: the places that each point reads, their weights, and the slopes of those."""
    scale = (size - 1 if align_corners else size) / 2
    points = grid.unsqueeze(-1) * scale + (size - 1) / 2
    if mode == _BICUBIC:
        places = points.floor() + (positions(4, grid) - 1)
        gaps, distances = points - places, (points - places).abs()
        weights = cubic_weight(distances, -0.75)
        far = ((3 * distances - 10) * distances + 8) * -0.75
        slopes = torch.where(distances < 1, (3.75 * distances - 4.5) * distances, far) * gaps.sign()
        places = _brought_inside(places, size, padding, align_corners)[0]
    else:
        points, slopes = _brought_inside(points, size, padding, align_corners)
        if mode == _NEAREST:
            places, weights, slopes = points.round(), torch.ones_like(points), slopes * 0
        else:
            places = points.floor() + positions(2, grid)
            weights, slopes = 1 - (points - places).abs(), slopes * (positions(2, grid) * 2 - 1)
    is_inside = (places >= 0) & (places < size)
    return [torch.where(is_inside, part, 0) for part in (places.long(), weights, slopes * scale)]


@rule("grid_sampler_2d_backward")
def _grid_sampler_backward(
    gradient: torch.Tensor, x: torch.Tensor, grid: torch.Tensor, *settings: Any
) -> Any:
    points, gradient = widened(grid).flatten(1, 2), widened(gradient).flatten(2).unsqueeze(-1)
    columns, across, across_slopes = _grid_taps(points[..., 0], x.shape[3], *settings[:3])
    rows, down, down_slopes = _grid_taps(points[..., 1], x.shape[2], *settings[:3])

    def square(first: torch.Tensor, second: torch.Tensor, join: Any = torch.mul) -> torch.Tensor:
        return join(first.unsqueeze(-1), second.unsqueeze(-2)).flatten(-2).unsqueeze(1)

    places = square(rows * x.shape[3], columns, torch.add)
    flat_places, pixels = places.flatten(2).expand(*x.shape[:2], -1), widened(x).flatten(2)
    for_image = torch.zeros_like(pixels).scatter_add(
        2, flat_places, (gradient * square(down, across)).flatten(2)
    )
    read = pixels.gather(2, flat_places).unflatten(2, places.shape[2:]) * gradient
    for_grid = [(read * square(*pair)).sum((1, 3)) for pair in ((down, across_slopes), (down_slopes, across))]
    return for_image.view(x.shape).to(x.dtype), torch.stack(for_grid, -1).view(grid.shape).to(grid.dtype)


def _weight_gradient(x: torch.Tensor, gradient: torch.Tensor, weight: torch.Tensor, *options: Any) -> Any:
    """A convolution in which the batch and the channels change places, as do the stride and the dilation."""
    stride, padding, dilation, groups = options
    x = x.unflatten(1, (groups, x.shape[1] // groups)).transpose(0, 2).flatten(1, 2)
    whole = torch.convolution(
        x, gradient.transpose(0, 1), None, dilation, padding, stride, False, [0], groups
    )
    return whole.transpose(0, 1)[tuple(map(slice, weight.shape))]


@fallback("convolution_backward")
def _convolution_backward(
    gradient: torch.Tensor, x: torch.Tensor, weight: torch.Tensor, _: Any, *options: Any
) -> Any:
    count = x.dim() - 2
    stride, padding, dilation = (per_dimension(values, count) for values in options[:3])
    is_transposed, _, groups, wanted = options[3:]
    sizes = zip(x.shape[2:], gradient.shape[2:], weight.shape[2:], stride, padding, dilation)
    extra = [
        0 if is_transposed else n - ((m - 1) * s - 2 * p + d * (k - 1) + 1) for n, m, k, s, p, d in sizes
    ]
    of_input = torch.convolution(
        gradient, weight, None, stride, padding, dilation, not is_transposed, extra, groups
    )
    pair = (gradient, x) if is_transposed else (x, gradient)
    results = (
        of_input[tuple(map(slice, x.shape))] if is_transposed else of_input,
        _weight_gradient(*pair, weight, stride, padding, dilation, groups),
        gradient.sum([0, *range(2, x.dim())]),
    )
    return tuple(result if is_wanted else None for result, is_wanted in zip(results, wanted))
