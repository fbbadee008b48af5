"""Which function decomposes an op: torch's own, but for the few here that it lacks or gets wrong."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from ...core.performance import Memo
from ...dialects.aten.schema import Schema
from ..torch_private import find_operator
from .torch_private import composite_kernel, core_decompositions, further_decomposition

aten = torch.ops.aten


class Rule(NamedTuple):
    function: Callable[..., Any]
    is_optional: bool = False
    """torch itself leaves the op whole, so this is used only if every op that it calls can be lowered too."""


_OWN: dict[str, Callable[..., Any]] = {}


def _rule(*names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        _OWN.update({f"aten.{name}": function for name in names})
        return function

    return register


@_rule("empty_like")
def _empty_like(x: torch.Tensor, *, dtype: Any = None, device: Any = None, **_: Any) -> Any:
    return torch.empty(x.shape, dtype=dtype or x.dtype, device=device or x.device)


@_rule("lift_fresh_copy", "_lazy_clone")
def _clone(x: torch.Tensor) -> Any:
    return x.clone()


@_rule("max")
def _max(x: torch.Tensor) -> Any:
    return aten.amax(x)


@_rule("min")
def _min(x: torch.Tensor) -> Any:
    return aten.amin(x)


@_rule("_convolution")
def _convolution(*args: Any) -> Any:
    return aten.convolution(*args[:9])


@_rule("_add_relu.Tensor", "_add_relu.Scalar")
def _add_relu(x: torch.Tensor, other: Any, alpha: Any = 1) -> Any:
    return torch.add(x, other, alpha=alpha).relu()


def _find_rule(schema: Schema) -> Rule | None:
    if schema.kind in _OWN:
        return Rule(_OWN[schema.kind])
    operator = (
        None if schema.namespace == "sym" else find_operator(schema.namespace, schema.name, schema.overload)
    )
    if operator is None:
        return None
    composite = composite_kernel(operator)
    if "random" in schema.tags:
        # A composite draws as eager does, being what eager runs. The table's rules draw otherwise.
        return None if composite is None else Rule(composite)
    if (function := core_decompositions().get(operator) or composite) is not None:
        return Rule(function)
    function = further_decomposition(operator)
    return None if function is None else Rule(function, is_optional=True)


_RULES = Memo(_find_rule)


def rule_for(schema: Schema) -> Rule | None:
    return _RULES[schema]
