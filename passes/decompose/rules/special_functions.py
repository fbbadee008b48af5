"""Special functions, for back ends that lack them. Most are computed in float64."""

from __future__ import annotations

import math
from collections.abc import Callable

import torch

from .table import FunctionT, fallback, is_negative, positions, require, widened


def _special(*names: str) -> Callable[[FunctionT], FunctionT]:
    """A function of real numbers, computed in float64."""

    def register(function: FunctionT) -> FunctionT:
        @fallback(*names)
        def rule(*tensors: torch.Tensor) -> torch.Tensor:
            dtype = torch.result_type(tensors[0], tensors[-1] if tensors[-1].is_floating_point() else 1.0)
            return function(*(tensor.double() for tensor in tensors)).to(dtype)

        return function

    return register


@fallback("atan2")
def _atan2(y: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    dtype = torch.result_type(y, x)
    dtype = dtype if dtype.is_floating_point else torch.get_default_dtype()
    y, x = widened(y.to(dtype)), widened(x.to(dtype))
    on_diagonal = y.abs().sign() * (math.pi / 4)  # Also two zeros, and two infinities.
    angle = torch.where(y.abs() == x.abs(), on_diagonal, (y / x).abs().atan())
    angle = torch.where(is_negative(x), math.pi - angle, angle)
    return (angle * torch.where(is_negative(y), -1, 1)).to(dtype)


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


@_special("erf")
def _erf(x: torch.Tensor) -> torch.Tensor:
    near_zero = x * (1 - x * x / 3 + x**4 / 10) * (2 / math.sqrt(math.pi))
    return torch.where(x.abs() < 1e-3, near_zero, (1 - _erfc(x.abs())) * x.sign())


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
    head = ((start[..., None] + _steps(112, start)) ** -power[..., None]).sum(-1)
    total = head + far ** (1 - power) / (power - 1) + far**-power / 2
    for n, number in _BERNOULLI.items():
        total = total + number / math.factorial(n) * rising * far ** (1 - n - power)
        rising = rising * (power + n - 1) * (power + n)
    total = torch.where(rising.isinf() & (head != 0), head, total)  # A huge power leaves no rest.
    is_pole = (power == 1) | ((start <= 0) & (start == start.round()))
    return torch.where(power < 1, math.nan, torch.where(is_pole, math.inf, total))


@fallback("polygamma")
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
    _special("special_i1" if _order else "i0", f"special_modified_bessel_i{_order}")(
        lambda x, order=_order: _scaled_bessel(x, order) * x.abs().exp()
    )
