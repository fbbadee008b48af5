"""The backward ops for which torch has no rule. Those of resizing and pooling are beside their forward ops."""

from __future__ import annotations

import math
from typing import Any

import torch

from .products import attention_scale, attention_scores
from .resizing import Taps, scatter_taps
from .table import aten, positions, rule, widened


@rule("hardshrink_backward", "softshrink_backward")
def _shrink_backward(gradient: torch.Tensor, x: torch.Tensor, limit: Any) -> Any:
    return torch.where(x.abs() <= limit, 0, gradient)


@rule("masked_scatter_backward")
def _masked_scatter_backward(gradient: torch.Tensor, mask: torch.Tensor, sizes: Any) -> Any:
    gradient, mask = (x.reshape(-1) for x in torch.broadcast_tensors(gradient, mask))
    count = math.prod(sizes)
    places = torch.where(mask, mask.cumsum(0) - 1, count)
    return gradient.new_zeros([count + 1]).scatter(0, places, gradient)[:count].view(sizes)


@rule("replication_pad1d_backward", "replication_pad2d_backward", "replication_pad3d_backward")
def _replication_pad_backward(gradient: torch.Tensor, x: torch.Tensor, padding: Any) -> Any:
    for dim, before in zip(range(x.dim() - 1, -1, -1), padding[::2]):
        places = (positions(gradient.shape[dim], x) - before).clamp(0, x.shape[dim] - 1)
        gradient = scatter_taps(gradient, dim, x.shape[dim], Taps(places))
    return gradient


@rule("_weight_norm_interface_backward")
def _weight_norm_backward(
    gradient: torch.Tensor, v: torch.Tensor, g: torch.Tensor, norms: Any, dim: int
) -> Any:
    others = [index for index in range(v.dim()) if index != dim]
    products = widened(gradient) * v
    along = (products.sum(others, keepdim=True) if others else products) / norms
    return (g / norms * (gradient - v * along / norms)).to(v.dtype), along.to(g.dtype)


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
    scale = attention_scale(query, scale)
    # Each head of the keys serves a group of the queries' heads.
    gradient, query, output = (widened(x).unflatten(1, (heads, -1)) for x in (gradient, query, output))
    key, value = widened(key).unsqueeze(2), widened(value).unsqueeze(2)
    if attn_mask is not None:
        attn_mask = attn_mask.expand(*log_sums.shape, key.shape[-2]).unflatten(1, (heads, -1))
    weights = aten._safe_softmax(attention_scores(query, key, attn_mask, is_causal, scale, is_fused=True), -1)
    scores = weights * (gradient @ value.mT - (gradient * output).sum(-1, keepdim=True)) * scale
    results = (scores @ key).flatten(1, 2), (scores.mT @ query).sum(2), (weights.mT @ gradient).sum(2)
    return [result.to(dtype) for result in results]


@rule("_cdist_backward")
def _cdist_backward(gradient: torch.Tensor, left: Any, right: Any, p: float, distances: torch.Tensor) -> Any:
    gaps, distances = left.unsqueeze(-2) - right.unsqueeze(-3), distances.unsqueeze(-1)
    if p == 0:
        slopes = torch.zeros_like(gaps)
    elif p == torch.inf:
        slopes = gaps.sign() * (gaps.abs() == distances)
    else:
        slopes = torch.where(gaps == 0, 0, gaps.sign() * (gaps.abs() / distances) ** (p - 1))
    return (slopes * gradient.unsqueeze(-1)).sum(-2)
