"""The half of an editor that asks about a program."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from typing import TYPE_CHECKING, Any, TypeAlias, cast

from xdsl.ir import Operation, SSAValue

from ..analysis.manager import Analyses
from ..analysis.memory import VOLATILE, WRITTEN
from ..core.errors import ScopeIRError
from ..core.layer_globs import LayerGlobs
from ..core.names import kind_of
from ..core.node import Node
from ..core.performance import Memo
from ..core.provenance import origins
from ..core.weights import WeightStore
from ..core.xdsl_private import SSA_VALUES, nested_ops, users_of
from ..dialects.aten.ops import suggest_op
from ..dialects.aten.table import overloads_of, table_schema
from ..dialects.effects import effects_of, written_by
from ..dialects.model.control_flow import yielded
from ..dialects.model.declarations import GetOp, scopes_of
from ..dialects.structure import is_computing, module_of
from .graph import Graph, GraphNode, Value
from .staging import Stage
from .weight_edits import WeightEdits

if TYPE_CHECKING:
    import torch

    from .patterns.pattern import Lowering
    from .patterns.search import Match, Search

Globs: TypeAlias = str | Iterable[str]
_ALL = -1


class Reader:
    """See `Editor`."""

    def __init__(self, analyses: Analyses, weights: WeightStore, lower: Lowering) -> None:
        self.analyses = analyses
        self._module = module_of(analyses.function)
        self.stage = Stage(self.analyses)
        self._weights = WeightEdits(self.stage, weights)
        self._graph = cast(Graph, self)  # With the half that edits.
        self._store = weights
        self._lower = lower
        self._values: dict[SSAValue, Value] = {}
        self._searches: dict[Any, Search] = {}

    def nodes(self, *kinds: str, only: Globs = (), skip: Globs = ()) -> list[GraphNode]:
        """The ops in program order, regions included; all, or those of some kinds.

        `aten.add` stands for every overload. `only` and `skip` are globs of layers.
        """
        for kind in kinds:
            if kind.startswith("aten.") and table_schema(kind) is None and not overloads_of(kind):
                raise ScopeIRError(f"unknown op '{kind}'{suggest_op(kind)}")
        ops = nested_ops(self.analyses.function)
        if kinds:
            is_wanted = Memo[str, bool](lambda kind: kind in kinds or kind.rpartition(".")[0] in kinds)
            ops = [op for op in ops if is_wanted[kind_of(op)]]
        is_chosen = self.layer_filter(only, skip)
        return [
            GraphNode(op, graph=self._graph)
            for op in ops
            if is_computing(op) and self.is_live(op) and is_chosen(op)
        ]

    def layer_filter(self, only: Globs, skip: Globs) -> Callable[[Operation], bool]:
        wanted, unwanted = LayerGlobs(only), LayerGlobs(skip)
        if not (wanted or unwanted):
            return lambda op: True
        used = {origin.scope for op in nested_ops(self._module) for origin in origins(op.location)}
        for globs in (wanted, unwanted):
            globs.require_matches([*scopes_of(self._module), *sorted(used)])

        def is_chosen(op: Operation) -> bool:
            scopes = [origin.scope for origin in origins(op.location)]
            is_wanted = not wanted or any(scope in wanted for scope in scopes)
            return is_wanted and not any(scope in unwanted for scope in scopes)

        return is_chosen

    @property
    def inputs(self) -> list[Value]:
        return self.wrap(list(self.analyses.function.args))

    @property
    def outputs(self) -> list[Value]:
        return self.wrap(list(yielded(self.analyses.function.body.block)))

    def find(
        self,
        pattern: Callable[..., Any],
        *,
        when: Callable[[Match], bool] | None = None,
        only: Globs = (),
        skip: Globs = (),
    ) -> list[Match]:
        """Where the program computes what this PyTorch function does, as `Replace` finds it."""
        return self.search(pattern, _ALL).find(when, self.layer_filter(only, skip))[0]

    def match(self, pattern: Callable[..., Any], value: Value) -> Match | None:
        """How this PyTorch function computes `value`, if it does."""
        return self.search(pattern, _ALL).match_at(value.ssa)

    def search(self, pattern: Callable[..., Any], count: int | None = None, example: Any = None) -> Search:
        from .patterns.pattern import Pattern
        from .patterns.search import Search

        if pattern not in self._searches:
            traced = Pattern(pattern, self.analyses.function, self._lower, count, example)
            self._searches[pattern] = Search(traced, self._graph, self.stage.positions, self._weights)
        return self._searches[pattern]

    def can_move(self, node: Node, before: Node) -> bool:
        """Whether `node` would give the same result, and leave all others the same, if it ran just before `before`."""
        op, target, positions = node.op, before.op, self.stage.positions
        if op is target:
            return True
        if op.parent is not target.parent or op.regions:
            return False
        effects, is_down = effects_of(op), positions.precedes(op, target)
        if is_down:
            if any(self.is_live(user) and positions.precedes(user, target) for user in users_of(op.results)):
                return False
        elif not all(
            positions.is_visible(value, target) or type(value.owner) is GetOp for value in op.operands
        ):
            return False
        if is_down and (op.next_op is target or (effects.is_pure and self.analyses.is_plain)):
            return True
        if written_by(op) or effects.is_ordered:
            return False
        return not any(
            positions.may_write(other, op.operands) or (effects.is_random and effects_of(other).is_random)
            for other in positions.effects_between(op, target)
            if other is not op and not (is_down and other is target)
        )

    def can_replace(self, value: Value) -> bool:
        """False for the rare tensor whose strides are not known, but matter to an op such as `as_strided`."""
        return not value.is_tensor or self.stage.layouts.can_replace(value.ssa)

    def is_unchanged(self, value: Value, first: Node, second: Node) -> bool:
        """Whether no op between these two may write the value, through any alias."""
        positions = self.stage.positions
        between = (
            op for op in positions.effects_between(first.op, second.op) if op not in (first.op, second.op)
        )
        return first.op.parent is second.op.parent and not any(
            positions.may_write(op, [value.ssa]) for op in between
        )

    def is_written(self, value: Value) -> bool:
        """Whether any op may write the value, through any alias."""
        return not self.analyses.is_plain and bool(
            self.analyses.memory.flags(value.ssa) & (WRITTEN | VOLATILE)
        )

    def weight(self, value: Value | str | None) -> torch.Tensor | None:
        """A copy of a weight, by name or as a value that reads or views it.

        None for any other value, for state that the program writes, and where the data is not at hand.
        """
        return None if value is None else self._weights.tensor(value if isinstance(value, str) else value.ssa)

    def weight_name(self, value: Value | None) -> str | None:
        """The name of the weight that the value reads or views, if the program never writes that."""
        return None if value is None else self._weights.name(value.ssa)

    def weight_key(self, value: Value | None) -> Hashable:
        """Equal for two values that view one weight in the same way."""
        return None if value is None else self._weights.key(value.ssa)

    def weight_users(self, value: Value) -> list[GraphNode]:
        """All ops that compute with the weight that the value reads, under any of its names and through any view."""
        return [GraphNode(op, graph=self._graph) for op in self._weights.users(value.ssa)]

    @property
    def weight_names(self) -> dict[str, str]:
        """The kind of each weight by its name: parameter, buffer, transient or constant."""
        return {name: param.kind for name, param in self._weights.state.params.items()}

    def wrap(self, item: Any) -> Any:
        """The Value of an xDSL value, or of each in a list, tuple or dict."""
        if type(item) not in SSA_VALUES:
            return mapped(item, self.wrap)
        if (value := self._values.get(item)) is None:
            value = self._values[item] = Value(item, self._graph)
        return value

    def is_live(self, op: Operation) -> bool:
        return self.stage.is_live(op)


def mapped(item: Any, function: Callable[[Any], Any]) -> Any:
    if isinstance(item, dict):
        return {key: function(value) for key, value in item.items()}
    if not isinstance(item, (list, tuple)):
        return item
    items = map(function, item)
    return type(item)(*items) if hasattr(item, "_fields") else type(item)(items)
