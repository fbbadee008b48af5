"""The shapes of a call's results, from the symbolic shapes of its operands. Imports no torch.

The rules trust that the call is valid. test/analysis/test_shape_rules.py checks them against torch's kernels.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ...core.sizes import Facts
from ...dialects.aten.schema import Schema
from ...dialects.aten.traits import is_elementwise
from . import computations, layers, views  # noqa: F401  (they fill RULES)
from .computations import einsum_labels
from .context import RULES, Rule, Shape, ShapeContext, Shaped, Undecided
from .views import permutation

__all__ = [
    "Shape",
    "ShapeContext",
    "Shaped",
    "Undecided",
    "einsum_labels",
    "permutation",
    "result_number",
    "result_shapes",
]


def _rule_for(schema: Schema) -> Rule | None:
    name = schema.aten_name
    is_in_place = name.endswith("_") and not name.endswith("__")
    if is_in_place and "inplace_view" not in schema.tags:
        return computations.like_first
    name = name.removesuffix("_") if is_in_place else name
    name = name.removesuffix("_copy") if "view_copy" in schema.tags else name
    # `sum.IntList_out` takes the arguments of `sum.dim_IntList`, so the rules of one name tell overloads apart.
    found = RULES.get(f"{name}.{schema.overload}") or RULES.get(name)
    return found or (computations.elementwise if is_elementwise(schema) else None)


def result_shapes(schema: Schema, args: Sequence[Any], context: ShapeContext) -> list[Shape] | None:
    """One shape for each tensor result, lists flattened; None if no rule knows them.

    `args` has every argument in the schema's order, a tensor as `Shaped` and a dynamic number as an `Expr`.
    A size that depends on data is None. Raises what the context's `decide` raises, but not `Undecided`.
    """
    rule = _rule_for(schema)
    if rule is None:
        return None
    context.args = {argument.name: value for argument, value in zip(schema.arguments, args)}
    if "out" in schema.tags:
        args = [value for argument, value in zip(schema.arguments, args) if not argument.is_written]
    try:
        shapes = rule(context, *args)
    except (Undecided, ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
        return None  # Arguments that no kernel would take, or an overload that the rule does not cover.
    return [shapes] * len(schema.results) if isinstance(shapes, tuple) else shapes


def result_number(schema: Schema, args: Sequence[Any], facts: Facts) -> Any:
    """What arithmetic on sizes gives, or a question about a tensor's size. None for any other op."""
    if schema.namespace == "sym":
        return facts.compute(schema.name, *args)
    match schema.aten_name.removeprefix("sym_"), args:
        case "size", [tensor, int(dim)]:
            return tensor.shape[dim]
        case "numel", [tensor]:
            return math.prod(tensor.shape)
    return None
