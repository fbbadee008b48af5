"""The clock. A model may time itself, so it gets true times; in the calls that check it, years pass between them."""

from __future__ import annotations

import datetime
import os
import random
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

from ..sources import is_project_file, user_caller
from .patches import Patches

_CLOCKS = [
    getattr(time, name + unit)
    for name in ("time", "perf_counter", "monotonic", "process_time")
    for unit in ("", "_ns")
]
_LEAP_SECONDS = 40_000_001


class ClockReads:
    def __init__(self) -> None:
        self.count = 0
        self.does_leap = False


class _ThisThread(threading.local):
    reads: ClockReads | None = None


_THIS_THREAD = _ThisThread()


def is_clock(value: Any) -> bool:
    return id(value) in _CALENDARS or (type(value) is type(time.sleep) and value in _CLOCKS)


def watched_clock(clock: Any) -> Any:
    """What takes its place in a variable of the model's."""
    return _CALENDARS.get(id(clock)) or WatchedClock(clock)


class WatchedClock:
    """Takes a clock's place. Only the reads of the user's own code count."""

    def __init__(self, clock: Any) -> None:
        self._clock, self.__name__ = clock, getattr(clock, "__name__", "")

    def __call__(self) -> Any:
        return self._clock() + _seconds_ahead() * (10**9 if self.__name__.endswith("_ns") else 1)


def _seconds_ahead() -> int:
    """Counts a read by the caller of the function that asks."""
    reads = _THIS_THREAD.reads
    if reads is None or not is_project_file(sys._getframe(2).f_code.co_filename):
        return 0
    reads.count += 1
    return _LEAP_SECONDS * reads.count + reads.count**2 // 3 if reads.does_leap else 0


class _Calendar:
    """Takes the place of the class `date` or `datetime`, whose methods cannot be patched."""

    def __init__(self, kind: type) -> None:
        self._kind = kind

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._kind(*args, **kwargs)

    def __instancecheck__(self, value: Any) -> bool:
        return isinstance(value, self._kind)

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._kind, name)
        if name not in ("now", "utcnow", "today"):
            return found
        # A thousand reads must not leap past the year 9999.
        return lambda *args, **kwargs: (
            found(*args, **kwargs) + datetime.timedelta(seconds=_seconds_ahead() % 10**11)
        )


_CLASSES = {kind.__name__: _Calendar(kind) for kind in (datetime.date, datetime.datetime)}
_CALENDARS: dict[int, Any] = {id(getattr(datetime, name)): watched for name, watched in _CLASSES.items()}
_CALENDARS[id(datetime)] = SimpleNamespace(**vars(datetime) | _CLASSES)


def _urandom(count: int) -> bytes:
    """`uuid` and `secrets` call it. Its bytes differ from call to call by themselves."""
    reads, caller = _THIS_THREAD.reads, user_caller()
    if reads is not None and caller is not None and is_project_file(caller.f_code.co_filename):
        reads.count += 1
    return _URANDOM(count)


_URANDOM = os.urandom
_PATCHES = Patches(
    lambda: [
        *((time, clock.__name__, WatchedClock(getattr(time, clock.__name__))) for clock in _CLOCKS),
        (os, "urandom", _urandom),
        (random, "_urandom", _urandom),
    ]
)


@contextmanager
def clock_watched(reads: ClockReads) -> Iterator[None]:
    outer, _THIS_THREAD.reads = _THIS_THREAD.reads, reads
    try:
        with _PATCHES:
            yield
    finally:
        _THIS_THREAD.reads = outer
