"""Elementwise ops, reductions and renamings that torch leaves whole."""

from __future__ import annotations

from typing import Any

import torch

from .table import aten, rule, widened

rule("is_nonzero")(lambda x: x.reshape(()).bool().item())
rule("max")(lambda x: aten.amax(x))
rule("min")(lambda x: aten.amin(x))
rule("exp2")(lambda x: aten.pow.Scalar(2.0, x))
rule("_convolution")(lambda *args: aten.convolution(*args[:9]))
rule("fmax")(lambda a, b: torch.where(b.isnan() | (a > b), a, b))
rule("fmin")(lambda a, b: torch.where(b.isnan() | (a < b), a, b))


@rule("silu")
def _silu(x: torch.Tensor) -> Any:
    """As torch's rule, which takes half a second to import what it needs."""
    wide = widened(x)
    return (wide * wide.sigmoid()).to(x.dtype)


@rule("_add_relu.Tensor", "_add_relu.Scalar")
def _add_relu(x: torch.Tensor, other: Any, alpha: Any = 1) -> Any:
    return torch.add(x, other, alpha=alpha).relu()


@rule("var_mean.correction")
def _var_mean(x: torch.Tensor, dim: Any = None, *, correction: Any = None, keepdim: bool = False) -> Any:
    """The kernel keeps a running mean, which turns into NaN at the element after an infinity."""
    last = x
    for reduced in (dim or range(x.dim())) if x.dim() else ():
        last = aten.slice.Tensor(last, reduced, -1)
    everywhere, at_the_end = (part.isinf().sum(dim, keepdim) for part in (x, last))
    mean = torch.where(everywhere > at_the_end, torch.nan, aten.mean.dim(x, dim, keepdim))
    return aten.var.correction(x, dim, correction=correction, keepdim=keepdim), mean


# `complex_numbers.py` has these. torch's rules forget that a tensor may be conjugated lazily.
rule("imag", "complex", "polar")(lambda *_: NotImplemented)
rule("real")(lambda x: NotImplemented if x.is_complex() else x)
rule("resolve_conj")(lambda x: x.clone() if x.is_complex() else x)
rule("conj_physical", "_conj_physical")(lambda x: NotImplemented if x.is_complex() else x)


@rule("angle")
def _angle(x: torch.Tensor) -> Any:
    if x.is_complex():
        return NotImplemented
    x = x.to(torch.result_type(x, 1.0))
    return torch.where(x.isnan(), x, (x < 0).to(x.dtype) * torch.pi)
