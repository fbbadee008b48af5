"""Convolution layers, alone and with the batch norm and ReLU that quantization fuses into them."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..functional import convolution, nn
from ..tensor import Parameter, Tensor
from ..tracing.applying import refusal, repeated
from . import init
from .module import Module
from .normalization import BatchNorm2d


class _Convolution(Module):
    _axes = 2
    _is_transposed = False

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        bias: bool = True,
        conv_mode: str = "cross_correlation",
        compute_mode: str = "default",
        padding_mode: str = "zeros",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if in_channels % groups or out_channels % groups:
            raise refusal(f"{in_channels} and {out_channels} channels cannot be divided into {groups} groups")
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size, self.stride, self.padding, self.dilation = (
            self._sizes(value) for value in (kernel_size, stride, padding, dilation)
        )
        self.conv_mode, self.compute_mode, self.padding_mode = conv_mode, compute_mode, padding_mode
        channels = (out_channels // groups, in_channels // groups)[:: -1 if self._is_transposed else 1]
        shape = (*([groups] if groups > 1 else []), *channels, *repeated(kernel_size, self._axes))
        self.weight = Parameter(np.zeros(shape, "float32"))
        self.bias = Parameter(np.zeros((1, out_channels, *[1] * self._axes), "float32")) if bias else None
        self.reset_parameters()

    def _sizes(self, value: Any) -> Any:
        sizes = repeated(value, self._axes)
        return sizes[0] if self._axes == 1 else sizes

    def reset_parameters(self) -> None:
        channels = self.out_channels if self._is_transposed else self.in_channels
        init.normal_(
            self.weight, 0, 1 / math.sqrt(channels * math.prod(repeated(self.kernel_size, self._axes)))
        )
        if self.bias is not None:
            init.zeros_(self.bias)

    def _padded(self, x: Tensor) -> tuple[Tensor, Any]:
        """The input, and the padding that is left for the convolution."""
        if self.padding_mode == "zeros":
            return x, self.padding
        widths = [(size, size) for size in (0, 0, *repeated(self.padding, self._axes))]
        return nn.pad(x, widths, self.padding_mode), 0

    def calc_conv(self, inp: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        x, padding = self._padded(inp)
        convolve = (convolution.conv1d, convolution.conv2d, convolution.conv3d)[self._axes - 1]
        return convolve(x, weight, bias, self.stride, padding, self.dilation, self.groups, self.conv_mode)

    def forward(self, inp: Tensor) -> Tensor:
        return self.calc_conv(inp, self.weight, self.bias)


class Conv1d(_Convolution):
    _axes = 1


class Conv2d(_Convolution):
    pass


class Conv3d(_Convolution):
    _axes = 3


class ConvRelu2d(Conv2d):
    def forward(self, inp: Tensor) -> Tensor:
        return nn.relu(super().forward(inp))


class _TransposedConvolution(_Convolution):
    _is_transposed = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any = 1,
        padding: Any = 0,
        output_padding: Any = 0,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        super().__init__(in_channels, out_channels, kernel_size, stride, padding, *args, **kwargs)
        self.output_padding = self._sizes(output_padding)

    def calc_conv(self, inp: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        settings = self.stride, self.padding, self.output_padding, self.dilation, self.groups
        if self._axes == 3:
            return convolution.conv_transpose3d(inp, weight, bias, *settings)
        return convolution.conv_transpose2d(inp, weight, bias, *settings, self.conv_mode)


class ConvTranspose2d(_TransposedConvolution):
    pass


class ConvTranspose3d(_TransposedConvolution):
    _axes = 3


class ConvBn2d(Module):
    """Takes the arguments of Conv2d, and by name those of BatchNorm2d."""

    def __init__(
        self,
        *args: Any,
        eps: float = 1e-5,
        momentum: float = 0.9,
        affine: bool = True,
        track_running_stats: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(kwargs.get("name"))
        self.conv = Conv2d(*args, **kwargs)
        self.bn = BatchNorm2d(self.conv.out_channels, eps, momentum, affine, track_running_stats)

    def forward(self, inp: Tensor) -> Tensor:
        return self.bn(self.conv(inp))


class ConvBnRelu2d(ConvBn2d):
    def forward(self, inp: Tensor) -> Tensor:
        return nn.relu(super().forward(inp))
