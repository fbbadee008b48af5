"""Scaled dot-product attention. What is worked out from a mask is shared by all the layers that use it."""

from __future__ import annotations

from math import inf
from typing import Any

import torch

from ..graph import GraphBuilder, Value
from .shapes import transpose
from .table import shaped, translates


@translates("scaled_dot_product_attention")
def _attention(
    g: GraphBuilder,
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None,
    dropout: float,
    is_causal: bool,
    scale: Any,
    has_groups: bool,
) -> Any:
    if dropout != 0 or (is_causal and mask is not None) or 0 in (*key.shape, *query.shape):
        return NotImplemented
    lengths = g.size(query, -2), g.size(key, -2)
    bias = sees = None
    if mask is not None:
        bias, sees = g.shared(("bias", mask, query.dtype), lambda: _bias_of(g, mask, query.dtype))
    same_heads = key.shape[:2] == value.shape[:2] and (has_groups or key.shape[1] == query.shape[1])
    is_standard = query.rank == key.rank == value.rank == 4 and query.shape[0] == key.shape[0] and same_heads
    if (
        g.opset >= 23
        and is_standard
        and query.dtype != "float64"
        and (scale is None or g.proves("gt", scale, 0))
    ):
        if mask is not None:
            bias, is_flat = g.shared(
                ("whole", bias, *lengths), lambda: _for_the_operator(g, mask, bias, lengths)
            )
            query = query if is_flat is None else g.Where(is_flat, 0, query)
        options = {} if scale is None else {"scale": scale}
        result = g.Attention(query, key, value, bias, is_causal=is_causal, **options)
    else:
        if has_groups:
            key, value = (_for_each_head(g, x, g.size(query, -3)) for x in (key, value))
        if is_causal:
            bias = g.shared(("causal", query.dtype, *lengths), lambda: _causal_bias(g, lengths, query.dtype))
        wide, width = g.precise(query), g.size(query, -1)
        if scale is None:
            scale = width**-0.5 if type(width) is int else g.Reciprocal(g.Sqrt(g.cast(width, wide.dtype)))
        scores = g.MatMul(wide, transpose(g, key, -1, -2)) * scale
        result = g.MatMul(g.Softmax(scores if bias is None else scores + bias, axis=-1), value)
    return result if sees is None else result * sees


def _bias_of(g: GraphBuilder, mask: Value, dtype: str) -> tuple[Value, Value]:
    """What is added to the scores, and which queries see a key. The others give zeros in torch, and no NaN."""
    bias = g.Where(mask, g.cast(0, dtype), -inf) if mask.dtype == "bool" else mask
    visible = g.cast(mask if mask.dtype == "bool" else ~g.Equal(mask, -inf), "int32")
    is_blind = g.ReduceSum(visible, [mask.rank - 1]) < 1
    return g.Where(is_blind, 0, bias), g.cast(~is_blind, dtype)


def _causal_bias(g: GraphBuilder, lengths: tuple[Any, Any], dtype: str) -> Value:
    return g.Trilu(g.full(list(lengths), -inf, dtype), g.tensor(1), upper=1)


def _for_the_operator(g: GraphBuilder, mask: Value, bias: Any, lengths: tuple[Any, Any]) -> tuple[Value, Any]:
    """ONNX Runtime broadcasts no mask along the queries, and takes the lowest float for a key that is hidden.

    In torch that number swallows the scores, so a row of nothing else has equal weights, as for a query of zeros.
    """
    is_flat = None
    if mask.dtype != "bool":
        largest = g.ReduceMax(bias, [mask.rank - 1])
        is_flat = g.precise(largest) < torch.finfo(torch.float32).min / 2
        bias = bias - largest
    return g.Expand(bias, [1, 1, *lengths]), is_flat


def _for_each_head(g: GraphBuilder, x: Value, heads: Any) -> Value:
    *batch, groups, length, width = g.sizes(x)
    if groups == heads:
        return x
    repeated = g.Expand(g.Unsqueeze(x, [-3]), [heads // groups, 1, 1])
    return shaped(
        g.reshape(repeated, [*batch, heads, length, width]), [*x.shape[:-3], *g.shape[-3:-2], *x.shape[-2:]]
    )
