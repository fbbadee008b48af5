"""Matches a pattern's graph against a program in two steps, each of which tries both orders of operands.

The loose step takes the graph at made-up types, ignores casts, rearrangements and constants, and finds roughly
where the operands are. The exact step takes the graph at their types, and compares everything.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from xdsl.ir import Operation, OpResult, SSAValue

from ...core.xdsl_private import SSA_VALUES, operands_of
from ...dialects.aten.ops import AtenOp
from ...dialects.effects import effects_of
from ...dialects.model.declarations import GetOp
from ...dialects.types import tensor_info
from ...runtime.values import tensor_of
from .calls import (
    NAMES,
    CanonicalCall,
    acts_as_functional,
    call_of,
    loose_call,
    loose_name,
    normalised,
    same_constant,
)
from .pattern import PatternGraph
from .rearrangement import Rearrangements

_OTHER_TYPE = "{} {} a {} where the pattern has a {}"


class Difference(NamedTuple):
    progress: float
    """How much of the pattern had matched: up to 1 in the loose step, up to 2 in the exact one."""
    op: Operation
    reason: str
    details: tuple[Any, ...] = ()
    """What goes into the reason's braces. Few differences are ever shown, and types are slow to print."""

    def __str__(self) -> str:
        return self.reason.format(*self.details) if self.details else self.reason


class NameTree(NamedTuple):
    """The names of a pattern's last ops, as a tree: a test that rules out most places at little cost."""

    name: str
    sources: tuple[NameTree, ...]
    size: int

    @staticmethod
    def of(graph: PatternGraph, op: Any, depth: int = 3) -> NameTree:
        values = [graph.rearrangements.chain(value, True)[-1] for value in op.operands if depth]
        ops = [value.owner for value in values if value in graph.variable and value not in graph.parameters]
        # A linear layer is one op or two, depending on ranks, so it does not count.
        sources = tuple(NameTree.of(graph, op, depth - 1) for op in ops if loose_name(op) != "matmul")
        sources = () if op.name == "aten.addmm" else sources
        return NameTree(loose_name(op), sources, 1 + sum(source.size for source in sources))

    def count_at(self, op: Any, program: Rearrangements) -> int:
        """At least as many as could match."""
        if loose_name(op) != self.name:
            return 0
        owners = [program.chain(value, True)[-1].owner for value in operands_of(op) if self.sources]
        return 1 + sum(
            max((source.count_at(owner, program) for owner in owners), default=0) for source in self.sources
        )


class Found(NamedTuple):
    operands: dict[int, Any]
    """By parameter, what it may be bound to."""
    pairs: frozenset[tuple[Operation, Operation]] = frozenset()
    """Ops of the pattern and of the program that match."""
    chains: tuple[tuple[int | None, list[SSAValue]], ...] = ()
    """The rearrangements on the way, each with the parameter that it leads to, if any."""


class Matcher:
    step = 0

    def __init__(self, graph: PatternGraph, program: Rearrangements) -> None:
        self.graph = graph
        self.program = program
        self.closest: Difference | None = None

    def fail(self, found: Found, op: Operation, reason: str, *details: Any) -> None:
        progress = self.step + min(len(found.pairs) / max(self.graph.size, 1), 1)
        if self.closest is None or progress > self.closest.progress:
            self.closest = Difference(progress, op, reason, details)

    def argument(
        self, wanted: Any, given: Any, name: str, user: CanonicalCall, found: Found
    ) -> Iterator[Found]:
        raise NotImplementedError

    def arguments(self, pattern: CanonicalCall, call: CanonicalCall, found: Found) -> Iterator[Found]:
        found = Found(found.operands, found.pairs | {(pattern.op, call.op)}, found.chains)
        for args in call.orders():
            items = []
            for name in {**pattern.args, **args}:
                wanted, given = pattern.args.get(name), args.get(name)
                if type(wanted) is list and type(given) is list and len(wanted) == len(given):
                    items += [(*pair, name) for pair in zip(wanted, given)]
                elif wanted is not given:
                    items.append((wanted, given, name))
            yield from self._all(items, call, found)

    def _all(
        self, items: Sequence[tuple[Any, Any, str]], user: CanonicalCall, found: Found
    ) -> Iterator[Found]:
        """Without recursion, since a list may be long."""
        pending = [iter([found])]
        while pending:
            state = next(pending[-1], None)
            if state is None:
                pending.pop()
            elif len(pending) > len(items):
                yield state
            else:
                pending.append(self.argument(*items[len(pending) - 1], user, state))

    def other_op(self, wanted: Operation, given: Any, user: CanonicalCall, found: Found) -> None:
        owner = given.op if isinstance(given, OpResult | CanonicalCall) else None
        if isinstance(owner, AtenOp):
            hint = "; run functionalize first" if effects_of(owner).writes else ""
            place = "" if owner.parent is user.op.parent else " outside the region"
            instead = f"the program has {owner.name}{place}{hint}"
        else:
            instead = f"{user.op.name} reads {_spelled(given)}"
        self.fail(found, user.op, f"the pattern has {wanted.name} where {instead}")


def _spelled(item: Any) -> str:
    if isinstance(item, SSAValue):
        if isinstance(item.owner, GetOp):
            return "a weight"
        if not isinstance(item, OpResult):
            return "an input"
        return "a tensor" if tensor_info(item.type) else "a number"
    return f"[{', '.join(map(_spelled, item))}]" if type(item) is list else repr(item)


class LooseMatcher(Matcher):
    """A parameter is bound to a list of pairs: a value or a number, and the op that reads it."""

    def argument(
        self, wanted: Any, given: Any, name: str, user: CanonicalCall, found: Found
    ) -> Iterator[Found]:
        graph = self.graph
        if type(wanted) in SSA_VALUES:
            wanted = graph.rearrangements.chain(wanted, True)[-1]
            indices = [graph.parameters[wanted]] if wanted in graph.parameters else []
            if not indices and wanted in graph.variable:
                yield from self._computed(graph.loose_calls[wanted.owner], wanted, given, user, found)  # pyright: ignore
                return
        elif type(wanted) is CanonicalCall:
            yield from self._computed(wanted, None, given, user, found)
            return
        else:
            indices = [
                at for at, item in enumerate(graph.arguments) if type(item) is type(wanted) and item == wanted
            ]
            if type(wanted) is list and any(
                isinstance(item, SSAValue) and item in graph.variable for item in wanted
            ):
                self.fail(found, user.op, f"{user.op.name} has another number of tensors in '{name}'")
                return
        if indices and isinstance(given, SSAValue | int | float):
            more = {index: [*found.operands.get(index, ()), (given, user.op)] for index in indices}
            found = Found(found.operands | more, found.pairs)
        elif indices and type(wanted) in SSA_VALUES:
            self.fail(found, user.op, f"{user.op.name} has no tensor for '{name}'")
            return
        yield found

    def _computed(
        self, pattern: CanonicalCall, result: Any, given: Any, user: CanonicalCall, found: Found
    ) -> Iterator[Found]:
        if type(given) in SSA_VALUES:
            given = self.program.chain(given, True)[-1]
        call = given if type(given) is CanonicalCall else None
        if type(given) is OpResult and (op := given.op) and op.parent is user.op.parent:
            is_alike = loose_name(op) == pattern.name and (result is None or result.index == given.index)
            call = loose_call(op) if is_alike else None  # pyright: ignore
        if call is None or call.name != pattern.name:
            self.other_op(pattern.op, given, user, found)
        elif (pattern.op, call.op) in found.pairs and result is not None:
            yield found
        else:
            yield from self.arguments(pattern, call, found)


class ExactMatcher(Matcher):
    """A parameter is bound to the equal values that could be it, the nearest first."""

    step = 1

    def __init__(
        self, graph: PatternGraph, program: Rearrangements, weight: Callable[[SSAValue], Any]
    ) -> None:
        super().__init__(graph, program)
        self._weight = weight

    def argument(
        self, wanted: Any, given: Any, name: str, user: CanonicalCall, found: Found
    ) -> Iterator[Found]:
        pattern = self.graph.rearrangements
        if type(wanted) in SSA_VALUES and tensor_info(wanted.type):
            if type(given) in SSA_VALUES and tensor_info(given.type):
                yield from self._tensor(wanted, given, user, found)
                return
        elif type(wanted) in SSA_VALUES and wanted in self.graph.parameters and type(given) in SSA_VALUES:
            index = self.graph.parameters[wanted]
            if wanted.type == given.type and found.operands.get(index, [given]) == [given]:
                yield Found(found.operands | {index: [given]}, found.pairs, found.chains)
                return
        elif not (type(given) in SSA_VALUES and tensor_info(given.type)):
            wanted, given = pattern.number(wanted), self.program.number(given)
            if same_constant(wanted, given):
                yield found
                return
        difference = f"{name} = {_spelled(given)} where the pattern has {_spelled(wanted)}"
        self.fail(found, user.op, f"{user.op.name} has {difference}")

    def _is_alike(self, wanted: SSAValue, given: SSAValue) -> bool:
        info = tensor_info(wanted.type)
        if info is None or info != tensor_info(given.type):
            return False
        return None not in info.shape or self.graph.rearrangements.shape(wanted) == self.program.shape(given)

    def _tensor(
        self, wanted: SSAValue, given: SSAValue, user: CanonicalCall, found: Found
    ) -> Iterator[Found]:
        pattern, program = self.graph.rearrangements, self.program
        if not self._is_alike(wanted, given):
            self.fail(found, user.op, _OTHER_TYPE, user.op.name, "has", given.type, wanted.type)
            return
        steps, chain = pattern.chain(wanted), program.chain(given)
        source, order = steps[-1], pattern.order(steps)
        index = self.graph.parameters.get(source)
        options = [
            chain[at]
            for at in (range(len(chain)) if index is not None else [len(chain) - 1])
            if (index is None or self._is_alike(source, chain[at]))
            and program.order(chain[: at + 1]) == order
        ]
        if not options:
            self.fail(
                found, user.op, f"an operand of {user.op.name} is arranged or cast differently in the pattern"
            )
        elif index is None:
            found = Found(found.operands, found.pairs, (*found.chains, (None, chain)))
            yield from self._computed(source, chain[-1], user, found)
        elif shared := [value for value in found.operands.get(index, options) if value in options]:
            yield Found(found.operands | {index: shared}, found.pairs, (*found.chains, (index, chain)))
        else:
            self.fail(found, user.op, f"{user.op.name} reads another value where the pattern repeats one")

    def _computed(self, wanted: Any, given: SSAValue, user: CanonicalCall, found: Found) -> Iterator[Found]:
        pattern, op = wanted.op, given.owner
        if isinstance(pattern, GetOp) or (pattern.name == "aten.full" and isinstance(op, GetOp)):
            if self._is_alike(wanted, given) and self._holds(pattern, given):
                yield found
            else:
                self.fail(found, user.op, f"{user.op.name} reads another constant than in the pattern")
        elif (
            not isinstance(op, AtenOp)
            or NAMES[type(op)] != NAMES[type(pattern)]
            or op.parent is not user.op.parent
        ):
            self.other_op(pattern, given, user, found)
        elif not (self._is_alike(wanted, given) and op.results[wanted.index : wanted.index + 1] == (given,)):
            self.fail(found, op, _OTHER_TYPE, op.name, "gives", given.type, wanted.type)
        elif not acts_as_functional(op):
            self.other_op(pattern, given, user, found)
        elif (pattern, op) in found.pairs:
            yield found
        elif effects_of(op).is_random and any(pattern in pair or op in pair for pair in found.pairs):
            self.fail(found, op, "the pattern has another number of random draws")
        else:
            yield from self.arguments(self.graph.exact_calls[pattern], normalised(call_of(op)), found)

    def _holds(self, constant: Any, value: SSAValue) -> bool:
        """Whether the value is a weight with just the bits of the pattern's constant."""
        if (weight := self._weight(value)) is None:
            return False
        if isinstance(constant, GetOp):
            expected = tensor_of(self.graph.weights[constant.symbol]).cpu()
        else:
            expected = torch.full_like(weight, constant.args["fill_value"])
        return torch.equal(*(tensor.contiguous().view(-1).view(torch.uint8) for tensor in (expected, weight)))
