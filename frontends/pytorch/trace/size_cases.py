"""Drops the guards that make no difference.

Code often tests whether a size is 0 or 1, and then runs the same ops either way. So each such case gets a trace
of its own, and the guard goes if the two agree. If that trace only skips some ops, as in `if n > 1: x = x + mask`,
the program selects their operands at that size.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from ....core.errors import ScopeIRError
from ....core.sizes import Expr, Facts, compute, substitute, symbol
from ..live.example_call import ExampleCall
from .guards import Guard
from .plain_numbers import Tracer
from .same_program import Skipped, compare_traces
from .session import TraceSession

USUAL_SIZE = 2
"""The least size at which code takes its usual path, and at which strides tell the order of dimensions."""
_MAX_EXTRA_TRACES = 16
_OTHER_SIZES = [2**power for power in range(1, 14)]


def facts_of(call: ExampleCall, guards: list[Guard]) -> Facts:
    return Facts(call.ranges, [guard.condition for guard in guards])


class _Case(NamedTuple):
    """A part of all sizes."""

    fixed: frozenset[tuple[str, int]] = frozenset()
    assumed: frozenset[Expr] = frozenset()


class SizeCases:
    def __init__(self, general: TraceSession, trace: Tracer) -> None:
        self._general, self._trace = general, trace
        self._known: dict[_Case, list[Guard] | None] = {}
        self._traces: dict[_Case, TraceSession | None] = {}
        self.skip: tuple[str, int, Skipped] | None = None
        """The one size, with its value, at which the program skips ops."""
        self.squeezed = [0] * len(general.outputs[1])
        """For each output, how many leading dimensions to drop where they are 1."""

    def guards(self) -> list[Guard]:
        guards = self._relaxed(self._general, _Case())
        if self.skip is not None:
            self._known.clear()  # Those answers were for a program that skips nothing.
            guards = self._relaxed(self._general, _Case())
        first = {guard.condition: guard for guard in reversed(guards)}
        weaker = {condition for condition in first if condition.op == "or" and condition.args[1] in first}
        return [guard for guard in reversed(first.values()) if guard.condition not in weaker]

    def _relaxed(self, session: TraceSession, case: _Case) -> list[Guard]:
        """The guards of the trace for a case, less those that make no difference."""
        guards = [guard for guard in session.guards if not guard.is_branch]
        needed = facts_of(session.call, guards)
        for condition in case.assumed:
            needed.assume(substitute(condition, dict(case.fixed)))
        for guard in session.guards:
            condition = needed.simplify(guard.condition)
            if not guard.is_branch or condition is True:
                continue
            guard = guard if type(condition) is not Expr else guard._replace(condition=condition)
            if (small := _small_cases(guard.condition, needed)) is None:
                guards += self._beyond(guard, session.call, case, needed)
            for name, value in small or ():
                guards += self._at_size(guard, session.call, case, needed, {name: value})
        return guards

    def _at_size(
        self, guard: Guard, call: ExampleCall, case: _Case, facts: Facts, size: dict[str, int]
    ) -> Iterator[Guard]:
        ((name, value),) = size.items()
        # A size that must equal this one is fixed too.
        implied = {other: substitute(facts.simplify(symbol(other)), size) for other in call.sizes}
        fixed = size | {other: found for other, found in implied.items() if type(found) is int}
        there = self._guards_for(case._replace(fixed=case.fixed.union(fixed.items())), call.with_fixed(fixed))
        for inner in [guard] if there is None else there:
            try:
                kept = facts.simplify(substitute(inner.condition, size))
            except ZeroDivisionError:
                kept = False
            if kept is not True:
                yield inner._replace(condition=compute("or", compute("ne", symbol(name), value), kept))

    def _beyond(self, guard: Guard, call: ExampleCall, case: _Case, facts: Facts) -> list[Guard]:
        """Past a threshold, code may only choose another way to the same ops."""
        other_side = compute("not", guard.condition)
        example = _example_with(other_side, call, facts) if other_side.op in ("le", "ge") else None
        there = example and self._guards_for(case._replace(assumed=case.assumed | {other_side}), example)
        if there is None:
            return [guard]
        kept = [inner for inner in there if facts.decide(inner.condition) is not True]
        return [inner._replace(condition=compute("or", guard.condition, inner.condition)) for inner in kept]

    def _guards_for(self, case: _Case, call: ExampleCall) -> list[Guard] | None:
        """Under which the general trace is right in this case; None if it is not."""
        if case not in self._traces and len(self._traces) < _MAX_EXTRA_TRACES:
            self._traces[case] = None
            sizes = {name: size._replace(may_be_fixed="quietly") for name, size in call.sizes.items()}
            with suppress(ScopeIRError):
                self._traces[case] = self._trace(dataclasses.replace(call, sizes=sizes), is_kept=False)
        if case not in self._known:
            self._known[case] = None
            if (special := self._traces.get(case)) is not None and self._agrees(special, case):
                self._known[case] = self._relaxed(special, case)
        return self._known[case]

    def _agrees(self, special: TraceSession, case: _Case) -> bool:
        (name, value, skipped), fixed = self.skip or ("", 0, {}), dict(case.fixed)
        facts = facts_of(special.call, special.guards)
        try:
            for guard in self._general.guards:
                if not guard.is_branch:  # The program goes on checking these.
                    facts.assume(substitute(guard.condition, fixed))
            found = compare_traces(
                self._general, special, fixed, facts, skipped if fixed.get(name) == value else {}
            )
            if found is None and self.skip is None and len(fixed) == 1 and not case.assumed:
                skipping = compare_traces(self._general, special, fixed, facts, None)
                self.skip = skipping and (*next(iter(fixed.items())), skipping.skipped)
        except ZeroDivisionError:
            return False
        if found is None:
            return False
        if skipped and name not in fixed:
            source = next(guard.source for guard in self._general.guards if name in guard.condition.names)
            special.guards.append(Guard(compute("ne", symbol(name), value), source, is_branch=True))
        self.squeezed = list(map(max, self.squeezed, found.extra_dimensions))
        return True


def _small_cases(condition: Expr, facts: Facts) -> list[tuple[str, int]] | None:
    """Sizes of 0 or 1, one of which a call must have for the condition to fail. None if it can fail without."""

    def holds_from(least: dict[str, int]) -> bool:
        narrowed = facts.copy()
        for name, value in least.items():
            narrowed.assume(compute("ge", symbol(name), value))
        return narrowed.decide(condition) is True

    least = dict.fromkeys(sorted(condition.names), USUAL_SIZE)
    if not holds_from(least):
        return None
    for name in least:
        least[name] = next(value for value in range(USUAL_SIZE + 1) if holds_from(least | {name: value}))
    cases = [(name, value) for name in least for value in reversed(range(least[name]))]
    return [
        (name, value)
        for name, value in cases
        if facts.decide(compute("eq", symbol(name), value)) is not False
    ]


def _example_with(condition: Expr, call: ExampleCall, facts: Facts) -> ExampleCall | None:
    """The call with one size changed, so that the condition holds."""
    for name, value in itertools.product(sorted(condition.names), _OTHER_SIZES):
        values = call.examples | {name: value}
        with suppress(ZeroDivisionError):
            if (
                substitute(condition, values)
                and facts.decide(compute("eq", symbol(name), value)) is not False
            ):
                values = {other: substitute(facts.simplify(symbol(other)), values) for other in values}
                sizes = {other: size._replace(example=values[other]) for other, size in call.sizes.items()}
                return dataclasses.replace(call, sizes=sizes)
    return None
