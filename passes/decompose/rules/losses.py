"""Losses and norms, where torch's rules depart from the kernels on NaNs, padding or empty tensors."""

from __future__ import annotations

from typing import Any

import torch

from .table import aten, broadcast, either, rule, torchs_rule

_MEAN, _SUM = 1, 2


def _reduced(losses: torch.Tensor, reduction: int) -> torch.Tensor:
    return losses.mean() if reduction == _MEAN else losses.sum() if reduction == _SUM else losses


@rule("cross_entropy_loss")
def _cross_entropy(
    x: torch.Tensor, target: torch.Tensor, weight: Any = None, reduction: int = _MEAN, *rest: Any
) -> Any:
    """The composite compares the operands' sizes, so it must see which are equal."""
    loss = torchs_rule(aten.cross_entropy_loss.default)
    weight = None if weight is None else weight.expand(x.shape[x.dim() > 1])
    if not target.is_floating_point():
        return loss(
            x, target.expand(x.shape[0], *x.shape[2:]) if x.dim() > 1 else target, weight, reduction, *rest
        )
    found = loss(x, target.expand(x.shape), weight, reduction, *rest)
    return either(reduction == _MEAN and x.numel() == 0, torch.full_like(found, torch.nan), found, x)


@rule("cosine_similarity")
def _cosine_similarity(x: torch.Tensor, y: torch.Tensor, *rest: Any) -> Any:
    """The composite asks of each size whether it is 1, unless both operands have one shape."""
    shape = broadcast(x.shape, y.shape)
    return torchs_rule(aten.cosine_similarity.default)(x.expand(shape), y.expand(shape), *rest)


@rule("multi_margin_loss")
def _multi_margin_loss(
    x: torch.Tensor,
    target: torch.Tensor,
    p: Any = 1,
    margin: Any = 1,
    weight: Any = None,
    reduction: int = _MEAN,
) -> Any:
    """The kernel passes over a NaN, which torch's rule does not."""
    x, labels = torch.atleast_2d(x), target.reshape(-1, 1) if target.dim() == 0 else target.unsqueeze(1)
    gaps = (margin - x.gather(1, labels) + x).scatter(1, labels, 0)
    gaps = torch.where(gaps > 0, gaps, 0)
    gaps = gaps if p == 1 else gaps * gaps
    gaps = gaps if weight is None else gaps * torch.atleast_1d(weight)[labels]
    if reduction == _MEAN:
        return gaps.mean()
    losses = _reduced(gaps.mean(1), reduction)
    return losses.reshape(()) if target.dim() == 0 else losses


@rule("multilabel_margin_loss_forward")
def _multilabel_margin_loss(x: torch.Tensor, target: torch.Tensor, reduction: int) -> Any:
    """torch's rule also counts the padding after a sample's labels."""
    if x.dim() == 0:
        return NotImplemented
    is_label = (target < 0).cumsum(-1) == 0
    labels = target * is_label
    is_target = torch.zeros_like(x).scatter_reduce(-1, labels, is_label.to(x.dtype), "amax")
    gaps = (1 - x.gather(-1, labels)).unsqueeze(-1) + x.unsqueeze(-2)
    counts = (gaps > 0) & (is_label.unsqueeze(-1) > is_target.unsqueeze(-2))
    return _reduced(torch.where(counts, gaps, 0).mean(-1).sum(-1), reduction), is_target
