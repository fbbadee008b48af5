"""The operators of network layers, all in the NCHW layout. See `schema` for the notation."""

from typing import Any

from .modes import ACTIVATIONS, PADDING_MODES, POOLING_MODES
from .schema import Params, operator, require_choice, require_float, require_rank
from .specs import (
    DType,
    Floats,
    Ints,
    InvalidOperator,
    Spec,
    broadcast_shapes,
    common_dtype,
    normalize_axis,
    quantized,
    require,
)


def accumulator_dtype(a: DType, b: DType) -> DType:
    """What a sum of products is held in."""
    if a.is_quantized and b.is_quantized:
        return quantized("qint32", a.scale * b.scale)
    require(a == b and (a.is_float or a.is_integer), f"it cannot multiply {a} by {b}")
    return a if a.is_float else DType("int32")


def _matrix_product(a: Spec, b: Spec, rank: int, transpose_a: bool, transpose_b: bool) -> Spec:
    require_rank(a, rank)
    require_rank(b, rank)
    rows, inner = a.shape[-2:][:: -1 if transpose_a else 1]
    other_inner, columns = b.shape[-2:][:: -1 if transpose_b else 1]
    if inner != other_inner or a.shape[:-2] != b.shape[:-2]:
        raise InvalidOperator(f"it cannot multiply {a} by {b}")
    return Spec((*a.shape[:-2], rows, columns), accumulator_dtype(a.dtype, b.dtype))


@operator("MatrixMul")
def _matmul(a: Spec, b: Spec, *, transpose_a: bool = False, transpose_b: bool = False) -> Spec:
    return _matrix_product(a, b, 2, transpose_a, transpose_b)


@operator("BatchedMatrixMul")
def _batched_matmul(a: Spec, b: Spec, *, transpose_a: bool = False, transpose_b: bool = False) -> Spec:
    return _matrix_product(a, b, 3, transpose_a, transpose_b)


@operator("Dot")
def _dot(a: Spec, b: Spec) -> Spec:
    require(len(broadcast_shapes(a.shape, b.shape)) == 1, "it takes two vectors")
    require(a.dtype.is_float or a.dtype.is_integer, f"it does not take {a.dtype}")
    return Spec((1,), common_dtype(a, b))


def _check_window(count: int, padding: Ints, *positive: Ints) -> None:
    require(all(len(sizes) == count for sizes in (padding, *positive)), f"it needs {count} of each size")
    require(min(padding) >= 0, "its padding cannot be negative")
    require(min(map(min, positive)) >= 1, "its strides, dilations and windows must be positive")


def window_positions(sizes: Ints, window: Ints, stride: Ints, padding: Ints, dilation: Ints) -> Ints:
    _check_window(len(sizes), padding, window, stride, dilation)
    spare = [size + 2 * p - d * (k - 1) - 1 for size, k, p, d in zip(sizes, window, padding, dilation)]
    require(min(spare) >= 0, f"its window {list(window)} is larger than the padded input {list(sizes)}")
    return tuple(room // step + 1 for room, step in zip(spare, stride))


def spread_sizes(sizes: Ints, window: Ints, kernel: Params) -> Ints:
    """What a transposed convolution makes of `sizes`, before its output padding."""
    axes = zip(sizes, window, kernel["stride"], kernel["padding"], kernel["dilation"])
    return tuple((n - 1) * s - 2 * p + d * (k - 1) + 1 for n, k, s, p, d in axes)


def _kernel(axes: int, *, is_transposed: bool = False) -> Params:
    """The parameters of every convolution, with their defaults. `flip` reverses the kernel."""
    ones, zeros = (1,) * axes, (0,) * axes
    extra = {"output_padding": zeros} if is_transposed else {}
    return {"stride": ones, "padding": zeros, "dilation": ones, **extra, "flip": False}


def _convolved(x: Spec, w: Spec, axes: int, kernel: Params) -> Ints:
    """A grouped weight has the groups as an extra first axis."""
    require_rank(x, axes + 2)
    require(w.rank in (x.rank, x.rank + 1) and w.size > 0, f"{w} is not a weight for {x}")
    groups, *channels = w.shape[:-axes] if w.rank > x.rank else (1, *w.shape[:-axes])
    extra, window = kernel.get("output_padding"), w.shape[-axes:]
    outputs, inputs = (groups * count for count in (channels if extra is None else reversed(channels)))
    require(inputs == x.shape[1], f"its weight takes {inputs} channels, but the input has {x.shape[1]}")
    stride, padding, dilation = kernel["stride"], kernel["padding"], kernel["dilation"]
    if extra is None:
        return (x.shape[0], outputs, *window_positions(x.shape[2:], window, stride, padding, dilation))
    _check_window(axes, padding, stride, dilation)
    fits = len(extra) == axes and all(0 <= more < step for more, step in zip(extra, stride))
    require(fits, "its output padding must be less than its stride")
    return (x.shape[0], outputs, *map(sum, zip(spread_sizes(x.shape[2:], window, kernel), extra)))


@operator("Convolution", **_kernel(2))
def _convolution(x: Spec, w: Spec, *, dtype: DType | None, **kernel: Any) -> Spec:
    shape, exact = _convolved(x, w, 2, kernel), accumulator_dtype(x.dtype, w.dtype)
    return Spec(shape, dtype if dtype is not None and dtype.is_quantized and exact.is_quantized else exact)


@operator("Convolution3D", **_kernel(3))
def _convolution_3d(x: Spec, w: Spec, **kernel: Any) -> Spec:
    require_float(x)
    return Spec(_convolved(x, w, 3, kernel), common_dtype(x, w))


@operator("ConvBias", **_kernel(2))
def _conv_bias(
    x: Spec,
    w: Spec,
    bias: Spec | None = None,
    addend: Spec | None = None,
    *,
    activation: str = "identity",
    dtype: DType | None,
    **kernel: Any,
) -> Spec:
    require_choice("activation", activation, *ACTIVATIONS)
    result = _convolution(x, w, dtype=dtype, **kernel)
    require(not result.dtype.is_integer, "it takes floats or quantized tensors")
    for term in filter(None, (bias, addend)):
        fits = broadcast_shapes(result.shape, term.shape) == result.shape
        is_alike = term.dtype.is_quantized if result.dtype.is_quantized else term.dtype == result.dtype
        require(fits and is_alike, f"it cannot add {term} to {result}")
    return result


@operator("ConvolutionBackwardData", **_kernel(2, is_transposed=True))
def _transposed_convolution(w: Spec, x: Spec, *, dtype: DType | None, **kernel: Any) -> Spec:
    return _convolution(x, w, dtype=dtype, **kernel)


@operator("Convolution3DBackwardData", **_kernel(3, is_transposed=True))
def _transposed_convolution_3d(w: Spec, x: Spec, **kernel: Any) -> Spec:
    return _convolution_3d(x, w, **kernel)


@operator("ConvolutionBackwardFilter", **_kernel(2))
def _weight_gradient(x: Spec, gradient: Spec, w: Spec, **kernel: Any) -> Spec:
    """The gradient of a convolution's weight, from that of its result. `w` only gives the shape."""
    require_float(x, gradient)
    shape = _convolved(x, w, 2, kernel)
    require(gradient.shape == shape, f"the convolution gives the shape {list(shape)}, not {gradient}")
    return Spec(w.shape, common_dtype(x, gradient))


def _normalized(x: Spec, size: int, *statistics: Spec) -> Spec:
    require_float(x, *statistics)
    require(x.size > 0, "it cannot normalize an empty tensor")
    for spec in statistics:
        require(spec.size == size, f"it needs {size} values for each parameter, not {spec}")
    return x


def _affine(x: Spec, size: int, affine: tuple[Spec, ...]) -> Spec:
    require(len(affine) in (0, 2), "it takes a weight and a bias, or neither")
    return _normalized(x, size, *affine)


@operator("BatchNorm")
def _batch_norm(x: Spec, weight: Spec, bias: Spec, mean: Spec, variance: Spec, *, eps: float) -> Spec:
    """Inference only. MegEngine's other results, which serve training, are left out; so too below."""
    require_rank(x, 4)
    return _normalized(x, x.shape[1], weight, bias, mean, variance)


@operator("LayerNorm")
def _layer_norm(x: Spec, *affine: Spec, normalized_dim: int = 1, eps: float) -> Spec:
    require(1 <= normalized_dim <= x.rank, f"it cannot normalize {normalized_dim} axes of {x}")
    return _affine(x, x.reshaped(*x.shape[-normalized_dim:]).size, affine)


@operator("GroupNorm")
def _group_norm(x: Spec, *affine: Spec, groups: int, eps: float) -> Spec:
    require(x.rank >= 2 and groups > 0 and x.shape[1] % groups == 0, f"{x} does not have {groups} groups")
    return _affine(x, x.shape[1], affine)


@operator("InstanceNorm")
def _instance_norm(x: Spec, *affine: Spec, eps: float) -> Spec:
    require(x.rank >= 3, f"{x} has no spatial axes")
    return _affine(x, x.shape[1], affine)


@operator("LRN")
def _local_response_norm(x: Spec, *, size: int, k: float, alpha: float, beta: float) -> Spec:
    require_rank(x, 4)
    require(size > 0 and size % 2, "its size must be odd")
    return _normalized(x, 0)


@operator("Softmax")
def _softmax(x: Spec, *, axis: int) -> Spec:
    require_float(x)
    normalize_axis(axis, x.rank)
    return x


@operator("MultiHeadAttn")
def _attention(
    query: Spec,
    key: Spec,
    value: Spec,
    packed: Spec,
    mask: Spec | None = None,
    *,
    heads: int,
    width: int,
    scale: float,
    bias: bool = True,
) -> list[Spec]:
    """Gives the result and the attention weights. The mask is added to the scores.

    `packed` has the four projections to `width`, each as `[in, out]`, and then their biases.
    """
    for spec in (query, key, value):
        require_rank(spec, 3)
    require_float(query)
    dtype = common_dtype(query, key, value, packed, *filter(None, [mask]))
    batch, length, _ = query.shape
    require(
        key.shape[:2] == value.shape[:2] and key.shape[0] == batch, f"{key} and {value} do not fit {query}"
    )
    require(0 < heads <= width and width % heads == 0, f"{heads} heads cannot share the width {width}")
    size = (query.shape[2] + key.shape[2] + value.shape[2] + width + 4 * bias) * width
    require(packed.size == size, f"it needs {size} weights, not {packed.size}")
    scores = (batch * heads, length, key.shape[1])
    require(
        mask is None or broadcast_shapes(mask.shape, scores) == scores, "its mask does not fit its scores"
    )
    return [Spec((batch, length, width), dtype), Spec(scores, dtype)]


def _image(x: Spec, spatial: int, size: Ints) -> Spec:
    require_rank(x, spatial + 2)
    require(x.dtype.name != "bool" and min(x.shape[1:]) > 0, f"it does not take {x}")
    require(len(size) == spatial and min(size) > 0, f"it needs {spatial} positive sizes")
    return x.reshaped(*x.shape[:2], *size)


@operator("Pooling")
def _pooling(x: Spec, *, mode: str, window: Ints, stride: Ints, padding: Ints = (0, 0)) -> Spec:
    require_choice("mode", mode, *POOLING_MODES)
    require_rank(x, 4)
    size = window_positions(x.shape[2:], window, stride, padding, (1, 1))
    require(all(p < k for p, k in zip(padding, window)), "its padding must be less than its window")
    return _image(x, 2, size)


@operator("AdaptivePooling")
def _adaptive_pooling(x: Spec, *, mode: str, size: Ints) -> Spec:
    """Plain pooling with the stride `in // out`, and the window that then reaches the edge."""
    require_choice("mode", mode, *POOLING_MODES)
    return _image(x, 2, size)


@operator("Images2Neibs")
def _sliding_window(x: Spec, *, window: Ints, stride: Ints, padding: Ints, dilation: Ints) -> Spec:
    require_rank(x, 4)
    require_float(x)
    return x.reshaped(
        *x.shape[:2], *window_positions(x.shape[2:], window, stride, padding, dilation), *window
    )


@operator("Resize")
def _resize(x: Spec, *, mode: str, size: Ints) -> Spec:
    require_choice("mode", mode, "nearest", "linear", "cubic")
    return _image(x, 2, size)


@operator("Resize3D")
def _resize_3d(x: Spec, *, size: Ints, align_corners: bool = False) -> Spec:
    require_float(x)
    return _image(x, 3, size)


@operator("WarpPerspective")
def _warp(
    x: Spec,
    matrices: Spec | None = None,
    images: Spec | None = None,
    *,
    size: Ints,
    matrix: Floats = (),
    border: str = "replicate",
    border_value: float = 0.0,
) -> Spec:
    """Bilinear. It has one constant `matrix`, or one for each result; `images` picks the image for each."""
    require_choice("border", border, "replicate", "reflect", "reflect_101", "constant")
    result = _image(x, 2, size)
    if matrices is None:
        require(len(matrix) == 9, "it needs a matrix")
        return result
    count = x.shape[0] if images is None else images.size
    require_float(matrices)
    require(not matrix and matrices.shape == (count, 3, 3), f"it needs {count} matrices of 3 by 3")
    require(images is None or (images.rank == 1 and images.dtype.is_integer), "its images must be indices")
    return result.reshaped(count, *result.shape[1:])


@operator("Padding")
def _padding(x: Spec, *, front: Ints, back: Ints, mode: str = "constant", value: float = 0.0) -> Spec:
    require_choice("mode", mode, *PADDING_MODES)
    require(len(front) == len(back) == x.rank, f"it needs {x.rank} sizes at the front and at the back")
    require(min(front + back) >= 0, "its sizes cannot be negative")
    require(x.dtype.is_float or abs(value) < 2**31, f"{x.dtype} cannot hold {value}")
    require(mode == "constant" or x.size > 0, "it cannot extend an empty tensor")
    if mode == "reflect":
        fits = all(max(before, after) < size for size, before, after in zip(x.shape, front, back))
        require(fits, "it cannot reflect more than an axis holds")
    return x.reshaped(*map(sum, zip(x.shape, front, back)))
