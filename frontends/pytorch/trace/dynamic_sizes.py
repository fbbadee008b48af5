"""Traces a call with dynamic sizes, and finds the sizes for which that trace is the model.

Code often tests whether a size is 0 or 1, and then runs the same ops either way. So each such case gets a trace
of its own, and the guard goes if the two agree. If that trace only skips some ops, as in `if n > 1: x = x + mask`,
the program selects their operands at that size.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from xdsl.ir import SSAValue

from ....core.errors import Diagnostic, ScopeIRError, warn
from ....core.sizes import Expr, Facts, compute, evaluate, substitute, symbol
from ....core.xdsl_private import operands_of, set_operands
from ....dialects.aten.ops import op_class
from ....dialects.aten.size_values import SizeValues
from ....dialects.model.trees import Tree
from ....dialects.types import tensor_type
from ..live.example_call import ExampleCall
from .branches import type_test_in
from .guards import USE_THE_NUMBER, Guard
from .same_program import Skipped, compare_traces
from .session import TraceSession

Trace = Callable[..., TraceSession]
"""Takes a call, and `is_kept=False` for a trace that is only compared."""
_USUAL = 2
"""The least size at which code takes its usual path, and at which strides tell the order of dimensions."""
_MAX_EXTRA_TRACES = 16
_OTHER_SIZES = [2**power for power in range(1, 14)]


def trace_dynamic(call: ExampleCall, trace: Trace, exact: frozenset[str] = frozenset()) -> TraceSession:
    """The session's `guards` are final. The `exact` sizes are traced as the example has them, even at 0 or 1."""
    session = _trace_at_usual_sizes(call, trace, exact)
    if fixed := _fixed_sizes(session, exact):
        return trace_dynamic(call.with_fixed(fixed), trace, exact)
    cases = _Cases(session, trace)
    guards, examples = cases.guards(), _examples(call)
    for guard in guards:
        small = sorted(name for name in guard.condition.names - exact if examples[name] < _USUAL)
        if small and not _holds(guard.condition, examples):
            return _trace_the_examples_path(call, trace, guard, small, exact)
    _check_type_tests(session, trace)
    _check_messages(session, trace)
    session.guards, session.examples = guards, examples
    if cases.skip is not None:
        _skip_at(session, *cases.skip)
    tree, values = session.outputs
    session.outputs = _with_squeezes(tree, iter(cases.squeezed)), values
    return session


def _examples(call: ExampleCall) -> dict[str, int]:
    return {name: size.example for name, size in call.sizes.items()}


def _holds(condition: Expr, sizes: dict[str, int]) -> bool:
    try:
        return evaluate(condition, sizes)
    except ZeroDivisionError:
        return False


def _trace_the_examples_path(
    call: ExampleCall, trace: Trace, failed: Guard, names: list[str], exact: frozenset[str]
) -> TraceSession:
    """The model takes another path for these sizes of the example than for larger ones, and the example must run."""
    for name in names:
        if (size := call.sizes[name]).may_be_fixed != "never":
            if size.may_be_fixed == "with a warning":
                _warn_of_fixing(failed, name, size.example)
            return trace_dynamic(call.with_fixed({name: size.example}), trace, exact)
    sizes = call.sizes | {name: call.sizes[name]._replace(may_be_fixed="quietly") for name in names}
    session = trace_dynamic(dataclasses.replace(call, sizes=sizes), trace, exact.union(names))
    facts = _facts(session.call, session.guards)
    for name in names:
        if facts.proves("lt", symbol(name), _USUAL):
            warn(
                f"{failed.source}: this line takes another path for the example, so the program refuses a "
                f"larger '{name}'; capture a larger example for those sizes"
            )
    return session


def _trace_at_usual_sizes(call: ExampleCall, trace: Trace, exact: frozenset[str]) -> TraceSession:
    sizes = call.sizes | {
        name: size._replace(example=_USUAL if size.high is None else min(_USUAL, size.high))
        for name, size in call.sizes.items()
        if size.example < _USUAL and name not in exact
    }
    if sizes == call.sizes:
        return trace(call)
    try:
        session = trace(dataclasses.replace(call, sizes=sizes))
        # An equation that holds only at the larger sizes, as for a loop's count, would shut out the example itself.
        equations = [guard.condition for guard in session.guards if guard.condition.op == "eq"]
        return session if all(_holds(equation, _examples(call)) for equation in equations) else trace(call)
    except ScopeIRError as error:
        try:
            return trace(call)  # The model may broadcast one of those sizes.
        except ScopeIRError as other:
            raise (error if type(other) is not ScopeIRError else other) from None


def _check_type_tests(session: TraceSession, trace: Trace) -> None:
    """No symbol can pass `type(size) is int`, so code that may ask that is compared with a static trace."""
    if (position := next(filter(None, map(type_test_in, session.user_code)), None)) is not None:
        fixed = _examples(session.call)
        if not _agree(session, trace(session.call.with_fixed(fixed), is_kept=False), fixed):
            message = (
                "type() cannot tell that a dynamic size is an int, nor can `case`; use isinstance(size, int)"
            )
            raise ScopeIRError(Diagnostic(message, position))


def _check_messages(session: TraceSession, trace: Trace) -> None:
    """A call that seems to take a message may compute with it. Then a trace that shows digits for names differs."""
    if (position := session.recorder.sizes.text_position) is not None:
        with_digits = trace(session.call, is_kept=False)
        is_different = not _agree(session, with_digits, {})
        if is_different and _agree(with_digits, trace(session.call, is_kept=False), {}):
            message = f"forward computes with the text of a dynamic size; {USE_THE_NUMBER}"
            raise ScopeIRError(Diagnostic(message, position))


def _agree(general: TraceSession, special: TraceSession, fixed: dict[str, int]) -> bool:
    return compare_traces(general, special, fixed, Facts(), {}) is not None


def _facts(call: ExampleCall, guards: list[Guard]) -> Facts:
    ranges = {name: (size.low, size.high) for name, size in call.sizes.items()}
    return Facts(ranges, [guard.condition for guard in guards])


def _fixed_sizes(session: TraceSession, exact: frozenset[str]) -> dict[str, int]:
    """Those that were left to us, as with `Dim.AUTO`, and that turn out to have one value."""
    fixed, facts = {}, _facts(session.call, [])
    for guard in session.guards:
        facts.assume(guard.condition)
        for name in sorted(session.call.sizes.keys() - fixed.keys() - exact):
            if type(value := facts.simplify(symbol(name))) is int:
                fixed[name] = value
                if guard.is_branch and session.call.sizes[name].may_be_fixed == "with a warning":
                    _warn_of_fixing(guard, name, value)
    return fixed


def _warn_of_fixing(guard: Guard, name: str, value: int) -> None:
    warn(f"{guard.source}: this line fixes the size '{name}' to {value}, so it is static")


class _Case(NamedTuple):
    """A part of all sizes."""

    fixed: frozenset[tuple[str, int]] = frozenset()
    assumed: frozenset[Expr] = frozenset()


class _Cases:
    def __init__(self, general: TraceSession, trace: Trace) -> None:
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
        needed = _facts(session.call, guards)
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
        facts = _facts(special.call, special.guards)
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


def _skip_at(session: TraceSession, name: str, value: int, skipped: Skipped) -> None:
    builder, (tree, outputs) = session.builder, session.outputs

    def emit(kind: str, args: Any, result_type: Any, **options: Any) -> SSAValue:
        return builder.call(op_class(kind), args, options, [result_type]).results[0]

    sizes = SizeValues(emit)
    for argument, shape in zip(builder.inputs, session.call.shapes):
        (sizes.note_tensor if type(shape) is tuple else sizes.note_number)(argument, shape)
    selected: dict[SSAValue, SSAValue] = {}
    for op, operand in skipped.items():
        (result,), users = op.results, [use.operation for use in op.results[0].uses]
        builder.before, builder.location = op.next_op, op.location
        is_skipped = sizes.value_of(compute("eq", symbol(name), value))
        condition = emit("aten.scalar_tensor", [is_skipped], tensor_type((), "bool"), dtype="bool")
        selected[result] = emit(
            "aten.where.self", [condition, selected.get(operand, operand), result], result.type
        )
        for user in users:
            set_operands(user, [selected[result] if item is result else item for item in operands_of(user)])
    builder.before = None
    session.outputs = tree, [selected.get(output, output) for output in outputs]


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
    return [
        (name, value)
        for name, value in cases
        if facts.decide(compute("eq", symbol(name), value)) is not False
    ]


def _example_with(condition: Expr, call: ExampleCall, facts: Facts) -> ExampleCall | None:
    """The call with one size changed, so that the condition holds."""
    for name, value in itertools.product(sorted(condition.names), _OTHER_SIZES):
        values = _examples(call) | {name: value}
        with suppress(ZeroDivisionError):
            if (
                substitute(condition, values)
                and facts.decide(compute("eq", symbol(name), value)) is not False
            ):
                values = {other: substitute(facts.simplify(symbol(other)), values) for other in values}
                sizes = {other: size._replace(example=values[other]) for other, size in call.sizes.items()}
                return dataclasses.replace(call, sizes=sizes)
    return None


def _with_squeezes(tree: Tree, counts: Iterator[int]) -> Tree:
    if tree.kind == "leaf":
        return dataclasses.replace(tree, value=next(counts) or None)
    return dataclasses.replace(tree, items=tuple(_with_squeezes(item, counts) for item in tree.items))
