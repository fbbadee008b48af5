"""Random numbers that no op draws: Python's and numpy's. A program would hold one draw for ever."""

from __future__ import annotations

import random
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

import numpy.random

from ....core.errors import Position
from ..sources import user_path


class PythonRandomState:
    """The state of the global generators when this was made."""

    def __init__(self) -> None:
        self._python = random.getstate()
        self._numpy = numpy.random.get_state(legacy=False)

    def has_changed(self) -> bool:
        now = numpy.random.get_state(legacy=False)
        return random.getstate() != self._python or _comparable(now) != _comparable(self._numpy)

    def restore(self) -> None:
        random.setstate(self._python)
        numpy.random.set_state(self._numpy)


def _comparable(state: Any) -> Any:
    if isinstance(state, dict):
        return [_comparable(value) for value in state.values()]
    return state.tobytes() if hasattr(state, "tobytes") else state


def find_draw(run: Callable[[], Any]) -> Position | None:
    """The first line of the user's at which `run` draws. It steps through the lines, so it is slow."""
    state = PythonRandomState()
    last: list[Position | None] = [None]

    def step(frame: FrameType, event: str, argument: Any) -> Any:
        path = user_path(frame.f_code.co_filename)
        if path is None or path.startswith("numpy/") or sys.gettrace() is not step:
            return None
        if state.has_changed():
            sys.settrace(None)
        else:
            last[0] = Position(path, frame.f_lineno)
        return step

    outer = sys.gettrace()
    sys.settrace(step)
    try:
        run()
        return last[0] if state.has_changed() else None
    finally:
        sys.settrace(outer)
        state.restore()
