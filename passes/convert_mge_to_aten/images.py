"""The lowering of pooling, resizing, warping and padding."""

from __future__ import annotations

import math

import numpy as np
from xdsl.ir import SSAValue

from ...dialects.mge.specs import Floats, Ints, replace_axis
from ...dialects.mge.types import dtype_of, shape_of
from .builder import MgeBuilder, last_axis_first, lowers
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
    ir: MgeBuilder, x: SSAValue, shape: Ints, mode: str, window: Ints, stride: Ints, padding: Ints
) -> SSAValue:
    if all(2 * p <= k for p, k in zip(padding, window)):
        if mode == "max":
            return ir.shaped("aten.max_pool2d", shape, x, window, stride, padding)
        return ir.shaped(
            "aten.avg_pool2d", shape, x, window, stride, padding, count_include_pad=mode == "average"
        )
    # ATen pads by at most half a window.
    padded = ir.pad(x, padding, padding, -math.inf if mode == "max" else 0)
    if mode != "average_count_exclude_padding":
        return _pool(ir, padded, shape, mode, window, stride, (0, 0))
    ones = ir.full((1, 1, *shape_of(x)[2:]), 1, dtype_of(x).name)
    share = _pool(ir, ones, (1, 1, *shape[2:]), "average", window, stride, padding)
    return ir.binary("div", _pool(ir, padded, shape, "average", window, stride, (0, 0)), share)


def _pool_any_dtype(ir: MgeBuilder, x: SSAValue, shape: Ints, mode: str, *window: Ints) -> SSAValue:
    if mode == "max" and dtype_of(x).storage in ("int8", "uint8"):
        return ir.cast(_pool(ir, ir.cast(x, "float32"), shape, mode, *window), dtype_of(x).storage)
    return through_floats(ir, x, lambda floats: _pool(ir, floats, shape, mode, *window))


@lowers("Pooling")
def _pooling(
    ir: MgeBuilder, x: SSAValue, *, mode: str, window: Ints, stride: Ints, padding: Ints
) -> SSAValue:
    return _pool_any_dtype(ir, x, ir.result.shape, mode, window, stride, padding)


@lowers("AdaptivePooling")
def _adaptive_pooling(ir: MgeBuilder, x: SSAValue, *, mode: str, size: Ints) -> SSAValue:
    # Where the result is larger than the input the stride is 0, and each element pools the whole axis.
    old_size = shape_of(x)[2:]
    size = tuple(new if new <= old else 1 for old, new in zip(old_size, size))
    stride = tuple(old // new for old, new in zip(old_size, size))
    window = tuple(old - (new - 1) * step for old, new, step in zip(old_size, size, stride))
    pooled = _pool_any_dtype(ir, x, (*shape_of(x)[:2], *size), mode, window, stride, (0, 0))
    return ir.expand(pooled, ir.result.shape)


@lowers("Images2Neibs")
def _sliding_window(
    ir: MgeBuilder, x: SSAValue, *, window: Ints, stride: Ints, padding: Ints, dilation: Ints
) -> SSAValue:
    batch, channels, rows, columns = ir.result.shape[:4]
    shape = (batch, channels * math.prod(window), rows * columns)
    patches = ir.shaped("aten.im2col", shape, x, window, dilation, padding, stride)
    return ir.permute(ir.reshape(patches, (batch, channels, *window, rows, columns)), [0, 1, 4, 5, 2, 3])


def _picks_like_aten(old: int, new: int) -> bool:
    """MegEngine divides by `new / old` and ATen multiplies by `old / new`, and float32 tells them apart."""
    if new > _LONGEST_CHECKED_RESIZE:
        return False
    places, old32, new32 = np.arange(new, dtype="float32"), np.float32(old), np.float32(new)
    return np.array_equal(np.floor(places / (new32 / old32)), np.floor(places * (old32 / new32)))


def _nearest(ir: MgeBuilder, x: SSAValue, size: Ints) -> SSAValue:
    if dtype_of(x).is_float and all(map(_picks_like_aten, shape_of(x)[2:], size)):
        return ir.shaped("aten.upsample_nearest2d", ir.result.shape, x, size)
    for axis, new in enumerate(size, 2):
        old = shape_of(x)[axis]
        places = ir.binary("div", ir.arange(new, "float32"), float(np.float32(new) / np.float32(old)))
        index = ir.pointwise("aten.clamp_max", ir.cast(places, "int64"), old - 1)
        x = ir.shaped("aten.index_select", replace_axis(shape_of(x), axis, new), x, axis, index)
    return x


def _interpolate(ir: MgeBuilder, name: str, x: SSAValue, size: Ints, align_corners: bool) -> SSAValue:
    return through_floats(ir, x, lambda floats: ir.shaped(name, ir.result.shape, floats, size, align_corners))


@lowers("Resize")
def _resize(ir: MgeBuilder, x: SSAValue, *, mode: str, size: Ints) -> SSAValue:
    if mode == "nearest":
        return _nearest(ir, x, size)
    return _interpolate(ir, f"aten.upsample_bi{mode}2d", x, size, align_corners=False)


@lowers("Resize3D")
def _resize_3d(ir: MgeBuilder, x: SSAValue, *, size: Ints, align_corners: bool) -> SSAValue:
    return _interpolate(ir, "aten.upsample_trilinear3d", x, size, align_corners)


def _aligns_corners(matrix: Floats, old: Ints, new: Ints) -> bool:
    vertical, horizontal = ((a - 1) / max(b - 1, 1) for a, b in zip(old, new))
    expected = (horizontal, 0, 0, 0, vertical, 0, 0, 0, 1)
    return bool(matrix) and all(math.isclose(a, b, rel_tol=3e-7) for a, b in zip(matrix, expected))


def _sampling_grid(
    ir: MgeBuilder, entries: list[SSAValue | float], old: Ints, align_corners: bool
) -> SSAValue:
    """Where each element of the result lies in its image, from -1 to 1."""
    count, _, height, width = ir.result.shape
    xs, ys = ir.arange(width, "float32"), ir.reshape(ir.arange(height, "float32"), (height, 1))
    across, down, depth = (
        ir.binary("add", ir.binary("add", ir.binary("mul", xs, a), ir.binary("mul", ys, b)), c)
        for a, b, c in (entries[:3], entries[3:6], entries[6:])
    )
    axes = []
    for projected, size in ((across, old[1]), (down, old[0])):
        scale, shift = (2 / max(size - 1, 1), -1.0) if align_corners else (2 / size, 1 / size - 1)
        places = ir.binary("add", ir.binary("mul", ir.binary("div", projected, depth), scale), shift)
        axes.append(ir.reshape(ir.expand(places, (count, height, width)), (count, height, width, 1)))
    return ir.concat(axes, 3)


@lowers("WarpPerspective")
def _warp(
    ir: MgeBuilder,
    x: SSAValue,
    matrices: SSAValue | None = None,
    images: SSAValue | None = None,
    *,
    size: Ints,
    matrix: Floats,
    border: str,
    border_value: float,
) -> SSAValue:
    if _aligns_corners(matrix, shape_of(x)[2:], size):
        return _interpolate(ir, "aten.upsample_bilinear2d", x, size, align_corners=True)
    count = ir.result.shape[0]
    entries: list[SSAValue | float] = list(matrix)
    if matrices is not None:
        flat = ir.reshape(ir.cast(matrices, "float32"), (count, 9, 1, 1))
        entries = [ir.select(flat, 1, index) for index in range(9)]
    if images is not None:
        x = ir.shaped("aten.index_select", (count, *shape_of(x)[1:]), x, 0, ir.cast(images, "int64"))
    padding, align_corners = _SAMPLER_BORDERS[border]
    grid = _sampling_grid(ir, entries, shape_of(x)[2:], align_corners)
    offset = border_value if border == "constant" else 0

    def sample(image: SSAValue) -> SSAValue:
        image = ir.binary("sub", image, offset) if offset else image
        arguments = (ir.cast(grid, dtype_of(image).name), _BILINEAR, padding, align_corners)
        sampled = ir.shaped("aten.grid_sampler_2d", ir.result.shape, image, *arguments)
        return ir.binary("add", sampled, offset) if offset else sampled

    return through_floats(ir, x, sample)


def _extend(ir: MgeBuilder, x: SSAValue, axis: int, before: int, after: int, mode: str) -> SSAValue:
    size = shape_of(x)[axis]

    def margin(count: int, edge: int, mirrored: int) -> list[SSAValue]:
        if not count:
            return []
        if mode == "reflect":
            return [ir.flip(ir.slice(x, axis, mirrored, mirrored + count), axis)]
        return [ir.expand(ir.slice(x, axis, edge, edge + 1), replace_axis(shape_of(x), axis, count))]

    return ir.concat([*margin(before, 0, 1), x, *margin(after, size - 1, size - 1 - after)], axis)


@lowers("Padding")
def _padding(ir: MgeBuilder, x: SSAValue, *, front: Ints, back: Ints, mode: str, value: float) -> SSAValue:
    axes = [axis for axis, pair in enumerate(zip(front, back)) if any(pair)]
    if not axes:
        return x
    if mode == "constant":
        return ir.pad(x, front[axes[0] :], back[axes[0] :], value if dtype_of(x).is_float else int(value))
    if len(shape_of(x)) == 4 and axes[0] >= 2 and dtype_of(x).is_float:
        name = "aten.reflection_pad2d" if mode == "reflect" else "aten.replication_pad2d"
        return ir.shaped(name, ir.result.shape, x, last_axis_first(front[2:], back[2:]))
    for axis in axes:
        x = _extend(ir, x, axis, front[axis], back[axis], mode)
    return x
