"""The errors that scopeir raises on purpose, and how they print."""

from __future__ import annotations

import threading
import warnings
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from types import SimpleNamespace
from typing import Any

_EXCERPT_WIDTH = 200


@dataclass(eq=False)
class SourceText:
    """A text that was read, kept so that errors can quote it."""

    name: str
    content: str
    first_line: int = 1

    @cached_property
    def _line_starts(self) -> list[int]:
        return [0, *accumulate(len(line) + 1 for line in self.content.split("\n"))]

    def position(self, offset: int) -> Position:
        offset = min(offset, len(self.content))
        index = bisect_right(self._line_starts, offset) - 1
        start, end = self._line_starts[index : index + 2]
        first, last = max(start, offset - _EXCERPT_WIDTH), min(end - 1, offset + 1 + _EXCERPT_WIDTH)
        line, column = index + self.first_line, offset - start + 1
        return Position(self.name, line, column, self.content[first:last], first - start)


@dataclass(frozen=True)
class Position:
    """A place in a file. Line and column count from 1; 0 means unknown."""

    file: str
    line: int = 0
    column: int = 0
    line_text: str | None = None
    omitted: int = 0
    """How many characters of a very long line come before `line_text`."""

    def __str__(self) -> str:
        return ":".join(str(part) for part in (self.file, self.line, self.column) if part)

    def excerpt(self) -> list[str]:
        """The line and a caret under the column."""
        if self.line_text is None:
            return []
        shown = self.line_text.replace("\t", " ").rstrip("\r")
        return [printable(shown), " " * (self.column - 1 - self.omitted) + "^"]


@dataclass(frozen=True)
class Diagnostic:
    """One fault: what is wrong, where, and notes on the context or the way out."""

    message: str
    position: Position | None = None
    notes: tuple[str, ...] = ()

    def __str__(self) -> str:
        lines = [self.message]
        if self.position is not None:
            lines = [f"{self.position}: error: {self.message}", *self.position.excerpt()]
        return printable("\n".join([*lines, *(f"note: {note}" for note in self.notes)]))


class ScopeIRError(Exception):
    """Base of every error that scopeir raises on purpose."""

    def __init__(self, fault: str | Diagnostic | Sequence[Diagnostic]) -> None:
        if isinstance(fault, str):
            fault = Diagnostic(fault)
        self.diagnostics: tuple[Diagnostic, ...] = (fault,) if isinstance(fault, Diagnostic) else tuple(fault)
        super().__init__(self.diagnostics)

    def __str__(self) -> str:
        return "\n".join(map(str, self.diagnostics))


class ScopeIRWarning(UserWarning):
    """Something that the user should know, although the result is right."""


def warn(message: str) -> None:
    warnings.warn(printable(message), ScopeIRWarning, stacklevel=3)


@contextmanager
def warnings_ignored() -> Iterator[None]:
    """In this thread only. Two threads in `warnings.catch_warnings` can leave all warnings off for ever."""
    threads = {threading.get_ident()}
    any_message_here = SimpleNamespace(match=lambda _: threading.get_ident() in threads)
    entry = ("ignore", any_message_here, Warning, None, 0)
    filters: Any = warnings.filters
    filters.insert(0, entry)
    try:
        yield
    finally:
        threads.clear()  # Another thread may have copied the list.
        with suppress(ValueError):
            filters.remove(entry)


def file_error(path: object, message: str, *notes: str) -> ScopeIRError:
    """An error about a file as a whole."""
    return ScopeIRError(Diagnostic(message, Position(str(path)), notes))


def did_you_mean(name: str, candidates: Iterable[str], cutoff: float = 0.6) -> str:
    """A clause such as "; did you mean 'x'?" to append to a message, or nothing."""
    from difflib import get_close_matches

    near = get_close_matches(name[:200], list(candidates), n=3, cutoff=cutoff)
    return f"; did you mean {' or '.join(map(repr, near))}?" if near else ""


def first_line(error: BaseException) -> str:
    """The gist of another library's error, for use inside one of our messages."""
    lines = str(error).strip().splitlines()
    return lines[0][:500] if lines else type(error).__name__


def last_line_in(error: BaseException, is_wanted: Callable[[dict[str, Any]], bool]) -> Position | None:
    """The last line that the error passed through in a module whose globals are wanted."""
    from traceback import walk_tb

    lines = [(frame, line) for frame, line in walk_tb(error.__traceback__) if is_wanted(frame.f_globals)]
    return Position(lines[-1][0].f_code.co_filename, lines[-1][1]) if lines else None


def printable(text: str) -> str:
    """Text from a file, without the control characters that would drive a terminal."""
    if text.replace("\n", "").isprintable():
        return text
    return "".join(char if char.isprintable() or char == "\n" else "\ufffd" for char in text)
