"""A placeholder for a Python value that differs from call to call. Deciding anything by it is refused."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

from ...core.errors import Diagnostic, Position, ScopeIRError
from ..sources import position_of, user_caller
from .logging_lines import only_logs

FREEZE_ADVICE = "to repeat the first call for ever, pass freeze_first_call=True (--freeze-first-call)"
_MUTATORS = {"append", "appendleft", "extend", "insert", "update", "clear", "discard"}


class _Run(threading.local):
    """The call of a model that this thread is making. These are the values outside one."""

    is_active = False
    refusal: Diagnostic | None = None
    suspect: Diagnostic | None = None
    """The last use of an unknown value, to blame if the model then fails."""
    is_appending = False
    """The arguments of a call such as `log.append` are being computed, and that log is unknown."""
    hides_draws = False
    seeded: frozenset[Any] = frozenset()
    """The generators that the call has seeded, and whose draws are therefore the same each time."""
    clock_reads = 0
    does_clock_leap = False
    had_grad = True
    """Whether torch's gradients were on around the capture."""


RUN = _Run()


def refuse(message: str, *notes: str) -> NoReturn:
    """At the user's line. It stands even if the model catches it."""
    RUN.refusal = RUN.refusal or Diagnostic(message, position_of(user_caller()), notes)
    raise ScopeIRError(RUN.refusal)


@contextmanager
def running(hides_draws: bool) -> Iterator[None]:
    """Around a call of the model, with the check of its outputs. Raises the first refusal."""
    outer = dict(vars(RUN))
    vars(RUN).clear()
    RUN.is_active, RUN.hides_draws = True, hides_draws
    try:
        yield
    except Exception as error:
        if fault := RUN.refusal or RUN.suspect:
            raise ScopeIRError(fault) from error
        raise
    else:
        if RUN.refusal is not None:
            raise ScopeIRError(RUN.refusal)
    finally:
        vars(RUN).clear()
        vars(RUN).update(outer)


class Unknown:
    """Whatever is computed from it is unknown too, so it can be counted up, appended to, stored and logged."""

    __slots__ = ("_message", "_position")
    __array_ufunc__ = None

    def __init__(self, message: str, position: Position | None = None) -> None:
        object.__setattr__(self, "_message", message)
        object.__setattr__(self, "_position", position)

    def _fault(self) -> Diagnostic:
        return Diagnostic(self._message, self._position or position_of(user_caller()), (FREEZE_ADVICE,))

    def _derived(self, *args: Any, **kwargs: Any) -> Unknown:
        RUN.suspect = self._fault()
        return Unknown(self._message, RUN.suspect.position)

    def _read(self, harmless: Any = None) -> Any:
        frame = user_caller()
        if harmless is not None and (RUN.is_appending or (frame and only_logs(frame, type(harmless) is str))):
            return harmless
        RUN.refusal = RUN.refusal or self._fault()
        raise ScopeIRError(RUN.refusal)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        if name not in _MUTATORS:
            return self._derived()
        RUN.is_appending = True
        return lambda *args, **kwargs: setattr(RUN, "is_appending", False)

    def __repr__(self) -> str:
        return self._read("?")

    def __format__(self, spec: str) -> str:
        return repr(self)

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Unknown:
        unknown = next(unknowns_in([args, kwargs]))
        name = getattr(function, "__name__", "")
        is_write = name.endswith("_") and (not name.endswith("__") or name.startswith(("__i", "__set")))
        return unknown._read() if is_write or "out" in (kwargs or ()) else unknown._derived()


for _name in ("add", "sub", "mul", "matmul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor"):
    setattr(Unknown, f"__{_name}__", Unknown._derived)
    setattr(Unknown, f"__r{_name}__", Unknown._derived)
for _name in "lt le gt ge eq ne neg abs round call getitem setitem delitem setattr next".split():  # noqa: SIM905
    setattr(Unknown, f"__{_name}__", Unknown._derived)
for _name, _value in {"bool": False, "len": 0, "index": 0, "float": 0.0, "hash": 0, "iter": iter(())}.items():
    setattr(Unknown, f"__{_name}__", lambda self, _value=_value: self._read(_value))


def unknowns_in(value: Any) -> Iterator[Unknown]:
    if type(value) is Unknown:
        yield value
    elif isinstance(value, slice):
        yield from unknowns_in([value.start, value.stop, value.step])
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from unknowns_in(item)


def refuse_unknown(value: Any) -> None:
    """If there is one in `value`."""
    for unknown in unknowns_in(value):
        unknown._read()
