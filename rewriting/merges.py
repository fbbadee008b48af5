"""Keeps the origins and the names of ops that are merged into others."""

from __future__ import annotations

from collections import defaultdict

from xdsl.dialects.builtin import LocationAttr
from xdsl.ir import Operation

from ..core.names import set_name, user_name_of
from ..core.provenance import merge_locations


class Merges:
    """Collects the ops that each op stands in for, so that its location is built once, however many they are."""

    def __init__(self) -> None:
        self._locations: dict[Operation, list[LocationAttr]] = defaultdict(list)

    def add(self, survivor: Operation, merged: Operation) -> None:
        self._locations[survivor].append(merged.location)
        if (
            merged.attributes
            and (name := user_name_of(merged)) is not None
            and user_name_of(survivor) is None
        ):
            set_name(survivor, name)

    def apply(self) -> None:
        for survivor, locations in self._locations.items():
            survivor.location = merge_locations([survivor.location, *locations])
