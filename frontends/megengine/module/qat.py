"""The layers that `quantize_qat` makes. They compute in floats, observe ranges, and may imitate int8."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, ClassVar, Self

from ....dialects.mge.specs import to_float32
from ..functional import nn
from ..functional.elemwise import sqrt
from ..tensor import Tensor
from ..tracing.applying import apply, refusal
from ..tracing.unsupported import refuse_missing
from . import conv, layers
from .module import Module

_INT32_RANGE = (-(2**31), 2**31 - 1)


def fake_quantize(x: Tensor, scale: float, qmin: int, qmax: int, zero_point: float = 0.0) -> Tensor:
    operands = [x, Tensor(scale, "float32"), Tensor([zero_point], "float32")]
    return apply("FakeQuant", operands, qmin=qmin, qmax=qmax, is_scalar=x._is_scalar)


class QATModule(Module):
    with_weight: ClassVar[bool] = True
    with_act: ClassVar[bool] = True
    weight_observer: Any = None
    weight_fake_quant: Any = None
    act_observer: Any = None
    act_fake_quant: Any = None

    @classmethod
    def from_float_module(cls, float_module: Module) -> Self:
        """A layer with the same settings, which shares the float layer's tensors."""
        module = cls.__new__(cls)
        vars(module).update(vars(float_module))
        return module

    def _helpers(self, kind: str) -> list[str]:
        return [
            f"{part}_{kind}"
            for part, is_used in (("weight", self.with_weight), ("act", self.with_act))
            if is_used
        ]

    def set_qconfig(self, qconfig: Any) -> None:
        for name in (*self._helpers("observer"), *self._helpers("fake_quant")):
            make = getattr(qconfig, name)
            setattr(self, name, None if make is None else make())

    def _switch(self, kind: str, enable: bool) -> None:
        for helper in filter(None, (getattr(self, name) for name in self._helpers(kind))):
            helper.enabled = enable

    def set_observer(self, enable: bool) -> None:
        self._switch("observer", enable)

    def set_fake_quant(self, enable: bool) -> None:
        self._switch("fake_quant", enable)

    @staticmethod
    def _observe(x: Tensor, observer: Any, fake_quant: Any) -> Tensor:
        if observer is None:
            return x
        x = observer(x)
        return fake_quant(x, observer.get_qparams()) if fake_quant is not None and fake_quant.enabled else x

    def apply_quant_weight(self, target: Tensor) -> Tensor:
        return self._observe(target, self.weight_observer, self.weight_fake_quant)

    def apply_quant_activation(self, target: Tensor) -> Tensor:
        return self._observe(target, self.act_observer, self.act_fake_quant)

    def apply_quant_bias(self, target: Tensor | None, inp: Tensor, w_qat: Tensor) -> Tensor | None:
        if target is None or inp._fake_scale is None or w_qat._fake_scale is None:
            return target
        return fake_quantize(target, to_float32(inp._fake_scale * w_qat._fake_scale), *_INT32_RANGE)

    def _dtype(self, observer: Any) -> Any:
        if observer is None:
            raise refusal(
                f"{type(self).__name__} has no observer to take a scale from", "use another QConfig"
            )
        return observer.get_quantized_dtype()

    def get_weight_dtype(self) -> Any:
        return self._dtype(self.weight_observer)

    def get_activation_dtype(self) -> Any:
        return self._dtype(self.act_observer)


class _Fused(QATModule):
    """A layer with a weight and a bias, and perhaps a ReLU."""

    _has_relu: ClassVar[bool] = False

    def _finish(self, result: Tensor) -> Tensor:
        return self.apply_quant_activation(nn.relu(result) if self._has_relu else result)

    def _imitated(
        self, inp: Tensor, weight: Tensor, bias: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        weight = self.apply_quant_weight(weight)
        return inp, weight, self.apply_quant_bias(bias, inp, weight)


class Linear(layers.Linear, _Fused):
    def forward(self, x: Tensor) -> Tensor:
        return self._finish(nn.linear(*self._imitated(x, self.weight, self.bias)))


class LinearRelu(Linear):
    _has_relu = True


class Conv2d(conv.Conv2d, _Fused):
    def forward(self, inp: Tensor) -> Tensor:
        return self._finish(self.calc_conv(*self._imitated(inp, self.weight, self.bias)))


class ConvRelu2d(Conv2d):
    _has_relu = True


class ConvTranspose2d(conv.ConvTranspose2d, _Fused):
    def forward(self, inp: Tensor) -> Tensor:
        return self._finish(self.calc_conv(*self._imitated(inp, self.weight, self.bias)))


class ConvBn2d(conv.ConvBn2d, _Fused):
    def folded(self) -> tuple[Tensor, Tensor, Tensor]:
        """The weight and the bias with the batch norm folded in, and the factor for each channel."""
        bn, weight = self.bn, self.conv.weight
        if bn.running_mean is None or bn.running_var is None:
            raise refusal("a batch norm without running statistics cannot be folded into a convolution")
        gamma, beta = (1.0, 0.0) if bn.weight is None or bn.bias is None else (bn.weight, bn.bias)
        inverse_deviation = 1 / sqrt(bn.running_var + bn.eps)
        factor = gamma * inverse_deviation
        centered = (0.0 if self.conv.bias is None else self.conv.bias) - bn.running_mean
        scaled = weight * factor.reshape(*weight.shape[:-3], 1, 1, 1)
        return scaled, beta + gamma * centered * inverse_deviation, factor

    def forward(self, inp: Tensor) -> Tensor:
        weight, bias, factor = self.folded()
        if not self.training:
            return self._finish(self.conv.calc_conv(*self._imitated(inp, weight, bias)))
        # The fold is undone after the convolution, so that the batch norm sees the statistics it is used to.
        result = self.conv.calc_conv(*self._imitated(inp, weight, None)) / factor
        return self._finish(self.bn(result if self.conv.bias is None else result + self.conv.bias))


class ConvBnRelu2d(ConvBn2d):
    _has_relu = True


class QuantStub(layers.QuantStub, QATModule):
    with_weight = False

    def forward(self, inp: Tensor) -> Tensor:
        return self.apply_quant_activation(inp)


class DequantStub(layers.DequantStub, QATModule):
    with_weight = with_act = False


class Elemwise(layers.Elemwise, QATModule):
    with_weight = False

    def forward(self, *inps: Tensor) -> Tensor:
        return self.apply_quant_activation(super().forward(*inps))


class Concat(layers.Concat, QATModule):
    def forward(self, inps: Iterable[Tensor], axis: int = 0) -> Tensor:
        return self.apply_quant_activation(super().forward(inps, axis))


__getattr__ = refuse_missing(globals())
