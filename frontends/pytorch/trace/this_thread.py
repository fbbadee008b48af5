"""The trace that is running in this thread, for the parts of torch that a trace replaces in all threads."""

import threading
from typing import Any


class _ThisThread(threading.local):
    recorder: Any = None


THIS_THREAD = _ThisThread()


def is_tracing() -> bool:
    return THIS_THREAD.recorder is not None
