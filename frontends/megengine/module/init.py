"""Fills tensors in place. Random values come from NumPy's global generator, so they are not MegEngine's."""

from __future__ import annotations

import math

import numpy as np

from ..tensor import Tensor
from ..tracing.applying import refusal
from ..tracing.unsupported import refuse_missing


def fill_(tensor: Tensor, val: float) -> None:
    tensor._reset(np.full(tensor.shape, val))


def zeros_(tensor: Tensor) -> None:
    fill_(tensor, 0)


def ones_(tensor: Tensor) -> None:
    fill_(tensor, 1)


def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0) -> None:
    tensor._reset(np.random.uniform(a, b, tensor.shape))


def normal_(tensor: Tensor, mean: float = 0.0, std: float = 1.0) -> None:
    tensor._reset(np.random.normal(mean, std, tensor.shape))


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    if nonlinearity == "leaky_relu":
        return math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))
    if nonlinearity in ("linear", "sigmoid") or nonlinearity.startswith("conv"):
        return 1
    if nonlinearity not in ("tanh", "relu"):
        raise refusal(f"there is no gain for {nonlinearity!r}")
    return 5 / 3 if nonlinearity == "tanh" else math.sqrt(2)


def calculate_fan_in_and_fan_out(tensor: Tensor) -> tuple[int, int]:
    """A weight of rank 5 counts as a grouped 2-D convolution's."""
    if tensor.ndim < 2:
        raise refusal("a weight needs at least two axes to have a fan-in")
    outputs, inputs, *window = tensor.shape[1:] if tensor.ndim >= 5 else tensor.shape
    return inputs * math.prod(window), outputs * math.prod(window)


def calculate_correct_fan(tensor: Tensor, mode: str) -> int:
    return calculate_fan_in_and_fan_out(tensor)[mode.lower() == "fan_out"]


def _uniform_with_deviation(tensor: Tensor, deviation: float) -> None:
    uniform_(tensor, -math.sqrt(3) * deviation, math.sqrt(3) * deviation)


def _xavier_deviation(tensor: Tensor, gain: float) -> float:
    return gain * math.sqrt(2 / sum(calculate_fan_in_and_fan_out(tensor)))


def _msra_deviation(tensor: Tensor, a: float, mode: str, nonlinearity: str) -> float:
    return calculate_gain(nonlinearity, a) / math.sqrt(calculate_correct_fan(tensor, mode))


def xavier_uniform_(tensor: Tensor, gain: float = 1.0) -> None:
    _uniform_with_deviation(tensor, _xavier_deviation(tensor, gain))


def xavier_normal_(tensor: Tensor, gain: float = 1.0) -> None:
    normal_(tensor, 0, _xavier_deviation(tensor, gain))


def msra_uniform_(
    tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu"
) -> None:
    _uniform_with_deviation(tensor, _msra_deviation(tensor, a, mode, nonlinearity))


def msra_normal_(
    tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu"
) -> None:
    normal_(tensor, 0, _msra_deviation(tensor, a, mode, nonlinearity))


__getattr__ = refuse_missing(globals())
