"""Convolution, pooling and resampling."""

from __future__ import annotations

from math import inf, nan, prod
from typing import Any, NamedTuple

from xdsl.ir import OpResult

from ....dialects.aten.schema import per_dimension
from ..graph import HALVES, GraphBuilder, Value
from .reductions import extreme, mean
from .table import shaped, translates


@translates("convolution")
def _convolution(
    g: GraphBuilder,
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: list[Any],
    padding: list[Any],
    dilation: list[Any],
    is_transposed: bool,
    extra: list[Any],
    groups: Any,
) -> Any:
    if x.rank != weight.rank:
        return NotImplemented
    stride, padding, dilation, extra = (
        per_dimension(v, x.rank - 2) for v in (stride, padding, dilation, extra)
    )
    options = {"strides": stride, "pads": padding * 2, "dilations": dilation, "group": groups}
    if {int} == set(map(type, weight.shape)):
        options["kernel_shape"] = list(weight.shape[2:])
    if {int} != set(map(type, padding + extra)):
        return NotImplemented
    has_kernel = x.dtype in (*HALVES, "float32") and type(groups) is int
    if has_kernel and not is_transposed:
        return g.Conv(x, weight, bias, **options)
    if has_kernel and all(amount < step for amount, step in zip(extra, stride)):
        return g.ConvTranspose(x, weight, bias, output_padding=extra, **options)

    # ONNX Runtime has no kernel for the rest, so gather each window, and multiply.
    (batch, channels, *lengths), (rows, columns, *kernel), counts = g.sizes(x), g.sizes(weight), []
    windows = g.pad(x, x.rank, [0] * len(kernel) + [1] * len(kernel))
    for index, (n, k, s, p, d, e) in enumerate(zip(lengths, kernel, stride, padding, dilation, extra)):
        span = d * (k - 1) + 1
        counts.append((n - 1) * s - 2 * p + span + e if is_transposed else (n + 2 * p - span) // s + 1)
        places, taps = g.arange(counts[-1]), g.Unsqueeze(g.arange(k), [1]) * d - p
        sources = (
            g.Where(g.Equal((places - taps) % s, 0), (places - taps) / s, -1)
            if is_transposed
            else places * s + taps
        )
        windows = g.Gather(windows, g.Where((sources < 0) | (sources > n), n, sources), axis=2 + 2 * index)
    windows = g.permute(windows, [0, 1, *range(2, 2 * x.rank - 2, 2), *range(3, 2 * x.rank - 2, 2)])
    windows = g.reshape(windows, [batch, groups, channels // groups * prod(kernel), prod(counts)])
    matrices = g.reshape(weight, [groups, rows // groups, columns, prod(kernel)])
    matrices = g.Reshape(g.permute(matrices, [0, 2, 1, 3]) if is_transposed else matrices, [0, 0, -1])
    result = g.reshape(
        g.MatMul(matrices, windows), [batch, columns * groups if is_transposed else rows, *counts]
    )
    return result if bias is None else result + g.reshape(bias, [-1, *[1] * len(kernel)])


@translates("conv1d conv2d conv3d")
def _plain_convolution(g: GraphBuilder, *args: Any) -> Any:
    x, weight, bias, stride, padding, dilation, groups = args
    return _convolution(g, x, weight, bias, stride, padding, dilation, False, [0], groups)


class _Window(NamedTuple):
    kernel: list[int]
    stride: list[int]
    dilation: list[int]
    padding: list[int]
    overhang: list[int]
    """The further padding at the end that stands for `ceil_mode`, which older opsets define otherwise."""

    @staticmethod
    def of(
        g: GraphBuilder, kernel: Any, stride: Any, padding: Any, dilation: Any, rounds_up: bool
    ) -> _Window:
        count = int(g.op.stem.partition("pool")[2][0])
        lists = [per_dimension(values, count) for values in (kernel, stride or kernel, dilation, padding)]
        overhang = [min(s - 1, (k - 1) * d - p) * rounds_up for k, s, d, p in zip(*lists)]
        return _Window._make([*lists, overhang])

    @property
    def pads(self) -> list[int]:
        return [*self.padding, *map(sum, zip(self.padding, self.overhang))]

    def pool(self, g: GraphBuilder, op_type: str, x: Value, **options: Any) -> Any:
        options = {"pads": self.pads, **options} | (
            {"dilations": self.dilation} if max(self.dilation) > 1 else {}
        )
        return g.node(op_type, x, kernel_shape=self.kernel, strides=self.stride, **options)


def _covers_all(g: GraphBuilder, x: Value, kernel: list[Any], padding: list[Any]) -> list[int]:
    """The axes, if the window is a dynamic size, and that of the whole input."""
    count = int(g.op.stem.partition("pool")[2][0])
    kernel, axes = per_dimension(kernel, count), list(range(x.rank - count, x.rank))
    is_whole = all(g.proves("eq", size, x.shape[axis]) for size, axis in zip(kernel, axes))
    return axes if Value in map(type, kernel) and is_whole and not any(padding) else []


def _batched(g: GraphBuilder, x: Value, count: int) -> Value:
    return x if x.rank == count + 2 else shaped(g.Unsqueeze(x, [0]), (1, *x.shape))


def _like_result(g: GraphBuilder, result: Value, count: int) -> Value:
    return result if len(g.shape) == count + 2 else g.Squeeze(result, [0])


@translates(" ".join(f"max_pool{n}d max_pool{n}d_with_indices" for n in (1, 2, 3)))
def _max_pool(g: GraphBuilder, x: Value, *options: Any) -> Any:
    """ONNX Runtime passes over a NaN, and makes the lowest finite number of a window that has only -inf."""
    if len(g.op.results) == 1 and (axes := _covers_all(g, x, options[0], options[2])):
        return extreme(g, x, axes, True)
    window = _Window.of(g, *options)
    count, has_indices = len(window.kernel), len(g.op.results) > 1 and g.is_used(1)
    x = _batched(g, x if x.is_float else g.cast(x, "float64"), count)
    is_padded_first = any(pad >= size for pad, size in zip(window.pads, window.kernel * 2))

    def largest(values: Value, **options: Any) -> Any:
        if is_padded_first:  # ONNX Runtime does not count the dilation when it limits the padding.
            values, options["pads"] = g.pad(values, count + 2, window.pads, -inf), [0, 0] * count
        return window.pool(g, "MaxPool", values, **options)

    source = g.op.operands[0]
    is_rectified = isinstance(source, OpResult) and source.op.name == "aten.relu" and x.dtype != "float64"
    result = largest(x)
    if is_rectified and max(window.dilation) == 1:
        result = g.Max(result, g.Min(window.pool(g, "AveragePool", x), 0))  # The cheapest way to keep a NaN.
        flags = None
    else:
        flags = largest(g.Where(g.IsNaN(x), 2, g.cast(x > -inf, "float32")))
        result = g.Where(flags > 1, nan, g.Where(flags > 0, result, -inf))
    results: list[Any] = [_like_result(g, result, count), *[None] * (len(g.op.results) - 1)]
    if has_indices:
        if is_padded_first:
            return NotImplemented
        positions = largest(x, outputs=2)[1]
        has_nan, of_nan = largest(g.cast(g.IsNaN(x), "float32"), outputs=2)
        results[1] = _like_result(g, g.Where(has_nan > 0, of_nan, positions) % prod(g.sizes(x)[2:]), count)
    return results


@translates("avg_pool1d avg_pool2d avg_pool3d")
def _average_pool(
    g: GraphBuilder,
    x: Value,
    kernel: Any,
    stride: Any,
    padding: Any,
    rounds_up: bool,
    counts_padding: bool,
    divisor: Any = None,
) -> Value:
    if divisor is None and (axes := _covers_all(g, x, kernel, padding)):
        return mean(g, g.precise(x), x, axes, True)
    window = _Window.of(g, kernel, stride, padding, [1], rounds_up)
    count, whole = len(window.kernel), prod(window.kernel)
    x = _batched(g, x, count)
    if divisor is None and not (counts_padding and any(window.padding) and any(window.overhang)):
        result = window.pool(g, "AveragePool", x, count_include_pad=counts_padding and any(window.padding))
        return _like_result(g, result, count)
    result = window.pool(g, "AveragePool", g.precise(x), count_include_pad=1)
    if divisor is not None:
        return _like_result(g, result * (whole / g.cast(divisor, "float64")), count)
    # The padding counts, but not the overhang.
    ones = g.full(
        [1, 1, *(size + 2 * pad for size, pad in zip(g.sizes(x)[2:], window.padding))], 1, result.dtype
    )
    share = window.pool(g, "AveragePool", ones, count_include_pad=1, pads=[0] * count + window.overhang)
    return _like_result(g, result / share, count)


@translates(
    "adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d _adaptive_avg_pool2d _adaptive_avg_pool3d"
)
def _adaptive_average_pool(g: GraphBuilder, x: Value, counts: list[Any]) -> Value:
    rank = len(counts)
    axes = list(range(x.rank - rank, x.rank))
    if counts == [1] * rank:
        is_global = x.rank == rank + 2 and x.dtype != "float64"
        return g.GlobalAveragePool(x) if is_global else mean(g, g.precise(x), x, axes, True)
    pairs = list(zip(x.shape[-rank:], counts))
    if x.dtype != "float64" and all(type(a) is type(b) is int and a % b == 0 for a, b in pairs):
        kernel = [size // count for size, count in pairs]
        return _like_result(g, g.AveragePool(_batched(g, x, rank), kernel_shape=kernel, strides=kernel), rank)
    result = g.precise(x)
    for axis, count in zip(axes, counts):
        size, cells, column = g.size(x, axis), g.Unsqueeze(g.arange(count), [1]), [1] * (x.rank - 1 - axis)
        starts, ends = cells * size / count, ((cells + 1) * size + count - 1) / count
        positions = starts + g.arange(size // count + 2)
        inside = g.reshape(positions < ends, [count, -1, *column])
        windows = g.Where(inside, g.Gather(result, g.Min(positions, size - 1), axis=axis), 0)
        result = g.ReduceSum(windows, [axis + 1], keepdims=0) / g.reshape(ends - starts, [count, *column])
    return result


@translates("upsample_nearest1d.vec upsample_nearest2d.vec upsample_nearest3d.vec")
def _nearest(g: GraphBuilder, x: Value, sizes: Any, scales: Any) -> Any:
    """Only by small whole factors: at others, rounding decides which neighbour is nearest."""
    factors = _factors(g, x, scales)
    if factors is None or not set(factors) <= set(range(1, 9)):
        return NotImplemented
    options = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    return g.Resize(x, None, g.constant([1, 1, *factors], "float32"), mode="nearest", **options)


def _factors(g: GraphBuilder, x: Value, scales: Any) -> list[float] | None:
    """How much each size grows, if the scales that were given, if any, are exactly that."""
    if scales is not None and all(type(scale) is float and scale.is_integer() for scale in scales):
        return scales
    if not all(type(size) is int for size in (*x.shape[2:], *g.shape[2:])):
        return None
    factors = [new / old for old, new in zip(x.shape[2:], g.shape[2:])]
    return factors if scales in (None, factors) else None


@translates("upsample_linear1d.vec upsample_bilinear2d.vec upsample_trilinear3d.vec upsample_bicubic2d.vec")
def _interpolate(g: GraphBuilder, x: Value, sizes: Any, aligns: bool, scales: Any) -> Any:
    if sizes is None and (factors := _factors(g, x, scales)) is not None:
        pairs = zip(g.sizes(x)[2:], factors, g.shape[2:])
        sizes = [new if type(new) is int else old * int(factor) for old, factor, new in pairs]
    # Along a size that stays, torch copies, and Resize would spread a NaN to its neighbours.
    if sizes is None or not x.is_float or any(old == new != 1 for old, new in zip(x.shape[2:], g.shape[2:])):
        return NotImplemented
    options = {"coordinate_transformation_mode": "align_corners" if aligns else "half_pixel"}
    mode = "cubic" if "cubic" in g.op.stem else "linear"
    return g.Resize(x, None, None, [*g.sizes(x)[:2], *sizes], mode=mode, **options)


@translates("grid_sampler grid_sampler_2d grid_sampler_3d")
def _grid_sample(g: GraphBuilder, x: Value, grid: Value, mode: int, padding: int, aligns: bool) -> Any:
    # ONNX Runtime pads the centre of a cubic filter, and torch each of its taps.
    if (x.rank != 4 and g.opset < 20) or (mode == 2 and padding != 0):
        return NotImplemented
    modes = ("linear", "nearest", "cubic") if g.opset >= 20 else ("bilinear", "nearest", "bicubic")
    paddings = ("zeros", "border", "reflection")
    return g.GridSample(x, grid, mode=modes[mode], padding_mode=paddings[padding], align_corners=aligns)


@translates("pixel_shuffle")
def _pixel_shuffle(g: GraphBuilder, x: Value, factor: int) -> Any:
    is_plain = x.rank == 4 and x.dtype in ("float16", "float32")
    return g.DepthToSpace(x, blocksize=factor, mode="CRD") if is_plain else NotImplemented
