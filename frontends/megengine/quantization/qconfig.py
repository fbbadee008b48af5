"""Which observers and fake quantizers the layers of a model get."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from ..module.module import Module
from ..tracing.unsupported import refuse_missing
from .fake_quant import FakeQuantize
from .observer import ExponentialMovingAverageObserver, HistogramObserver, MinMaxObserver


class QConfig(NamedTuple):
    """Each field makes a new module, or is None."""

    weight_observer: Callable[[], Module] | None
    act_observer: Callable[[], Module] | None
    weight_fake_quant: Callable[[], Module] | None
    act_fake_quant: Callable[[], Module] | None


min_max_fakequant_qconfig = QConfig(
    partial(MinMaxObserver, dtype="qint8_narrow"),
    MinMaxObserver,
    partial(FakeQuantize, dtype="qint8_narrow"),
    partial(FakeQuantize, dtype="qint8"),
)
ema_fakequant_qconfig = min_max_fakequant_qconfig._replace(act_observer=ExponentialMovingAverageObserver)
sync_ema_fakequant_qconfig = ema_fakequant_qconfig
calibration_qconfig = QConfig(min_max_fakequant_qconfig.weight_observer, HistogramObserver, None, None)

__getattr__ = refuse_missing(globals())
