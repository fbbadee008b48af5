"""Multi-head attention as one operator."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..tensor import Tensor
from ..tracing import arithmetic, shapes
from ..tracing.applying import apply_many, refusal, refuse_to_trace_training


def _additive(mask: Tensor | None, dtype: Any) -> Tensor | None:
    """A boolean mask is true where attention is forbidden."""
    if mask is None or mask.dtype != bool:
        return mask
    return arithmetic.elemwise("SWITCH_GT0", mask.astype(dtype), -np.inf)


def _merged(
    mask: Tensor | None, padding: Tensor | None, batch: int, heads: int, *scores: int
) -> Tensor | None:
    if padding is None:
        return mask
    if mask is None:
        merged = shapes.broadcast_to(padding.reshape(batch, 1, 1, scores[1]), (batch, heads, *scores))
    elif mask.ndim == 2:
        merged = (mask + padding.reshape(batch, 1, scores[1])).reshape(batch, 1, *scores)
        merged = shapes.broadcast_to(merged, (batch, heads, *scores))
    else:
        padding = padding.reshape(batch, 1, 1, scores[1])
        merged = mask.reshape(batch, heads, *scores) + padding
    return merged.reshape(batch * heads, *scores)


def multi_head_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    embed_dim: int,
    num_heads: int,
    attn_drop: float,
    out_drop: float,
    io_weight_bias: Tensor,
    *,
    qbias: bool = False,
    kbias: bool = False,
    vbias: bool = False,
    obias: bool = False,
    key_padding_mask: Tensor | None = None,
    attn_mask: Tensor | None = None,
    need_weights: bool = False,
    average_attn_weights: bool = False,
    is_causal: bool = False,
    training: bool = True,
    **others: Any,
) -> tuple[Tensor, Tensor | None]:
    """The inputs are `[batch, length, features]`. Dropout is not applied."""
    for name, given in others.items():
        if not (given is None or given is False or (name.endswith("proj_size") and given == embed_dim)):
            raise refusal(f"multi_head_attention does not support {name}={given!r}")
    if len({qbias, kbias, vbias, obias}) > 1:
        raise refusal("multi_head_attention supports a bias on all four projections, or on none")
    if training and (attn_drop or out_drop):
        refuse_to_trace_training("attention")
    if query.ndim == 2:
        query, key, value = (shapes.expand_dims(x, 0) for x in (query, key, value))
    scores = (query.shape[1], key.shape[1])
    if is_causal and attn_mask is None:
        attn_mask = Tensor(np.triu(np.full(scores, -np.inf), 1), query.dtype)
    masks = _additive(attn_mask, query.dtype), _additive(key_padding_mask, query.dtype)
    mask = _merged(*masks, query.shape[0], num_heads, *scores)
    result, weights = apply_many(
        "MultiHeadAttn",
        [query, key, value, io_weight_bias, *([] if mask is None else [mask])],
        heads=num_heads,
        width=embed_dim,
        scale=(embed_dim // num_heads) ** -0.5,
        bias=bool(qbias),
    )
    if need_weights and average_attn_weights:
        weights = weights.reshape(-1, num_heads, *scores).mean(axis=1)
    return result, weights if need_weights else None
