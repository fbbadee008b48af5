"""The process-wide settings of torch that a trace needs. The last trace to end puts them back."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from .stand_ins import THIS_THREAD
from .torch_private import COMPILER_FLAGS, SEEDING_FUNCTION, is_script_object_method

_RESEEDS = "forward sets the random state, which a program cannot do; seed before calling the model instead"


def _unless_tracing(function: Callable[..., Any]) -> Callable[..., Any]:
    def guarded(*args: Any, **kwargs: Any) -> Any:
        if THIS_THREAD.recorder is not None:
            THIS_THREAD.recorder.refuse(_RESEEDS, is_final=True)
        return function(*args, **kwargs)

    return guarded


class _GuardedGenerator:
    """Takes the default generator's place in `torch.random`."""

    def __getattr__(self, name: str) -> Any:
        found = getattr(torch.default_generator, name)
        return _unless_tracing(found) if name in ("manual_seed", "seed", "set_state") else found


def _guarded_script_call(call: Callable[..., Any]) -> Callable[..., Any]:
    def guarded(method: Any, *args: Any, **kwargs: Any) -> Any:
        recorder = THIS_THREAD.recorder
        if recorder is not None and is_script_object_method(method):
            recorder.refuse(
                f"'{method.name}' is a method of a script object, whose state a trace cannot follow"
            )
        return call(method, *args, **kwargs)

    return guarded


def _replacements() -> list[tuple[Any, str, Any]]:
    return [
        # Libraries such as transformers branch on data unless they see these.
        *((torch.compiler, flag, True) for flag in COMPILER_FLAGS),
        (torch.random, SEEDING_FUNCTION, _unless_tracing(getattr(torch.random, SEEDING_FUNCTION))),
        (torch.random, "default_generator", _GuardedGenerator()),
        (torch.ScriptMethod, "__call__", _guarded_script_call(torch.ScriptMethod.__call__)),
    ]


class _Gate:
    """Any number of threads may trace at once, but torch.export saves and restores the same flags."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._tracers: list[int] = []
        self._exporters: list[int] = []
        self._saved: list[tuple[Any, str, Any]] = []

    @contextmanager
    def tracing(self) -> Iterator[None]:
        thread = threading.get_ident()
        with self._changed:
            self._changed.wait_for(lambda: set(self._exporters) <= {thread})
            if not self._tracers:
                for owner, name, value in _replacements():
                    self._saved.append((owner, name, vars(owner)[name]))
                    setattr(owner, name, value)
            self._tracers.append(thread)
        try:
            yield
        finally:
            with self._changed:
                self._tracers.remove(thread)
                while not self._tracers and self._saved:
                    setattr(*self._saved.pop())
                self._changed.notify_all()

    @contextmanager
    def exporting(self) -> Iterator[None]:
        thread = threading.get_ident()
        with self._changed:
            self._changed.wait_for(lambda: {*self._tracers, *self._exporters} <= {thread})
            self._exporters.append(thread)
        try:
            yield
        finally:
            with self._changed:
                self._exporters.remove(thread)
                self._changed.notify_all()


GATE = _Gate()
