"""Fourier transforms, on torch's three kernels. Its own rules branch on the lengths."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch

from .table import aten, holds, positions, require, rule, torchs_rule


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


@rule("istft")
def _istft(z: torch.Tensor, size: int, *options: Any) -> Any:
    defaults = None, None, None, True, False, None, None, False
    hop, width, window, is_centered, is_normalized, _, length, gives_complex = (
        options + defaults[len(options) :]
    )
    if gives_complex:
        return torchs_rule(aten.istft.default)(z, size, *options)
    hop, width, count = hop or size // 4, width or size, z.shape[-1]
    frames = torch.fft.irfft(z.mT, size, norm="ortho" if is_normalized else None)
    window = frames.new_ones(width) if window is None else window
    window = aten.constant_pad_nd(window, [(size - width) // 2, (size - width + 1) // 2])
    places = (positions(count, z).unsqueeze(1) * hop + positions(size, z)).flatten()
    total, start = size + hop * (count - 1), size // 2 if is_centered else 0
    length = total - 2 * start if length is None else length

    def overlapped(parts: torch.Tensor) -> torch.Tensor:
        whole = parts.new_zeros([*parts.shape[:-2], total]).index_add(-1, places, parts.flatten(-2))
        return whole[..., start : start + length]

    envelope = overlapped(window.square().expand(count, size))
    require(~(envelope < 1e-11), "istft: the windows leave a gap")
    signal = overlapped(frames * window) / envelope
    return aten.constant_pad_nd(signal, [0, length - signal.shape[-1]])
