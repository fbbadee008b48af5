"""The fused convolution of int8 models."""

from __future__ import annotations

from typing import Any

from ..core.tensor.dtype import from_numpy
from ..tensor import Tensor
from ..tracing.applying import apply
from ..tracing.unsupported import refuse_missing
from .convolution import window_params


def conv_bias_activation(
    inp: Tensor,
    weight: Tensor,
    bias: Tensor,
    dtype: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    nonlinear_mode: str = "identity",
    conv_mode: str = "cross_correlation",
    compute_mode: str = "default",
) -> Tensor:
    params = window_params(2, conv_mode, stride=stride, padding=padding, dilation=dilation)
    result_dtype = None if dtype is None else from_numpy(dtype)
    return apply(
        "ConvBias", [inp, weight, bias], activation=nonlinear_mode.lower(), dtype=result_dtype, **params
    )


__getattr__ = refuse_missing(globals())
