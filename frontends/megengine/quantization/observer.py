"""Observers, which find the scale of a tensor from the values that pass through them."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ..core.tensor.dtype import qint8
from ..graph.records import Array
from ..module.module import Module
from ..tensor import Tensor
from ..tracing.applying import refusal
from ..tracing.unsupported import refuse_missing
from .histogram import best_bins, merged_histogram

_RANGES = {"qint8": (-128, 127), "qint8_narrow": (-127, 127)}


class QParams(NamedTuple):
    scale: Tensor


class Switchable(Module):
    """A helper of a quantized layer, for one range of integers, that can be switched off."""

    def __init__(self, dtype: str = "qint8", enable: bool = True) -> None:
        super().__init__()
        if dtype not in _RANGES:
            raise refusal(f"quantizing to {dtype} is not supported; use {' or '.join(_RANGES)}")
        self.qmin, self.qmax = _RANGES[dtype]
        self.enabled = enable

    def enable(self) -> None:
        self.enabled = True

    def disable(self) -> None:
        self.enabled = False


class Observer(Switchable):
    """Symmetric, with one scale for the whole tensor. It observes in training mode, or once it is enabled."""

    def train(self, mode: bool = True, recursive: bool = True) -> None:
        super().train(mode, recursive)
        self.enabled = mode

    def get_qparams(self) -> QParams:
        raise refusal(f"{type(self).__name__} does not define `get_qparams`")

    def get_quantized_dtype(self) -> Any:
        return qint8(float(self.get_qparams().scale))


class MinMaxObserver(Observer):
    def __init__(self, *, eps: float = 1e-5, dtype: str = "qint8") -> None:
        super().__init__(dtype)
        self.scale_limit = eps
        self.min_val, self.max_val = Tensor(np.finfo("float32").max), Tensor(np.finfo("float32").min)

    def _range(self) -> tuple[Any, Any]:
        return self.min_val.numpy(), self.max_val.numpy()

    def get_qparams(self) -> QParams:
        lowest, highest = self._range()
        scale = np.float32(max(-lowest, highest, 0)) / np.float32((self.qmax - self.qmin) / 2)
        return QParams(Tensor(max(scale, self.scale_limit), "float32"))

    def _update(self, values: Array) -> None:
        lowest, highest = self._range()
        self.min_val[...], self.max_val[...] = min(lowest, values.min()), max(highest, values.max())

    def forward(self, x: Tensor) -> Tensor:
        if self.enabled:
            self._update(x.numpy())
        return x


class ExponentialMovingAverageObserver(MinMaxObserver):
    def __init__(self, momentum: float = 0.9, *, eps: float = 1e-5, dtype: str = "qint8") -> None:
        super().__init__(eps=eps, dtype=dtype)
        self.momentum = Tensor(momentum, "float32")
        self.runtime_momentum = Tensor(0.0)

    def set_momentum(self, momentum: float) -> None:
        self.momentum[...] = momentum

    def _update(self, values: Array) -> None:
        kept = self.runtime_momentum.numpy()
        for bound, seen in ((self.min_val, values.min()), (self.max_val, values.max())):
            bound[...] = bound.numpy() * kept + (np.float32(1) - kept) * seen
        self.runtime_momentum[...] = self.momentum.numpy()


class HistogramObserver(MinMaxObserver):
    """Leaves out outliers, as far as that lowers the squared error. As in MegEngine, it always observes."""

    def __init__(
        self, bins: int = 2048, upsample_rate: int = 128, *, eps: float = 1e-5, dtype: str = "qint8"
    ) -> None:
        super().__init__(eps=eps, dtype=dtype)
        self.bins, self.upsample_rate = bins, upsample_rate
        self.histogram = Tensor([-1] + [0] * (bins - 1), "float32")

    def _range(self) -> tuple[Any, Any]:
        (lowest, highest), counts = super()._range(), self.histogram.numpy()
        if counts[0] < 0 or lowest == highest:
            return lowest, highest
        first, last = best_bins(counts, self.qmax - self.qmin + 1)
        width = float(highest - lowest) / self.bins
        return lowest + np.float32(width * first), lowest + np.float32(width * (last + 1))

    def forward(self, x: Tensor) -> Tensor:
        merged = merged_histogram(self.histogram.numpy(), *super()._range(), x.numpy(), self.upsample_rate)
        self.histogram[...], self.min_val[...], self.max_val[...] = merged
        return x


__getattr__ = refuse_missing(globals())
