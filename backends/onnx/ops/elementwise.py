"""Arithmetic, comparisons and activations. ONNX does not promote, so operands are cast to the result's dtype."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import torch
from xdsl.ir import SSAValue

from ....analysis.dtypes import promoted
from ....dialects.effects import aten_name
from ..graph import GraphBuilder, Value
from .table import F, translates


def elementwise(names: str, is_one_node: bool = False) -> Callable[[F], F]:
    """The first argument comes as a value. A formula on 16-bit floats is computed in float32, as torch does."""

    def register(function: F) -> F:
        def widened(g: GraphBuilder, first: Any, *rest: Any) -> Any:
            is_exact = is_one_node and g.dtype == "float16" and all(map(_fits_half, (first, *rest)))
            dtype = "float32" if g.dtype in ("float16", "bfloat16") and not is_exact else g.dtype
            return function(
                g, g.cast(first, dtype), *(g.cast(x, dtype) if type(x) is Value else x for x in rest)
            )

        translates(names)(widened)
        return function

    return register


def _fits_half(argument: Any) -> bool:
    if type(argument) is Value:
        return argument.dtype == "float16"
    return (
        type(argument) not in (int, float)
        or torch.tensor(argument, dtype=torch.float64).half().item() == argument
    )


def _one_node(op_type: str) -> Callable[..., Value]:
    return lambda g, *args: g.node(op_type, *args)


for _op_type in (
    *("Abs", "Neg", "Reciprocal", "Sqrt", "Exp", "Log", "Erf", "Mish"),
    *("Sin", "Cos", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Tanh", "Asinh", "Acosh", "Atanh"),
):
    elementwise(_op_type.lower(), is_one_node=True)(_one_node(_op_type))
for _names, _op_type in {
    "mul.Tensor mul.Scalar": "Mul",
    "div.Tensor div.Scalar true_divide.Tensor": "Div",
    "maximum": "Max",
    "minimum": "Min",
}.items():
    elementwise(_names, is_one_node=True)(_one_node(_op_type))


def _scaled(other: Any, alpha: Any) -> Any:
    return other if alpha == 1 else other * alpha


elementwise("add.Tensor add.Scalar", True)(lambda g, x, other, alpha: x + _scaled(other, alpha))
elementwise("sub.Tensor sub.Scalar", True)(lambda g, x, other, alpha: x - _scaled(other, alpha))
elementwise("rsub.Tensor rsub.Scalar", True)(lambda g, x, other, alpha: other - _scaled(x, alpha))
elementwise("rsqrt")(lambda g, x: g.Reciprocal(g.Sqrt(x)))
elementwise("square", True)(lambda g, x: x * x)
elementwise("log2")(lambda g, x: g.cast(g.Log(g.cast(x, "float64")) / math.log(2), x.dtype))
elementwise("log10")(lambda g, x: g.cast(g.Log(g.cast(x, "float64")) / math.log(10), x.dtype))
elementwise("expm1")(lambda g, x: g.Tanh(x / 2) * (g.Exp(x) + 1))
elementwise("tan", True)(lambda g, x: g.Sin(x) / g.Cos(x) if x.dtype == "float64" else g.Tan(x))
elementwise("floor", True)(lambda g, x: g.Floor(x) if x.is_float else x)
elementwise("ceil", True)(lambda g, x: g.Ceil(x) if x.is_float else x)
elementwise("round", True)(lambda g, x: g.Round(x) if x.is_float else x)
elementwise("sign sgn")(lambda g, x: g.Where(g.IsNaN(x), 0, g.Sign(x)) if x.is_float else g.Sign(x))
elementwise("copysign.Tensor copysign.Scalar")(lambda g, x, y: g.Abs(x) * _unit(g, g.cast(y, x.dtype)))
translates("signbit")(lambda g, x: _unit(g, x) < 0 if x.is_float else x < 0)
translates("isnan")(lambda g, x: g.IsNaN(x) if x.is_float else g.full(g.sizes(x), False, "bool"))

elementwise("relu", True)(lambda g, x: g.Relu(x) if x.is_float else g.Max(x, 0))
elementwise("silu", True)(lambda g, x: x * g.Sigmoid(x))
elementwise("relu6", True)(lambda g, x: g.Clip(x, 0, 6))
elementwise("hardswish", True)(_one_node("HardSwish"))
elementwise("hardsigmoid", True)(lambda g, x: g.HardSigmoid(x, alpha=1 / 6, beta=0.5))
translates("leaky_relu")(
    lambda g, x, slope: g.Where(x > 0, x, x * slope) if x.dtype == "float64" else g.LeakyRelu(x, alpha=slope)
)
translates("_prelu_kernel")(lambda g, x, slope: g.PRelu(x, slope))


@translates("isinf")
def _is_infinite(g: GraphBuilder, x: Value) -> Value:
    """ONNX Runtime keeps float16 intermediates in float32, so there one may be past the limit and yet finite."""
    if not x.is_float:
        return g.full(g.sizes(x), False, "bool")
    return g.Abs(g.precise(x)) >= (65520 if x.dtype == "float16" else math.inf)


def _unit(g: GraphBuilder, x: Value) -> Value:
    """1 or -1, by the sign bit, which a zero has too."""
    return g.Where((x < 0) | (g.Reciprocal(x) < 0), g.cast(-1, x.dtype), 1)


@elementwise("trunc", True)
def truncate(g: GraphBuilder, x: Value) -> Value:
    return g.Floor(g.Abs(x)) * g.Sign(x) if x.is_float else x


_MAGNIFIES = frozenset(("log", "log2", "log10", "logit", "reciprocal", "rsqrt", "div"))
_KEEPS_SMALL = {
    *("add", "clamp", "clamp_min", "sum", "mean", "gather", "select", "slice"),
    *("view", "reshape", "flatten", "squeeze", "unsqueeze"),
}


def _is_magnified(value: SSAValue, depth: int = 4) -> bool:
    for user in (use.operation for use in value.uses):
        name = aten_name(user)
        if name in _MAGNIFIES or (
            depth and name in _KEEPS_SMALL and _is_magnified(user.results[0], depth - 1)
        ):
            return True
    return False


@elementwise("sigmoid", True)
def _sigmoid(g: GraphBuilder, x: Value) -> Value:
    """ONNX Runtime's is off by up to 1e-7, which is near enough unless its logarithm or its inverse follows."""
    return g.Reciprocal(g.Exp(-g.precise(x)) + 1) if _is_magnified(g.op.results[0]) else g.Sigmoid(x)


@elementwise("log1p")
def _log1p(g: GraphBuilder, x: Value) -> Value:
    """Scales the logarithm by what rounding took from `x`."""
    whole = x + 1
    kept, logarithm = whole - 1, g.Log(whole)
    return g.Where(g.Equal(kept, x), logarithm, g.Where(g.Equal(kept, 0), x, logarithm * (x / kept)))


@elementwise("fmod.Tensor fmod.Scalar")
def _fmod(g: GraphBuilder, x: Value, y: Any) -> Value:
    return g.Mod(x, y, fmod=1) if x.is_float else x - x / y * y


@elementwise("remainder.Tensor remainder.Scalar remainder.Scalar_Tensor")
def remainder(g: GraphBuilder, x: Value, y: Any) -> Value:
    if not x.is_float:
        return x % y
    rest = g.Mod(x, y, fmod=1)
    return g.Where(g.Sign(rest) * y < 0, rest + y, rest)


@elementwise("floor_divide floor_divide.Scalar")
def floor_divide(g: GraphBuilder, x: Value, y: Any) -> Value:
    """For floats the floor of the rounded quotient would be wrong: `1 // 0.1` is 9."""
    if not x.is_float:
        return x // y
    rest, y = g.Mod(x, y, fmod=1), g.cast(y, x.dtype)
    return g.Where(g.Equal(y, 0), x / y, g.Round((x - rest) / y) - (g.Sign(rest) * y < 0))


@elementwise("div.Tensor_mode div.Scalar_mode")
def _divide(g: GraphBuilder, x: Value, y: Any, mode: str | None) -> Value:
    if mode == "floor":
        return floor_divide(g, x, y)
    return x / y if mode is None else truncate(g, g.precise(g.cast(x / y, g.dtype)))


@elementwise("pow.Tensor_Scalar pow.Tensor_Tensor pow.Scalar", True)
def power(g: GraphBuilder, base: Value, exponent: Any) -> Value:
    if base.is_float:
        if exponent in (0.5, -0.5):
            return g.Sqrt(base) if exponent > 0 else g.Reciprocal(g.Sqrt(base))
        return g.Pow(base, exponent)
    # ONNX Runtime raises integers through floats, so square and multiply.
    result = g.cast(1, base.dtype)
    if type(exponent) is not Value:
        for bit in bin(exponent)[2:]:
            result = result * result * base if bit == "1" else result * result
        return g.Expand(result, g.Shape(base))
    g.require(
        g.ReduceMax(g.cast((exponent > 63) & (g.Abs(base) > 1), "int32"), keepdims=0) < 1, "a power overflows"
    )
    square = base
    for bit in range(6):
        result, square = (
            g.Where(g.BitwiseAnd(exponent, 1 << bit) > 0, result * square, result),
            square * square,
        )
    return g.Where(((exponent < 0) | (exponent > 63)) & ~g.Equal(g.Abs(base), 1), 0, result)


@elementwise("clamp clamp.Tensor hardtanh", True)
def _clamp(g: GraphBuilder, x: Value, low: Any, high: Any) -> Value:
    if all(bound is None or (type(bound) is not Value and bound == bound) for bound in (low, high)):
        # Without a bound, Clip takes the largest finite number for it.
        if x.is_float:
            low, high = -math.inf if low is None else low, math.inf if high is None else high
        return g.Clip(x, low, high)
    x = x if low is None else g.Max(x, low)
    return x if high is None else g.Min(x, high)


elementwise("clamp_min clamp_min.Tensor", True)(lambda g, x, low: _clamp(g, x, low, None))
elementwise("clamp_max clamp_max.Tensor", True)(lambda g, x, high: _clamp(g, x, None, high))


@elementwise("gelu")
def _gelu(g: GraphBuilder, x: Value, approximate: str) -> Value:
    if g.opset >= 20 and x.dtype != "float64":
        return g.Gelu(x, approximate=approximate)
    if approximate == "tanh":
        return x * 0.5 * (g.Tanh((x + g.Pow(x, 3) * 0.044715) * math.sqrt(2 / math.pi)) + 1)
    return x * (g.Erf(x / math.sqrt(2)) + 1) * 0.5


@elementwise("elu")
def _elu(g: GraphBuilder, x: Value, alpha: Any, scale: Any, input_scale: Any) -> Value:
    if input_scale != 1 or x.dtype == "float64":
        return g.Where(x > 0, x, (g.Exp(x * input_scale) - 1) * alpha) * scale
    return g.Elu(x, alpha=alpha) if scale == 1 else g.Selu(x, alpha=alpha, gamma=scale)


@elementwise("softplus")
def _softplus(g: GraphBuilder, x: Value, beta: Any, threshold: Any) -> Value:
    if (beta, threshold) == (1, 20):  # Past 20, float32 cannot tell it from `x`.
        return g.Softplus(x)
    return g.Where(x * beta > threshold, x, g.Softplus(x * beta) / beta)


@translates("where.self where.ScalarSelf where.ScalarOther where.Scalar")
def where(g: GraphBuilder, condition: Value, chosen: Any, other: Any) -> Value:
    return g.Where(g.cast(condition, "bool"), g.cast(chosen, g.dtype), g.cast(other, g.dtype))


translates("masked_fill.Scalar masked_fill.Tensor")(lambda g, x, mask, value: where(g, mask, value, x))


def _comparison(compare: Callable[[Value, Value], Value]) -> Callable[..., Value]:
    def translation(g: GraphBuilder, a: Any, b: Any) -> Value:
        dtype = promoted(g.op.args.values()) or "bool"
        return compare(g.cast(a, dtype), g.cast(b, dtype))

    return translation


COMPARISONS: dict[str, Callable[[Value, Any], Value]] = {
    **{name: getattr(operator, name) for name in ("lt", "le", "gt", "ge")},
    "eq": lambda a, b: a.graph.Equal(a, b),
    "ne": lambda a, b: ~a.graph.Equal(a, b),
}
for _name, _compare in COMPARISONS.items():
    translates(f"{_name}.Tensor {_name}.Scalar")(_comparison(_compare))


def bitwise(op_type: str) -> Callable[..., Value]:
    return lambda g, x, *rest: g.node(op_type if x.dtype == "bool" else f"Bitwise{op_type}", x, *rest)


def _logical(op_type: str) -> Callable[..., Value]:
    return lambda g, *args: g.node(op_type, *(g.cast(arg, "bool") for arg in args))


elementwise("bitwise_not")(bitwise("Not"))
translates("logical_not")(_logical("Not"))
for _name in ("and", "or", "xor"):
    _kinds = f"bitwise_{_name}.Tensor bitwise_{_name}.Scalar __{_name}__.Tensor __{_name}__.Scalar"
    elementwise(f"{_kinds} bitwise_{_name}.Scalar_Tensor")(bitwise(_name.capitalize()))
    translates(f"logical_{_name}")(_logical(_name.capitalize()))


def _shift(g: GraphBuilder, x: Value, count: Any, direction: str) -> Value:
    """BitShift takes no signs, and torch shifts everything out for a count that is negative or too large."""
    count, wide = g.cast(count, "int64"), g.cast(x, "int64")
    shifted = g.BitShift(g.cast(wide, "uint64"), g.Clip(count, 0, 63), direction=direction)
    return g.Where((count < 0) | (count > 63), 0, g.cast(shifted, "int64"))


@elementwise("bitwise_left_shift.Tensor bitwise_left_shift.Tensor_Scalar __lshift__.Tensor __lshift__.Scalar")
def shift_left(g: GraphBuilder, x: Value, count: Any) -> Value:
    return _shift(g, x, count, "LEFT")


@elementwise(
    "bitwise_right_shift.Tensor bitwise_right_shift.Tensor_Scalar __rshift__.Tensor __rshift__.Scalar"
)
def shift_right(g: GraphBuilder, x: Value, count: Any) -> Value:
    signs = -g.cast(x < 0, "int64")
    return g.BitwiseXor(_shift(g, g.BitwiseXor(signs, x), count, "RIGHT"), signs)
