"""Traces a call with dynamic sizes, and finds the sizes for which that trace is the model."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import Any

from xdsl.ir import SSAValue

from ....core.errors import Diagnostic, ScopeIRError, warn
from ....core.sizes import Expr, Facts, compute, evaluate, symbol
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
from .size_cases import USUAL_SIZE, SizeCases, Trace, examples_of, facts_of


def trace_dynamic(call: ExampleCall, trace: Trace, exact: frozenset[str] = frozenset()) -> TraceSession:
    """The session's `guards` are final. The `exact` sizes are traced as the example has them, even at 0 or 1."""
    session = _trace_at_usual_sizes(call, trace, exact)
    if fixed := _fixed_sizes(session, exact):
        return trace_dynamic(call.with_fixed(fixed), trace, exact)
    cases = SizeCases(session, trace)
    guards, examples = cases.guards(), examples_of(call)
    for guard in guards:
        small = sorted(name for name in guard.condition.names - exact if examples[name] < USUAL_SIZE)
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
    facts = facts_of(session.call, session.guards)
    for name in names:
        if facts.proves("lt", symbol(name), USUAL_SIZE):
            warn(
                f"{failed.source}: this line takes another path for the example, so the program refuses a "
                f"larger '{name}'; capture a larger example for those sizes"
            )
    return session


def _trace_at_usual_sizes(call: ExampleCall, trace: Trace, exact: frozenset[str]) -> TraceSession:
    sizes = call.sizes | {
        name: size._replace(example=USUAL_SIZE if size.high is None else min(USUAL_SIZE, size.high))
        for name, size in call.sizes.items()
        if size.example < USUAL_SIZE and name not in exact
    }
    if sizes == call.sizes:
        return trace(call)
    try:
        session = trace(dataclasses.replace(call, sizes=sizes))
        # An equation that holds only at the larger sizes, as for a loop's count, would shut out the example itself.
        equations = [guard.condition for guard in session.guards if guard.condition.op == "eq"]
        return session if all(_holds(equation, examples_of(call)) for equation in equations) else trace(call)
    except ScopeIRError as error:
        try:
            return trace(call)  # The model may broadcast one of those sizes.
        except ScopeIRError as other:
            raise (error if type(other) is not ScopeIRError else other) from None


def _check_type_tests(session: TraceSession, trace: Trace) -> None:
    """No symbol can pass `type(size) is int`, so code that may ask that is compared with a static trace."""
    if (position := next(filter(None, map(type_test_in, session.user_code)), None)) is not None:
        fixed = examples_of(session.call)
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


def _fixed_sizes(session: TraceSession, exact: frozenset[str]) -> dict[str, int]:
    """Those that were left to us, as with `Dim.AUTO`, and that turn out to have one value."""
    fixed, facts = {}, facts_of(session.call, [])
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


def _with_squeezes(tree: Tree, counts: Iterator[int]) -> Tree:
    if tree.kind == "leaf":
        return dataclasses.replace(tree, value=next(counts) or None)
    return dataclasses.replace(tree, items=tuple(_with_squeezes(item, counts) for item in tree.items))
