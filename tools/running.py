"""What both commands do around their work: messages instead of tracebacks, and quiet ends."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING

from ..core.errors import ScopeIRError, ScopeIRWarning, first_line, printable
from ..core.files import files_protected, os_error

if TYPE_CHECKING:
    from ..text.short import ShortView

DEBUG_VARIABLE = "SCOPEIR_TRACEBACK"


def report(tool: str, error: ScopeIRError) -> None:
    for fault in error.diagnostics:
        print(printable(str(fault) if fault.position else f"{tool}: error: {fault}"), file=sys.stderr)


def write_output(text: str, to_stderr: bool = False) -> None:
    """To standard output or error, as UTF-8 whatever the locale. A terminal gets no control characters."""
    stream = sys.stderr if to_stderr else sys.stdout
    text = printable(text.expandtabs()) if stream.isatty() else text
    if not hasattr(stream, "buffer"):
        stream.write(text)
        return
    try:
        stream.flush()
        stream.buffer.write(text.encode("utf-8", "backslashreplace"))
        stream.buffer.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())  # Python flushes once more at exit.
        raise error if isinstance(error, BrokenPipeError) else os_error("write", stream.name, error) from None


def write_view(view: ShortView, to_stderr: bool = False) -> None:
    """In colour on a terminal. A view holds no control characters of its own."""
    stream = sys.stderr if to_stderr else sys.stdout
    if stream.isatty():
        print(view.for_stream(stream), file=stream)
    else:
        write_output(f"{view}\n", to_stderr)


def run_command(tool: str, work: Callable[[], int]) -> int:
    """The exit status: 0 on success, 1 on bad input or a finding, 2 on bad usage."""
    try:
        with warnings.catch_warnings(), files_protected():
            warnings.simplefilter("default", ScopeIRWarning)
            warnings.showwarning = lambda message, *_, **__: print(
                printable(f"{tool}: warning: {message}"), file=sys.stderr
            )
            status = work()
        sys.stdout.flush()
        return status
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes once more at exit.
        return 0
    except KeyboardInterrupt:
        return 130
    except Exception as error:
        if os.environ.get(DEBUG_VARIABLE):
            raise
        if not isinstance(error, ScopeIRError):
            error = ScopeIRError(
                f"{type(error).__name__}: {first_line(error)} (set {DEBUG_VARIABLE}=1 to see where)"
            )
        report(tool, error)
        return 1
