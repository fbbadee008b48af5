"""How far a model's output is from the original's, as one number. Each takes the two outputs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from ..core.errors import ScopeIRError
from .compare.errors import Error, error_between
from .runs import leaves_of


def _errors(original: Any, changed: Any) -> list[Error]:
    return list(map(error_between, leaves_of(original).values(), leaves_of(changed).values()))


def _logits(output: Any) -> torch.Tensor:
    """The output named `logits`, or else the first that has classes along its last dimension."""
    leaves = leaves_of(output)
    for leaf in (leaves.get("logits"), *leaves.values()):
        if torch.is_tensor(leaf) and leaf.is_floating_point() and leaf.dim():
            return leaf.double()
    raise ScopeIRError("this metric needs logits, but the program gives no float tensor; choose another")


def _kl_divergence(original: Any, changed: Any) -> float:
    wanted, found = (_logits(output).log_softmax(-1) for output in (original, changed))
    return float(torch.where(wanted.isneginf(), 0, wanted.exp() * (wanted - found)).sum(-1).mean())


METRICS: dict[str, Callable[[Any, Any], float]] = {
    "relative": lambda *outputs: max((10 ** (-error.sqnr / 20) for error in _errors(*outputs)), default=0),
    "max": lambda *outputs: max((error.largest for error in _errors(*outputs)), default=0),
    "cosine": lambda *outputs: max((1 - error.cosine for error in _errors(*outputs)), default=0),
    "kl": _kl_divergence,
    "top1": lambda a, b: float((_logits(a).argmax(-1) != _logits(b).argmax(-1)).double().mean()),
}
