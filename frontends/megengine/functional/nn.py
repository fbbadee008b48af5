"""The functions of network layers. `compute_mode` is accepted and ignored."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..tensor import Tensor
from ..tracing import arithmetic, shapes
from ..tracing.applying import apply, as_tensor, integers, refusal, refuse_to_trace_training, repeated
from ..tracing.traced import Axes
from ..tracing.unsupported import refuse_missing
from .attention import multi_head_attention
from .convolution import conv1d, conv2d, conv3d, conv_transpose2d, conv_transpose3d
from .elemwise import exp, log, sqrt
from .tensor import ones, zeros
from .vision import interpolate, warp_perspective


def relu(x: Tensor) -> Tensor:
    return arithmetic.elemwise("RELU", x)


def relu6(x: Tensor) -> Tensor:
    return arithmetic.elemwise("RELU6", x)


def sigmoid(x: Tensor) -> Tensor:
    return arithmetic.elemwise("SIGMOID", x)


def hsigmoid(x: Tensor) -> Tensor:
    return arithmetic.elemwise("HSIGMOID", x)


def hswish(x: Tensor) -> Tensor:
    return arithmetic.elemwise("H_SWISH", x)


def silu(x: Tensor) -> Tensor:
    return arithmetic.elemwise("SILU", x)


def gelu(x: Tensor) -> Tensor:
    return arithmetic.elemwise("GELU", x)


def softplus(inp: Tensor) -> Tensor:
    return arithmetic.elemwise("SOFTPLUS", inp)


def logsigmoid(inp: Tensor) -> Tensor:
    return arithmetic.elemwise("LOGSIGMOID", inp)


def prelu(x: Tensor, y: Tensor) -> Tensor:
    return arithmetic.elemwise("PRELU", x, y)


def leaky_relu(inp: Tensor, negative_slope: float = 0.01) -> Tensor:
    return arithmetic.elemwise("PRELU", inp, negative_slope)


def softmax(inp: Tensor, axis: Axes = None) -> Tensor:
    if axis is None:
        axis = 0 if inp.ndim in (0, 1, 3) else 1
    if isinstance(axis, list | tuple):
        powers = exp(inp - inp.max(axis, keepdims=True))
        return powers / powers.sum(axis, keepdims=True)
    return apply("Softmax", [inp], axis=int(axis), is_scalar=inp._is_scalar)


def logsumexp(inp: Tensor, axis: Axes, keepdims: bool = False) -> Tensor:
    largest = inp.max(axis, keepdims=True)
    offset = largest if keepdims else shapes.squeeze(largest, axis)
    return offset + log(exp(inp - largest).sum(axis, keepdims))


def logsoftmax(inp: Tensor, axis: Axes) -> Tensor:
    return inp - logsumexp(inp, axis, keepdims=True)


def linear(inp: Tensor, weight: Tensor, bias: Tensor | None = None, compute_mode: str = "default") -> Tensor:
    product = arithmetic.matmul(inp, weight, transpose_b=True)
    return product if bias is None else product + bias


def _pool(x: Tensor, mode: str, kernel_size: Any, stride: Any, padding: Any) -> Tensor:
    window = repeated(kernel_size, 2)
    steps = window if stride is None else repeated(stride, 2)
    return apply("Pooling", [x], mode=mode.lower(), window=window, stride=steps, padding=repeated(padding, 2))


def max_pool2d(inp: Tensor, kernel_size: Any, stride: Any = None, padding: Any = 0) -> Tensor:
    return _pool(inp, "max", kernel_size, stride, padding)


def avg_pool2d(
    inp: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    mode: str = "average_count_exclude_padding",
) -> Tensor:
    return _pool(inp, mode, kernel_size, stride, padding)


def _adaptive_pool(x: Tensor, mode: str, shape: Any) -> Tensor:
    if isinstance(shape, list | tuple):
        shape = [old if new is None else new for old, new in zip(x.shape[2:], shape)]
    size = repeated(shape, 2)
    return apply("AdaptivePooling", [x], size_inputs=[size], mode=mode, size=size)


def adaptive_max_pool2d(inp: Tensor, oshp: Any) -> Tensor:
    return _adaptive_pool(inp, "max", oshp)


def adaptive_avg_pool2d(inp: Tensor, oshp: Any) -> Tensor:
    return _adaptive_pool(inp, "average", oshp)


def sliding_window(
    inp: Tensor, kernel_size: Any, padding: Any = 0, stride: Any = 1, dilation: Any = 1
) -> Tensor:
    sizes = {"window": kernel_size, "stride": stride, "padding": padding, "dilation": dilation}
    return apply("Images2Neibs", [inp], **{key: repeated(value, 2) for key, value in sizes.items()})


def _batch_statistics(
    x: Tensor, running: tuple[Tensor | None, Tensor | None], momentum: float
) -> list[Tensor]:
    """For calibration in training mode. It moves the running statistics, as MegEngine does."""
    refuse_to_trace_training("a batch norm")
    mean = x.mean((0, 2, 3), keepdims=True)
    variance = ((x - mean) ** 2).mean((0, 2, 3), keepdims=True)
    count = x.size // x.shape[1]
    for old, new in zip(running, (mean, variance * (count / max(count - 1, 1)))):
        if old is not None:
            old[...] = (old * momentum + new.reshape(old.shape) * (1 - momentum)).numpy()
    return [mean, variance]


def batch_norm(
    inp: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    training: bool = False,
    momentum: float = 0.9,
    eps: float = 1e-5,
) -> Tensor:
    shape = (1, *inp.shape[1:2], 1, 1)

    def per_channel(given: Tensor | None, default: float) -> Tensor:
        if given is None:
            return shapes.broadcast_to(Tensor(default, inp.dtype), shape)
        return given.reshape(shape) if given.ndim == 1 else given

    scale, shift = per_channel(weight, 1), per_channel(bias, 0)
    missing_axes = range(inp.ndim, 4)
    x = shapes.expand_dims(inp, missing_axes) if missing_axes else inp
    if training:
        mean, variance = _batch_statistics(x, (running_mean, running_var), momentum)
        result = (x - mean) / sqrt(variance + eps) * scale + shift
    elif running_mean is None or running_var is None:
        raise refusal("batch_norm needs running statistics unless it is training")
    else:
        result = apply("BatchNorm", [x, scale, shift, running_mean, running_var], eps=float(eps))
    return shapes.squeeze(result, missing_axes) if missing_axes else result


def _normalize(
    kind: str, x: Tensor, affine: bool, weight: Any, bias: Any, eps: float, **params: int
) -> Tensor:
    if affine and (weight is None or bias is None):
        raise refusal(f"an affine {kind} needs a weight and a bias")
    return apply(kind, [x, weight, bias] if affine else [x], eps=float(eps), **params)


def layer_norm(
    inp: Tensor, normalized_shape: Any, affine: bool, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Tensor:
    shape = integers(normalized_shape)
    if inp.shape[-len(shape) :] != shape:
        raise refusal(f"layer_norm expects a shape that ends in {shape}, not {inp.shape}")
    return _normalize("LayerNorm", inp, affine, weight, bias, eps, normalized_dim=len(shape))


def group_norm(
    inp: Tensor, num_groups: int, affine: bool, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Tensor:
    return _normalize("GroupNorm", inp, affine, weight, bias, eps, groups=int(num_groups))


def instance_norm(
    inp: Tensor, affine: bool, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Tensor:
    return _normalize("InstanceNorm", inp, affine, weight, bias, eps)


def local_response_norm(
    inp: Tensor, kernel_size: int = 5, k: float = 2.0, alpha: float = 1e-4, beta: float = 0.75
) -> Tensor:
    return apply(
        "LRN", [inp], size=int(kernel_size), k=float(k), alpha=float(alpha), beta=float(beta), stem=""
    )


def dropout(inp: Tensor, drop_prob: float, training: bool = True) -> Tensor:
    if not training or drop_prob == 0:
        return inp
    refuse_to_trace_training("a dropout")
    return inp * Tensor((np.random.random(inp.shape) >= drop_prob) / (1 - drop_prob), inp.dtype)


def embedding(
    inp: Tensor, weight: Tensor, padding_idx: None = None, max_norm: None = None, norm_type: None = None
) -> Tensor:
    if (padding_idx, max_norm, norm_type) != (None, None, None):
        raise refusal("as in MegEngine, embedding does not support padding_idx, max_norm or norm_type")
    return weight[inp.reshape(-1)].reshape(*inp.shape, weight.shape[-1])


def one_hot(inp: Tensor, num_classes: int) -> Tensor:
    blank, marks = zeros((*inp.shape, num_classes), dtype=inp.dtype), ones((*inp.shape, 1), dtype=inp.dtype)
    return apply("IndexingSetOneHot", [blank, inp, marks], axis=inp.ndim)


def indexing_one_hot(src: Tensor, index: Tensor, axis: int = 1, keepdims: bool = False) -> Tensor:
    picked = apply("IndexingOneHot", [src, as_tensor(index).astype("int32")], axis=int(axis))
    return picked if keepdims else shapes.squeeze(picked, axis)


def pad(src: Tensor, pad_width: Sequence[Any], mode: str = "constant", constant_value: float = 0.0) -> Tensor:
    """`pad_width` has a pair for each leading axis."""
    front, back = zip(*map(integers, pad_width), *[(0, 0)] * (src.ndim - len(pad_width)))
    mode = "replicate" if mode.lower() == "edge" else mode.lower()
    return apply("Padding", [src], front=front, back=back, mode=mode, value=float(constant_value), stem="")


def pixel_shuffle(inp: Tensor, upscale_factor: int) -> Tensor:
    *batch, channels, height, width = inp.shape
    factor, channels = upscale_factor, channels // upscale_factor**2
    blocks = inp.reshape(int(np.prod(batch)), channels, factor, factor, height, width)
    return blocks.transpose(0, 1, 4, 2, 5, 3).reshape(*batch, channels, height * factor, width * factor)


__all__ = [
    "adaptive_avg_pool2d", "adaptive_max_pool2d", "avg_pool2d", "batch_norm", "conv1d", "conv2d", "conv3d",
    "conv_transpose2d", "conv_transpose3d", "dropout", "embedding", "gelu", "group_norm", "hsigmoid",
    "hswish", "indexing_one_hot", "instance_norm", "interpolate", "layer_norm", "leaky_relu", "linear",
    "local_response_norm", "logsigmoid", "logsoftmax", "logsumexp", "max_pool2d", "multi_head_attention",
    "one_hot", "pad",
    "pixel_shuffle", "prelu", "relu", "relu6", "sigmoid", "silu", "sliding_window", "softmax", "softplus",
    "warp_perspective",
]  # fmt: skip
__getattr__ = refuse_missing(globals())
