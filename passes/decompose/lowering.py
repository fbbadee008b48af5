"""Chooses the template of each call: a caller's rule, then torch's, unless the op is kept."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from ...analysis.devices import functions_of
from ...core.diagnostics import op_error
from ...core.performance import Memo
from ...core.weights import WeightStore
from ...dialects.aten.ops import AtenOp
from ...dialects.aten.schema import Schema
from ...rewriting.templates.template import Call, Declined, Template, TraceError
from .pinning import pin_layouts
from .rules import rule_for
from .stamper import Stamper
from .templates import has_decomposition, template_for, traced_template

_COPYING_WHEN_DECOMPOSED = ("aten.unfold", "aten.diagonal_scatter")


class Lowering(Stamper):
    def __init__(
        self,
        module: ModuleOp,
        is_kept: Callable[[Schema], bool],
        find_rule: Callable[[Schema], Callable[..., Any] | None],
        weights: WeightStore | None,
        forced: set[Operation],
    ) -> None:
        between = [op for function in functions_of(module) for op in pin_layouts(function)]
        super().__init__(module, weights)
        self._frozen = {op for op in between if op.name in _COPYING_WHEN_DECOMPOSED}
        self.left_whole: dict[str, str] = {}
        """By kind, why a decomposition was not used."""
        self._is_kept = is_kept
        self._forced = forced
        self._find_rule = find_rule
        self._templates = Memo[tuple[Call, bool], Template | None](lambda key: self._choose(*key))

    def _always_stays(self, op_class: type[AtenOp]) -> bool:
        schema = op_class.schema
        if self._find_rule(schema) is not None:
            return False
        # `mend_views` settles `contiguous`, once the strides are known.
        return self._is_kept(schema) or schema.kind == "aten.contiguous" or not has_decomposition(schema)

    def _template_for(self, call: Call) -> Template | None:
        if self._source in self._forced and not self._expanding:
            template = template_for(call)
            return None if isinstance(template, str) else template
        return self._templates[call, any(outer.op_class is call.op_class for outer in self._expanding)]

    def _choose(self, call: Call, is_nested: bool) -> Template | None:
        """`is_nested`: the call stems from the decomposition of the same op, so a caller's rule is through."""
        schema = call.op_class.schema
        if not is_nested and (function := self._find_rule(schema)) is not None:
            try:
                return traced_template(call, function)
            except Declined:
                pass
            except TraceError as error:
                advice = "a rule takes the op's arguments, and returns its results or NotImplemented"
                raise op_error(
                    self._source, f"cannot use the rule for '{schema.kind}': {error}", advice
                ) from None
        if self._is_kept(schema) or schema.kind == "aten.contiguous":
            return None
        template = template_for(call)
        if not isinstance(template, str):
            rule = rule_for(schema)
            schemas = [step.op_class.schema for step in template.steps] if rule and rule.is_optional else []
            stuck = [
                each.kind
                for each in schemas
                if each is schema or not (self._is_kept(each) or has_decomposition(each))
            ]
            if not stuck and (self._weights is not None or not template.constants):
                return template
            template = f"its decomposition needs {stuck[0] if stuck else 'a tensor constant'}"
        self.left_whole.setdefault(schema.kind, template)
        return None
