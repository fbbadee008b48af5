"""The process-wide settings of torch that a trace needs. The last trace to end puts them back."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from ....rewriting.recording import stand_in_slot
from ...python_state.patches import Patches
from . import autograd_rules
from .layer_calls import logged_call
from .refusal import higher_order, reads_values
from .this_thread import THIS_THREAD
from .torch_private import (
    COMPILER_FLAGS,
    as_parameter,
    calls_tolist,
    is_compiling_higher_order_op,
    is_script_object_method,
    without_python_source,
)

_SCRIPT_CLASSES = (torch.ScriptMethod, torch.jit.ScriptFunction)


def _guarded_script_call(call: Callable[..., Any]) -> Callable[..., Any]:
    def guarded(script: Any, *args: Any, **kwargs: Any) -> Any:
        recorder = THIS_THREAD.recorder
        script = without_python_source(script)
        if recorder is None:
            return call(script, *args, **kwargs)
        if isinstance(script, torch.ScriptMethod) and is_script_object_method(script):
            recorder.refuse(
                f"'{script.name}' is a method of a script object, whose state a trace cannot follow"
            )
        if calls_tolist(script):
            recorder.refuse(reads_values(f".tolist() in the TorchScript of '{script.name}'"))
        return call(script, *args, **kwargs)

    return guarded


def _guarded_compile(compile_: Callable[..., Any]) -> Callable[..., Any]:
    """torch.cond and its like compile their bodies. Under a trace, dynamo would give up on them for good."""

    @functools.wraps(compile_)
    def guarded(*args: Any, **kwargs: Any) -> Any:
        if THIS_THREAD.recorder is not None and is_compiling_higher_order_op():
            THIS_THREAD.recorder.refuse(higher_order("this call"))
        return compile_(*args, **kwargs)

    return guarded


def _guarded_parameter(new: Callable[..., Any]) -> Any:
    """torch makes a Parameter with the dispatch modes off, which a stand-in does not survive."""

    def guarded(cls: type, data: Any = None, *args: Any, **kwargs: Any) -> Any:
        return new(cls, data, *args, **kwargs) if stand_in_slot(data) is None else as_parameter(data.detach())

    return staticmethod(guarded)


def _replacements() -> list[tuple[Any, str, Any]]:
    return [
        # Libraries such as transformers branch on data unless they see these.
        *((torch.compiler, flag, True) for flag in COMPILER_FLAGS),
        *((cls, "__call__", _guarded_script_call(cls.__call__)) for cls in _SCRIPT_CLASSES),
        (torch.nn.Parameter, "__new__", _guarded_parameter(torch.nn.Parameter.__new__)),
        (torch.nn.Module, "__call__", logged_call),
        *autograd_rules.replacements(),
        (torch, "compile", _guarded_compile(torch.compile)),
    ]


class _Gate:
    """Any number of threads may trace at once, but torch.export saves and restores the same flags."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._tracers: list[int] = []
        self._exporters: list[int] = []
        self._patches = Patches(_replacements)

    @contextmanager
    def tracing(self) -> Iterator[None]:
        thread = threading.get_ident()
        with self._changed:
            self._changed.wait_for(lambda: set(self._exporters) <= {thread})
            self._tracers.append(thread)
        try:
            with self._patches:
                yield
        finally:
            with self._changed:
                self._tracers.remove(thread)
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
