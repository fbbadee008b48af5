"""Refuses a model whose later calls, or calls on other inputs, would compute something other than its record."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

from ....core.errors import Diagnostic, ScopeIRError
from ...python_state.unknown import FREEZE_ADVICE
from ...python_state.watch import PythonState, changes_state
from ..graph.records import CONSTANT, Var, depth_first
from ..module.module import Module
from ..tensor import Tensor
from .capture import Capture, capture
from .recording import Recording


class _Root:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function


def state_roots(function: Callable[..., Any]) -> list[tuple[str, Any]]:
    if isinstance(function, Module):
        return [("", function), *((path, module) for path, module in function.named_modules() if path)]
    return [("", _Root(function))]


def checked_capture(
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    freeze_first_call: bool,
    earlier: Capture | None = None,
) -> Capture:
    """Leaves the model as it was. `earlier` is the record of a call that changed it, and must agree too."""
    state = PythonState(state_roots(function), Tensor, freeze_first_call)
    with state.restored():
        first = capture(function, args, kwargs, Recording(hides_values=not freeze_first_call))
        first.restore_model()
    changed = [*state.changed, *(tensor._full_name for tensor in first.recording.overwritten)]
    if changed or earlier is not None:
        changed += earlier.changed if earlier is not None else []
        calls = [] if freeze_first_call else _repeated_calls(state, function, args, kwargs, earlier)
        if len({_computation(call) for call in (first, *calls)}) > 1:
            raise ScopeIRError(Diagnostic(changes_state(changed), None, (FREEZE_ADVICE,)))
    if state.change_outside is not None:
        state.change_outside()
    return first


def _repeated_calls(
    state: PythonState,
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    earlier: Capture | None,
) -> list[Capture]:
    calls = [] if earlier is None else [earlier]

    def call() -> None:
        # What came from an earlier input, and what every call changes, is no constant.
        left_over: set[Var] = {var for done in calls for var in done.recording.varying}
        if len(calls) > 1:
            last, before = calls[-1].recording.overwritten, calls[-2].recording.overwritten
            left_over |= {tensor._var for tensor in last.keys() & before.keys()}
        calls.append(capture(function, args, kwargs, Recording(hides_values=True, left_over=left_over)))

    try:
        with state.restored():
            state.call_repeatedly(call)
            call()
    finally:
        for done in reversed(calls):
            if done is not earlier:
                done.restore_model()
    return calls


def _computation(call: Capture) -> Hashable:
    """Equal for two records only if they compute the same from their inputs."""
    numbers: dict[Var, Any] = {var: f"input {place}" for place, var in enumerate(call.recording.inputs)}
    digests = {var: key for key, var in call.recording.by_content.items()}
    steps = []
    for operator in depth_first(call.outputs, lambda operator: operator.operands):
        content = digests.get(operator.outputs[0]) if operator.type == CONSTANT else repr(operator.params)
        steps.append((operator.type, content, *(numbers[var] for var in operator.operands)))
        for place, var in enumerate(operator.outputs):
            numbers.setdefault(var, (len(steps), place, var.spec))
    return tuple(steps), tuple(numbers[var] for var in call.outputs), repr(call.output_tree)
