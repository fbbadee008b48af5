"""Normalization layers, also for an empty batch."""

from __future__ import annotations

import math
from typing import Any

import torch

from .table import aten, either, holds, rule, torchs_rule, widened


@rule("batch_norm")
def _batch_norm(x: torch.Tensor, weight: Any, bias: Any, mean: Any, variance: Any, *settings: Any) -> Any:
    """The program is functional, so a call that trains has no running statistics."""
    is_training, momentum, eps, _ = settings
    if holds(x.numel() == 0):
        return x.clone()
    if not is_training:
        return aten._native_batch_norm_legit_no_training(x, weight, bias, mean, variance, momentum, eps)[0]
    if holds(x.numel() > 0):
        return aten._native_batch_norm_legit.no_stats(x, weight, bias, True, momentum, eps)[0]
    wide, shape = widened(x), [x.shape[1], *[1] * (x.dim() - 2)]  # That kernel rejects an empty tensor.
    centred = wide - wide.mean([0, *range(2, x.dim())], keepdim=True)
    y = centred * ((centred * centred).mean([0, *range(2, x.dim())], keepdim=True) + eps).rsqrt()
    y = y if weight is None else y * weight.view(shape)
    return (y if bias is None else y + bias.view(shape)).to(x.dtype)


@rule("_native_batch_norm_legit_functional")
def _batch_norm_with_statistics(
    x: torch.Tensor, weight: Any, bias: Any, mean: Any, variance: Any, *rest: Any
) -> Any:
    """An empty batch leaves the running statistics as they are."""
    operator = aten._native_batch_norm_legit_functional.default
    *results, new_mean, new_variance = torchs_rule(operator)(x, weight, bias, mean, variance, *rest)
    if rest[0]:  # torch's rule takes `var_mean`, in which an infinite mean is NaN.
        new_mean = (mean * (1 - rest[1]) + widened(x).mean([0, *range(2, x.dim())]) * rest[1]).to(mean.dtype)
    is_empty = x.numel() == 0
    return *results, either(is_empty, mean, new_mean, x), either(is_empty, variance, new_variance, x)


@rule("group_norm")
def _group_norm(
    x: torch.Tensor, groups: int, weight: Any = None, bias: Any = None, eps: float = 1e-5, *_: Any
) -> Any:
    return aten.native_group_norm(x, weight, bias, *x.shape[:2], math.prod(x.shape[2:]), groups, eps)[0]


@rule("rms_norm")
def _rms_norm(x: torch.Tensor, shape: Any, weight: Any = None, eps: float | None = None) -> Any:
    if x.is_complex():
        return NotImplemented
    wide = widened(x)
    squares = wide.pow(2).mean(list(range(-len(shape), 0)), keepdim=True)
    y = wide * (squares + (torch.finfo(wide.dtype).eps if eps is None else eps)).rsqrt()
    return (y if weight is None else y * weight).to(x.dtype)
