"""One sweep over a program for the matches of a pattern, and for the reasons why near misses are none."""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import islice, product
from typing import Any

from xdsl.ir import Operation, OpResult, SSAValue

from ...core.errors import ScopeIRError
from ...core.provenance import scope_of
from ...core.xdsl_private import nested_ops
from ...dialects.aten.ops import AtenOp
from ...dialects.aten.traits import CASTS
from ...dialects.types import INT, tensor_info
from ..weight_editor import WeightEditor
from .calls import LOOSE_NAMES, CanonicalCall, loose_name
from .match import Match, Miss, obstacle
from .matching import Difference, ExactMatcher, Found, LooseMatcher, Matcher, NameTree
from .pattern import WHOLE, Pattern, PatternGraph, PatternOperand, number_kind
from .rearrangement import Rearrangements

_MOST_TYPINGS = 256
"""Of the operands at one site."""
_NEAREST = 64
"""Among how many ops of its kind, on either side of the first, a pattern's further result is looked for."""


class Search:
    def __init__(self, pattern: Pattern, graph: WeightEditor) -> None:
        self.pattern = pattern
        self._graph = graph
        self._position: Callable[[Any], float] = graph.stage.positions.index.__getitem__
        self._program = Rearrangements(graph.analyses, pattern.sketches[0][1].is_literal)
        self._by_name: dict[str, list[AtenOp]] = {}
        self._last_typings: dict[Any, tuple[PatternGraph, tuple[Any, ...]]] = {}
        self._closest: Difference | None = None

    def find(
        self, when: Callable[[Match], bool] | None, is_chosen: Callable[[Operation], bool]
    ) -> tuple[list[Match], list[Miss]]:
        """No result of a match is an inner value of another. The misses come closest first."""
        self._index()
        anchors = self._anchors_worth_trying(is_chosen)
        if not anchors:
            last = _anchors(self.pattern.sketches[0][1])[0].op
            return [], [Miss("", None, f"the chosen layers have no {last.name}")]
        matches: list[Match] = []
        differences: list[Difference] = []
        covered: set[Operation] = set()
        replaced: set[Operation] = set()
        for op in sorted(anchors, key=self._position):
            self._closest = None
            for match in () if op in replaced else self._matches_at(op):
                ends = {value.owner for value in match.old_values}
                if not (replaced.isdisjoint(match.ops) and covered.isdisjoint(ends)):
                    self._note(Difference(2, op, "it overlaps an earlier match"))
                elif not is_chosen(match.ops[0]):
                    self._note(Difference(2, op, "it starts in a layer that is not chosen"))
                elif when is not None and not when(match):
                    self._note(Difference(2, op, "the condition does not hold"))
                elif not self._is_blocked(match, op):
                    matches.append(match)
                    covered.update(match.ops)
                    replaced.update(ends, [op])  # pyright: ignore[reportArgumentType]
                    break
            else:
                differences += [self._closest] if self._closest else []
        differences = [item for item in differences if item.progress >= 2 or item.op not in covered]
        differences.sort(key=lambda item: -item.progress)
        near = [item for item in differences if item.progress >= 0.5] or ([] if matches else differences[:3])
        return matches, [Miss.at(item.op, str(item)) for item in near]

    def _anchors_worth_trying(self, is_chosen: Callable[[Operation], bool]) -> list[AtenOp]:
        """The ops that end at least half of the pattern, by names alone; if there are none, the three closest."""
        shares: dict[AtenOp, float] = {}
        for _, sketch in self.pattern.sketches:
            outline = NameTree.of(sketch, _anchors(sketch)[0].op)
            for op in filter(is_chosen, self._by_name[outline.name]):
                shares[op] = max(shares.get(op, 0), outline.count_at(op, self._program) / outline.size)
        return [op for op in shares if shares[op] >= 0.5] or sorted(shares, key=shares.__getitem__)[-3:]

    def match_at(self, value: SSAValue) -> Match | None:
        if len(self.pattern.sketches[0][1].results) > 1:
            self._index()
        op = self._program.chain(value, True)[-1].owner
        matches = self._matches_at(op, value) if isinstance(op, AtenOp) else ()
        return next((match for match in matches if not self._is_blocked(match, match.ops[0])), None)

    def _index(self) -> None:
        self._by_name = defaultdict(list)
        for op in nested_ops(self._graph.analyses.function):
            if (name := LOOSE_NAMES[type(op)]) and self._graph.stage.is_live(op):
                self._by_name[name].append(op)  # pyright: ignore[reportArgumentType]

    def _note(self, difference: Difference | None) -> None:
        if difference and (self._closest is None or difference.progress > self._closest.progress):
            self._closest = difference

    def _is_blocked(self, match: Match, op: Operation) -> bool:
        if (reason := obstacle(match)) is not None:
            self._note(Difference(3, op, reason))
        return reason is not None

    def _matches_at(self, op: AtenOp, target: SSAValue | None = None) -> Iterator[Match]:
        # Layers repeat, so what matched at the last such op probably does again, and spares the loose step.
        if len(op.results) == 1 and (
            known := self._last_typings.get((type(op), tensor_info(op.results[0].type)))
        ):
            closest = self._closest
            yield from self._exact(*known, list(op.results), op, target)
            self._closest = closest
        for level, sketch in self.pattern.sketches:
            wanted = _anchors(sketch)
            if loose_name(op) != loose_name(wanted[0].op):  # pyright: ignore[reportArgumentType]
                continue
            loose = LooseMatcher(sketch, self._program)
            choices = [
                self._results_like(value, [op] if value.op is wanted[0].op else None, op) for value in wanted
            ]
            for found, ends in _each_result(loose, [[value] for value in wanted], choices, op, Found({})):
                for graph, arguments in self._graphs(found, level, op):
                    for match in self._exact(graph, arguments, ends, op, target):
                        if len(ends) == len(op.results) == 1:
                            self._last_typings[type(op), tensor_info(op.results[0].type)] = graph, arguments
                        yield match
            self._note(loose.closest)

    def _results_like(self, wanted: OpResult, ops: Any, anchor: AtenOp) -> list[SSAValue]:
        if ops is None:
            position = self._position
            ops = self._by_name[loose_name(wanted.op)]  # pyright: ignore[reportArgumentType]
            middle = bisect_left(ops, position(anchor), key=position)
            ops = [op for op in ops[max(middle - _NEAREST, 0) : middle + _NEAREST] if op is not anchor]
            ops.sort(key=lambda op: abs(position(op) - position(anchor)))
        return [
            op.results[wanted.index]
            for op in ops
            if op.parent is anchor.parent and wanted.index < len(op.results)
        ]

    def _graphs(self, found: Found, level: int, op: AtenOp) -> Iterator[tuple[PatternGraph, tuple[Any, ...]]]:
        """The pattern at each typing of its operands that the loose step leaves possible."""
        options = [
            self._typings(index, found.operands.get(index, []), level)
            for index in range(len(self.pattern.parameters))
        ]
        for arguments in islice(product(*options), _MOST_TYPINGS):
            graph = self.pattern.graph(arguments, level)
            if isinstance(graph, str):
                self._note(Difference(1, op, f"the pattern does not take these operands: {graph}"))
            else:
                yield graph, arguments

    def _typings(self, index: int, uses: list[tuple[Any, Operation]], level: int) -> list[Any]:
        parameter = self.pattern.parameters[index]
        has_default = parameter.default is not parameter.empty
        if not uses and not has_default:
            raise ScopeIRError(
                f"no op of the pattern takes '{parameter.name}' as it is, so a match cannot tell its value; "
                "write the value into the pattern, or work it out from a tensor's shape"
            )
        found: dict[Any, Any] = {}
        for item, user in uses:
            is_tensor = isinstance(item, SSAValue) and tensor_info(item.type) is not None
            if not isinstance(item, SSAValue):
                found.setdefault(repr(item), item)
            elif not (is_tensor and number_kind(parameter)) and not (is_tensor and found):
                values = _likeliest_first(self._program.chain(item, True), user, level)
                found.update((operand, operand) for operand in map(self._operand, values))
        if "Tensor" in str(parameter.annotation):
            return [item for item in found.values() if type(item) is PatternOperand]
        return [*found.values(), *([parameter.default] if has_default else [])]

    def _operand(self, value: SSAValue) -> PatternOperand:
        info = tensor_info(value.type)
        if info is None:
            return PatternOperand(
                value.type, (str(self._program.number(value)),) if value.type == INT else ()
            )
        sizes = self._program.shape(value) if None in info.shape else ()
        return PatternOperand(
            value.type, tuple(str(size) for size, static in zip(sizes, info.shape) if static is None)
        )

    def _exact(
        self,
        graph: PatternGraph,
        arguments: Sequence[Any],
        ends: list[SSAValue],
        op: AtenOp,
        target: SSAValue | None,
    ) -> Iterator[Match]:
        matcher = ExactMatcher(
            graph, self._program, lambda value: self._graph.weight(self._graph.wrap(value))
        )
        # Where the program has merged a last reshape into a later op, the match ends before that.
        wanted = [[result, *_before_reshapes(graph, result)] for result in graph.results]
        choices = [self._rearranged(end) for end in ends]
        if target is not None:
            wanted[0], choices[0] = wanted[0][:1], [target]
        for found, results in _each_result(matcher, wanted, choices, op, Found({})):
            if len(set(results)) == len(results) and found.operands.keys() == set(graph.parameters.values()):
                bound = [
                    _operand_among(found.operands[at]) if at in found.operands else item
                    for at, item in enumerate(arguments)
                ]
                names = [parameter.name for parameter in self.pattern.parameters]
                shapes = [graph.rearrangements.shape(result) for result in graph.results]
                ops = self._covered(found, bound)
                order = sorted(range(len(results)), key=lambda at: self._position(results[at].owner))
                yield Match(self._graph, dict(zip(names, bound)), results, shapes, ops, order)
        self._note(matcher.closest)

    def _rearranged(self, value: SSAValue) -> list[SSAValue]:
        """The value, then those that rearrange or cast it."""
        found = [value]
        for source in found:
            users = (use.operation for use in source.uses) if len(found) < _NEAREST else ()
            found += [
                user.results[0]
                for user in users
                if self._program.source(user, True) is source
                and user.parent is value.owner.parent
                and self._graph.stage.is_live(user)
            ]
        return found

    def _covered(self, found: Found, bound: list[Any]) -> list[Operation]:
        """The matched ops: those that compute, in program order, and then those that rearrange."""
        position = self._position
        steps = {
            value.owner
            for index, chain in found.chains
            for value in chain[: -1 if index is None else chain.index(bound[index])]
        }
        computing = {op for _, op in found.pairs}
        return [*sorted(computing, key=position), *sorted(steps - computing, key=position)]  # pyright: ignore


def _anchors(sketch: PatternGraph) -> list[OpResult]:
    return [sketch.rearrangements.chain(result, True)[-1] for result in sketch.results]  # pyright: ignore


def _each_result(
    matcher: Matcher, wanted: list[Any], choices: list[list[SSAValue]], op: AtenOp, found: Found
) -> Iterator[tuple[Found, list[SSAValue]]]:
    """The ways to match each of the pattern's results, in one of its forms, with one of its choices."""
    if not wanted:
        yield found, []
        return
    for form, value in product(wanted[0], choices[0]):
        for state in matcher.argument(form, value, "its result", CanonicalCall(op, "", {}), found):
            for last, values in _each_result(matcher, wanted[1:], choices[1:], op, state):
                yield last, [value, *values]


def _before_reshapes(graph: PatternGraph, result: SSAValue) -> list[SSAValue]:
    chain = graph.rearrangements.chain(result)
    is_reshaped = chain[-1].type != result.type and not graph.rearrangements.order(chain)
    return [chain[-1]] if is_reshaped else []


def _likeliest_first(chain: list[SSAValue], user: Operation, level: int) -> list[SSAValue]:
    """The casts of the user's own layer, and the ops that were decomposed with it, probably belong to the match."""
    depth = 0
    for value in chain[:-1]:
        op: Any = value.owner
        if not (
            (op.stem in CASTS and scope_of(op) == scope_of(user))
            or (level != WHOLE and op.location == user.location)
        ):
            break
        depth += 1
    return [*reversed(chain[: depth + 1]), *chain[depth + 1 :]]


def _operand_among(equal_values: list[SSAValue]) -> SSAValue:
    """The nearest, but for casts that change nothing: those are part of the match."""
    return next(
        (value for value in equal_values if getattr(value.owner, "stem", "") not in CASTS), equal_values[-1]
    )
