"""Python can tell a symbol from the number that it stands for, by `type()`, `is` or its text, and no trace sees that.

So the model is traced again with plain numbers, and must do the same.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress

from ....core.errors import Diagnostic, Position, ScopeIRError
from ....core.sizes import Facts
from ..errors import located_error
from ..live.example_call import ExampleCall
from .bytecode import Place
from .call_log import CallLog, LenientLog
from .guards import USE_THE_NUMBER
from .refusal import UntraceableError
from .same_program import compare_traces
from .session import TraceSession

_TELLS_SYMBOL = (
    "by this line, forward has taken another path for a dynamic size than for a plain int: it computes with the "
    f"text of the size, or asks for its type other than by isinstance; {USE_THE_NUMBER}"
)


class Tracer:
    """`trace` takes a call, whether it is kept or only compared, the `answers` of TraceSizes, and a kind of log."""

    def __init__(
        self,
        trace: Callable[[ExampleCall, bool, dict[Place, bool | None], type[CallLog] | None], TraceSession],
        forward_line: Callable[[], Position | None],
    ) -> None:
        self._trace, self._forward_line = trace, forward_line
        self._answers: dict[Place, bool | None] = {}

    def __call__(self, call: ExampleCall, is_kept: bool = True) -> TraceSession:
        """A comparison that nothing seems to read may have met `is True`. If so, it becomes a branch."""
        session = self._trace(call, is_kept, self._answers, CallLog if is_kept and call.sizes else None)
        unread = session.recorder.sizes.unread_comparisons() if is_kept else ()
        if unread and self._depends_on(unread, call):
            self._answers |= dict.fromkeys(unread)
            return self(call)
        return session

    def _depends_on(self, comparisons: set[Place], call: ExampleCall) -> bool:
        with suppress(ScopeIRError):
            answers = (self._answers | dict.fromkeys(comparisons, truth) for truth in (True, False))
            if_true, if_false = (self._trace(call, False, given, None) for given in answers)
            return compare_traces(if_true, if_false, {}, Facts(), {}) is None
        return True

    def check_against_plain(self, session: TraceSession) -> None:
        """Raises if the model does something else when its dynamic sizes are the example's numbers."""
        if session.log is None:
            return
        self._check_saved_placeholders(session)
        static = session.call.with_fixed(session.call.examples)
        try:
            plain = self._trace(static, False, self._answers, CallLog)
        except UntraceableError as error:  # torch.export would follow the symbols too.
            raise error.without_export() from error
        if _difference(session, plain) is None:
            return
        # The first trace may have filled a cache, and a frozen model may differ from call to call.
        general = self._trace(session.call, True, self._answers, LenientLog)
        plain, again = (self._trace(static, False, self._answers, LenientLog) for _ in range(2))
        if (count := _difference(general, plain)) is not None and _difference(plain, again) is None:
            if steps := general.recorder.steps[: count or 1]:
                raise located_error(steps[-1][1].location, _TELLS_SYMBOL)
            raise ScopeIRError(Diagnostic(_TELLS_SYMBOL, self._forward_line()))

    def _check_saved_placeholders(self, session: TraceSession) -> None:
        """A gradient's formula may compute with a placeholder in C++. Then no two traces are the same."""
        if not session.recorder.has_autograd or not (numbers := session.recorder.sizes.arrived.values()):
            return
        if not compare_traces(
            session, self._trace(session.call, False, self._answers, None), {}, Facts(), {}
        ):
            needed = " or ".join(dict.fromkeys(map(str, numbers)))
            message = (
                f"a gradient of torch needs {needed} as a plain number; leave that size out of dynamic_shapes"
            )
            raise ScopeIRError(Diagnostic(message, self._forward_line()))


def _difference(general: TraceSession, plain: TraceSession) -> int | None:
    """Other calls that give the same ops make no difference."""
    assert general.log is not None and plain.log is not None
    if (count := general.log.first_difference(plain.log)) is None:
        return None
    return None if compare_traces(general, plain, general.call.examples, Facts(), {}) else count
