"""How far apart two tensors are, and which tensors of two lists stand for each other."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import torch

_MAX_TRIED_PAIRS = 64
_MAX_PERMUTED_RANK = 5
_NEGLIGIBLE = 1e-30
_LEAST_CORRELATION = 0.9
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


def _tolerance_for(*tensors: torch.Tensor) -> float:
    """Integers are not rounded: token 50,001 is no approximation of token 50,000."""
    rounded = [each.dtype for each in tensors if kind_of_number(each) is True]
    return max((_DEFAULT_TOLERANCES.get(dtype, 1e-4) for dtype in rounded), default=0.0)


def kind_of_number(tensor: torch.Tensor) -> object:
    """Equal for tensors that can stand for each other."""
    return tensor.is_floating_point() or tensor.is_quantized or tensor.is_complex() or tensor.dtype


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
    tolerance = _tolerance_for(reference, candidate)
    return Error(largest, largest / max(float(wanted.abs().max()), 1e-6), cosine, sqnr, tolerance)


def reshaped_error(reference: torch.Tensor, candidate: torch.Tensor) -> tuple[Error, bool]:
    """For equally many elements in two shapes: the error, and whether they are in the same order.

    If they are not, it is that of the sorted elements, which no order can undercut.
    """
    error = error_between(reference.flatten(), candidate.flatten())
    if error.relative <= error.tolerance:
        return error, True
    wanted, found = _as_numbers(reference), _as_numbers(candidate)
    least = error_between(wanted.sort().values, found.sort().values)
    least = least._replace(tolerance=_tolerance_for(reference, candidate))
    correlation = error_between(wanted - wanted.mean(), found - found.mean()).cosine
    is_aligned = least.relative > least.tolerance and correlation > _LEAST_CORRELATION
    return error if is_aligned else least, is_aligned


def permuted_error(reference: torch.Tensor, candidate: torch.Tensor) -> Error:
    """The least error if dimensions of equal size may change places."""
    shape, rank = reference.shape, reference.dim()
    orders = itertools.permutations(range(rank)) if rank <= _MAX_PERMUTED_RANK else ()
    errors = [
        error_between(reference, candidate.permute(order))
        for order in itertools.islice(orders, 1, None)
        if all(dim == at or shape[dim] == shape[at] > 1 for at, dim in enumerate(order))
    ]
    return min(errors, key=lambda error: error.relative, default=INCOMPARABLE)


def matched_errors(
    reference: Sequence[torch.Tensor], candidate: Sequence[torch.Tensor]
) -> dict[int, tuple[int, Error]]:
    """For the candidate's indices, the reference's index and the error.

    Passes reorder, add and drop the values at a boundary, so the closest of each shape pair up.
    """
    groups: dict[tuple[object, ...], tuple[list[int], list[int]]] = {}
    for side, tensors in enumerate((reference, candidate)):
        for index, tensor in enumerate(tensors):
            groups.setdefault((tensor.shape, kind_of_number(tensor)), ([], []))[side].append(index)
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
