"""The ops of PT2E, torchao and fake quantization. `expand-quantized` spells out the older quantized tensors."""

from __future__ import annotations

from typing import Any

from ..graph import GraphBuilder, Value
from .table import TRANSLATIONS, translates


def _along(g: GraphBuilder, numbers: Any, dtype: str, x: Value, axis: int | None) -> Value:
    """A scale or a zero point, so that it broadcasts with `x`."""
    numbers = g.cast(numbers, dtype)
    return g.reshape(numbers, [] if axis is None else [-1, *[1] * (x.rank - 1 - axis % x.rank)])


def _steps(g: GraphBuilder, x: Value, scale: Any, zero: Any, axis: int | None, low: int, high: int) -> Value:
    """Not QuantizeLinear, which divides where torch multiplies, and so rounds some numbers the other way."""
    inverse = g.Reciprocal(_along(g, scale, "float32", x, axis)) if type(scale) is Value else 1 / scale
    return g.Clip(g.Round(g.precise(x) * inverse) + _along(g, zero, "float32", x, axis), low, high)


def _dequantize(g: GraphBuilder, x: Value, scale: Any, zero: Any, axis: int | None) -> Value:
    steps = (
        g.cast(x, "float32") if zero is None else g.cast(x, "float32") - _along(g, zero, "float32", x, axis)
    )
    return steps * _along(g, scale, "float32", x, axis)


def _fake(g: GraphBuilder, x: Value, scale: Any, zero: Any, axis: int | None, low: int, high: int) -> Value:
    steps = _steps(g, x, scale, zero, axis, low, high)
    steps.shape = x.shape
    return _dequantize(g, steps, scale, zero, axis)


translates("fake_quantize_per_channel_affine")(_fake)
translates("fake_quantize_per_tensor_affine fake_quantize_per_tensor_affine.tensor_qparams")(
    lambda g, x, scale, zero, low, high: _fake(g, x, scale, zero, None, low, high)
)
translates("_int_mm")(lambda g, a, b: g.MatMul(g.cast(a, "int32"), b))
translates("_weight_int8pack_mm")(lambda g, x, weight, scales: g.MatMul(x, g.Transpose(weight)) * scales)

_DECOMPOSED = {
    "quantize_per_channel": lambda g, *args: _steps(g, *args[:6]),
    "dequantize_per_channel": lambda g, *args: _dequantize(g, *args[:4]),
}
for _overload in ("", ".tensor"):
    _DECOMPOSED[f"quantize_per_tensor{_overload}"] = lambda g, x, scale, zero, *rest: _steps(
        g, x, scale, zero, None, *rest[:2]
    )
    _DECOMPOSED[f"dequantize_per_tensor{_overload}"] = lambda g, x, scale, zero, *_: _dequantize(
        g, x, scale, zero, None
    )
TRANSLATIONS.update({f"quantized_decomposed.{name}": function for name, function in _DECOMPOSED.items()})
