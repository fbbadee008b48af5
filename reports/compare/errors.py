"""How far apart two tensors are, and which tensors of two lists stand for each other."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch

_MAX_TRIED_PAIRS = 64
_NEGLIGIBLE = 1e-30
_DEFAULT_TOLERANCES = {torch.float16: 1e-2, torch.bfloat16: 5e-2}


class Error(NamedTuple):
    largest: float
    """The largest absolute difference."""
    relative: float
    """The same, over the reference's largest magnitude."""
    cosine: float
    sqnr: float
    """The ratio of signal to noise, in dB."""
    tolerance: float = 1e-4
    """The relative error that rounding in these dtypes may explain."""


SAME = Error(0.0, 0.0, 1.0, math.inf)
INCOMPARABLE = Error(math.inf, math.inf, 0.0, -math.inf)


def _as_numbers(tensor: torch.Tensor) -> torch.Tensor:
    tensor = tensor.dequantize() if tensor.is_quantized else tensor.detach()
    tensor = torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor
    return tensor.to("cpu", torch.float64).flatten()


def error_between(reference: torch.Tensor, candidate: torch.Tensor) -> Error:
    if reference.shape != candidate.shape or reference.is_complex() != candidate.is_complex():
        return INCOMPARABLE
    if (
        reference.dtype == candidate.dtype
        and not reference.is_quantized
        and torch.equal(reference.cpu(), candidate.cpu())
    ):
        return SAME
    wanted, found = _as_numbers(reference), _as_numbers(candidate)
    # A mask's -inf or lowest float is no signal, and would hide every other difference.
    is_special = ~(wanted.abs() < 1 / _NEGLIGIBLE)
    if is_special.any():
        if not torch.allclose(wanted[is_special], found[is_special], rtol=1e-2, equal_nan=True):
            return INCOMPARABLE
        wanted, found = wanted[~is_special], found[~is_special]
    difference = wanted - found
    largest = float(difference.abs().max()) if len(wanted) else 0.0
    if largest == 0 or not math.isfinite(largest):
        return SAME if largest == 0 else INCOMPARABLE
    signal, noise = float(wanted.norm()), float(difference.norm())
    cosine = float(wanted @ found) / max(signal * float(found.norm()), _NEGLIGIBLE)
    sqnr = 20 * math.log10(signal / noise) if signal and noise else -math.inf
    tolerance = max(_DEFAULT_TOLERANCES.get(each.dtype, 1e-4) for each in (reference, candidate))
    return Error(largest, largest / max(float(wanted.abs().max()), 1e-6), cosine, sqnr, tolerance)


def matched_errors(
    reference: Sequence[torch.Tensor], candidate: Sequence[torch.Tensor]
) -> dict[int, tuple[int, Error]]:
    """For the candidate's indices, the reference's index and the error.

    Passes reorder, add and drop the values at a boundary, so the closest of each shape pair up.
    """
    groups: dict[tuple[object, ...], tuple[list[int], list[int]]] = {}
    for side, tensors in enumerate((reference, candidate)):
        for index, tensor in enumerate(tensors):
            is_number = tensor.is_floating_point() or tensor.is_quantized or tensor.is_complex()
            groups.setdefault((tensor.shape, is_number or tensor.dtype), ([], []))[side].append(index)
    errors: dict[int, tuple[int, Error]] = {}
    for ours, theirs in groups.values():
        pairs = (
            [(a, b) for a in ours for b in theirs]
            if len(ours) * len(theirs) <= _MAX_TRIED_PAIRS
            else zip(ours, theirs)
        )
        taken: set[int] = set()
        tried = [(error_between(reference[a], candidate[b]), a, b) for a, b in pairs]
        for error, a, b in sorted(tried, key=lambda entry: entry[0].relative):
            if a not in taken and b not in errors:
                taken.add(a)
                errors[b] = a, error
    return errors
