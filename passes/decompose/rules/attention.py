"""Attention and its gradient, with NaNs where eager's kernels put them."""

from __future__ import annotations

import math
from functools import reduce
from typing import Any

import torch

from ..shortcuts import OpCall
from .table import as_tensor, aten, holds, positions, require, rule, widened

_VECTOR_BYTES = {"AVX512": 64, "AVX2": 32}.get(torch.backends.cpu.get_cpu_capability(), 16)


@rule("scaled_dot_product_attention")
def _attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    mask: Any = None,
    dropout: float = 0.0,
    is_causal: bool = False,
    *,
    scale: Any = None,
    enable_gqa: bool = False,
    call: OpCall,
) -> Any:
    dtype = query.dtype
    query, key, value = map(widened, (query, key, value))
    if enable_gqa:
        key, value = (_repeat_heads(x, query.shape[-3]) for x in (key, value))
    scale = _scale(query, scale)
    is_fused = query.dim() == 4 and dropout == 0 and _fits_fused_kernel(query, key, value)
    scores = _scores(query, key, mask, is_causal, scale, is_fused)
    weights = _weights(scores, is_fused and mask is None and call.device == "cpu")
    result = (torch.dropout(weights, dropout, True) if dropout else weights) @ value
    _require_broadcast(result, query, key, value)
    return result.to(dtype)


def _require_broadcast(result: torch.Tensor, query: torch.Tensor, *others: torch.Tensor) -> None:
    """If an operand is empty, eager gives the query's batch, whose very rank may not be the result's."""
    is_same = query.dim() == result.dim() and math.prod(query.shape[:-2]) == math.prod(result.shape[:-2])
    is_safe = is_same | (reduce(torch.sym_min, (x.numel() for x in (query, *others))) > 0)
    if not holds(is_safe):
        require(as_tensor(is_safe, query), "Core ATen cannot broadcast the query of an empty attention")


@rule("_scaled_dot_product_flash_attention_for_cpu")
def _fused_attention(
    query: Any,
    key: Any,
    value: Any,
    dropout: float = 0.0,
    is_causal: bool = False,
    *,
    attn_mask: Any = None,
    scale: Any = None,
) -> Any:
    """Also gives the logarithm of each softmax's denominator, for the backward pass."""
    keys, values = (_repeat_heads(widened(x), query.shape[-3]) for x in (key, value))
    scores = _scores(widened(query), keys, attn_mask, is_causal, _scale(query, scale), True)
    weights, log_sums = _weights(scores, attn_mask is None), scores.logsumexp(-1)
    return (weights @ values).to(query.dtype), torch.where(weights.any(-1), log_sums, 0)


def _fits_fused_kernel(query: torch.Tensor, *others: torch.Tensor) -> bool:
    """It does not broadcast, and takes one width of head."""
    return all(
        x.dim() == 4 and not any(holds(x.shape[dim] != query.shape[dim]) for dim in (0, 1, 3)) for x in others
    )


def _weights(scores: torch.Tensor, is_unmasked_cpu_kernel: bool) -> torch.Tensor:
    """In a row shorter than a vector register, that kernel takes a NaN for -inf when it looks for a score."""
    is_short = is_unmasked_cpu_kernel and scores.shape[-1] * scores.itemsize < _VECTOR_BYTES
    if holds(torch.sym_not(is_short)):
        return aten._safe_softmax(scores, -1)
    return _short_softmax(scores, None if holds(is_short) else as_tensor(is_short, scores))


def _short_softmax(scores: torch.Tensor, is_short: torch.Tensor | None = None) -> torch.Tensor:
    """Zeros for a row without a score above -inf. Unless `is_short`, a NaN counts as one."""
    counts = scores > -math.inf
    if is_short is not None:
        counts = torch.where(is_short, counts, scores != -math.inf)
    return torch.where(counts.any(-1, keepdim=True), scores.softmax(-1), 0)


def _scale(query: torch.Tensor, scale: Any) -> Any:
    return 1 / torch.sym_sqrt(torch.sym_max(query.shape[-1], 1)) if scale is None else scale


def _scores(query: Any, key: Any, mask: Any, is_causal: Any, scale: Any, is_fused: bool) -> torch.Tensor:
    """A fused causal kernel never looks at a later key, so that a NaN there does no harm."""
    scores = (query * scale) @ key.transpose(-1, -2)

    def as_bias(allowed: torch.Tensor) -> torch.Tensor:
        return torch.where(allowed, scores.new_zeros(()), -math.inf)

    if is_causal is not False:
        allowed = positions(query.shape[-2], query).unsqueeze(1) >= positions(key.shape[-2], key)
        if is_causal is not True:
            allowed = allowed | ~as_tensor(is_causal, key)
        scores = torch.where(allowed, scores, -math.inf) if is_fused else scores + as_bias(allowed)
    return scores if mask is None else scores + (as_bias(mask) if mask.dtype == torch.bool else mask)


def _repeat_heads(x: torch.Tensor, heads: Any) -> torch.Tensor:
    if holds(x.shape[-3] == heads):
        return x
    return x.unsqueeze(-3).expand(*x.shape[:-2], heads // x.shape[-3], -1, -1).flatten(-4, -3)


@rule("_scaled_dot_product_flash_attention_for_cpu_backward")
def _attention_backward(
    gradient: torch.Tensor,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    output: torch.Tensor,
    log_sums: torch.Tensor,
    dropout: float,
    is_causal: bool,
    *,
    attn_mask: Any = None,
    scale: Any = None,
) -> Any:
    dtype, heads = query.dtype, key.shape[1]
    scale = _scale(query, scale)
    # Each head of the keys serves a group of the queries' heads.
    gradient, query, output = (widened(x).unflatten(1, (heads, -1)) for x in (gradient, query, output))
    key, value = widened(key).unsqueeze(2), widened(value).unsqueeze(2)
    if attn_mask is not None:
        attn_mask = attn_mask.expand(*log_sums.shape, key.shape[-2]).unflatten(1, (heads, -1))
    weights = aten._safe_softmax(_scores(query, key, attn_mask, is_causal, scale, is_fused=True), -1)
    scores = weights * (gradient @ value.mT - (gradient * output).sum(-1, keepdim=True)) * scale
    results = (scores @ key).flatten(1, 2), (scores.mT @ query).sum(2), (weights.mT @ gradient).sum(2)
    return [result.to(dtype) for result in results]
