"""Fourier transforms, on torch's three kernels. Its own rules branch on the lengths."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch

from .table import aten, holds, positions, require, rule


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
def istft(
    input: torch.Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: torch.Tensor | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: Any = None,
    return_complex: bool = False,
) -> Any:
    hop, width, count = hop_length or n_fft // 4, win_length or n_fft, input.shape[-1]
    invert = torch.fft.ifft if return_complex else torch.fft.irfft
    frames = invert(input.mT, n_fft, norm="ortho" if normalized else None)
    window = frames.new_ones(width) if window is None else window
    taper = aten.constant_pad_nd(window, [(n_fft - width) // 2, (n_fft - width + 1) // 2])
    places = (positions(count, input).unsqueeze(1) * hop + positions(n_fft, input)).flatten()
    total, start = n_fft + hop * (count - 1), n_fft // 2 if center else 0
    length = total - 2 * start if length is None else length

    def overlapped(parts: torch.Tensor) -> torch.Tensor:
        whole = parts.new_zeros([*parts.shape[:-2], total]).index_add(-1, places, parts.flatten(-2))
        return whole[..., start : start + length]

    envelope = overlapped(taper.square().expand(count, n_fft))
    require(~(envelope.abs() < 1e-11), "istft: the windows leave a gap")
    signal = overlapped(frames * taper) / envelope
    return aten.constant_pad_nd(signal, [0, length - signal.shape[-1]])
