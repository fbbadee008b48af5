"""Traces a function down each of its branches on dynamic sizes, to find the one path that serves them all."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from ...core.errors import ScopeIRError
from ...core.sizes import Expr, compute
from ...runtime.symbolic import SizeContext, UndecidedError
from .template import Operands, TraceError

ResultT = TypeVar("ResultT")

_MAX_PATHS = 64


class _Path(SizeContext):
    """Takes these turns at the first branches, and the true one at each further."""

    def __init__(self, operands: Operands, turns: list[bool], skips_special_cases: bool) -> None:
        super().__init__(operands.facts(), dict(operands.examples))
        self._turns, self._skips_special_cases = turns, skips_special_cases
        self._usual = self.facts.copy()
        for size, _, high in operands.bounds:
            self._usual.assume(compute("ge", size, min(2, high)))
        self.conditions: list[Expr] = []
        self.is_special = False
        """The path is only for sizes of 0 or 1, or the example does not take it."""

    def branch(self, condition: Expr) -> bool:
        usual = self._usual.decide(condition)
        if usual is not None and self._skips_special_cases:
            return usual
        if len(self.conditions) == len(self._turns):
            self._turns.append(True)
        turn = self._turns[len(self.conditions)]
        self.conditions.append(condition)
        if (not turn) in (usual, self.example_of(condition)):
            self.is_special = True
            self.examples.clear()
        self.facts.assume(condition if turn else compute("not", condition))
        return turn


def _is_rejection(error: Exception) -> bool:
    """Whether the function itself refuses these sizes, as opposed to the trace failing to follow it."""
    is_ours = isinstance(error, TraceError | ScopeIRError | NotImplementedError)
    return not is_ours and "symbolic" not in str(error)


def on_only_path(
    operands: Operands, trace: Callable[[SizeContext], ResultT], skips_special_cases: bool
) -> ResultT:
    """Raises unless the function rejects the sizes of all its paths but one.

    With `skips_special_cases`, what it does for sizes of 2 or more is taken to be right for 0 and 1 too.
    """
    turns: list[bool] = []
    found: list[tuple[ResultT, _Path, list[bool]]] = []
    rejections: list[Exception] = []
    for _ in range(_MAX_PATHS):
        path = _Path(operands, turns, skips_special_cases)
        try:
            found.append((trace(path), path, turns.copy()))
        except Exception as error:
            if not _is_rejection(error):
                raise
            rejections.append(error)
        if len(found) > 1:
            fork = next(index for index, turn in enumerate(found[0][2]) if turn != turns[index])
            raise UndecidedError(f"it depends on whether {path.conditions[fork]}")
        while turns and not turns[-1]:
            turns.pop()
        if not turns:
            if not found or found[0][1].is_special:
                raise rejections[0]
            return found[0][0]
        turns[-1] = False
    raise UndecidedError("it branches on dynamic sizes")
