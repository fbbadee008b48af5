"""The clock. A model may time itself, so it gets true times; in the calls that check it, years pass between them."""

from __future__ import annotations

import datetime
import os
import random
import sys
import time
import traceback
from types import SimpleNamespace
from typing import Any

from ..sources import is_project_file, user_path
from .patches import Patches
from .unknown import RUN

_CLOCKS = [
    getattr(time, name + unit)
    for name in ("time", "perf_counter", "monotonic", "process_time")
    for unit in ("", "_ns")
]
_LEAP_SECONDS = 40_000_001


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
    if not RUN.is_active or not is_project_file(sys._getframe(2).f_code.co_filename):
        return 0
    count = RUN.clock_reads = RUN.clock_reads + 1
    return _LEAP_SECONDS * count + count**2 // 3 if RUN.does_clock_leap else 0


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
    if RUN.is_active and _is_asked_by_project():
        RUN.clock_reads += 1
    return _URANDOM(count)


def _is_asked_by_project() -> bool:
    """Not by a library, nor by a module of torch's or Python's that is being imported for the first time."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        file = frame.f_code.co_filename
        if user_path(file) is not None or file.startswith("<frozen importlib"):
            return is_project_file(file)
    return False


_URANDOM = os.urandom
CLOCK_WATCHED = Patches(
    lambda: [
        *((time, clock.__name__, WatchedClock(getattr(time, clock.__name__))) for clock in _CLOCKS),
        (os, "urandom", _urandom),
        (random, "_urandom", _urandom),
    ]
)
