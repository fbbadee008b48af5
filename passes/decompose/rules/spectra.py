"""Fourier transforms, on torch's three kernels. Its own rules branch on the lengths."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch

from .table import aten, holds, rule


def _transform(
    kind: str, x: torch.Tensor, lengths: Any = None, dims: Any = None, norm: str | None = None
) -> Any:
    """`kind` is what stands before `fft` in the op's name."""
    is_forward, gives_real = not kind.startswith("i"), kind in ("ir", "h")
    scaling = 1 if norm == "ortho" else 2 if (norm == "forward") == is_forward else 0
    dims = [dim % x.dim() for dim in (range(-len(lengths or x.shape), 0) if dims is None else dims)]
    x = x.to(torch.result_type(x, 1j if gives_real else 1.0))
    last = 2 * (x.shape[dims[-1]] - 1)
    for dim, length in zip(dims, lengths or ()):
        if holds(length == -1):
            continue
        last = length if dim == dims[-1] else last
        size = length // 2 + 1 if gives_real and dim == dims[-1] else length
        if not holds(size == x.shape[dim]):  # Padding by a negative amount cuts.
            x = aten.constant_pad_nd(x, [0, 0] * (x.dim() - 1 - dim) + [0, size - x.shape[dim]])
    if gives_real:
        return aten._fft_c2r(x.conj_physical() if is_forward else x, dims, scaling, last)
    if x.is_complex():
        return aten._fft_c2c(x, dims, scaling, is_forward)
    spectrum = aten._fft_r2c(x, dims, scaling, kind in ("r", "ih"))
    return spectrum if is_forward else spectrum.conj_physical()


def _transform_1d(
    kind: str, x: torch.Tensor, length: Any = None, dim: int = -1, norm: str | None = None
) -> Any:
    return _transform(kind, x, None if length is None else [length], [dim], norm)


def _transform_2d(
    kind: str, x: torch.Tensor, lengths: Any = None, dims: Any = (-2, -1), norm: Any = None
) -> Any:
    return _transform(kind, x, lengths, dims, norm)


for _kind in ("", "i", "r", "ir", "h", "ih"):
    for _rank, _function in (("", _transform_1d), ("2", _transform_2d), ("n", _transform)):
        rule(f"fft_{_kind}fft{_rank}")(partial(_function, _kind))
