"""Which function decomposes an op: torch's own, but for the few that it lacks or gets wrong."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from ...core.performance import Memo
from ...dialects.aten.schema import Schema
from ...rewriting.templates.torch_private import composite_kernel, core_decompositions, further_decomposition
from ...runtime.torch_private import find_operator, pytree
from .own_rules import OWN_RULES


class Rule(NamedTuple):
    function: Callable[..., Any]
    is_optional: bool = False
    """torch itself leaves the op whole, so this is used only if every op that it calls can be lowered too."""


# Their further decompositions need quadratic memory, or write through complex views.
_BETTER_WHOLE = ("cumprod", "complex", "polar")


def _copy_of_view(view: Callable[..., Any]) -> Callable[..., Any]:
    def rule(*args: Any, **kwargs: Any) -> Any:
        return pytree.tree_map(
            lambda each: each.clone(memory_format=torch.contiguous_format), view(*args, **kwargs)
        )

    return rule


def _find_rule(schema: Schema) -> Rule | None:
    if schema.kind in OWN_RULES:
        return Rule(OWN_RULES[schema.kind])
    operator = (
        None if schema.namespace == "sym" else find_operator(schema.namespace, schema.name, schema.overload)
    )
    if operator is None:
        return None
    if "view_copy" in schema.tags and (view := find_operator("aten", schema.name[:-5], schema.overload)):
        return Rule(_copy_of_view(view), is_optional=True)
    composite = composite_kernel(operator)
    if "random" in schema.tags:
        # A composite draws as eager does, being what eager runs. The table's rules draw otherwise.
        return None if composite is None else Rule(composite)
    if (function := core_decompositions().get(operator) or composite) is not None:
        return Rule(function)
    function = None if schema.name in _BETTER_WHOLE else further_decomposition(operator)
    return None if function is None else Rule(function, is_optional=True)


_RULES = Memo(_find_rule)


def rule_for(schema: Schema) -> Rule | None:
    """A library may register its ops, or register them anew, at any time, so only ATen's are remembered."""
    return _RULES[schema] if schema.namespace == "aten" else _find_rule(schema)
