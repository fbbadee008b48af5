"""The lowering of matrix products, convolutions and normalizations."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from xdsl.ir import SSAValue

from ...dialects.mge.network_operators import accumulator_dtype, window_positions
from ...dialects.mge.specs import Ints, Spec
from ...dialects.mge.types import dtype_of, shape_of, spec_of
from .builder import MgeBuilder, lowers
from .elementwise import elemwise
from .quantization import centered, dequantize, quantize, scaled


def _exact(ir: MgeBuilder, x: SSAValue) -> SSAValue:
    """ATen multiplies integers in few ops and on few devices, and float64 holds their sums exactly."""
    return x if dtype_of(x).is_float else centered(ir, x, "float64")


@lowers("MatrixMul", kind="aten.mm", swapped=(1, 0))
@lowers("BatchedMatrixMul", kind="aten.bmm", swapped=(0, 2, 1))
def _matrix_product(
    ir: MgeBuilder,
    a: SSAValue,
    b: SSAValue,
    *,
    transpose_a: bool,
    transpose_b: bool,
    kind: str,
    swapped: Ints,
) -> SSAValue:
    a = _exact(ir, ir.permute(a, swapped) if transpose_a else a)
    b = _exact(ir, ir.permute(b, swapped) if transpose_b else b)
    return ir.cast(ir.shaped(kind, ir.result.shape, a, b), ir.result.dtype.storage)


@lowers("Dot")
def _dot(ir: MgeBuilder, a: SSAValue, b: SSAValue) -> SSAValue:
    dtype = None if dtype_of(a).is_float else dtype_of(a).name
    return ir.shaped("aten.sum.dim_IntList", (1,), ir.binary("mul", a, b), [0], True, dtype=dtype)


def _convolve(
    ir: MgeBuilder,
    x: SSAValue,
    w: SSAValue,
    bias: SSAValue | None = None,
    *,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    flip: bool,
    output_padding: Ints | None = None,
) -> SSAValue:
    """Transposed if `output_padding` is given. The sums of integers come as float64."""
    groups, rank = 1, len(shape_of(x))
    if len(shape_of(w)) > rank:
        groups, per_group, *rest = shape_of(w)
        w = ir.reshape(w, (groups * per_group, *rest))
    if flip:
        w = ir.flip(w, *range(2, rank))
    is_transposed = output_padding is not None
    window = (stride, padding, dilation, is_transposed, output_padding or (0,) * len(stride))
    return ir.shaped("aten.convolution", ir.result.shape, _exact(ir, x), _exact(ir, w), bias, *window, groups)


@lowers("Convolution", "Convolution3D")
def _convolution(ir: MgeBuilder, x: SSAValue, w: SSAValue, **window: Any) -> SSAValue:
    sums, exact = _convolve(ir, x, w, **window), accumulator_dtype(dtype_of(x), dtype_of(w))
    if ir.result.dtype == exact:
        return ir.cast(sums, exact.storage)
    return quantize(ir, scaled(ir, ir.cast(sums, "float32"), exact.scale), ir.result.dtype)


@lowers("ConvolutionBackwardData", "Convolution3DBackwardData")
def _transposed_convolution(ir: MgeBuilder, w: SSAValue, x: SSAValue, **window: Any) -> SSAValue:
    return _convolution(ir, x, w, **window)


@lowers("ConvolutionBackwardFilter")
def _weight_gradient(
    ir: MgeBuilder,
    x: SSAValue,
    gradient: SSAValue,
    w: SSAValue,
    *,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    flip: bool,
) -> SSAValue:
    """A convolution in which batch and channels trade places, as do stride and dilation."""
    groups = shape_of(w)[0] if len(shape_of(w)) == 5 else 1
    batch, channels, *sizes = shape_of(x)
    x = ir.permute(ir.reshape(x, (batch, groups, channels // groups, *sizes)), (2, 1, 0, 3, 4))
    x = ir.reshape(x, (channels // groups, groups * batch, *sizes))
    window = window_positions(tuple(sizes), shape_of(gradient)[2:], dilation, padding, stride)
    shape, kernel = (channels // groups, shape_of(gradient)[1], *window), ir.permute(gradient, (1, 0, 2, 3))
    sums = ir.shaped(
        "aten.convolution", shape, x, kernel, None, dilation, padding, stride, False, (0, 0), groups
    )
    height, width = shape_of(w)[-2:]
    sums = ir.permute(ir.slice(ir.slice(sums, 2, 0, height), 3, 0, width), (1, 0, 2, 3))
    return ir.flip(sums, 2, 3) if flip else sums


@lowers("ConvBias")
def _conv_bias(
    ir: MgeBuilder, x: SSAValue, w: SSAValue, *terms: SSAValue, activation: str, **window: Any
) -> SSAValue:
    channels, exact = ir.result.shape[1], accumulator_dtype(dtype_of(x), dtype_of(w))
    # MegEngine's depthwise int8 kernel adds the bias to the integer sum; the others scale both first.
    is_depthwise = len(shape_of(w)) == 5 and shape_of(w)[1:3] == (1, 1)
    is_per_channel = terms and spec_of(terms[0]) == Spec((1, channels, 1, 1), exact)
    bias = None
    if is_per_channel and (exact.is_float or is_depthwise):
        bias, terms = _exact(ir, ir.reshape(terms[0], (channels,))), terms[1:]
    result = _convolve(ir, x, w, bias, **window)
    if exact.is_quantized:
        result = scaled(ir, ir.cast(result, "float32"), exact.scale)
    for term in terms:
        result = ir.binary("add", result, dequantize(ir, term) if exact.is_quantized else term)
    if activation != "identity":
        result = elemwise(ir, result, mode=activation.upper())
    return quantize(ir, result, ir.result.dtype) if exact.is_quantized else result


def _normalize(
    ir: MgeBuilder, kind: str, x: SSAValue, shape: Ints, tensors: Sequence[SSAValue], **settings: Any
) -> SSAValue:
    """Float16 models keep their statistics in float32, which ATen takes only with a float32 input."""
    own = dtype_of(x).name
    dtype = own if all(dtype_of(tensor).name == own for tensor in tensors) else "float32"
    tensors = [ir.cast(ir.reshape(tensor, shape), dtype) for tensor in tensors]
    settings.update(zip(("weight", "bias", "running_mean", "running_var"), tensors))
    return ir.cast(ir.pointwise(kind, ir.cast(x, dtype), **settings), own)


@lowers("BatchNorm")
def _batch_norm(ir: MgeBuilder, x: SSAValue, *statistics: SSAValue, eps: float) -> SSAValue:
    settings = {"training": False, "momentum": 0.0, "eps": eps, "cudnn_enabled": False}
    return _normalize(ir, "aten.batch_norm", x, shape_of(x)[1:2], statistics, **settings)


@lowers("LayerNorm")
def _layer_norm(ir: MgeBuilder, x: SSAValue, *affine: SSAValue, normalized_dim: int, eps: float) -> SSAValue:
    shape = shape_of(x)[-normalized_dim:]
    return _normalize(ir, "aten.layer_norm", x, shape, affine, normalized_shape=shape, eps=eps)


@lowers("GroupNorm", "InstanceNorm")
def _group_norm(ir: MgeBuilder, x: SSAValue, *affine: SSAValue, eps: float, groups: int = 0) -> SSAValue:
    channels = shape_of(x)[1]
    return _normalize(ir, "aten.group_norm", x, (channels,), affine, num_groups=groups or channels, eps=eps)


@lowers("LRN")
def _local_response_norm(
    ir: MgeBuilder, x: SSAValue, *, size: int, k: float, alpha: float, beta: float
) -> SSAValue:
    """Unlike torch's, `alpha` multiplies the sum over the neighbouring channels, not their mean."""
    batch, channels, height, width = shape_of(x)
    squares = ir.reshape(ir.binary("mul", x, x), (batch, 1, channels, height * width))
    sums = ir.pointwise("aten.avg_pool2d", squares, [size, 1], [1, 1], [size // 2, 0], divisor_override=1)
    base = ir.binary("add", ir.binary("mul", ir.reshape(sums, shape_of(x)), alpha), k)
    return ir.binary("mul", x, ir.pointwise("aten.pow.Tensor_Scalar", base, -beta))


@lowers("Softmax")
def _softmax(ir: MgeBuilder, x: SSAValue, *, axis: int) -> SSAValue:
    return ir.pointwise("aten.softmax.int", x, axis)


@lowers("MultiHeadAttn")
def _attention(
    ir: MgeBuilder,
    query: SSAValue,
    key: SSAValue,
    value: SSAValue,
    packed: SSAValue,
    mask: SSAValue | None = None,
    *,
    heads: int,
    width: int,
    scale: float,
    bias: bool,
) -> list[SSAValue]:
    sizes = [*(shape_of(x)[2] * width for x in (query, key, value)), width * width, *[width] * (4 * bias)]
    parts = ir.split(ir.reshape(packed, (sum(sizes),)), sizes, 0)
    batch, length, _ = shape_of(query)
    depth = width // heads

    def project(x: SSAValue, which: int) -> SSAValue:
        *rows, features = shape_of(x)
        product = ir.shaped("aten.matmul", (*rows, width), x, ir.reshape(parts[which], (features, width)))
        return ir.binary("add", product, parts[4 + which]) if bias else product

    def by_head(x: SSAValue, which: int) -> SSAValue:
        split = ir.permute(ir.reshape(project(x, which), (*shape_of(x)[:2], heads, depth)), [0, 2, 1, 3])
        return ir.reshape(split, (batch * heads, shape_of(x)[1], depth))

    shape = (batch * heads, length, shape_of(key)[1])
    scores = ir.shaped("aten.bmm", shape, by_head(query, 0), ir.permute(by_head(key, 1), [0, 2, 1]))
    scores = ir.binary("mul", scores, scale)
    weights = _softmax(ir, scores if mask is None else ir.binary("add", scores, mask), axis=2)
    mixed = ir.shaped("aten.bmm", (batch * heads, length, depth), weights, by_head(value, 2))
    joined = ir.permute(ir.reshape(mixed, (batch, heads, length, depth)), [0, 2, 1, 3])
    return [project(ir.reshape(joined, ir.result.shape), 3), weights]
