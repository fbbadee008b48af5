"""Normalization layers."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..functional import nn
from ..tensor import Parameter, Tensor
from ..tracing.applying import integers, refusal
from . import init
from .module import Module


class _Normalization(Module):
    _has_flat_state = True

    def __init__(self, shape: tuple[int, ...], eps: float, affine: bool, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.eps, self.affine = eps, affine
        self.weight = Parameter(np.ones(shape, "float32")) if affine else None
        self.bias = Parameter(np.zeros(shape, "float32")) if affine else None

    def reset_parameters(self) -> None:
        if self.weight is not None and self.bias is not None:
            init.ones_(self.weight)
            init.zeros_(self.bias)


class _BatchNorm(_Normalization):
    _ranks: tuple[int, ...]

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float = 0.9,
        affine: bool = True,
        track_running_stats: bool = True,
        freeze: bool = False,
        **kwargs: Any,
    ) -> None:
        shape = (1, num_features, 1, 1)
        super().__init__(shape, eps, affine, **kwargs)
        self.num_features, self.momentum = num_features, momentum
        self.track_running_stats, self.freeze = track_running_stats, freeze
        self.running_mean = Tensor(np.zeros(shape, "float32")) if track_running_stats else None
        self.running_var = Tensor(np.ones(shape, "float32")) if track_running_stats else None

    def forward(self, inp: Tensor) -> Tensor:
        if inp.ndim not in self._ranks:
            raise refusal(f"{type(self).__name__} does not take a tensor of shape {inp.shape}")
        mean, variance = self.running_mean, self.running_var
        if not self.freeze or mean is None or variance is None:
            options = {"training": self.training or mean is None, "momentum": self.momentum, "eps": self.eps}
            return nn.batch_norm(inp, mean, variance, self.weight, self.bias, **options)
        scale = (variance + self.eps) ** -0.5
        scale = scale if self.weight is None else scale * self.weight
        shift = -mean * scale
        shift = shift if self.bias is None else shift + self.bias
        return inp * scale + shift


class BatchNorm1d(_BatchNorm):
    _ranks = (2, 3)


class BatchNorm2d(_BatchNorm):
    _ranks = (4,)


class SyncBatchNorm(_BatchNorm):
    """On one device, a batch norm."""

    _ranks = (2, 3, 4)


class LayerNorm(_Normalization):
    def __init__(self, normalized_shape: Any, eps: float = 1e-5, affine: bool = True, **kwargs: Any) -> None:
        super().__init__(integers(normalized_shape), eps, affine, **kwargs)
        self.normalized_shape = integers(normalized_shape)

    def forward(self, x: Tensor) -> Tensor:
        return nn.layer_norm(x, self.normalized_shape, self.affine, self.weight, self.bias, self.eps)


class GroupNorm(_Normalization):
    def __init__(
        self, num_groups: int, num_channels: int, eps: float = 1e-5, affine: bool = True, **kwargs: Any
    ) -> None:
        super().__init__((num_channels,), eps, affine, **kwargs)
        self.num_groups, self.num_channels = num_groups, num_channels

    def forward(self, x: Tensor) -> Tensor:
        return nn.group_norm(x, self.num_groups, self.affine, self.weight, self.bias, self.eps)


class InstanceNorm(_Normalization):
    def __init__(self, num_channels: int, eps: float = 1e-5, affine: bool = True, **kwargs: Any) -> None:
        super().__init__((num_channels,), eps, affine, **kwargs)
        self.num_channels = num_channels

    def forward(self, x: Tensor) -> Tensor:
        return nn.instance_norm(x, self.affine, self.weight, self.bias, self.eps)


class LocalResponseNorm(Module):
    def __init__(
        self, kernel_size: int = 5, k: float = 2.0, alpha: float = 1e-4, beta: float = 0.75, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.kernel_size, self.k, self.alpha, self.beta = kernel_size, k, alpha, beta

    def forward(self, inp: Tensor) -> Tensor:
        return nn.local_response_norm(inp, self.kernel_size, self.k, self.alpha, self.beta)
