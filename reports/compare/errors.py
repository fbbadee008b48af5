"""How far apart two tensors are, and which tensors of two lists stand for each other."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import torch

from ...core.errors import ScopeIRError

FULL_PRECISION = 1e-4
ROUNDING = {"float16": 1e-2, "bfloat16": 5e-2}
"""The relative error that rounding to a dtype may explain."""

_LEAST_MASK = 2.0**6
_LEAST_SURE_MASK = 2.0**9
_LEAST_POSITIVE_MASK = 2.0**13
_MASK_GAP_BITS = 5
_LOWEST_IN_ANY_DTYPE = -6e4
_LEAST_CORRELATION = 0.9
_SAMPLE_SIZE = 4096


class Error(NamedTuple):
    largest: float
    """The largest absolute difference."""
    relative: float
    """The same, over the reference's largest magnitude apart from masks."""
    cosine: float
    sqnr: float
    """The ratio of signal to noise, in dB."""
    tolerance: float = FULL_PRECISION
    """The relative error that rounding may explain."""


SAME = Error(0.0, 0.0, 1.0, math.inf)
INCOMPARABLE = Error(math.inf, math.inf, 0.0, -math.inf)


def check_tolerance(tolerance: float | None) -> None:
    if tolerance is not None and not tolerance >= 0:
        raise ScopeIRError(f"the tolerance must be 0 or more, got {tolerance}")


def as_numbers(tensor: torch.Tensor) -> torch.Tensor:
    tensor = tensor.dequantize() if tensor.is_quantized else tensor.detach().to_dense()
    tensor = torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor
    return tensor.to("cpu", torch.float64).flatten()


def is_rounded(tensor: torch.Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_quantized or tensor.is_complex()


def rounding_of(*tensors: torch.Tensor) -> float:
    return max(ROUNDING.get(str(tensor.dtype).removeprefix("torch."), FULL_PRECISION) for tensor in tensors)


def error_between(reference: Any, candidate: Any, rounding: float = 0.0, least_scale: float = 0.0) -> Error:
    """Of two tensors or numbers. `rounding` is what the computation behind them may explain."""
    if not (torch.is_tensor(reference) or torch.is_tensor(candidate)) and reference == candidate:
        return SAME
    try:
        reference, candidate = (_as_tensor(value) for value in (reference, candidate))
    except (RuntimeError, TypeError, ValueError):
        return INCOMPARABLE
    if reference.shape != candidate.shape or reference.is_complex() != candidate.is_complex():
        return INCOMPARABLE
    is_plain = reference.dtype == candidate.dtype and not reference.is_quantized and not reference.is_sparse
    if is_plain and torch.equal(reference.cpu(), candidate.cpu()):
        return SAME
    wanted, found = as_numbers(reference), as_numbers(candidate)
    if is_rounded(reference) and is_rounded(candidate):
        return _rounded_error(wanted, found, max(rounding, rounding_of(reference, candidate)), least_scale)
    # Token 50,001 is no approximation of token 50,000, and float64 cannot tell all integers apart.
    error = _plain_error(wanted, found, 0.0, least_scale)
    are_integers = not (is_rounded(reference) or is_rounded(candidate))
    if error is SAME and are_integers and not torch.equal(reference.cpu().long(), candidate.cpu().long()):
        return Error(1.0, 1 / float(wanted.abs().max()), 1.0, math.inf, 0.0)
    return error


def _as_tensor(value: Any) -> torch.Tensor:
    return torch.tensor(value, dtype=torch.float64) if isinstance(value, float) else torch.as_tensor(value)


def _rounded_error(wanted: torch.Tensor, found: torch.Tensor, tolerance: float, least_scale: float) -> Error:
    """A mask such as -1e9 would hide every other difference, so each is judged by its own size."""
    is_mask = _masks_in(wanted)
    if is_mask is None:
        return _plain_error(wanted, found, tolerance, least_scale)
    if wanted.abs().max() < _LEAST_SURE_MASK:  # These may be log-probabilities, with the rest near 0.
        least_scale = max(least_scale, 1.0)
    error = _plain_error(wanted[~is_mask], found[~is_mask], tolerance, least_scale)
    wanted, found = wanted[is_mask], found[is_mask]
    agree = (wanted == found) | (wanted.isnan() & found.isnan())
    if tolerance > FULL_PRECISION:  # Each dtype has its own lowest number.
        agree |= (wanted < _LOWEST_IN_ANY_DTYPE) & (found < _LOWEST_IN_ANY_DTYPE)
    if agree.all():
        return error
    differences = (wanted - found)[~agree].abs()
    relative = float((differences / wanted[~agree].abs()).max())
    if not math.isfinite(relative):
        return INCOMPARABLE
    if relative <= error.relative:
        return error
    return error._replace(largest=float(differences.max()), relative=relative, tolerance=tolerance)


def _masks_in(numbers: torch.Tensor) -> torch.Tensor | None:
    """What is not finite, or is large and far above all the rest."""
    sizes = numbers.abs()
    if not len(sizes) or sizes.max() < _LEAST_MASK:
        return None
    counts = torch.bincount(sizes[sizes.isfinite()].clamp(min=1).log2().long())
    levels = counts.nonzero().flatten().tolist()
    gaps = (high for low, high in pairwise(levels) if high - low >= _MASK_GAP_BITS)
    least = min(next((2.0**level for level in gaps if 2.0**level >= _LEAST_MASK), 1e30), 1e30)
    # Language models have a few huge activations of their own, but those are not all equal.
    large = numbers[numbers >= least]
    is_filled = len(large) > 1 and bool(large.min() == large.max())
    return ~((numbers > -least) & (numbers < (least if is_filled else max(least, _LEAST_POSITIVE_MASK))))


def _plain_error(wanted: torch.Tensor, found: torch.Tensor, tolerance: float, least_scale: float) -> Error:
    difference = wanted - found
    largest = float(difference.abs().max()) if len(wanted) else 0.0
    if largest == 0 or not math.isfinite(largest):
        return SAME if largest == 0 else INCOMPARABLE
    signal, noise = float(wanted.norm()), float(difference.norm())
    cosine = float(wanted @ found) / max(signal * float(found.norm()), 1e-300)
    sqnr = 20 * math.log10(signal / noise) if signal and noise else -math.inf
    scale = max(float(wanted.abs().max()), least_scale) or 1e-6
    return Error(largest, largest / scale, cosine, sqnr, tolerance)


def error_in_any_order(
    reference: torch.Tensor, candidate: torch.Tensor, rounding: float
) -> tuple[Error, bool]:
    """For equally many elements: the error, and whether they are in the same order.

    If they are not, it is that of the sorted elements, which no order can undercut.
    """
    error = error_between(reference.flatten(), candidate.flatten(), rounding)
    if error.relative <= error.tolerance or error is INCOMPARABLE or not is_rounded(reference):
        return error, True
    wanted, found = as_numbers(reference), as_numbers(candidate)
    if _plain_error(wanted - wanted.mean(), found - found.mean(), 0, 0).cosine > _LEAST_CORRELATION:
        return error, True
    least = error_between(wanted.sort().values, found.sort().values, error.tolerance)
    is_reordered = reference.shape != candidate.shape or least.relative <= least.tolerance
    return (least, False) if is_reordered else (error, True)


def _kind_of(tensor: torch.Tensor) -> object:
    return (tensor.is_complex(), is_rounded(tensor) or tensor.dtype)


def matched(reference: Sequence[torch.Tensor], candidate: Sequence[torch.Tensor]) -> list[tuple[int, int]]:
    """Pairs of indices. Passes reorder, add and drop the values at a boundary, so the closest of each shape pair up."""
    groups: dict[object, tuple[list[int], list[int]]] = {}
    for side, tensors in enumerate((reference, candidate)):
        for index, tensor in enumerate(tensors):
            groups.setdefault((tensor.shape, _kind_of(tensor)), ([], []))[side].append(index)
    pairs: list[tuple[int, int]] = []
    for ours, theirs in groups.values():
        if len(ours) * len(theirs) <= 1:
            pairs += zip(ours, theirs)
            continue
        distances = torch.cdist(_samples(reference, ours), _samples(candidate, theirs), p=1)
        for _ in range(min(len(ours), len(theirs))):
            row, column = divmod(int(distances.argmin()), len(theirs))
            distances[row, :] = distances[:, column] = math.inf
            pairs.append((ours[row], theirs[column]))
    return pairs


def is_reshaped(reference: torch.Tensor, candidate: torch.Tensor) -> bool:
    return reference.numel() == candidate.numel() and _kind_of(reference) == _kind_of(candidate)


def _samples(tensors: Sequence[torch.Tensor], indices: Sequence[int]) -> torch.Tensor:
    step = tensors[indices[0]].numel() // _SAMPLE_SIZE | 1
    rows = [as_numbers(tensors[index])[::step].clone() for index in indices]
    return torch.stack(rows).nan_to_num().clamp(_LOWEST_IN_ANY_DTYPE, 1e30)
