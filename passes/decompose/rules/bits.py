"""Reinterpreting bits, by arithmetic. Memory is little-endian, as on every device that torch supports."""

from __future__ import annotations

import math
from typing import Any

import torch

from .table import aten, is_negative, positions, require, rule

_FLOATS = (torch.float32, torch.float16, torch.bfloat16)
_INTEGERS = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8)


def _format(dtype: torch.dtype) -> tuple[int, int, int]:
    """The number of fraction bits, the exponent of the smallest normal number, and the bits of infinity."""
    info = torch.finfo(dtype)
    fraction = -round(math.log2(info.eps))
    return fraction, round(math.log2(info.tiny)), 2 ** (info.bits - 1) - 2**fraction


def _power_of_two(exponent: torch.Tensor) -> torch.Tensor:
    return aten.pow.Scalar(2.0, exponent)


def _bits_of(x: torch.Tensor) -> torch.Tensor:
    """As int64, in its lowest bits."""
    if not x.is_floating_point():
        return x.long()
    require(~x.isnan(), "Core ATen cannot read the bits of a NaN; lower with keep=aten.view.dtype")
    fraction, lowest, infinity = _format(x.dtype)
    size = x.double().abs()
    exponent = size.log2().floor().clamp(lowest, 1 - lowest)
    bits = (exponent - lowest) * 2**fraction + (size * _power_of_two(fraction - exponent)).round()
    return bits.clamp(max=infinity).long() + is_negative(x) * 2 ** (8 * x.itemsize - 1)


def _from_bits(bits: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    if not dtype.is_floating_point:
        return bits.to(dtype)
    fraction, lowest, infinity = _format(dtype)
    sign = 2 ** (8 * dtype.itemsize - 1)
    rest = bits & (sign - 1)
    exponent = (rest // 2**fraction - 1).clamp(min=0)
    size = (rest - exponent * 2**fraction) * _power_of_two(exponent.double() + (lowest - fraction))
    size = torch.where(rest > infinity, math.nan, size)
    return torch.where(bits & sign != 0, -size, size).to(dtype)


@rule("view.dtype")
def _reinterpret(x: torch.Tensor, dtype: torch.dtype) -> Any:
    if dtype == x.dtype:
        return x
    if not {x.dtype, dtype} <= {*_FLOATS, *_INTEGERS}:
        return NotImplemented
    bits, old, new = _bits_of(x), 8 * x.itemsize, 8 * dtype.itemsize
    if old != new:
        width, count = min(old, new), max(old, new) // min(old, new)
        scales = aten.pow.Scalar(2**width, positions(count, x))
        if old > new:
            bits = (bits.unsqueeze(-1) // scales).flatten(-2)
        else:
            bits = ((bits & (2**width - 1)).unflatten(-1, (x.shape[-1] // count, count)) * scales).sum(-1)
    return _from_bits(bits, dtype)


def _shift(is_left: bool) -> Any:
    def shifted(x: Any, count: Any) -> Any:
        """A count that is negative, or the dtype's width or more, shifts every bit out."""
        dtype = torch.result_type(x, count)
        if dtype not in _INTEGERS:
            return NotImplemented
        width = 8 * dtype.itemsize
        device = (x if isinstance(x, torch.Tensor) else count).device
        x, count = (
            (item if isinstance(item, torch.Tensor) else torch.full((), item, device=device)).to(dtype).long()
            for item in (x, count)
        )
        is_within = (count >= 0) & (count < (width if is_left else min(width, 63)))
        scale = aten.pow.Scalar(2, torch.where(is_within, count, 0))
        moved, gone = (x * scale, 0) if is_left else (x // scale, x.sign().clamp(max=0))
        return torch.where(is_within, moved, gone).to(dtype)

    return shifted


for _side, _letter in (("left", "l"), ("right", "r")):
    rule(
        *(f"bitwise_{_side}_shift.{overload}" for overload in ("Tensor", "Tensor_Scalar", "Scalar_Tensor")),
        *(f"__{_letter}shift__.{overload}" for overload in ("Tensor", "Scalar")),
    )(_shift(_side == "left"))
