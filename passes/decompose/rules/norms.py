"""Normalization layers, also for an empty batch."""

from __future__ import annotations

import math
from typing import Any

import torch

from ....dialects.types import tensor_info
from ....runtime.values import TORCH_DTYPES
from ..shortcuts import OpCall
from .table import aten, either, holds, rule, torchs_rule, widened


@rule("batch_norm")
def _batch_norm(x: torch.Tensor, weight: Any, bias: Any, mean: Any, variance: Any, *settings: Any) -> Any:
    """The program is functional, so a call that trains has no running statistics."""
    is_training, momentum, eps, _ = settings
    if holds(x.numel() == 0):
        return x.clone()
    if not is_training:
        return aten._native_batch_norm_legit_no_training(x, weight, bias, mean, variance, momentum, eps)[0]
    return _by_its_own_statistics(x, weight, bias, momentum, eps)


def _by_its_own_statistics(x: torch.Tensor, weight: Any, bias: Any, momentum: Any, eps: Any) -> torch.Tensor:
    """Eager's kernel, so that it rounds alike. That rejects an empty batch, so for one its formula stands in."""
    if holds(x.numel() > 0):
        return aten._native_batch_norm_legit.no_stats(x, weight, bias, True, momentum, eps)[0]
    wide, dims = widened(x), [0, *range(2, x.dim())]
    mean = wide.mean(dims, keepdim=True)
    scale = ((wide - mean).square().mean(dims, keepdim=True) + eps).rsqrt()
    scale = scale if weight is None else scale * weight.view(mean.shape)
    return (wide * scale + ((0.0 if bias is None else bias.view(mean.shape)) - mean * scale)).to(x.dtype)


def _with_statistics(x: torch.Tensor, *args: Any) -> Any:
    """An empty batch leaves the running statistics as they are. Unlike in `var_mean`, a mean may be infinite."""
    weight, bias, old_mean, old_variance, is_training, momentum, eps = args
    results = torchs_rule(aten._native_batch_norm_legit_functional.default)(x, *args)
    if not is_training:
        return results
    y, _, scale, _, variance = results
    if x.dtype == old_mean.dtype:
        y = _by_its_own_statistics(x, weight, bias, momentum, eps)
    mean, is_empty = widened(x).mean([0, *range(2, x.dim())]), x.numel() == 0
    running = momentum * mean + (1 - momentum) * old_mean
    return y, mean, scale, either(is_empty, old_mean, running, x), either(is_empty, old_variance, variance, x)


def _as_declared(results: Any, call: OpCall) -> Any:
    """For half precision, the dtype of the statistics varies with the kernel."""
    infos = filter(None, map(tensor_info, call.result_types))
    return [result.to(TORCH_DTYPES[info.dtype]) for result, info in zip(results, infos, strict=True)]


@rule("_native_batch_norm_legit_functional")
def _batch_norm_functional(*args: Any, call: OpCall) -> Any:
    return _as_declared(_with_statistics(*args), call)


@rule("_batch_norm_with_update_functional")
def _batch_norm_with_update(*args: Any, call: OpCall) -> Any:
    reserve = torchs_rule(aten._batch_norm_with_update_functional.default)(*args)[3]
    results = _with_statistics(*args[:5], True, *args[5:])
    return _as_declared([*results[:3], reserve, *results[3:]], call)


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
