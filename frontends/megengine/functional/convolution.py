"""Convolutions. A grouped weight has the groups as an extra first axis, and a bias has the result's rank."""

from __future__ import annotations

from typing import Any

from ..tensor import Tensor
from ..tracing import arithmetic, shapes
from ..tracing.applying import apply, refusal, repeated


def window_params(count: int, conv_mode: str, **sizes: Any) -> dict[str, Any]:
    if conv_mode.lower() not in ("cross_correlation", "convolution"):
        raise refusal(f"conv_mode={conv_mode!r} is not supported")
    return {key: repeated(value, count) for key, value in sizes.items()} | {
        "flip": conv_mode.lower() == "convolution"
    }


def _convolve(
    kind: str, x: Tensor, weight: Tensor, bias: Tensor | None, groups: int, params: dict[str, Any]
) -> Tensor:
    if (groups != 1) != (weight.ndim > x.ndim) and weight.shape[0] != groups:
        raise refusal(f"a weight of shape {weight.shape} does not have {groups} groups as its first axis")
    operands = [x, weight] if x._var.spec.dtype.is_quantized else arithmetic.promote([x, weight])
    result = apply(kind, operands[::-1] if kind.endswith("BackwardData") else operands, **params)
    return result if bias is None else result + bias


def conv1d(
    inp: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: int = 1,
    padding: int = 0,
    dilation: int = 1,
    groups: int = 1,
    conv_mode: str = "cross_correlation",
    compute_mode: str = "default",
) -> Tensor:
    image, kernel = shapes.expand_dims(inp, -1), shapes.expand_dims(weight, -1)
    result = shapes.squeeze(
        conv2d(image, kernel, None, (stride, 1), (padding, 0), (dilation, 1), groups, conv_mode), 3
    )
    return result if bias is None else result + bias


def conv2d(
    inp: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    conv_mode: str = "cross_correlation",
    compute_mode: str = "default",
) -> Tensor:
    params = window_params(2, conv_mode, stride=stride, padding=padding, dilation=dilation)
    return _convolve("Convolution", inp, weight, bias, groups, params)


def conv3d(
    inp: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    conv_mode: str = "cross_correlation",
) -> Tensor:
    params = window_params(3, conv_mode, stride=stride, padding=padding, dilation=dilation)
    return _convolve("Convolution3D", inp, weight, bias, groups, params | {"stem": ""})


def conv_transpose2d(
    inp: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    conv_mode: str = "cross_correlation",
    compute_mode: str = "default",
) -> Tensor:
    sizes = {"stride": stride, "padding": padding, "dilation": dilation, "output_padding": output_padding}
    return _convolve(
        "ConvolutionBackwardData", inp, weight, bias, groups, window_params(2, conv_mode, **sizes)
    )


def conv_transpose3d(
    inp: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor:
    sizes = {"stride": stride, "padding": padding, "dilation": dilation, "output_padding": output_padding}
    params = window_params(3, "cross_correlation", **sizes)
    return _convolve("Convolution3DBackwardData", inp, weight, bias, groups, params)
