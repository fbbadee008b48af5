"""Fourier transforms of a given length."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch

from ....rewriting.templates.torch_private import further_decomposition
from .table import aten, holds, is_static, rule, torchs_rule


def _transform(name: str, x: torch.Tensor, *options: Any) -> Any:
    """torch branches on whether to cut the input or to pad it. Padding by a negative amount cuts."""
    operator = getattr(aten, name).default
    lengths, dims, *_ = *options, None, None
    if not name.endswith(("2", "n")):
        lengths, dims = None if lengths is None else [lengths], [-1 if dims is None else dims]
    if is_static(*x.shape, *(lengths or ())):
        return torchs_rule(operator)(x, *options)
    takes_half = name.startswith(("fft_irfft", "fft_hfft"))
    for index, (length, dim) in enumerate(zip(lengths or (), dims or range(-len(lengths or ()), 0)), 1):
        size = length // 2 + 1 if takes_half and index == len(lengths or ()) else length
        if not holds(length == -1) and not holds(size == x.shape[dim]):
            x = aten.constant_pad_nd(x, [0, 0] * (x.dim() - 1 - dim % x.dim()) + [0, size - x.shape[dim]])
    return (further_decomposition(operator) or torchs_rule(operator))(x, *options)


for _name in (f"fft_{kind}fft{rank}" for kind in ("", "i", "r", "ir", "h", "ih") for rank in ("", "2", "n")):
    rule(_name)(partial(_transform, _name))
