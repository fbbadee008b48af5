"""The process-wide settings of torch that a trace needs. The last trace to end puts them back."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.distributions import Distribution
from torch.nn.modules import transformer

from .recorder import Recorder
from .refusal import higher_order, reads_values
from .stand_ins import THIS_THREAD, stand_in_slot
from .torch_private import (
    CAUSAL_MASK_TEST,
    COMPILER_FLAGS,
    SEEDING_FUNCTION,
    VALIDATION_SWITCH,
    as_parameter,
    calls_tolist,
    is_compiling_higher_order_op,
    is_script_object_method,
    without_python_source,
)

_RESEEDS = "forward sets the random state, which a program cannot do; seed before calling the model instead"
_SCRIPT_CLASSES = (torch.ScriptMethod, torch.jit.ScriptFunction)
_CUDA_SEEDERS = ("manual_seed", "manual_seed_all", "seed", "seed_all", "set_rng_state")


def _unless_tracing(function: Callable[..., Any]) -> Callable[..., Any]:
    def guarded(*args: Any, **kwargs: Any) -> Any:
        if THIS_THREAD.recorder is not None:
            THIS_THREAD.recorder.refuse(_RESEEDS, is_final=True)
        GATE.seedings += 1
        return function(*args, **kwargs)

    return guarded


class _GuardedGenerator:
    """Takes the default generator's place in `torch.random`."""

    def __getattr__(self, name: str) -> Any:
        found = getattr(torch.default_generator, name)
        return _unless_tracing(found) if name in ("manual_seed", "seed", "set_state") else found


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


def _guarded_mask_test(test: Callable[..., bool]) -> Callable[..., bool]:
    """The answer only lets attention skip the mask, so no is right for any mask."""

    def guarded(mask: Any, is_causal: bool | None = None, size: int | None = None) -> bool:
        return test(mask, is_causal, size) if THIS_THREAD.recorder is None else is_causal is True

    return guarded


def _guarded_parameter(new: Callable[..., Any]) -> Any:
    """torch makes a Parameter with the dispatch modes off, which a stand-in does not survive."""

    def guarded(cls: type, data: Any = None, *args: Any, **kwargs: Any) -> Any:
        return new(cls, data, *args, **kwargs) if stand_in_slot(data) is None else as_parameter(data.detach())

    return staticmethod(guarded)


class _OffWhileTracing:
    """A class attribute, for checks that only raise on values that are out of range."""

    def __init__(self, value: bool) -> None:
        self._value = value

    def __get__(self, instance: Any, owner: type) -> bool:
        return self._value and THIS_THREAD.recorder is None


def _replacements() -> list[tuple[Any, str, Any]]:
    return [
        # Libraries such as transformers branch on data unless they see these.
        *((torch.compiler, flag, True) for flag in COMPILER_FLAGS),
        (torch.random, SEEDING_FUNCTION, _unless_tracing(getattr(torch.random, SEEDING_FUNCTION))),
        (torch.random, "default_generator", _GuardedGenerator()),
        *((torch.cuda, name, _unless_tracing(getattr(torch.cuda, name))) for name in _CUDA_SEEDERS),
        *((cls, "__call__", _guarded_script_call(cls.__call__)) for cls in _SCRIPT_CLASSES),
        (transformer, CAUSAL_MASK_TEST, _guarded_mask_test(getattr(transformer, CAUSAL_MASK_TEST))),
        (Distribution, VALIDATION_SWITCH, _OffWhileTracing(getattr(Distribution, VALIDATION_SWITCH))),
        (torch.nn.Parameter, "__new__", _guarded_parameter(torch.nn.Parameter.__new__)),
        (torch, "compile", _guarded_compile(torch.compile)),
    ]


class _Gate:
    """Any number of threads may trace at once, but torch.export saves and restores the same flags."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._tracers: list[int] = []
        self._exporters: list[int] = []
        self._saved: list[tuple[Any, str, Any]] = []
        self.seedings = 0
        """Counts the calls that set a random state in threads that are not tracing."""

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


@contextmanager
def seed_watched(recorder: Recorder) -> Iterator[None]:
    """`torch.default_generator.manual_seed` passes no guard, and shows only afterwards."""
    generator = torch.default_generator
    seedings, state, seed = GATE.seedings, generator.get_state(), generator.initial_seed()
    try:
        yield
    finally:
        if is_reseeded := generator.initial_seed() != seed and GATE.seedings == seedings:
            generator.set_state(state)
    if is_reseeded:
        recorder.refuse(_RESEEDS, is_final=True)
