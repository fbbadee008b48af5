"""The lowering of matrix products, convolutions and normalizations."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ...dialects.mge.network_operators import accumulator_dtype, window_positions
from ...dialects.mge.specs import FLOAT32, Ints
from .elementwise import elemwise
from .emitter import FLOAT64, Emitter, Operand, lowers
from .quantization import centered, dequantize, quantize, scaled


def _exact(e: Emitter, x: Operand) -> Operand:
    """ATen multiplies integers in few ops and on few devices, and float64 holds their sums exactly."""
    return x if x.dtype.is_float else centered(e, x, FLOAT64)


def _matrix_product(name: str) -> Callable[..., Operand]:
    def lower(e: Emitter, a: Operand, b: Operand, *, transpose_a: bool, transpose_b: bool) -> Operand:
        swapped = [*range(a.spec.rank - 2), a.spec.rank - 1, a.spec.rank - 2]
        a = _exact(e, e.permute(a, swapped) if transpose_a else a)
        b = _exact(e, e.permute(b, swapped) if transpose_b else b)
        return e.cast(e.shaped(name, e.result.shape, a, b), e.result.dtype)

    return lower


lowers("MatrixMul")(_matrix_product("mm"))
lowers("BatchedMatrixMul")(_matrix_product("bmm"))


@lowers("Dot")
def _dot(e: Emitter, a: Operand, b: Operand) -> Operand:
    dtype = None if a.dtype.is_float else a.dtype.name
    return e.shaped("sum.dim_IntList", (1,), e.binary("mul", a, b), [0], True, dtype=dtype)


def _convolve(
    e: Emitter,
    x: Operand,
    w: Operand,
    bias: Operand | None = None,
    *,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    flip: bool,
    output_padding: Ints | None = None,
) -> Operand:
    """Transposed if `output_padding` is given. The sums of integers come as float64."""
    groups = 1
    if w.spec.rank > x.spec.rank:
        groups = w.shape[0]
        w = e.reshape(w, (groups * w.shape[1], *w.shape[2:]))
    if flip:
        w = e.flip(w, *range(2, w.spec.rank))
    is_transposed = output_padding is not None
    window = (stride, padding, dilation, is_transposed, output_padding or (0,) * len(stride))
    return e.shaped("convolution", e.result.shape, _exact(e, x), _exact(e, w), bias, *window, groups)


@lowers("Convolution", "Convolution3D")
def _convolution(e: Emitter, x: Operand, w: Operand, **window: Any) -> Operand:
    sums, exact = _convolve(e, x, w, **window), accumulator_dtype(x.dtype, w.dtype)
    if e.result.dtype == exact:
        return e.cast(sums, exact)
    return quantize(e, scaled(e, e.cast(sums, FLOAT32), exact.scale), e.result.dtype)


@lowers("ConvolutionBackwardData", "Convolution3DBackwardData")
def _transposed_convolution(e: Emitter, w: Operand, x: Operand, **window: Any) -> Operand:
    return _convolution(e, x, w, **window)


@lowers("ConvolutionBackwardFilter")
def _weight_gradient(
    e: Emitter,
    x: Operand,
    gradient: Operand,
    w: Operand,
    *,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    flip: bool,
) -> Operand:
    """A convolution in which batch and channels trade places, as do stride and dilation."""
    groups = w.shape[0] if w.spec.rank > x.spec.rank else 1
    batch, channels, *sizes = x.shape
    x = e.permute(e.reshape(x, (batch, groups, channels // groups, *sizes)), (2, 1, 0, 3, 4))
    x = e.reshape(x, (channels // groups, groups * batch, *sizes))
    window = window_positions(tuple(sizes), gradient.shape[2:], dilation, padding, stride)
    shape, kernel = (x.shape[0], gradient.shape[1], *window), e.permute(gradient, (1, 0, 2, 3))
    sums = e.shaped("convolution", shape, x, kernel, None, dilation, padding, stride, False, (0, 0), groups)
    sums = e.permute(e.slice(e.slice(sums, 2, 0, w.shape[-2]), 3, 0, w.shape[-1]), (1, 0, 2, 3))
    return e.flip(sums, 2, 3) if flip else sums


@lowers("ConvBias")
def _conv_bias(
    e: Emitter, x: Operand, w: Operand, *terms: Operand, activation: str, **window: Any
) -> Operand:
    channels, exact = e.result.shape[1], accumulator_dtype(x.dtype, w.dtype)
    # MegEngine's depthwise int8 kernel adds the bias to the integer sum; the others scale both first.
    is_depthwise = w.spec.rank == 5 and w.shape[1:3] == (1, 1)
    bias = None
    if (
        terms
        and terms[0].shape == (1, channels, 1, 1)
        and terms[0].dtype == exact
        and (exact.is_float or is_depthwise)
    ):
        bias, terms = _exact(e, e.reshape(terms[0], (channels,))), terms[1:]
    result = _convolve(e, x, w, bias, **window)
    if exact.is_quantized:
        result = scaled(e, e.cast(result, FLOAT32), exact.scale)
    for term in terms:
        result = e.binary("add", result, dequantize(e, term) if exact.is_quantized else term)
    if activation != "identity":
        result = elemwise(e, result, mode=activation.upper())
    return quantize(e, result, e.result.dtype) if exact.is_quantized else result


def _normalize(
    e: Emitter, name: str, x: Operand, tensors: list[Operand], arguments: Callable[..., list[Any]]
) -> Operand:
    """Float16 models keep their statistics in float32, which ATen takes only with a float32 input."""
    dtype = x.dtype if all(tensor.dtype == x.dtype for tensor in tensors) else FLOAT32
    tensors = [e.cast(tensor, dtype) for tensor in tensors]
    return e.cast(e.shaped(name, x.shape, e.cast(x, dtype), *arguments(*tensors)), x.dtype)


def _per_channel(e: Emitter, x: Operand, tensors: tuple[Operand, ...]) -> list[Operand]:
    return [e.reshape(tensor, x.shape[1:2]) for tensor in tensors]


@lowers("BatchNorm")
def _batch_norm(e: Emitter, x: Operand, *statistics: Operand, eps: float) -> Operand:
    return _normalize(
        e, "batch_norm", x, _per_channel(e, x, statistics), lambda *given: [*given, False, 0.0, eps, False]
    )


@lowers("LayerNorm")
def _layer_norm(e: Emitter, x: Operand, *affine: Operand, normalized_dim: int, eps: float) -> Operand:
    shape = x.shape[-normalized_dim:]
    tensors = [e.reshape(tensor, shape) for tensor in affine]
    return _normalize(e, "layer_norm", x, tensors, lambda w=None, b=None: [shape, w, b, eps])


@lowers("GroupNorm", "InstanceNorm")
def _group_norm(e: Emitter, x: Operand, *affine: Operand, eps: float, groups: int | None = None) -> Operand:
    count = groups or x.shape[1]
    return _normalize(
        e, "group_norm", x, _per_channel(e, x, affine), lambda w=None, b=None: [count, w, b, eps]
    )


@lowers("LRN")
def _local_response_norm(
    e: Emitter, x: Operand, *, size: int, k: float, alpha: float, beta: float
) -> Operand:
    """Unlike torch's, `alpha` multiplies the sum over the neighbouring channels, not their mean."""
    batch, channels, height, width = x.shape
    squares = e.reshape(e.binary("mul", x, x), (batch, 1, channels, height * width))
    sums = e.shaped(
        "avg_pool2d", squares.shape, squares, [size, 1], [1, 1], [size // 2, 0], divisor_override=1
    )
    base = e.binary("add", e.binary("mul", e.reshape(sums, x.shape), alpha), k)
    return e.binary("mul", x, e.pointwise("pow.Tensor_Scalar", base, -beta))


@lowers("Softmax")
def _softmax(e: Emitter, x: Operand, *, axis: int) -> Operand:
    return e.shaped("softmax.int", x.shape, x, axis)


@lowers("MultiHeadAttn")
def _attention(
    e: Emitter,
    query: Operand,
    key: Operand,
    value: Operand,
    packed: Operand,
    mask: Operand | None = None,
    *,
    heads: int,
    width: int,
    scale: float,
    bias: bool,
) -> list[Operand]:
    sizes = [*(x.shape[2] * width for x in (query, key, value)), width * width, *[width] * (4 * bias)]
    specs = [packed.spec.reshaped(size) for size in sizes]
    parts = e.call_many("split_with_sizes", specs, e.reshape(packed, (packed.spec.size,)), sizes)
    batch, length, _ = query.shape
    depth = width // heads

    def project(x: Operand, which: int) -> Operand:
        product = e.shaped("matmul", (*x.shape[:2], width), x, e.reshape(parts[which], (x.shape[2], width)))
        return e.binary("add", product, parts[4 + which]) if bias else product

    def by_head(x: Operand, which: int) -> Operand:
        split = e.permute(e.reshape(project(x, which), (*x.shape[:2], heads, depth)), [0, 2, 1, 3])
        return e.reshape(split, (batch * heads, x.shape[1], depth))

    scores = e.shaped("bmm", e.results[1].shape, by_head(query, 0), e.permute(by_head(key, 1), [0, 2, 1]))
    scores = e.binary("mul", scores, scale)
    weights = _softmax(e, scores if mask is None else e.binary("add", scores, mask), axis=2)
    mixed = e.shaped("bmm", (batch * heads, length, depth), weights, by_head(value, 2))
    joined = e.permute(e.reshape(mixed, (batch, heads, length, depth)), [0, 2, 1, 3])
    return [project(e.reshape(joined, e.result.shape), 3), weights]
