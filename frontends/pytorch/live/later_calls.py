"""Refuses a model that has changed Python state, if a later call would compute something other than the first."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch

from ....core.document import Document
from ....core.errors import Diagnostic, Position, ScopeIRError
from ....runtime.trees import take_apart
from ...python_state.unknown import FREEZE_ADVICE
from ...python_state.watch import PythonState, changes_state
from .example_call import ExampleCall
from .other_sizes import Rebuild, last_calls_agree, other_calls
from .repeated_calls import CALL_MARK, calls_agree

Calls = Callable[[Callable[[Rebuild], Any]], list[Any]]
"""Makes several calls, given a function that makes one."""


def marked_call(forward: Callable[..., Any], leaves: list[Any], rebuild: Rebuild) -> Any:
    """One of several calls in one program. It gets copies of the inputs, and gives all as it is at its end."""
    mark = torch.zeros(CALL_MARK)
    copies = [leaf.clone() if isinstance(leaf, torch.Tensor) else leaf for leaf in leaves]
    results = [copy for copy in copies if isinstance(copy, torch.Tensor)]
    tree = take_apart(forward(*rebuild(copies)), results, "the output")
    return repr(tree), [leaf.detach() if isinstance(leaf, torch.Tensor) else leaf for leaf in results], mark


def check_later_calls(
    state: PythonState,
    capture: Callable[[Calls], Document],
    example: ExampleCall,
    dynamic_shapes: Any,
    at: Position | None,
) -> None:
    """`capture` records some marked calls, at static sizes, and returns a list with the result of each."""

    def refusal(*notes: str, position: Position | None = None) -> ScopeIRError:
        return ScopeIRError(Diagnostic(message, position or at, (*notes, FREEZE_ADVICE)))

    message = changes_state(state.changed)
    change_outside, state.change_outside = state.change_outside, lambda: None
    try:
        document = capture(lambda call: state.call_repeatedly(lambda: call(example.with_leaves)))
    except ScopeIRError as error:
        cause = error.diagnostics[0]
        if FREEZE_ADVICE in cause.notes:
            raise
        raise refusal(f"a later call fails: {cause.message}", position=cause.position) from error
    if not calls_agree(document):
        raise refusal()
    state.change_outside = change_outside
    if dynamic_shapes is not None and _keeps_sizes(capture, example, dynamic_shapes):
        raise refusal(
            "the cached value depends on the sizes of the first call; recompute it when they change"
        )


def _keeps_sizes(capture: Callable[[Calls], Document], example: ExampleCall, dynamic_shapes: Any) -> bool:
    def after_call_at(rebuild: Rebuild) -> Document:
        return capture(lambda call: [call(rebuild), call(example.with_leaves)][1:])

    expected = after_call_at(example.with_leaves)
    for rebuild in other_calls(example, dynamic_shapes):
        with suppress(ScopeIRError, RuntimeError, IndexError):  # Eager fails too, and so has no other result.
            if not last_calls_agree(expected, after_call_at(rebuild)):
                return True
    return False
