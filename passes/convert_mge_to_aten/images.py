"""The lowering of pooling, resizing, warping and padding."""

from __future__ import annotations

import math

import numpy as np

from ...dialects.mge.specs import FLOAT32, Floats, Ints, Spec, replace_axis
from .emitter import INT64, Emitter, Operand, last_axis_first, lowers
from .quantization import through_floats

_LONGEST_CHECKED_RESIZE = 1 << 14
_BILINEAR = 0
# grid_sampler's padding mode and align_corners for each border.
_SAMPLER_BORDERS = {
    "constant": (0, False),
    "replicate": (1, False),
    "reflect": (2, False),
    "reflect_101": (2, True),
}


def _pool(
    e: Emitter, x: Operand, shape: Ints, mode: str, window: Ints, stride: Ints, padding: Ints
) -> Operand:
    if all(2 * p <= k for p, k in zip(padding, window)):
        if mode == "max":
            return e.shaped("max_pool2d", shape, x, window, stride, padding)
        return e.shaped("avg_pool2d", shape, x, window, stride, padding, count_include_pad=mode == "average")
    # ATen pads by at most half a window.
    padded = e.pad(x, padding, padding, -math.inf if mode == "max" else 0)
    if mode != "average_count_exclude_padding":
        return _pool(e, padded, shape, mode, window, stride, (0, 0))
    ones = e.full(Spec((1, 1, *x.shape[2:]), x.dtype), 1)
    share = _pool(e, ones, (1, 1, *shape[2:]), "average", window, stride, padding)
    return e.binary("div", _pool(e, padded, shape, "average", window, stride, (0, 0)), share)


def _pool_any_dtype(e: Emitter, x: Operand, shape: Ints, mode: str, *window: Ints) -> Operand:
    if mode == "max" and x.dtype.storage in ("int8", "uint8"):
        return e.cast(_pool(e, e.cast(x, FLOAT32), shape, mode, *window), x.dtype)
    return through_floats(e, x, lambda floats: _pool(e, floats, shape, mode, *window))


@lowers("Pooling")
def _pooling(e: Emitter, x: Operand, *, mode: str, window: Ints, stride: Ints, padding: Ints) -> Operand:
    return _pool_any_dtype(e, x, e.result.shape, mode, window, stride, padding)


@lowers("AdaptivePooling")
def _adaptive_pooling(e: Emitter, x: Operand, *, mode: str, size: Ints) -> Operand:
    # Where the result is larger than the input the stride is 0, and each element pools the whole axis.
    size = tuple(new if new <= old else 1 for old, new in zip(x.shape[2:], size))
    stride = tuple(old // new for old, new in zip(x.shape[2:], size))
    window = tuple(old - (new - 1) * step for old, new, step in zip(x.shape[2:], size, stride))
    return e.expand(
        _pool_any_dtype(e, x, (*x.shape[:2], *size), mode, window, stride, (0, 0)), e.result.shape
    )


@lowers("Images2Neibs")
def _sliding_window(
    e: Emitter, x: Operand, *, window: Ints, stride: Ints, padding: Ints, dilation: Ints
) -> Operand:
    batch, channels, rows, columns = e.result.shape[:4]
    shape = (batch, channels * math.prod(window), rows * columns)
    patches = e.shaped("im2col", shape, x, window, dilation, padding, stride)
    return e.permute(e.reshape(patches, (batch, channels, *window, rows, columns)), [0, 1, 4, 5, 2, 3])


def _picks_like_aten(old: int, new: int) -> bool:
    """MegEngine divides by `new / old` and ATen multiplies by `old / new`, and float32 tells them apart."""
    if new > _LONGEST_CHECKED_RESIZE:
        return False
    places, old32, new32 = np.arange(new, dtype="float32"), np.float32(old), np.float32(new)
    return np.array_equal(np.floor(places / (new32 / old32)), np.floor(places * (old32 / new32)))


def _nearest(e: Emitter, x: Operand, size: Ints) -> Operand:
    if x.dtype.is_float and all(map(_picks_like_aten, x.shape[2:], size)):
        return e.shaped("upsample_nearest2d", e.result.shape, x, size)
    for axis, new in enumerate(size, 2):
        old = x.shape[axis]
        places = e.binary("div", e.arange(new, FLOAT32), float(np.float32(new) / np.float32(old)))
        index = e.pointwise("clamp_max", e.cast(places, INT64), old - 1)
        x = e.shaped("index_select", replace_axis(x.shape, axis, new), x, axis, index)
    return x


def _interpolate(e: Emitter, name: str, x: Operand, size: Ints, align_corners: bool) -> Operand:
    return through_floats(e, x, lambda floats: e.shaped(name, e.result.shape, floats, size, align_corners))


@lowers("Resize")
def _resize(e: Emitter, x: Operand, *, mode: str, size: Ints) -> Operand:
    if mode == "nearest":
        return _nearest(e, x, size)
    return _interpolate(e, f"upsample_bi{mode}2d", x, size, align_corners=False)


@lowers("Resize3D")
def _resize_3d(e: Emitter, x: Operand, *, size: Ints, align_corners: bool) -> Operand:
    return _interpolate(e, "upsample_trilinear3d", x, size, align_corners)


def _aligns_corners(matrix: Floats, old: Ints, new: Ints) -> bool:
    vertical, horizontal = ((a - 1) / max(b - 1, 1) for a, b in zip(old, new))
    expected = (horizontal, 0, 0, 0, vertical, 0, 0, 0, 1)
    return bool(matrix) and all(math.isclose(a, b, rel_tol=3e-7) for a, b in zip(matrix, expected))


def _sampling_grid(e: Emitter, entries: list[Operand | float], old: Ints, align_corners: bool) -> Operand:
    """Where each element of the result lies in its image, from -1 to 1."""
    count, _, height, width = e.result.shape
    xs, ys = e.arange(width, FLOAT32), e.reshape(e.arange(height, FLOAT32), (height, 1))
    across, down, depth = (
        e.binary("add", e.binary("add", e.binary("mul", xs, a), e.binary("mul", ys, b)), c)
        for a, b, c in (entries[:3], entries[3:6], entries[6:])
    )
    axes = []
    for projected, size in ((across, old[1]), (down, old[0])):
        scale, shift = (2 / max(size - 1, 1), -1.0) if align_corners else (2 / size, 1 / size - 1)
        places = e.binary("add", e.binary("mul", e.binary("div", projected, depth), scale), shift)
        axes.append(e.reshape(e.expand(places, (count, height, width)), (count, height, width, 1)))
    return e.concat(axes, 3)


@lowers("WarpPerspective")
def _warp(
    e: Emitter,
    x: Operand,
    matrices: Operand | None = None,
    images: Operand | None = None,
    *,
    size: Ints,
    matrix: Floats,
    border: str,
    border_value: float,
) -> Operand:
    if _aligns_corners(matrix, x.shape[2:], size):
        return _interpolate(e, "upsample_bilinear2d", x, size, align_corners=True)
    count = e.result.shape[0]
    entries: list[Operand | float] = list(matrix)
    if matrices is not None:
        flat = e.reshape(e.cast(matrices, FLOAT32), (count, 9, 1, 1))
        entries = [e.select(flat, 1, index) for index in range(9)]
    if images is not None:
        x = e.shaped("index_select", (count, *x.shape[1:]), x, 0, e.cast(images, INT64))
    padding, align_corners = _SAMPLER_BORDERS[border]
    grid = _sampling_grid(e, entries, x.shape[2:], align_corners)
    offset = border_value if border == "constant" else 0

    def sample(image: Operand) -> Operand:
        image = e.binary("sub", image, offset) if offset else image
        arguments = (e.cast(grid, image.dtype), _BILINEAR, padding, align_corners)
        sampled = e.shaped("grid_sampler_2d", e.result.shape, image, *arguments)
        return e.binary("add", sampled, offset) if offset else sampled

    return through_floats(e, x, sample)


def _extend(e: Emitter, x: Operand, axis: int, before: int, after: int, mode: str) -> Operand:
    size = x.shape[axis]

    def margin(count: int, edge: int, mirrored: int) -> list[Operand]:
        if not count:
            return []
        if mode == "reflect":
            return [e.flip(e.slice(x, axis, mirrored, mirrored + count), axis)]
        return [e.expand(e.slice(x, axis, edge, edge + 1), replace_axis(x.shape, axis, count))]

    return e.concat([*margin(before, 0, 1), x, *margin(after, size - 1, size - 1 - after)], axis)


@lowers("Padding")
def _padding(e: Emitter, x: Operand, *, front: Ints, back: Ints, mode: str, value: float) -> Operand:
    axes = [axis for axis, pair in enumerate(zip(front, back)) if any(pair)]
    if not axes:
        return x
    if mode == "constant":
        return e.pad(x, front[axes[0] :], back[axes[0] :], value if x.dtype.is_float else int(value))
    if x.spec.rank == 4 and axes[0] >= 2 and x.dtype.is_float:
        name = "reflection_pad2d" if mode == "reflect" else "replication_pad2d"
        return e.shaped(name, e.result.shape, x, last_axis_first(front[2:], back[2:]))
    for axis in axes:
        x = _extend(e, x, axis, front[axis], back[axis], mode)
    return x
