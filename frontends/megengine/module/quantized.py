"""The int8 layers that `quantize` makes. A bias stays in floats until the scale of the input is known."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, ClassVar, Self

import numpy as np

from ..core.tensor.dtype import from_numpy, get_scale, qint32
from ..functional import nn
from ..functional.convolution import window_params
from ..functional.quantized import conv_bias_activation
from ..functional.tensor import concat
from ..tensor import Parameter, Tensor
from ..tracing.applying import apply, refusal
from ..tracing.unsupported import refuse_missing
from . import conv, qat
from .module import Module


class QuantizedModule(Module):
    output_dtype: Any = None

    @classmethod
    def from_qat_module(cls, qat_module: Any) -> Self:
        module = cls._with_settings_of(qat_module)
        if qat_module.with_act:
            module.output_dtype = qat_module.get_activation_dtype()
        return module

    @classmethod
    def _with_settings_of(cls, source: Module) -> Self:
        module = cls.__new__(cls)
        vars(module).update(
            (key, value) for key, value in vars(source).items() if not isinstance(value, Module | Tensor)
        )
        return module


class _Weighted(QuantizedModule):
    _has_relu: ClassVar[bool] = False
    weight: Tensor
    bias: Tensor | None

    @classmethod
    def from_qat_module(cls, qat_module: Any) -> Self:
        module = super().from_qat_module(qat_module)
        named = qat_module
        weight, bias = getattr(named, "weight", None), getattr(named, "bias", None)
        if isinstance(qat_module, qat.ConvBn2d):
            named = qat_module.conv
            vars(module).update(vars(cls._with_settings_of(named)) | vars(module))
            weight, bias, _ = qat_module.folded()
            weight = qat_module.apply_quant_weight(weight)
        assert weight is not None
        module.weight = Parameter(
            weight.astype(qat_module.get_weight_dtype()).numpy(), name=named.weight.name
        )
        module.bias = (
            None if bias is None else Parameter(bias.numpy(), name=getattr(named.bias, "name", None))
        )
        if module.bias is None and isinstance(module, Conv2d):
            module.bias = Parameter(np.zeros((1, module.out_channels, 1, 1), "float32"))
        return module

    def _integer_bias(self, inp: Tensor) -> Tensor | None:
        if not inp._var.spec.dtype.is_quantized:
            raise refusal(f"a quantized {type(self).__name__} got {inp.dtype}", "put a QuantStub before it")
        dtype = qint32(get_scale(inp.dtype) * get_scale(self.weight.dtype))
        return None if self.bias is None else self.bias.astype(dtype)


class Linear(_Weighted):
    def forward(self, inp: Tensor) -> Tensor:
        result = nn.linear(inp, self.weight, self._integer_bias(inp)).astype(self.output_dtype)
        return nn.relu(result) if self._has_relu else result


class LinearRelu(Linear):
    _has_relu = True


class Conv2d(_Weighted, conv.Conv2d):  # pyright: ignore[reportIncompatibleVariableOverride]
    def forward(self, inp: Tensor) -> Tensor:
        (x, padding), bias = self._padded(inp), self._integer_bias(inp)
        assert bias is not None
        window = (self.stride, padding, self.dilation, self.groups)
        activation = "relu" if self._has_relu else "identity"
        return conv_bias_activation(
            x, self.weight, bias, self.output_dtype, *window, activation, self.conv_mode
        )


class ConvRelu2d(Conv2d):
    _has_relu = True


class ConvBn2d(Conv2d):
    pass


class ConvBnRelu2d(Conv2d):
    _has_relu = True


class ConvTranspose2d(_Weighted, conv.ConvTranspose2d):  # pyright: ignore[reportIncompatibleVariableOverride]
    def forward(self, inp: Tensor) -> Tensor:
        if self._integer_bias(inp) is not None:
            raise refusal("as in MegEngine, a quantized ConvTranspose2d cannot have a bias")
        sizes = {key: getattr(self, key) for key in ("stride", "padding", "dilation", "output_padding")}
        params = window_params(2, self.conv_mode, **sizes)
        return apply(
            "ConvolutionBackwardData", [self.weight, inp], dtype=from_numpy(self.output_dtype), **params
        )


class QuantStub(QuantizedModule):
    def forward(self, inp: Tensor) -> Tensor:
        return inp.astype(self.output_dtype)


class DequantStub(QuantizedModule):
    def forward(self, inp: Tensor) -> Tensor:
        return inp.astype("float32")


class Elemwise(QuantizedModule):
    method: str

    def forward(self, *inps: Tensor) -> Tensor:
        return apply(
            "ElemwiseMultiType", inps, mode=f"Q{self.method.upper()}", dtype=from_numpy(self.output_dtype)
        )


class Concat(QuantizedModule):
    def forward(self, inps: Iterable[Tensor], axis: int = 0) -> Tensor:
        return concat([x.astype(self.output_dtype) for x in inps], axis)


__getattr__ = refuse_missing(globals())
