"""Process-wide changes that a capture needs, made so that no thread and no Ctrl-C can leave them behind."""

from __future__ import annotations

import functools
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

Replacement = tuple[Any, str, Any]
"""An object, the name of one of its attributes, and another value for that."""


def wrapped(owner: Any, name: str, wrapper: Callable[..., Any], when: Callable[[], Any]) -> Replacement:
    """Where `when()` holds, a call goes to `wrapper`, which gets the true function before the arguments."""

    @functools.wraps(function := getattr(owner, name))
    def either(*args: Any, **kwargs: Any) -> Any:
        return wrapper(function, *args, **kwargs) if when() else function(*args, **kwargs)

    return owner, name, either


class Patches:
    """A context in which attributes are replaced. The last thread to leave puts them back."""

    def __init__(self, replacements: Callable[[], Iterable[Replacement]]) -> None:
        self._replacements = replacements
        self._lock = threading.Lock()
        self._users = 0
        self._saved: list[Replacement] = []

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._install()
            self._users += 1

    def __exit__(self, *exception: Any) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._remove()

    @contextmanager
    def lifted(self) -> Iterator[None]:
        """For a moment, all threads see the true attributes."""
        with self._lock:
            self._remove()
        try:
            yield
        finally:
            with self._lock:
                if self._users and not self._saved:
                    self._install()

    def _install(self) -> None:
        for owner, name, value in list(self._replacements()):
            self._saved.append((owner, name, vars(owner).get(name)))
            setattr(owner, name, value)

    def _remove(self) -> None:
        while self._saved:
            owner, name, value = self._saved.pop()
            if value is None:  # It was inherited.
                delattr(owner, name)
            else:
                setattr(owner, name, value)


_pending: list[Callable[[], Any]] = []


@contextmanager
def interrupts_deferred() -> Iterator[None]:
    """Ctrl-C waits for `allow_interrupt` or the end, unless it is pressed again."""
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return

    def defer(number: int, frame: Any) -> None:
        allow_interrupt()
        _pending.append(lambda: handler(number, frame))

    try:
        signal.signal(signal.SIGINT, defer)
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        allow_interrupt()


def allow_interrupt() -> None:
    if _pending and threading.current_thread() is threading.main_thread():
        _pending.pop()()
