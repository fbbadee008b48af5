"""What a search finds, and what can stand in the way of rewriting it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from xdsl.ir import Operation, SSAValue

from ...analysis.memory import REBOUND, WRITTEN
from ...core.diagnostics import describe_op, op_error
from ...core.node import Node
from ...core.provenance import common_prefix, origin_of, scope_of
from ...core.xdsl_private import operands_of, users_of
from ...dialects.effects import effects_of, written_by
from ...dialects.model.declarations import GetOp
from ..graph import Graph, GraphNode, Value
from .rearrangement import may_rearrange


@dataclass(frozen=True, eq=False, repr=False)
class Match:
    """One place where a program computes what a pattern does."""

    graph: Graph
    bound: dict[str, Any]
    old_values: list[SSAValue]
    shapes: list[tuple[Any, ...]]
    """Of the pattern's results. An old value may lack a last reshape."""
    ops: list[Operation]
    order: list[int]
    """The results, as they come in the program."""

    @property
    def args(self) -> dict[str, Any]:
        """The Value or number of each of the pattern's parameters, by name."""
        return self.graph.wrap(self.bound)

    @property
    def results(self) -> list[Value]:
        return self.graph.wrap(self.old_values)

    @property
    def nodes(self) -> list[GraphNode]:
        return [GraphNode(op, graph=self.graph) for op in self.ops]

    @property
    def scope(self) -> str:
        """The innermost layer that holds all ops that compute."""
        computing = [op for op in self.ops if not may_rearrange(op)] or self.ops
        return common_prefix(scope_of(op) or "" for op in computing)

    @property
    def source(self) -> str | None:
        origin = origin_of(self.ops[0])
        return origin and origin.source

    def replace(self, new: Any, *, origins: Iterable[Node] = ()) -> None:
        """Put a Value, or one for each of the pattern's results, in place of the match."""
        news = list(new) if isinstance(new, list | tuple) else [new]
        if len(news) != len(self.shapes):
            raise op_error(
                self.ops[0], f"the pattern has {len(self.shapes)} results, but the replacement {len(news)}"
            )
        olds, nodes = self.results, [*origins, *self.nodes]
        for index in self.order:
            old, value = olds[index], news[index]
            if old.shape != self.shapes[index] == getattr(value, "shape", None):
                value = value.reshape(old.shape)
            self.graph.replace(old, value, origins=nodes)
        for op in reversed(self.ops):  # These do not count as dead, but their replacements have taken over.
            if not effects_of(op).is_pure:
                self.graph.stage.doom(op)

    def __repr__(self) -> str:
        return f"Match(scope={self.scope!r}, source={self.source!r})"


class Miss(NamedTuple):
    """A place that nearly matches, with the first difference."""

    scope: str
    source: str | None
    reason: str

    @staticmethod
    def at(op: Operation, reason: str) -> Miss:
        origin = origin_of(op)
        return Miss(scope_of(op) or "", origin and origin.source, reason)

    def __str__(self) -> str:
        place = f"in '{self.scope}'" if self.scope else "at the root"
        return f"{place}{f' ({self.source})' if self.source else ''}: {self.reason}"


def obstacle(match: Match) -> str | None:
    """Why the matched ops cannot all run at the place of the results, if they cannot."""
    graph, positions = match.graph, match.graph.stage.positions
    if len(match.old_values) == 1 and graph.analyses.is_plain:
        return None
    position, inside = positions.index.__getitem__, set(match.ops)
    ends: list[Any] = [value.owner for value in match.old_values]
    first_end, last = min(ends, key=position), max(match.ops, key=position)
    first = min(match.ops, key=position)
    effects = [op for op in positions.effects_between(first, last) if op not in inside]
    for op in match.ops:
        own = effects_of(op)
        is_view = own.aliases and own.is_alias_certain and not own.writes
        for other in effects:
            if position(other) < min(position(op), position(first_end)):
                continue
            is_reached = effects_of(other).rebinds or not is_view
            if is_reached and positions.may_write(other, (*operands_of(op), *op.results)):
                return f"{describe_op(other)} may write to a tensor of the match; run functionalize first"
            if (own.is_random and effects_of(other).is_random) or (own.is_ordered and not written_by(other)):
                return f"it cannot move past {describe_op(other)}"
        if not own.is_pure and op not in ends and _is_needed_outside(op, inside, ends):
            return f"the result of {op.name}, which has an effect, is also used outside"
    for value in match.old_values:
        if not graph.stage.layouts.can_replace(value):
            return "a later op depends on the strides of its result, which are not known"
        if effects_of(value.owner).aliases and _is_written_view(value, match):  # pyright: ignore
            return "its result is a view of a tensor that is written; run functionalize first"
    if len(ends) > 1:
        operands = [item.owner for item in match.bound.values() if isinstance(item, SSAValue)]
        latest = max(
            (position(op) for op in operands if op in positions.index and not isinstance(op, GetOp)),  # pyright: ignore
            default=-1,
        )
        users = users_of(match.old_values)
        if any(user not in inside and positions.index.get(user, latest + 1) <= latest for user in users):
            return "one of its results is used before all of its operands are computed"
    return None


def _is_needed_outside(op: Operation, inside: set[Operation], ends: list[Operation]) -> bool:
    users = users_of(op.results)
    return any(
        user not in inside or (user not in ends and _is_needed_outside(user, inside, ends)) for user in users
    )


def _is_written_view(value: SSAValue, match: Match) -> bool:
    """Whether the value shares written memory with something that outlives the match."""
    op: Any = value.owner
    while op in match.ops and effects_of(op).aliases:
        if effects_of(op).writes:  # It matched because nothing else reads what it writes.
            return False
        value = op.operands[effects_of(op).aliases[0][1]]
        op = value.owner
        if not value.has_one_use():
            break
    else:
        if op in match.ops:
            return False
    return bool(match.graph.analyses.memory.flags(value) & (WRITTEN | REBOUND))
