"""Lowers to Core ATen with decompositions, each traced once for each distinct call."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass

from ...analysis.manager import take_analyses
from ...core.errors import ScopeIRError
from ...core.weights import WeightStore
from ...core.xdsl_private import nested_ops
from ...dialects.aten.ops import AtenOp, suggest_op
from ...dialects.aten.schema import Schema
from ...dialects.aten.table import overloads_of, table_schema
from ...dialects.context import weights_of
from ...dialects.effects import effects_of
from ...dialects.structure import functions_of
from ..dce import eliminate_dead_code
from ..functionalize import functionalize
from ..inline_autocast import inline_autocast
from ..verify_core_aten import is_core, names_of

Rules = Mapping[Any, Callable[..., Any]]

_NEED_CHECKS = ("aten.view.dtype", "aten.imag")
"""Core ATen can read neither the bits of a NaN, nor the imaginary part beside a real one that is not finite."""


def decompose(
    module: ModuleOp,
    is_kept: Callable[[Schema], bool] = is_core,
    rules: Rules | None = None,
    weights: WeightStore | None = None,
    forced: Collection[Operation] = (),
    uses_fallbacks: bool = False,
    context: Context | None = None,
) -> dict[str, str]:
    """Decompose each op that has a rule or is not kept, as far as it goes.

    `weights` receives the tensor constants of decompositions. The ops in `forced` are decomposed even if their
    kind is kept. A back end `uses_fallbacks`. Returns, by kind, why a decomposition was not used.
    """
    by_name = {_op_name(op): rule for op, rule in (rules or {}).items()}

    @cache
    def find_rule(schema: Schema) -> Callable[..., Any] | None:
        return next((by_name[name] for name in names_of(schema.kind) if name in by_name), None)

    def needs_no_builtin(schema: Schema) -> bool:
        return is_kept(schema) or find_rule(schema) is not None

    inline_autocast(module, weights)
    calls = _distinct_calls(module)
    if any(effects_of(op).writes for op in calls):
        functionalize(module, context)
        calls = _distinct_calls(module)
    if not forced and all(is_kept(op.schema) and find_rule(op.schema) is None for op in calls):
        eliminate_dead_code(module)
        return {}
    from .complex_numbers import convert_by_arithmetic, lower_complex  # These import torch.
    from .layouts import pin_layouts, repair_layouts
    from .lowering import Lowering

    frozen: set[Operation] = set()
    for function in functions_of(module):
        frozen |= pin_layouts(take_analyses(context, function), needs_no_builtin)
    lowering = Lowering(module, weights, is_kept, find_rule, frozen, forced, uses_fallbacks, context)
    lowering.run()
    eliminate_dead_code(module)
    if lower_complex(module, weights, is_kept):
        convert_by_arithmetic(module, weights, is_kept)
        Lowering(module, weights, is_kept, frozen=frozen, uses_fallbacks=uses_fallbacks).run()
        eliminate_dead_code(module)
    contiguous = table_schema("aten.contiguous")
    for function, sizes in lowering.sizes.items():
        repair_layouts(function, sizes, keeps_contiguous=contiguous is not None and is_kept(contiguous))
    return lowering.left_whole


def _distinct_calls(module: ModuleOp) -> list[AtenOp]:
    return list({op.binding: op for op in nested_ops(module) if isinstance(op, AtenOp)}.values())


def op_names(ops: Any) -> tuple[str, ...]:
    """Of one op, or of a collection of them."""
    return tuple(map(_op_name, ops if isinstance(ops, list | tuple | set | frozenset) else [ops]))


def _op_name(op: Any) -> str:
    """Of a string or a torch operator: `aten.add` stands for every overload, `aten.add.Tensor` for one."""
    name = str(op).removeprefix("torch.ops.").replace("::", ".")
    name = name if "." in name else f"aten.{name}"
    if name.startswith("aten.") and table_schema(name) is None and not overloads_of(name):
        raise ScopeIRError(f"the pass 'decompose' knows no op '{name[:100]}'{suggest_op(name[:100])}")
    return name


@dataclass(frozen=True)
class Decompose(ModulePass):
    """Lowers each op that has an exact decomposition to Core ATen, and leaves the others.

    It first inlines autocast and functionalizes. `keep` names ops to leave whole: `aten.linear` for every overload,
    `aten.add.Tensor` for one. From Python, `rules` maps ops to PyTorch functions, which come first.
    `checked` also lowers bit casts and `imag`, with run-time checks.
    """

    name = "decompose"

    keep: tuple[str, ...] = ()
    rules: Rules | None = None
    checked: bool = False

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        kept = {*op_names(self.keep), *(() if self.checked else _NEED_CHECKS)}

        @cache
        def is_kept(schema: Schema) -> bool:
            return is_core(schema) or not kept.isdisjoint(names_of(schema.kind))

        decompose(op, is_kept, self.rules, weights_of(ctx), context=ctx)
