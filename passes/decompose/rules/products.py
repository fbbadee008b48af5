"""Matrix products, distances and triangular systems."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import torch

from ....dialects.aten.schema import per_dimension
from ..shortcuts import OpCall
from .table import aten, broadcast, either, fallback, is_static, positions, rule, torchs_rule, widened

_LARGEST_SYSTEM = 256
_SMALLEST_FOR_BLAS = 400


@rule("matmul")
def _matmul(left: torch.Tensor, right: torch.Tensor) -> Any:
    """torch's rule takes two dynamic batch sizes to be equal, although one may be 1."""
    if right.dim() == 1:
        return torchs_rule(aten.matmul.default)(left, right)
    if left.dim() == 1:
        return _matmul(left.unsqueeze(0), right).squeeze(-2)
    if right.dim() == 2:
        rows = left.reshape(math.prod(left.shape[:-1]), left.shape[-1])
        return torch.mm(rows, right).view(*left.shape[:-1], right.shape[-1])
    batch = broadcast(left.shape[:-2], right.shape[:-2])
    first, second = (x.expand(*batch, -1, -1).reshape(math.prod(batch), *x.shape[-2:]) for x in (left, right))
    return torch.bmm(first, second).view(*batch, left.shape[-2], right.shape[-1])


@fallback("convolution")
def _convolution(x: torch.Tensor, weight: torch.Tensor, bias: Any, *options: Any) -> Any:
    """Back ends take only constant padding."""
    stride, padding, dilation, is_transposed, extra, groups = options
    if is_static(*padding, *extra):
        return NotImplemented
    padding, extra = (per_dimension(amounts, x.dim() - 2) for amounts in (padding, extra))
    if not is_transposed:
        x = aten.constant_pad_nd(x, [amount for amount in reversed(padding) for _ in range(2)])
        return torch.convolution(x, weight, bias, stride, [0], dilation, False, [0], groups)
    whole = torch.convolution(x, weight, None, stride, [0], dilation, True, [0], groups)
    ends = [amount for cut, more in zip(padding[::-1], extra[::-1]) for amount in (-cut, more - cut)]
    result = aten.constant_pad_nd(whole, ends)
    return result if bias is None else result + bias.view(-1, *[1] * len(padding))


@rule("addbmm")
def _addbmm(x: torch.Tensor, left: torch.Tensor, right: torch.Tensor, **factors: Any) -> Any:
    return torch.addmm(x, left.transpose(0, 1).flatten(1), right.flatten(0, 1), **factors)


@rule("addmv")
def _addmv(x: torch.Tensor, matrix: torch.Tensor, vector: torch.Tensor, **factors: Any) -> Any:
    """With alpha=0, the kernel skips a product of real numbers where that of `addmm` does."""
    if matrix.is_complex():
        return torchs_rule(aten.addmv.default)(x, matrix, vector, **factors)
    return torch.addmm(x.unsqueeze(-1), matrix, vector.unsqueeze(1), **factors).squeeze(1)


@rule("baddbmm")
def _baddbmm(
    x: torch.Tensor, left: torch.Tensor, right: torch.Tensor, *, call: OpCall, **factors: Any
) -> Any:
    """With alpha=0, BLAS skips the product, NaNs and all. The CPU's own loops, for small or half matrices, do not."""
    is_skipped = factors.get("alpha", 1) == 0
    if call.device == "cpu" and is_skipped is not False:
        is_skipped &= left.itemsize > 2 and math.prod(left.shape[1:]) * right.shape[2] >= _SMALLEST_FOR_BLAS
    left, right = (either(is_skipped, torch.zeros_like(part), part, x) for part in (left, right))
    return torchs_rule(aten.baddbmm.default)(x, left, right, **factors)


@rule("cdist")
def _cdist(left: torch.Tensor, right: torch.Tensor, p: float = 2.0, mode: int | None = None) -> Any:
    """The composite picks its formula by the sizes. So does Core ATen's op, when it runs."""
    if is_static(*left.shape, *right.shape):
        return torchs_rule(aten.cdist.default)(left, right, p, mode)
    return aten._cdist_forward(left, right, p, mode)


@rule("kron")
def _kron(left: torch.Tensor, right: torch.Tensor) -> Any:
    rank = max(left.dim(), right.dim())
    pairs = list(zip(*([1] * (rank - x.dim()) + list(x.shape) for x in (left, right))))
    first, second = [n for a, _ in pairs for n in (a, 1)], [n for _, b in pairs for n in (1, b)]
    return (left.view(first) * right.view(second)).reshape([a * b for a, b in pairs])


@rule("bilinear")
def _bilinear(left: torch.Tensor, right: torch.Tensor, weight: torch.Tensor, bias: Any = None) -> Any:
    """In the kernel's order: the product of the two inputs alone may overflow."""
    halfway = (left @ weight.transpose(0, 1).flatten(1)).unflatten(-1, (weight.shape[0], weight.shape[2]))
    product = (halfway @ right.unsqueeze(-1)).squeeze(-1)
    return product if bias is None else product + bias


@rule("_trilinear")
def _trilinear(*args: Any) -> Any:
    """Each of the three tensors lacks the dimensions in its list."""
    tensors, lacking, summed = args[:3], args[3:6], args[6]
    letters = "abcdefghijklmnopqrstuvwxyz"[: tensors[0].dim() + len(lacking[0])]
    *inputs, result = (
        "".join(c for dim, c in enumerate(letters) if dim not in dims) for dims in (*lacking, summed)
    )
    return torch.einsum(f"{','.join(inputs)}->{result}", *map(widened, tensors)).to(tensors[0].dtype)


class _Blocks(NamedTuple):
    """Groups of rows, each cut into blocks of one length, so that no size depends on data.

    Padding the groups' last blocks at most doubles the work.
    """

    groups: torch.Tensor
    """The group of each block."""
    rows: torch.Tensor
    """The row at each place of each block; any row, where the block is padded."""
    is_filled: torch.Tensor
    places: torch.Tensor
    """The place of each row among those of all blocks; 0 for a row after the last group."""
    is_grouped: torch.Tensor


def _blocks(row_count: Any, offsets: torch.Tensor) -> _Blocks:
    count, ends = offsets.shape[0], offsets.long()
    length = torch.sym_max((row_count + count - 1) // count, 1)
    blocks = positions((row_count + torch.sym_min(count, row_count) * (length - 1)) // length, ends)
    starts = torch.nn.functional.pad(ends[:-1], (1, 0))
    block_counts = (ends - starts + (length - 1)) // length
    block_ends = block_counts.cumsum(0)
    shifts = (block_ends - block_counts) * length - starts

    def group_of(numbers: torch.Tensor, limits: torch.Tensor) -> torch.Tensor:
        return (numbers.unsqueeze(1) >= limits[:-1]).sum(1)

    groups, all_rows = group_of(blocks, block_ends), positions(row_count, ends)
    rows = (blocks * length - shifts[groups]).unsqueeze(1) + positions(length, ends)
    is_grouped = all_rows < ends[-1]
    places = (all_rows + shifts[group_of(all_rows, ends)]) * is_grouped
    return _Blocks(
        groups, rows.clamp(max=row_count - 1), rows < ends[groups].unsqueeze(1), places, is_grouped
    )


@rule("_grouped_mm", "transformers::grouped_mm_fallback")
def _grouped_mm(
    left: torch.Tensor, right: torch.Tensor, offsets: Any = None, bias: Any = None, out_dtype: Any = None
) -> Any:
    """The product of a mixture of experts: each group of rows has a matrix of its own."""
    if bias is not None or out_dtype not in (None, left.dtype):
        return NotImplemented
    if offsets is None:
        return torch.bmm(left, right)
    if left.dim() == 3:
        return _grouped_mm(right.T, left.mT, offsets).T
    if right.dim() == 3:
        blocks = _blocks(left.shape[0], offsets)
        products = torch.bmm(left[blocks.rows], right[blocks.groups]).flatten(0, 1)
        return torch.where(blocks.is_grouped.unsqueeze(1), products[blocks.places], 0)
    blocks = _blocks(right.shape[0], offsets)  # The groups divide the dimension that is summed over.
    first, second = (torch.where(blocks.is_filled.unsqueeze(2), x[blocks.rows], 0) for x in (left.T, right))
    sums = left.new_zeros(offsets.shape[0], left.shape[0], right.shape[1])
    return sums.index_put((blocks.groups,), torch.bmm(first.mT, second), accumulate=True)


@rule("transformers::grouped_mm_fallback_backward")
def _grouped_mm_backward(x: torch.Tensor, weight: torch.Tensor, offsets: Any, gradient: torch.Tensor) -> Any:
    return _grouped_mm(gradient, weight.mT, offsets), _grouped_mm(x.T, gradient, offsets)


@rule("linalg_solve_triangular")
def _solve_triangular(
    matrix: torch.Tensor, rest: torch.Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Any:
    """Substitution, one row at a time."""
    size = matrix.shape[-1]
    if not is_static(size) or not 0 < size <= _LARGEST_SYSTEM:
        return NotImplemented
    if not left:
        return _solve_triangular(matrix.mT, rest.mT, upper=not upper, unitriangular=unitriangular).mT
    if upper:
        flipped = matrix.flip(-1, -2), rest.flip(-2)
        return _solve_triangular(*flipped, upper=False, unitriangular=unitriangular).flip(-2)
    rest = rest.expand(*broadcast(matrix.shape[:-2], rest.shape[:-2]), -1, -1)
    rows = []
    for index in range(size):
        row, rest = rest.split([1, size - 1 - index], -2)
        _, pivot, below = matrix[..., index : index + 1].split([index, 1, size - 1 - index], -2)
        rows.append(row if unitriangular else row / pivot)
        rest = rest - below * rows[-1]
    return torch.cat(rows, -2)


@fallback("cholesky_solve")
def _cholesky_solve(right: torch.Tensor, factor: torch.Tensor, is_upper: bool = False) -> torch.Tensor:
    lower, solve = factor.mT if is_upper else factor, torch.linalg.solve_triangular
    return solve(lower.mT, solve(lower, right, upper=False), upper=True)


@fallback("cholesky_inverse")
def _cholesky_inverse(factor: torch.Tensor, is_upper: bool = False) -> torch.Tensor:
    return _cholesky_solve(torch.eye(factor.shape[-1]).to(factor).expand(factor.shape), factor, is_upper)


def _length(differences: torch.Tensor, power: float) -> torch.Tensor:
    if power == 0:  # `vector_norm` would count a NaN as 1.
        return differences.abs().ceil().clamp(max=1).sum(-1)
    return torch.linalg.vector_norm(differences, power, -1)


@fallback("_cdist_forward")
def _distances(first: torch.Tensor, second: torch.Tensor, power: float, _: Any) -> torch.Tensor:
    return _length(first[..., :, None, :] - second[..., None, :, :], power)


@fallback("_pdist_forward")
def _pairwise_distances(x: torch.Tensor, power: float = 2) -> torch.Tensor:
    first, second = torch.triu_indices(x.shape[0], x.shape[0], 1, device=x.device)
    return _length(x[first] - x[second], power)
