"""Traces a call with dynamic sizes, and finds the sizes for which that trace is the model."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import Any

from xdsl.ir import SSAValue

from ....core.errors import ScopeIRError, warn
from ....core.sizes import Expr, compute, evaluate, symbol
from ....core.xdsl_private import operands_of, set_operands
from ....dialects.aten.ops import op_class
from ....dialects.aten.size_values import SizeValues
from ....dialects.model.trees import Tree
from ....dialects.types import tensor_type
from ..live.example_call import ExampleCall
from .guards import Guard
from .plain_numbers import Tracer
from .same_program import Skipped
from .session import TraceSession
from .size_cases import USUAL_SIZE, SizeCases, facts_of


def trace_dynamic(call: ExampleCall, trace: Tracer, exact: frozenset[str] = frozenset()) -> TraceSession:
    """The session's `guards` are final. The `exact` sizes are traced as the example has them, even at 0 or 1."""
    session = _trace_at_usual_sizes(call, trace, exact)
    if fixed := _fixed_sizes(session, exact):
        return trace_dynamic(call.with_fixed(fixed), trace, exact)
    cases = SizeCases(session, trace)
    guards, examples = cases.guards(), call.examples
    for guard in guards:
        small = sorted(name for name in guard.condition.names - exact if examples[name] < USUAL_SIZE)
        if small and not _holds(guard.condition, examples):
            return _trace_the_examples_path(call, trace, guard, small, exact)
    trace.check_against_plain(session)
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
    call: ExampleCall, trace: Tracer, failed: Guard, names: list[str], exact: frozenset[str]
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


def _trace_at_usual_sizes(call: ExampleCall, trace: Tracer, exact: frozenset[str]) -> TraceSession:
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
        return session if all(_holds(equation, call.examples) for equation in equations) else trace(call)
    except ScopeIRError as error:
        try:
            return trace(call)  # The model may broadcast one of those sizes.
        except ScopeIRError as other:
            raise (error if type(other) is not ScopeIRError else other) from None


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
