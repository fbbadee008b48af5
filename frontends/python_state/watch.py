"""Runs a model so that its Python state is as before, and refuses it if a change could reach a later result.

A call that changes nothing needs no more. Otherwise the model is captured once more, called several times in a
row: first as it is, and then with an `Unknown` in each place that keeps changing. All calls must compute the same.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from .clock import CLOCK_WATCHED
from .draws import draws_hidden, hidden
from .plain_objects import TABLES
from .snapshot import Place, Snapshot
from .unknown import RUN, Unknown, refuse_unknown, running

_MAX_CALLS = 12
_CLOCK = "the clock"


def changes_state(names: Collection[str]) -> str:
    if list(names) == [_CLOCK]:
        return "forward depends on the clock or on os.urandom, which a program cannot read; pass the value as an input"
    shown = (
        ", ".join([repr(re.sub(r"\b_buffers\.", "", name)) for name in names if name][:5]) or "Python state"
    )
    return (
        f"forward changes {shown}, and a later call depends on that; a program cannot follow Python state, "
        "so keep it in a buffer of fixed shape, or pass it in and return it"
    )


class PythonState:
    """Put each call of the model inside `restored()`. Afterwards, if `changed`, compare later calls."""

    def __init__(
        self, modules: Sequence[tuple[str, Any]], tensor_class: type, freeze_first_call: bool
    ) -> None:
        self._snapshot = lambda: Snapshot(modules, tensor_class)
        self._is_frozen = freeze_first_call
        self.changed: dict[str, None] = {}
        self.change_outside: Callable[[], None] | None = None
        """Repeats what the first call did to closures, globals and classes."""

    def note_change(self, name: str) -> None:
        if not self._is_frozen:
            self.changed[name] = None

    @contextmanager
    def restored(self) -> Iterator[None]:
        snapshot, is_intact = self._snapshot(), False
        streams = [] if self._is_frozen else snapshot.streams
        try:
            with running(not self._is_frozen), draws_hidden(), CLOCK_WATCHED, _streams_hidden(streams):
                yield
                has_read_clock = RUN.clock_reads > 0
            is_intact = snapshot.is_intact()
            for place in () if is_intact else snapshot.changes():
                self.note_change(place.name)
            if has_read_clock:
                self.note_change(_CLOCK)
        finally:
            change_outside = (lambda: None) if is_intact else snapshot.restore()
            self.change_outside = self.change_outside or change_outside

    def call_repeatedly(self, call: Callable[[], Any]) -> list[Any]:
        """Inside `restored()`. What each `call` has returned, until no further place changes."""
        outputs = [call()]
        RUN.does_clock_leap = True
        unknown: dict[Hashable, Place] = {}
        for _ in range(_MAX_CALLS):
            for _, container, key in self._snapshot().streams:
                container[key] = hidden(container[key])
            snapshot = self._snapshot()
            outputs.append(call())
            changes = [place for place in snapshot.changes() if place.container is not None]
            found = {
                (place.name, place.key): place for place in changes if (place.name, place.key) not in unknown
            }
            if not found:
                return outputs
            # Code tests None and booleans with `is`, which no placeholder can see.
            unknown |= {
                key: place for key, place in found.items() if not isinstance(_value_at(place), bool | None)
            }
            for name, container, key in unknown.values():
                container[key] = Unknown(changes_state([name]))
        refuse_unknown(Unknown(changes_state(self.changed)))
        return outputs


@contextmanager
def _streams_hidden(places: Sequence[Place]) -> Iterator[None]:
    streams = [(container, key, container[key]) for _, container, key in places]
    try:
        for container, key, stream in streams:
            container[key] = hidden(stream)
        yield
    finally:
        for container, key, stream in streams:
            container[key] = stream


def _value_at(place: Place) -> Any:
    _, container, key = place
    return container.get(key) if isinstance(container, TABLES) else container and container[key]
