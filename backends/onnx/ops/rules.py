"""Decompositions, written in PyTorch, of ops that ONNX lacks and `decompose` leaves whole."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from ....dialects.aten.schema import per_dimension
from ....passes.decompose.rules.table import doublings, positions
from .table import decomposes


def _ranked(x: torch.Tensor, dim: int, keeps: bool, choose: Callable[[torch.Tensor], torch.Tensor]) -> Any:
    """The element of each sorted row, in which NaNs come last, that `choose` gives the place of."""
    values, indices = x.sort(stable=True, dim=dim)
    place = choose(values.isnan().logical_not())
    found = values.gather(dim, place), indices.gather(dim, place)
    return found if keeps or not x.dim() else tuple(tensor.squeeze(dim) for tensor in found)


@decomposes("median.dim")
def _median(x: torch.Tensor, dim: int, keeps: bool = False) -> Any:
    def middle(is_number: torch.Tensor) -> torch.Tensor:
        count = is_number.sum(dim, keepdim=True)
        return torch.where(is_number.all(dim, keepdim=True), (count - 1) // 2, count)

    return _ranked(x, dim, keeps, middle)


@decomposes("nanmedian.dim")
def _median_of_numbers(x: torch.Tensor, dim: int, keeps: bool = False) -> Any:
    return _ranked(x, dim, keeps, lambda is_number: (is_number.sum(dim, keepdim=True) - 1).clamp(min=0) // 2)


@decomposes("kthvalue")
def _kth_value(x: torch.Tensor, k: Any, dim: int = -1, keeps: bool = False) -> Any:
    return _ranked(x, dim, keeps, lambda is_number: is_number.sum(dim, keepdim=True) * 0 + (k - 1))


decomposes("median")(lambda x: _median(x.reshape(-1), 0)[0] if x.numel() != 0 else NotImplemented)
decomposes("nanmedian")(
    lambda x: _median_of_numbers(x.reshape(-1), 0)[0] if x.numel() != 0 else NotImplemented
)


@decomposes("logcumsumexp")
def _log_running_sum(x: torch.Tensor, dim: int) -> torch.Tensor:
    if x.dim() == 0:
        return x.clone()
    rows, places = x.movedim(dim, -1).double(), positions(x.shape[dim], x)
    for step in doublings(x.shape[dim]):
        rows = torch.where(
            places < step, rows, torch.logaddexp(rows, rows[..., (places - step).clamp(min=0)])
        )
    return rows.movedim(-1, dim).to(x.dtype)


@decomposes("cholesky_solve")
def _cholesky_solve(right: torch.Tensor, factor: torch.Tensor, is_upper: bool = False) -> torch.Tensor:
    lower, solve = factor.mT if is_upper else factor, torch.linalg.solve_triangular
    return solve(lower.mT, solve(lower, right, upper=False), upper=True)


@decomposes("cholesky_inverse")
def _cholesky_inverse(factor: torch.Tensor, is_upper: bool = False) -> torch.Tensor:
    return _cholesky_solve(torch.eye(factor.shape[-1]).to(factor).expand(factor.shape), factor, is_upper)


def _length(differences: torch.Tensor, power: float) -> torch.Tensor:
    if power == 0:  # `vector_norm` would count a NaN as 1.
        return differences.abs().ceil().clamp(max=1).sum(-1)
    return torch.linalg.vector_norm(differences, power, -1)


@decomposes("_cdist_forward")
def _distances(first: torch.Tensor, second: torch.Tensor, power: float, _: Any) -> torch.Tensor:
    return _length(first[..., :, None, :] - second[..., None, :, :], power)


@decomposes("_pdist_forward")
def _pairwise_distances(x: torch.Tensor, power: float = 2) -> torch.Tensor:
    first, second = torch.triu_indices(x.shape[0], x.shape[0], 1, device=x.device)
    return _length(x[first] - x[second], power)


def _weight_gradient(x: torch.Tensor, gradient: torch.Tensor, weight: torch.Tensor, *options: Any) -> Any:
    """A convolution in which the batch and the channels change places, as do the stride and the dilation."""
    stride, padding, dilation, groups = options
    x = x.unflatten(1, (groups, x.shape[1] // groups)).transpose(0, 2).flatten(1, 2)
    whole = torch.convolution(
        x, gradient.transpose(0, 1), None, dilation, padding, stride, False, [0], groups
    )
    return whole.transpose(0, 1)[tuple(map(slice, weight.shape))]


@decomposes("convolution_backward")
def _convolution_backward(
    gradient: torch.Tensor, x: torch.Tensor, weight: torch.Tensor, _: Any, *options: Any
) -> Any:
    count = x.dim() - 2
    stride, padding, dilation = (per_dimension(values, count) for values in options[:3])
    is_transposed, _, groups, wanted = options[3:]
    sizes = zip(x.shape[2:], gradient.shape[2:], weight.shape[2:], stride, padding, dilation)
    extra = [
        0 if is_transposed else n - ((m - 1) * s - 2 * p + d * (k - 1) + 1) for n, m, k, s, p, d in sizes
    ]
    of_input = torch.convolution(
        gradient, weight, None, stride, padding, dilation, not is_transposed, extra, groups
    )
    pair = (gradient, x) if is_transposed else (x, gradient)
    results = (
        of_input[tuple(map(slice, x.shape))] if is_transposed else of_input,
        _weight_gradient(*pair, weight, stride, padding, dilation, groups),
        gradient.sum([0, *range(2, x.dim())]),
    )
    return tuple(result if is_wanted else None for result, is_wanted in zip(results, wanted))
