"""Two tools that keep compiles fast without leaking: a bounded cache and a pause of the garbage collector."""

import gc
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

Key = TypeVar("Key")
Value = TypeVar("Value")


class Memo(dict[Key, Value]):
    """`memo[key]` is `compute(key)`, computed once. It starts over when full, so it cannot leak."""

    def __init__(self, compute: Callable[[Key], Value], capacity: int = 20_000) -> None:
        super().__init__()
        self._compute = compute
        self._capacity = capacity

    def __missing__(self, key: Key) -> Value:
        value = self._compute(key)
        if len(self) >= self._capacity:
            self.clear()
        self[key] = value
        return value


_pause_lock = threading.Lock()
_pause_depth = 0
_was_collecting = False


@contextmanager
def collector_paused() -> Iterator[None]:
    """Building ops is 2-3x faster without collections. The last thread to leave restores the setting."""
    global _pause_depth, _was_collecting
    with _pause_lock:
        if _pause_depth == 0:
            _was_collecting = gc.isenabled()
            gc.disable()
        _pause_depth += 1
    try:
        yield
    finally:
        with _pause_lock:
            _pause_depth -= 1
            if _pause_depth == 0 and _was_collecting:
                gc.enable()
