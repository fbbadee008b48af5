"""Which function decomposes an op: one of ours where torch's is missing, inexact or tied to static sizes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from ....core.performance import Memo
from ....dialects.aten.schema import Schema
from ....rewriting.templates.torch_private import composite_kernel, core_decompositions, further_decomposition
from ....runtime.torch_private import find_operator, pytree
from . import (  # noqa: F401  (they fill OWN_RULES)
    attention,
    bits,
    elementwise,
    factories,
    gradients,
    indexing,
    losses,
    norms,
    ordering,
    pooling,
    products,
    recurrent,
    resizing,
    special_functions,
    spectra,
)
from .table import OWN_RULES


class Rule(NamedTuple):
    functions: list[Callable[..., Any]]
    """The first that can be traced is used. Many in C++ take no dynamic sizes."""
    is_optional: bool = False
    """torch itself leaves the op whole, so this is used only if every op that it calls can be lowered too."""


NEEDLESS_SPECIAL_CASES = {
    *("nll_loss_nd", "cross_entropy_loss", "channel_shuffle", "lerp", "feature_dropout"),
    "feature_alpha_dropout",
    *("logsumexp", "max_unpool2d", "max_unpool3d", "tensordot", "trapezoid", "trapz", "squeeze_copy"),
}
"""Their rules branch on a size being 0 or 1, but the general path is right there too, as the sweep checks."""


def _copy_of_view(view: Callable[..., Any]) -> Callable[..., Any]:
    def rule(*args: Any, **kwargs: Any) -> Any:
        return pytree.tree_map(
            lambda x: x.clone(memory_format=torch.contiguous_format), view(*args, **kwargs)
        )

    return rule


def _find_rule(schema: Schema) -> Rule | None:
    if schema.kind in OWN_RULES:
        return Rule([OWN_RULES[schema.kind]])
    operator = (
        None if schema.namespace == "sym" else find_operator(schema.namespace, schema.name, schema.overload)
    )
    if operator is None:
        return None
    if "view_copy" in schema.tags and (view := find_operator("aten", schema.name[:-5], schema.overload)):
        return Rule([_copy_of_view(view)], is_optional=True)
    composite = composite_kernel(operator)
    if "random" in schema.tags:
        # A composite draws as eager does, being what eager runs. The table's rules draw otherwise.
        return None if composite is None else Rule([composite])
    usual, further = core_decompositions().get(operator) or composite, further_decomposition(operator)
    functions = [function for function in dict.fromkeys((usual, further)) if function is not None]
    return Rule(functions, is_optional=usual is None) if functions else None


_RULES = Memo(_find_rule)


def rule_for(schema: Schema) -> Rule | None:
    """A library may register its ops, or register them anew, at any time, so only ATen's are remembered."""
    return _RULES[schema] if schema.namespace == "aten" else _find_rule(schema)
