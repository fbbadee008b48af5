"""Rounds floats to the values that int8 can hold."""

from __future__ import annotations

from ..module.qat import fake_quantize
from ..tensor import Tensor
from ..tracing.unsupported import refuse_missing
from .observer import QParams, Switchable


class FakeQuantize(Switchable):
    def forward(self, inp: Tensor, qparams: QParams) -> Tensor:
        if not self.enabled:
            return inp
        result = fake_quantize(inp, float(qparams.scale), self.qmin, self.qmax)
        result._fake_scale = float(qparams.scale)
        return result


__getattr__ = refuse_missing(globals())
