"""The process-wide settings of torch that a trace needs. The last trace to end puts them back."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import torch

from ....rewriting.recording import stand_in_slot
from ...python_state.patches import Patches, Replacement, wrapped
from . import autograd_rules
from .layer_calls import logged_call
from .refusal import higher_order, reads_values
from .this_thread import THIS_THREAD, is_tracing
from .torch_private import (
    COMPILER_FLAGS,
    as_parameter,
    calls_tolist,
    is_compiling_higher_order_op,
    is_script_object_method,
    without_python_source,
)


def _call_script(call: Callable[..., Any], script: Any, /, *args: Any, **kwargs: Any) -> Any:
    script = without_python_source(script)
    if (recorder := THIS_THREAD.recorder) is not None:
        if isinstance(script, torch.ScriptMethod) and is_script_object_method(script):
            recorder.refuse(
                f"'{script.name}' is a method of a script object, whose state a trace cannot follow"
            )
        if calls_tolist(script):
            recorder.refuse(reads_values(f".tolist() in the TorchScript of '{script.name}'"))
    return call(script, *args, **kwargs)


def _compile(compile_: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """torch.cond and its like compile their bodies. Under a trace, dynamo would give up on them for good."""
    if is_compiling_higher_order_op():
        THIS_THREAD.recorder.refuse(higher_order("this call"))
    return compile_(*args, **kwargs)


def _new_parameter(new: Callable[..., Any], cls: type, data: Any = None, *args: Any, **kwargs: Any) -> Any:
    """torch makes a Parameter with the dispatch modes off, which a stand-in does not survive."""
    return new(cls, data, *args, **kwargs) if stand_in_slot(data) is None else as_parameter(data.detach())


def _replacements() -> Iterator[Replacement]:
    for flag in COMPILER_FLAGS:  # Libraries such as transformers branch on data unless they see these.
        yield torch.compiler, flag, True
    for cls in (torch.ScriptMethod, torch.jit.ScriptFunction):
        yield wrapped(cls, "__call__", _call_script, lambda: True)  # All threads see the flags.
    yield wrapped(torch.nn.Parameter, "__new__", _new_parameter, is_tracing)
    yield wrapped(torch, "compile", _compile, is_tracing)
    yield torch.nn.Module, "__call__", logged_call
    yield from autograd_rules.replacements()


class _Gate:
    """Any number of threads may trace at once, but torch.export saves and restores the same flags."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._inside: list[tuple[int, bool]] = []
        """Each thread, and whether it exports."""
        self._patches = Patches(_replacements)

    @contextmanager
    def tracing(self) -> Iterator[None]:
        with self._entered(exports=False), self._patches:
            yield

    def exporting(self) -> AbstractContextManager[None]:
        return self._entered(exports=True)

    @contextmanager
    def _entered(self, exports: bool) -> Iterator[None]:
        thread = threading.get_ident()
        with self._changed:
            self._changed.wait_for(
                lambda: (
                    not any(other != thread and (exports or its_export) for other, its_export in self._inside)
                )
            )
            self._inside.append((thread, exports))
        try:
            yield
        finally:
            with self._changed:
                self._inside.remove((thread, exports))
                self._changed.notify_all()


GATE = _Gate()
