"""Matrix products and norms."""

from __future__ import annotations

from math import prod
from typing import Any

import torch

from ....runtime.values import TORCH_DTYPES
from ..graph import GraphBuilder, Value
from .reductions import mean
from .table import translates

translates("mm bmm matmul mv dot")(lambda g, a, b: g.MatMul(a, b))


@translates("linear")
def _linear(g: GraphBuilder, x: Value, weight: Value, bias: Value | None) -> Value:
    if x.rank == weight.rank == 2 and x.is_float:
        return g.Gemm(x, weight, bias, transB=1)
    # The runtime transposes once, when it loads. So the file has the weight as the model has it.
    product = g.MatMul(
        x, g.shared(("transposed", weight), lambda: g.permute(weight, range(weight.rank)[::-1]))
    )
    return product if bias is None else product + bias


@translates("addmm")
def _addmm(g: GraphBuilder, bias: Value, a: Value, b: Value, beta: Any, alpha: Any) -> Value:
    if a.is_float and alpha == 1 and beta in (0, 1):
        return g.Gemm(a, b, bias if beta else None)
    # An operand that is scaled by 0 is not read, so its NaNs do not spread.
    zeros = g.full([g.size(a, 0), g.size(b, 1)], 0, g.dtype)
    product = zeros if alpha == 0 else g.MatMul(g.precise(a), b) * alpha
    return product if beta == 0 else product + g.precise(bias) * beta


@translates("einsum")
def _einsum(g: GraphBuilder, equation: str, tensors: list[Value], _: Any) -> Any:
    """Only what needs no broadcasting, on which runtimes differ from torch."""
    equation = equation.replace(" ", "")
    terms, arrow, _ = equation.partition("->")
    sizes = {pair for term, x in zip(terms.split(","), tensors) for pair in zip(term, x.shape)}
    is_plain = arrow and "." not in equation and equation.islower() and len(sizes) == len(dict(sizes))
    repeats = any(len(set(term)) != len(term) or not term for term in terms.split(","))
    if not is_plain or repeats or 0 in dict(sizes).values() or {x.dtype for x in tensors} != {g.dtype}:
        return NotImplemented
    return g.Einsum(*tensors, equation=equation)


translates("dropout feature_dropout alpha_dropout feature_alpha_dropout")(
    lambda g, x, rate, trains: NotImplemented if trains and rate != 0 else x
)


def _or_filled(g: GraphBuilder, weight: Value | None, sizes: list[Any], value: int, dtype: str) -> Value:
    return g.full(sizes, value, dtype) if weight is None else g.cast(weight, dtype)


def _affine(g: GraphBuilder, x: Value, weight: Any, bias: Any, channels: Any) -> tuple[Value, Value]:
    return _or_filled(g, weight, [channels], 1, x.dtype), _or_filled(g, bias, [channels], 0, x.dtype)


def _mixed(g: GraphBuilder, x: Value, *weights: Value | None) -> Value:
    """A 16-bit input may come with float32 weights."""
    return x if all(weight is None or weight.dtype == x.dtype for weight in weights) else g.precise(x)


@translates("layer_norm native_layer_norm")
def _layer_norm(
    g: GraphBuilder, x: Value, sizes: list[Any], weight: Any, bias: Any, eps: float, *_: Any
) -> Any:
    count = len(g.op.results)
    if x.dtype == "float64" or 0 in x.shape:
        return NotImplemented  # Its statistics are float32.
    x = g.precise(x) if count > 1 else _mixed(g, x, weight, bias)
    scale = _or_filled(g, weight, sizes, 1, x.dtype)
    return g.LayerNormalization(x, scale, bias, axis=-len(sizes), epsilon=eps, outputs=count)


@translates("rms_norm")
def _rms_norm(g: GraphBuilder, x: Value, sizes: list[Any], weight: Value | None, eps: float | None) -> Value:
    wide = g.precise(x)
    eps = torch.finfo(TORCH_DTYPES[wide.dtype]).eps if eps is None else eps
    if g.opset >= 23 and x.dtype != "float64":
        x = _mixed(g, x, weight)
        return g.RMSNormalization(x, _or_filled(g, weight, sizes, 1, x.dtype), axis=-len(sizes), epsilon=eps)
    # The spelling that ONNX Runtime fuses.
    normalized = wide / g.Sqrt(mean(g, g.Pow(wide, 2), x, list(range(-len(sizes), 0)), True) + eps)
    return normalized if weight is None else normalized * weight


@translates("batch_norm")
def _batch_norm(g: GraphBuilder, x: Value, *args: Any) -> Any:
    weight, bias, means, variances, trains, _, eps = args[:7]
    if trains:
        return NotImplemented
    x = _mixed(g, x, weight, bias, means)
    statistics = g.cast(means, x.dtype), g.cast(variances, x.dtype)
    return g.BatchNormalization(x, *_affine(g, x, weight, bias, g.size(x, 1)), *statistics, epsilon=eps)


@translates("_native_batch_norm_legit_no_training")
def _batch_norm_with_statistics(g: GraphBuilder, x: Value, *args: Any) -> Any:
    if g.is_used(1) or g.is_used(2):
        return NotImplemented
    return [_batch_norm(g, x, *args[:4], False, *args[4:]), None, None]


@translates("instance_norm")
def _instance_norm(g: GraphBuilder, x: Value, *args: Any) -> Any:
    weight, bias, means, _, uses_input_statistics, _, eps = args[:7]
    if not uses_input_statistics or means is not None:
        return NotImplemented
    x = _mixed(g, x, weight, bias)
    return g.InstanceNormalization(x, *_affine(g, x, weight, bias, g.size(x, 1)), epsilon=eps)


@translates("group_norm")
def _group_norm(g: GraphBuilder, x: Value, groups: int, weight: Any, bias: Any, eps: float, *_: Any) -> Value:
    x = g.precise(x)
    batch, channels, *rest = sizes = g.sizes(x)
    grouped = g.reshape(x, [batch, groups, prod(rest, start=channels // groups)])
    if g.opset >= 21 and rest:
        # The operator takes the variance from the mean of the squares, which loses it far from zero.
        centred = g.reshape(grouped - g.ReduceMean(grouped, [2]), sizes)
        affine = _affine(g, x, weight, bias, channels)
        return g.GroupNormalization(centred, *affine, num_groups=groups, epsilon=eps)
    result = g.reshape(
        g.InstanceNormalization(grouped, *_affine(g, x, None, None, groups), epsilon=eps), sizes
    )
    column = [-1, *[1] * len(rest)]
    result = result if weight is None else result * g.reshape(weight, column)
    return result if bias is None else result + g.reshape(bias, column)
