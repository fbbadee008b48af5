"""Decompositions, written in PyTorch, of ops that ONNX lacks and `decompose` leaves whole."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch

from ....passes.decompose.rules.table import doublings, positions, require
from .table import F, per_dimension

RULES: dict[str, Callable[..., Any]] = {}


def _rule(names: str) -> Callable[[F], F]:
    def register(function: F) -> F:
        RULES.update(
            {f"aten.{name if '.' in name else name + '.default'}": function for name in names.split()}
        )
        return function

    return register


def _special(names: str) -> Callable[[F], F]:
    """A function of real numbers, computed in float64."""

    def register(function: F) -> F:
        def rule(*tensors: torch.Tensor) -> torch.Tensor:
            dtype = torch.result_type(tensors[0], tensors[-1] if tensors[-1].is_floating_point() else 1.0)
            return function(*(tensor.double() for tensor in tensors)).to(dtype)

        _rule(names)(rule)
        return function

    return register


def _ranked(x: torch.Tensor, dim: int, keeps: bool, choose: Callable[[torch.Tensor], torch.Tensor]) -> Any:
    """The element of each sorted row, in which NaNs come last, that `choose` gives the place of."""
    values, indices = x.sort(stable=True, dim=dim)
    place = choose(values.isnan().logical_not())
    found = values.gather(dim, place), indices.gather(dim, place)
    return found if keeps or not x.dim() else tuple(tensor.squeeze(dim) for tensor in found)


@_rule("median.dim")
def _median(x: torch.Tensor, dim: int, keeps: bool = False) -> Any:
    def middle(is_number: torch.Tensor) -> torch.Tensor:
        count = is_number.sum(dim, keepdim=True)
        return torch.where(is_number.all(dim, keepdim=True), (count - 1) // 2, count)

    return _ranked(x, dim, keeps, middle)


@_rule("nanmedian.dim")
def _median_of_numbers(x: torch.Tensor, dim: int, keeps: bool = False) -> Any:
    return _ranked(x, dim, keeps, lambda is_number: (is_number.sum(dim, keepdim=True) - 1).clamp(min=0) // 2)


@_rule("kthvalue")
def _kth_value(x: torch.Tensor, k: Any, dim: int = -1, keeps: bool = False) -> Any:
    return _ranked(x, dim, keeps, lambda is_number: is_number.sum(dim, keepdim=True) * 0 + (k - 1))


_rule("median")(lambda x: _median(x.reshape(-1), 0)[0] if x.numel() != 0 else NotImplemented)
_rule("nanmedian")(lambda x: _median_of_numbers(x.reshape(-1), 0)[0] if x.numel() != 0 else NotImplemented)


@_rule("logcumsumexp")
def _log_running_sum(x: torch.Tensor, dim: int) -> torch.Tensor:
    if x.dim() == 0:
        return x.clone()
    rows, places = x.movedim(dim, -1).double(), positions(x.shape[dim], x)
    for step in doublings(x.shape[dim]):
        rows = torch.where(
            places < step, rows, torch.logaddexp(rows, rows[..., (places - step).clamp(min=0)])
        )
    return rows.movedim(-1, dim).to(x.dtype)


@_rule("cholesky_solve")
def _cholesky_solve(right: torch.Tensor, factor: torch.Tensor, is_upper: bool = False) -> torch.Tensor:
    lower, solve = factor.mT if is_upper else factor, torch.linalg.solve_triangular
    return solve(lower.mT, solve(lower, right, upper=False), upper=True)


@_rule("cholesky_inverse")
def _cholesky_inverse(factor: torch.Tensor, is_upper: bool = False) -> torch.Tensor:
    return _cholesky_solve(torch.eye(factor.shape[-1]).to(factor).expand(factor.shape), factor, is_upper)


@_rule("_cdist_forward")
def _distances(first: torch.Tensor, second: torch.Tensor, power: float, _: Any) -> torch.Tensor:
    return torch.linalg.vector_norm(first[..., :, None, :] - second[..., None, :, :], power, -1)


@_rule("_pdist_forward")
def _pairwise_distances(x: torch.Tensor, power: float = 2) -> torch.Tensor:
    first, second = torch.triu_indices(x.shape[0], x.shape[0], 1, device=x.device)
    return torch.linalg.vector_norm(x[first] - x[second], power, -1)


def _weight_gradient(x: torch.Tensor, gradient: torch.Tensor, weight: torch.Tensor, *options: Any) -> Any:
    """A convolution in which the batch and the channels change places, as do the stride and the dilation."""
    stride, padding, dilation, groups = options
    x = x.unflatten(1, (groups, x.shape[1] // groups)).transpose(0, 2).flatten(1, 2)
    whole = torch.convolution(
        x, gradient.transpose(0, 1), None, dilation, padding, stride, False, [0], groups
    )
    return whole.transpose(0, 1)[tuple(map(slice, weight.shape))]


@_rule("convolution_backward")
def _convolution_backward(
    gradient: torch.Tensor, x: torch.Tensor, weight: torch.Tensor, _: Any, *options: Any
) -> Any:
    count = x.dim() - 2
    stride, padding, dilation = (per_dimension(list(values), count) for values in options[:3])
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


@_rule("avg_pool2d_backward")
def _average_pool_backward(gradient: torch.Tensor, x: torch.Tensor, *options: Any) -> torch.Tensor:
    kernel, stride, padding = (per_dimension(list(values or options[0]), 2) for values in options[:3])
    ones, pool = x.new_ones(1, *x.shape[-2:]), torch.ops.aten.avg_pool2d
    shares = gradient * (pool(ones, *options) / pool(ones, *options[:-1], 1))
    planes = shares.reshape(-1, 1, *shares.shape[-2:])
    spread = torch.conv_transpose2d(planes, x.new_ones(1, 1, *kernel), stride=stride)
    ends = [x.shape[dim] + padding[dim] - spread.shape[dim] for dim in (-1, -2)]
    return torch.constant_pad_nd(spread, [-padding[1], ends[0], -padding[0], ends[1]]).reshape(x.shape)


@_rule("_adaptive_avg_pool2d_backward")
def _adaptive_average_pool_backward(gradient: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    rows, columns = (
        torch.adaptive_avg_pool1d(
            torch.eye(x.shape[dim], dtype=x.dtype, device=x.device), [gradient.shape[dim]]
        )
        for dim in (-2, -1)
    )
    return rows @ gradient @ columns.T


@_special("hypot")
def _hypotenuse(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    long, short = torch.maximum(x.abs(), y.abs()), torch.minimum(x.abs(), y.abs())
    length = torch.where(long == 0, 0, long * (1 + (short / long) ** 2).sqrt())
    return torch.where(x.isinf() | y.isinf(), math.inf, length)


def _steps(count: int, like: torch.Tensor) -> torch.Tensor:
    return positions(count, like).double()


@_special("special_erfcx")
def _erfcx(x: torch.Tensor) -> torch.Tensor:
    """The midpoint rule, with steps of 1/2, on the integral of exp(-t*t) / (t*t + x*x), and its pole's term."""
    size, squares = x.abs(), (_steps(13, x) / 2 + 0.25) ** 2
    result = ((-squares).exp() / (squares / size[..., None] + size[..., None])).sum(-1) / math.pi
    result = result + torch.where(size < 2 * math.pi, 2 * (x * x).exp() / (1 + (4 * math.pi * size).exp()), 0)
    return torch.where(x < 0, 2 * (x * x).exp() - result, result)


@_special("erfc")
def _erfc(x: torch.Tensor) -> torch.Tensor:
    tail = _erfcx(x.abs()) * (-x * x).exp()
    return torch.where(x < 0, 2 - tail, tail)


def _inverse_erfc(tail: torch.Tensor) -> torch.Tensor:
    """Of a number from 0 to 1, by Newton's method on the logarithm."""
    root = (-(tail * (2 - tail)).log()).sqrt() * 0.9
    for _ in range(5):
        scaled = _erfcx(root)
        root = root + ((scaled / tail).log() - root * root) * scaled * (math.sqrt(math.pi) / 2)
    return torch.where(tail == 0, math.inf, root)


@_special("erfinv")
def _inverse_erf(x: torch.Tensor) -> torch.Tensor:
    near_zero = x * (1 + x * x * (math.pi / 12)) * (math.sqrt(math.pi) / 2)
    return torch.where(x.abs() < 1e-4, near_zero, _inverse_erfc(1 - x.abs()) * x.sign())


_special("special_ndtri")(
    lambda p: _inverse_erfc(2 * torch.minimum(p, 1 - p)) * (p - 0.5).sign() * math.sqrt(2)
)

_BERNOULLI = {2: 1 / 6, 4: -1 / 30, 6: 1 / 42, 8: -1 / 30, 10: 5 / 66, 12: -691 / 2730}
_SHIFT = 12
"""The gamma functions move their argument this far up, to where Stirling's series is exact enough."""


@_special("lgamma")
def _log_gamma(x: torch.Tensor) -> torch.Tensor:
    z = torch.where(x < 0, 1 - x, x)
    far = z + _SHIFT
    series = sum(number / (n * (n - 1)) / far ** (n - 1) for n, number in _BERNOULLI.items())
    result = (far - 0.5) * far.log() - far + math.log(2 * math.pi) / 2 + series
    result = result - (z[..., None] + _steps(_SHIFT, x)).log().sum(-1)
    reflected = (math.pi / ((x - x.round()) * math.pi).sin().abs()).log() - result
    return torch.where(x.isinf(), math.inf, torch.where(x < 0, reflected, result))


@_special("digamma")
def _digamma(x: torch.Tensor) -> torch.Tensor:
    z = torch.where(x < 0, 1 - x, x)
    far = z + _SHIFT
    result = far.log() - 0.5 / far - sum(number / n / far**n for n, number in _BERNOULLI.items())
    result = result - (z[..., None] + _steps(_SHIFT, x)).reciprocal().sum(-1)
    reflected = torch.where(x == x.round(), math.nan, result - math.pi / ((x - x.round()) * math.pi).tan())
    return torch.where(x < 0, reflected, torch.where(x == 0, -x.reciprocal(), result))


@_special("special_zeta")
def _zeta(power: torch.Tensor, start: torch.Tensor) -> torch.Tensor:
    """The first terms, and the Euler-Maclaurin formula for the rest."""
    require(~(start < -100), "zeta and polygamma are exported for arguments above -100")
    far, rising = start + 112, power
    total = ((start[..., None] + _steps(112, start)) ** -power[..., None]).sum(-1)
    total = total + far ** (1 - power) / (power - 1) + far**-power / 2
    for n, number in _BERNOULLI.items():
        total = total + number / math.factorial(n) * rising * far ** (1 - n - power)
        rising = rising * (power + n - 1) * (power + n)
    is_pole = (power == 1) | ((start <= 0) & (start == start.round()))
    return torch.where(power < 1, math.nan, torch.where(is_pole, math.inf, total))


@_rule("polygamma")
def _polygamma(n: int, x: torch.Tensor) -> torch.Tensor:
    x = x.to(torch.result_type(x, 1.0))
    if n == 0:
        return _digamma(x.double()).to(x.dtype)
    power = x.new_full((), n + 1, dtype=torch.float64)
    if n > 1:
        return (_zeta(power, x.double()) * float(math.factorial(n) * (-1) ** (n + 1))).to(x.dtype)
    # By reflection, with the sine rounded as in torch's kernel.
    total = _zeta(power, torch.maximum(x, 1 - x).double()).to(x.dtype)
    return torch.where(x < 0.5, (math.pi / (x * math.pi).sin()) ** 2 - total, total)


def _scaled_bessel(x: torch.Tensor, order: int) -> torch.Tensor:
    """The midpoint rule on its integral over half a turn, of which a large argument needs only the start."""
    size = x.abs()[..., None]
    span = (12 / size.sqrt()).clamp(max=math.pi)
    angles = (_steps(32, x) + 0.5) / 32 * span
    heights = (-2 * size * (angles / 2).sin() ** 2).exp() * (x[..., None] * angles.sin() ** 2 if order else 1)
    return torch.where(x.isinf(), 0, (heights * span).mean(-1) / math.pi)


for _order in (0, 1):
    _special(f"special_i{_order}e")(lambda x, order=_order: _scaled_bessel(x, order))
    _special(f"{'special_i1' if _order else 'i0'} special_modified_bessel_i{_order}")(
        lambda x, order=_order: _scaled_bessel(x, order) * x.abs().exp()
    )
