"""The values that a quantized tensor can hold, and which of them each op's result gets."""

from __future__ import annotations

from typing import Any, NamedTuple

RANGES = {"quint8": (0, 255), "qint8": (-128, 127), "qint32": (-(2**31), 2**31 - 1)}
SMALLEST_SCALE = 6.1e-5
"""Of a grid that is chosen for a tensor when the program runs."""
_SCALES = ("Y_scale_i", "output_scale", "scale")
_ZERO_POINTS = ("Y_zero_point_i", "output_zero_point", "zero_point")


class Grid(NamedTuple):
    scale: float
    zero_point: int
    dtype: str


def grid_arguments(args: dict[str, Any]) -> list[str]:
    """Which arguments of a call give the scale and the zero point of its result."""
    return [next(filter(args.__contains__, names), "") for names in (_SCALES, _ZERO_POINTS)]


def stated_grid(args: dict[str, Any], dtype: str) -> Grid | None:
    scale, zero_point = map(args.get, grid_arguments(args))
    return (
        Grid(scale, zero_point, dtype) if isinstance(scale, float) and isinstance(zero_point, int) else None
    )


def derived_grid(name: str, source: Grid) -> Grid:
    """For an ATen op. Those with a bounded result use all of the grid for it; the others keep the operand's."""
    low, high = RANGES[source.dtype]
    steps = high - low + 1
    is_sigmoid = name in ("sigmoid", "hardsigmoid")
    if name == "tanh" or (is_sigmoid and source.dtype == "qint32"):
        return Grid(2 / steps, low + steps // 2, source.dtype)
    return Grid(1 / steps, low, source.dtype) if is_sigmoid else source


def scaled_grid(source: Grid, factor: float) -> Grid:
    low, high = RANGES[source.dtype]
    if factor == 0:
        return Grid(1.0, 0, source.dtype)
    zero_point = source.zero_point if factor > 0 else high - source.zero_point + low
    return Grid(source.scale * abs(factor), zero_point, source.dtype)


def shifted_grid(source: Grid, steps: int) -> Grid:
    """After adding a whole number of steps. If zero leaves the grid, the grid stretches to hold it."""
    low, high = RANGES[source.dtype]
    zero_point = source.zero_point - steps
    if low <= zero_point <= high:
        return source._replace(zero_point=zero_point)
    span = high - zero_point if zero_point < low else zero_point - low
    return Grid(source.scale * span / (high - low), min(max(zero_point, low), high), source.dtype)
