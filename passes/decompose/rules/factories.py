"""Ops that make tensors, random ones among them. These draw what eager draws under one seed."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from .table import aten, either, rule, torchs_rule

_SELU_FLOOR = 1.7580993408473766
"""How far below zero SELU saturates."""

rule("_efficientzerotensor")(lambda size, **options: torch.zeros(size, **options))


@rule("empty_like")
def _empty_like(x: torch.Tensor, *, dtype: Any = None, device: Any = None, **_: Any) -> Any:
    return torch.empty(x.shape, dtype=dtype or x.dtype, device=device or x.device)


@rule("lift_fresh_copy", "_lazy_clone")
def _clone(x: torch.Tensor) -> Any:
    return x.clone()


@rule("linspace")
def _linspace(start: Any, end: Any, steps: Any, *, dtype: Any = None, device: Any = None, **_: Any) -> Any:
    """The kernel steps inwards from both ends. For integers, it cuts off the ends first and steps in float64."""
    if complex in (type(start), type(end)) or (dtype is not None and dtype.is_complex):
        return torchs_rule(aten.linspace.default)(start, end, steps, dtype=dtype, device=device)
    dtype = dtype or torch.get_default_dtype()
    if not dtype.is_floating_point:
        start, end = torch.sym_int(start), torch.sym_int(end)
    is_narrow = dtype.is_floating_point and dtype != torch.float64
    counted = torch.arange(steps, dtype=torch.float32 if is_narrow else torch.float64, device=device)
    step = (end - start) / torch.sym_max(steps - 1, 1)
    is_early = counted < torch.sym_max(steps // 2, 1)
    return torch.where(is_early, counted * step + start, (counted - (steps - 1)) * step + end).to(dtype)


def _cosine_window(
    length: Any, is_periodic: bool = True, alpha: float = 0.54, beta: float = 0.46, **options: Any
) -> Any:
    period = torch.sym_max(length if is_periodic else length - 1, 1)
    counted = torch.arange(
        length, dtype=options.get("dtype") or torch.get_default_dtype(), device=options.get("device")
    )
    window = (counted * (2 * math.pi / period)).cos() * -beta + alpha
    return either(length == 1, torch.ones_like(window), window, window)


rule(*(f"hamming_window{name}" for name in ("", ".periodic", ".periodic_alpha", ".periodic_alpha_beta")))(
    _cosine_window
)
rule("hann_window", "hann_window.periodic")(partial(_cosine_window, alpha=0.5, beta=0.5))


def _drawn_like(draw: Callable[..., Any]) -> Callable[..., Any]:
    def drawn(
        x: torch.Tensor, *, dtype: Any = None, device: Any = None, memory_format: Any = None, **_: Any
    ) -> Any:
        if memory_format != torch.contiguous_format:
            return NotImplemented
        return draw(x.shape, dtype=dtype or x.dtype, device=device or x.device)

    return drawn


rule("rand_like", "rand_like.generator")(_drawn_like(torch.rand))
rule("randn_like", "randn_like.generator")(_drawn_like(torch.randn))
rule("rand.generator")(lambda size, generator, **options: aten.rand(size, **options))
rule("randn.generator")(lambda size, generator, **options: aten.randn(size, **options))
rule("randperm.generator")(lambda count, generator, **options: aten.randperm(count, **options))


@rule("bernoulli.p")
def _bernoulli(x: torch.Tensor, p: float, *, generator: None = None) -> Any:
    """Dropout's mask comes from the same kernel. torch's rule, `rand() < p`, draws other numbers."""
    _, mask = aten.native_dropout(torch.ones(x.shape, dtype=torch.float32, device=x.device), 1 - p, True)
    return mask.to(x.dtype)


@rule("alpha_dropout")
def _alpha_dropout(x: torch.Tensor, p: float, is_training: bool) -> Any:
    """Drawn for `x` itself, since its layout decides which element gets which number."""
    kept = aten.native_dropout(x, p, is_training)[1].to(x.dtype)
    scale = ((_SELU_FLOOR**2 * p + 1) * (1 - p)) ** -0.5
    return x * (kept * scale) + ((kept - 1) * (_SELU_FLOOR * scale) + _SELU_FLOOR * scale * p)
