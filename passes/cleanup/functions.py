"""The edits to ops that several passes make."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from xdsl.dialects.builtin import LocationAttr
from xdsl.ir import Operation, SSAValue

from ...core.names import set_name, user_name_of
from ...core.provenance import merge_locations
from ...dialects.aten.ops import AtenOp


def producer_of(value: SSAValue) -> AtenOp | None:
    return value.owner if isinstance(value.owner, AtenOp) else None


def is_unused(op: Operation) -> bool:
    return all(result.first_use is None for result in op.results)


def with_arguments(op: AtenOp, **changes: Any) -> AtenOp:
    """A new op like `op`, with its attributes and location, but for some arguments."""
    copy = type(op).from_call((), op.args | changes, op.result_types)
    copy.attributes, copy.location = dict(op.attributes), op.location
    return copy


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
