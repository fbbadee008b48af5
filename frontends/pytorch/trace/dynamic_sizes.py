"""Traces a call with dynamic sizes, and finds the sizes for which that trace is the model.

Code often tests whether a size is 0 or 1, and then runs the same ops either way. So each such case gets a trace
of its own, and the guard goes if the two agree.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from itertools import count

from ....core.errors import ScopeIRError, warn
from ....core.sizes import Expr, Facts, compute, names_in, substitute, symbol
from ....dialects.model.trees import Tree
from ..live.example_call import ExampleCall
from .guards import Guard
from .same_program import extra_dimensions
from .session import TraceSession

Trace = Callable[[ExampleCall], TraceSession]
_USUAL = 2
"""The least size at which code takes its usual path, and at which strides tell the order of dimensions."""
_MAX_EXTRA_TRACES = 16


def trace_dynamic(call: ExampleCall, trace: Trace) -> TraceSession:
    """The session's `guards` are final."""
    session = _trace_at_usual_sizes(call, trace)
    if fixed := _fixed_sizes(session):
        return trace_dynamic(call.with_fixed(fixed), trace)
    cases = _Cases(session, trace)
    session.guards = cases.relaxed(session, {})
    session.examples = {name: size.example for name, size in call.sizes.items()}
    tree, values = session.outputs
    session.outputs = _with_squeezes(tree, iter(cases.squeezed)), values
    return session


def _trace_at_usual_sizes(call: ExampleCall, trace: Trace) -> TraceSession:
    sizes = {
        name: size._replace(
            example=max(size.example, _USUAL if size.high is None else min(_USUAL, size.high))
        )
        for name, size in call.sizes.items()
    }
    if sizes == call.sizes:
        return trace(call)
    try:
        return trace(dataclasses.replace(call, sizes=sizes))
    except ScopeIRError as error:
        try:
            return trace(call)  # The model may broadcast one of those sizes.
        except ScopeIRError as other:
            raise (error if type(other) is not ScopeIRError else other) from None


def _facts(call: ExampleCall, guards: list[Guard]) -> Facts:
    ranges = {name: (size.low, size.high) for name, size in call.sizes.items()}
    return Facts(ranges, [guard.condition for guard in guards])


def _fixed_sizes(session: TraceSession) -> dict[str, int]:
    """Those that were left to us, as with `Dim.AUTO`, and that turn out to have one value."""
    fixed, facts = {}, _facts(session.call, [])
    for guard in session.guards:
        facts.assume(guard.condition)
        for name in sorted(session.call.sizes.keys() - fixed.keys()):
            if type(value := facts.simplify(symbol(name))) is int:
                fixed[name] = value
                if guard.is_branch and session.call.sizes[name].may_be_fixed == "with a warning":
                    warn(f"{guard.source}: this line fixes the size '{name}' to {value}, so it is static")
    return fixed


class _Cases:
    def __init__(self, general: TraceSession, trace: Trace) -> None:
        self._general, self._trace = general, trace
        self._known: dict[frozenset[tuple[str, int]], list[Guard] | None] = {}
        self._traces = count()
        self.squeezed = [0] * len(general.outputs[1])
        """For each output, how many leading dimensions to drop where they are 1."""

    def relaxed(self, session: TraceSession, fixed: dict[str, int]) -> list[Guard]:
        """The guards of a trace, which was made with these sizes fixed, less those that make no difference."""
        guards = [guard for guard in session.guards if not guard.is_branch]
        needed = _facts(session.call, guards)
        for guard in session.guards:
            condition = needed.simplify(guard.condition)
            if not guard.is_branch or type(condition) is not Expr:
                continue
            if (cases := _small_cases(condition, needed)) is None:
                guards.append(guard)
            for name, value in cases or ():
                elsewhere = compute("ne", symbol(name), value)
                there = self._guards_at(fixed | {name: value}, needed)
                for inner in [guard._replace(condition=condition)] if there is None else there:
                    try:
                        kept = needed.simplify(substitute(inner.condition, {name: value}))
                    except ZeroDivisionError:
                        kept = False
                    if kept is not True:
                        guards.append(inner._replace(condition=compute("or", elsewhere, kept)))
        return list({guard.condition: guard for guard in reversed(guards)}.values())[::-1]

    def _guards_at(self, fixed: dict[str, int], facts: Facts) -> list[Guard] | None:
        """Under which the general trace is right at these sizes; None if it is not."""
        key = frozenset(fixed.items())
        if key not in self._known:
            self._known[key] = None
            # A size that must equal a fixed one is fixed too.
            implied = {
                name: substitute(facts.simplify(symbol(name)), fixed) for name in self._general.call.sizes
            }
            fixed = fixed | {name: value for name, value in implied.items() if type(value) is int}
            if (
                next(self._traces) < _MAX_EXTRA_TRACES
                and (special := self._agreeing_trace(fixed)) is not None
            ):
                self._known[key] = self.relaxed(special, fixed)
        return self._known[key]

    def _agreeing_trace(self, fixed: Mapping[str, int]) -> TraceSession | None:
        call = self._general.call.with_fixed(fixed)
        sizes = {name: size._replace(may_be_fixed="quietly") for name, size in call.sizes.items()}
        try:
            special = self._trace(dataclasses.replace(call, sizes=sizes))
            extra = extra_dimensions(self._general, special, fixed, _facts(call, special.guards))
        except (ScopeIRError, ZeroDivisionError):
            return None
        if extra is None:
            return None
        self.squeezed = list(map(max, self.squeezed, extra))
        return special


def _small_cases(condition: Expr, facts: Facts) -> list[tuple[str, int]] | None:
    """Sizes of 0 or 1, one of which a call must have for the condition to fail. None if it can fail without."""

    def holds_from(least: dict[str, int]) -> bool:
        narrowed = facts.copy()
        for name, value in least.items():
            narrowed.assume(compute("ge", symbol(name), value))
        return narrowed.decide(condition) is True

    least = dict.fromkeys(sorted(condition.names), _USUAL)
    if not holds_from(least):
        return None
    for name in least:
        least[name] = next(value for value in range(_USUAL + 1) if holds_from(least | {name: value}))
    cases = [(name, value) for name in least for value in reversed(range(least[name]))]
    return [(name, value) for name, value in cases if facts.decide(compute("eq", symbol(name), value)) is not False]


def _with_squeezes(tree: Tree, counts: Iterator[int]) -> Tree:
    if tree.kind == "leaf":
        return dataclasses.replace(tree, value=next(counts) or None)
    return dataclasses.replace(tree, items=tuple(_with_squeezes(item, counts) for item in tree.items))
