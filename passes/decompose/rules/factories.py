"""Ops that make tensors, random ones among them. These draw what eager draws under one seed."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from .table import aten, rule, torchs_rule

rule("_efficientzerotensor")(lambda size, **options: torch.zeros(size, **options))


@rule("empty_like")
def _empty_like(x: torch.Tensor, *, dtype: Any = None, device: Any = None, **_: Any) -> Any:
    return torch.empty(x.shape, dtype=dtype or x.dtype, device=device or x.device)


@rule("lift_fresh_copy", "_lazy_clone")
def _clone(x: torch.Tensor) -> Any:
    return x.clone()


@rule("linspace")
def _linspace(start: Any, end: Any, steps: Any, *, dtype: Any = None, **options: Any) -> Any:
    """For integers, the kernel cuts off the ends first and steps in float64. torch's rule does neither."""
    is_whole = dtype is not None and not (dtype.is_floating_point or dtype.is_complex)
    spaced = torchs_rule(aten.linspace.default)
    if not is_whole:
        return spaced(start, end, steps, dtype=dtype, **options)
    return spaced(torch.sym_int(start), torch.sym_int(end), steps, dtype=torch.float64, **options).to(dtype)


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
