"""Random numbers that no op draws: Python's and numpy's. A program would hold one draw for ever."""

from __future__ import annotations

import random
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy.random

from ..sources import position_of, user_path
from .clock import is_clock, watched_clock
from .patches import Patches, wrapped
from .unknown import RUN, Unknown, refuse_unknown

_DRAWS = (
    "forward depends on Python's or numpy's random numbers, and a program would repeat one draw; "
    "use torch's instead, such as torch.rand"
)
_ADVANCES = (
    "forward advances an iterator that outlives it, which a program cannot do; pass the item as an input"
)
_NOT_THE_MODEL = ("importlib.", "scopeir.runtime.inference")
_GENERATORS = (random.Random, numpy.random.Generator, numpy.random.RandomState)


_foreign_draws = 0


def _generator_of(value: Any) -> Any:
    owner = getattr(value, "__self__", value) if "method" in type(value).__name__ else value
    return owner if isinstance(owner, _GENERATORS) else None


def is_stream(value: Any) -> bool:
    """A random generator, one of its methods, a clock or an iterator; or a tuple that holds one."""
    kind = type(value)
    if kind is tuple:
        return any(map(is_stream, value))
    is_iterator = kind.__module__ in ("builtins", "itertools") and hasattr(kind, "__next__")
    return is_iterator or is_clock(value) or _generator_of(value) is not None


def hidden(stream: Any) -> Any:
    if type(stream) is tuple:
        return tuple(hidden(item) if is_stream(item) else item for item in stream)
    return watched_clock(stream) if is_clock(stream) else HiddenStream(stream)


class HiddenStream:
    """Takes a stream's place. It gives the model that is being captured unknown values, and others the true ones."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._stream, name)
        return hidden(found) if is_stream(found) else found

    def __iter__(self) -> HiddenStream:
        return self

    def __next__(self) -> Any:
        if RUN.hides_draws:
            refuse_unknown(Unknown(_ADVANCES))
        return next(self._stream)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        global _foreign_draws
        name, generator = self._stream.__name__, _generator_of(self._stream) or numpy.random
        if not _is_models_call():
            _foreign_draws += 1
        elif name in ("seed", "setstate", "set_state") and any(
            a is not None for a in (*args, *kwargs.values())
        ):
            RUN.seeded |= {_family(generator)}
        elif _family(generator) not in RUN.seeded and not name.startswith(("getstate", "get_state")):
            unknown = Unknown(_DRAWS, position_of(sys._getframe(1)))
            if name in ("shuffle", "seed") or "out" in kwargs:
                refuse_unknown(unknown)
            return unknown._derived()
        return self._stream(*args, **kwargs)


def _family(generator: Any) -> Any:
    """`numpy.random.seed` is a function, where the module's draws are methods of one generator."""
    return numpy.random if generator is _NUMPY_GENERATOR else generator


def _is_models_call() -> bool:
    """Not that of a module that is being imported, nor of a library that torch or scopeir has called."""
    frame = sys._getframe(2)
    path = user_path(frame.f_code.co_filename)
    if not RUN.hides_draws or path is None or path.startswith("sympy/"):
        return False
    modules = (outer.f_globals.get("__name__", "") for outer, _ in traceback.walk_stack(frame))
    nearest = next((name for name in modules if name.startswith((*_NOT_THE_MODEL, "scopeir.frontends."))), "")
    return not nearest.startswith(_NOT_THE_MODEL)


def _refuse_entropy(function: Any, first: Any, /, *args: Any, **kwargs: Any) -> Any:
    """For what a new generator calls, which without a seed after `first` gets one from the system."""
    if all(seed is None for seed in (*args, *kwargs.values())):
        refuse_unknown(Unknown(_DRAWS))
    return function(first, *args, **kwargs)


class _StandsForBase(type):
    def __instancecheck__(cls, value: Any) -> bool:
        return type.__instancecheck__(cls.__mro__[1] if cls is _RandomState else cls, value)


class _RandomState(numpy.random.RandomState, metaclass=_StandsForBase):
    """numpy's asks the system for entropy even if it has a seed, and its `__init__` cannot be replaced."""

    def __init__(self, seed: Any = None) -> None:
        if seed is None and _is_models_call():
            refuse_unknown(Unknown(_DRAWS))
        super().__init__(seed)


_NUMPY_GENERATOR = _generator_of(numpy.random.rand)
_MODULE_FUNCTIONS = [
    (module, name)
    for module in (random, numpy.random)
    for name, value in vars(module).items()
    if not name.startswith("_") and (is_stream(value) or name == "seed")
]
_PATCHES = Patches(
    lambda: [
        *((module, name, HiddenStream(getattr(module, name))) for module, name in _MODULE_FUNCTIONS),
        (numpy.random, "RandomState", _RandomState),
        wrapped(random.Random, "__init__", _refuse_entropy, _is_models_call),
        wrapped(numpy.random.bit_generator, "randbits", _refuse_entropy, _is_models_call),
    ]
)


def _global_state() -> tuple[Any, Any]:
    return random.getstate(), numpy.random.get_state(legacy=False)


def _comparable(python: Any, of_numpy: Any) -> Any:
    return python, [
        part.tobytes() if hasattr(part, "tobytes") else part for part in of_numpy["state"].values()
    ]


@contextmanager
def draws_hidden() -> Iterator[None]:
    """The global generators give this thread unknown values, if the run hides draws. Their state is put back."""
    before, foreign_draws, module_count = _global_state(), _foreign_draws, len(sys.modules)
    try:
        with _PATCHES:
            yield
    finally:
        is_other_threads = RUN.hides_draws and foreign_draws != _foreign_draws
        if has_drawn := not is_other_threads and _comparable(*_global_state()) != _comparable(*before):
            random.setstate(before[0])
            numpy.random.set_state(before[1])
    is_explained = RUN.seeded or len(sys.modules) != module_count  # A module may draw at import.
    if RUN.hides_draws and has_drawn and not is_explained:  # A library had imported the function by name.
        refuse_unknown(Unknown(_DRAWS))
