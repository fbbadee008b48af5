"""`megengine.quantization`: symmetric int8, with one scale for each tensor."""

# ruff: noqa: F401
from ..tracing.unsupported import refuse_missing
from .fake_quant import FakeQuantize
from .observer import ExponentialMovingAverageObserver, HistogramObserver, MinMaxObserver, Observer
from .qconfig import (
    QConfig,
    calibration_qconfig,
    ema_fakequant_qconfig,
    min_max_fakequant_qconfig,
    sync_ema_fakequant_qconfig,
)
from .quantize import (
    disable_fake_quant,
    disable_observer,
    enable_fake_quant,
    enable_observer,
    propagate_qconfig,
    quantize,
    quantize_qat,
)

__getattr__ = refuse_missing(globals())
