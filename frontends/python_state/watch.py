"""Runs a model so that its Python state is as before, and refuses it if a change could reach a later result.

A call that changes nothing needs no more. Otherwise the model is captured once more, called several times in a
row: first as it is, and then with an `Unknown` in each place that keeps changing. All calls must compute the same.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from ...core.document import Document
from ...core.errors import Diagnostic, Position, ScopeIRError
from ...dialects.model.declarations import GetOp
from .draws import HiddenStream, draws_hidden
from .plain_objects import TABLES
from .repeated_calls import calls_agree
from .snapshot import Place, Snapshot
from .unknown import FREEZE_ADVICE, Unknown, refusals_raised, refuse_unknown

_MAX_CALLS = 12


def changes_state(names: Iterable[str]) -> str:
    shown = (
        ", ".join([repr(re.sub(r"\b_buffers\.", "", name)) for name in names if name][:5]) or "Python state"
    )
    return (
        f"forward changes {shown}, and a later call depends on that; a program cannot follow Python state, "
        "so keep it in a buffer of fixed shape, or pass it in and return it"
    )


class PythonState:
    """Put each call of the model inside `restored()`. Afterwards, if `changed`, use `check_later_calls`."""

    def __init__(
        self, modules: Sequence[tuple[str, Any]], tensor_class: type, freeze_first_call: bool
    ) -> None:
        self._snapshot = lambda: Snapshot(modules, tensor_class)
        self._is_frozen = freeze_first_call
        self.changed: dict[str, None] = {}
        self._sizes: set[str] = set()
        """The places in which the model keeps a dynamic size."""
        self.change_outside: Callable[[], None] | None = None
        """Repeats what the first call did to closures, globals and classes."""

    def note_change(self, name: str) -> None:
        if not self._is_frozen:
            self.changed[name] = None

    @contextmanager
    def restored(self) -> Iterator[None]:
        snapshot = self._snapshot()
        streams = (
            []
            if self._is_frozen
            else [(*place[1:], place.container[place.key]) for place in snapshot.streams]
        )
        try:
            with refusals_raised(), draws_hidden(not self._is_frozen):
                for container, key, stream in streams:
                    container[key] = HiddenStream(stream)
                try:
                    yield
                finally:
                    for container, key, stream in streams:
                        container[key] = stream
            for place in snapshot.changes():
                self.note_change(place.name)
                if any(type(item).__name__ == "SymInt" for item in _items(_value_at(place))):
                    self._sizes.add(place.name)
        finally:
            change_outside = snapshot.restore()
            self.change_outside = self.change_outside or change_outside

    def call_repeatedly(self, call: Callable[[], Any]) -> list[Any]:
        """Inside `restored()`. Each `call` makes a tensor of the shape CALL_MARK, and then copies its inputs."""
        snapshot = self._snapshot()
        outputs = [call()]
        kept = [(place, _value_at(place)) for place in snapshot.changes() if place.name in self._sizes]
        for step in (1, -1) if kept else ():  # As if the call before had been at other sizes.
            for (_, container, key), value in kept:
                others = [item + step if type(item) is int else item for item in _items(value)]
                container[key] = type(value)(others) if _items(value) is value else others[0]
            outputs.append(call())
        hidden: dict[Hashable, Place] = {}
        for _ in range(_MAX_CALLS):
            for _, container, key in self._snapshot().streams:
                container[key] = HiddenStream(container[key])
            snapshot = self._snapshot()
            outputs.append(call())
            changes = [place for place in snapshot.changes() if place.container is not None]
            found = {
                (place.name, place.key): place for place in changes if (place.name, place.key) not in hidden
            }
            if not found:
                return outputs
            # Code tests None and booleans with `is`, which no placeholder can see.
            hidden |= {
                key: place for key, place in found.items() if not isinstance(_value_at(place), bool | None)
            }
            for name, container, key in hidden.values():
                container[key] = Unknown(changes_state([name]))
        refuse_unknown(Unknown(changes_state(self.changed)))
        return outputs

    def check_later_calls(
        self,
        capture: Callable[[], Document],
        state_key: Callable[[Document, GetOp], Hashable],
        at: Position | None,
    ) -> None:
        """`capture` records `call_repeatedly`, and returns what that does."""
        fault = Diagnostic(changes_state(self.changed), at, (FREEZE_ADVICE,))
        change_outside, self.change_outside = self.change_outside, lambda: None
        try:
            document = capture()
        except ScopeIRError as error:
            cause = error.diagnostics[0]
            if FREEZE_ADVICE in cause.notes:
                raise
            notes = (f"a later call fails: {cause.message}", FREEZE_ADVICE)
            raise ScopeIRError(Diagnostic(fault.message, cause.position or at, notes)) from error
        if not calls_agree(document, lambda op: state_key(document, op)):
            raise ScopeIRError(fault)
        self.change_outside = change_outside


def _value_at(place: Place) -> Any:
    _, container, key = place
    return container.get(key) if isinstance(container, TABLES) else container and container[key]


def _items(value: Any) -> Sequence[Any]:
    return value if type(value) in (tuple, list) or type(value).__name__ == "Size" else [value]
