"""Where an op came from, stored as its location.

`loc("block.conv"("net.py":12:0))` is the module path around the user's source line. A file position alone,
or an empty name, is the root; an unknown location is no scope at all. `fused[...]` lists the origins of a
merged op. A path component may end in `@N` for a later call: `step@2.0` is the module `step.0`, during the
third call of `step`. An op of the backward pass has `"backward"` between the two: `"conv"("backward"(...))`.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from xdsl.dialects.builtin import (
    CallSiteLoc,
    FileLineColLoc,
    FusedLoc,
    IntAttr,
    LocationAttr,
    NameLoc,
    NoneAttr,
)
from xdsl.ir import Attribute, Operation

from .limits import MAX_NESTING
from .performance import Memo
from .xdsl_private import UNKNOWN_LOCATION, string_attribute, unchecked_attribute

_CALL_INDEX = re.compile(r"@[0-9]+(?=\.|\Z)")
_NO_CHILD = NoneAttr()
_BACKWARD = "backward"


class Origin(NamedTuple):
    scope: str
    """The module path; empty at the root."""
    call: str
    """The path with its call indices, which tells apart the calls of one module."""
    file: str | None = None
    line: int = 0
    is_backward: bool = False
    """It computes gradients for the forward op at this place."""

    @property
    def source(self) -> str | None:
        return None if self.file is None else f"{self.file}:{self.line}"


def file_location(file: str, line: int, column: int = 0) -> FileLineColLoc:
    return _FILE_LOCATIONS[file, line, column]


_FILE_LOCATIONS = Memo[tuple[str, int, int], FileLineColLoc](
    lambda key: unchecked_attribute(
        FileLineColLoc, filename=string_attribute(key[0]), line=IntAttr(key[1]), column=IntAttr(key[2])
    )
)


def name_location(name: str, child: LocationAttr | None = None) -> NameLoc:
    return unchecked_attribute(NameLoc, desc=string_attribute(name), location=child or _NO_CHILD)


def make_location(
    call: str, file: str | None = None, line: int = 0, is_backward: bool = False
) -> LocationAttr:
    """The location of an op made during `call`, a label from `CallLabels` or `first_call`."""
    source = None if file is None else file_location(file, line)
    if is_backward:
        return name_location(call, name_location(_BACKWARD, source))
    return name_location(call, source) if call or source is None else source


def first_call(path: str) -> str:
    """The label of a module's first call. A name that itself ends in `@N` is protected by `@0`."""
    return _CALL_INDEX.sub(r"\g<0>@0", path) if "@" in path else path


def scope_of_call(call: str) -> str:
    return _CALL_INDEX.sub("", call) if "@" in call else call


def join_path(parent: str | None, name: object) -> str:
    """The path of a child or an attribute; the root's path is empty."""
    return f"{parent}.{name}" if parent else str(name)


def is_within(scope: str, ancestor: str) -> bool:
    """Whether `scope` is `ancestor` or lies below it."""
    return not ancestor or scope == ancestor or scope.startswith(ancestor + ".")


def common_prefix(paths: Iterable[str]) -> str:
    """The deepest module path, or call label, that contains all of `paths`."""
    shared: list[str] = []
    for components in zip(*(path.split(".") for path in set(paths))):
        if len(set(components)) > 1:
            break
        shared.append(components[0])
    return ".".join(shared)


class CallLabels:
    """Gives each call of a module its label. Calls are counted within the enclosing call."""

    def __init__(self) -> None:
        self._counts: dict[str, int] = {}

    def enter(self, path: str, active: Iterable[str]) -> str:
        """Label a new call of `path`. `active` has the labels of the calls in progress, innermost first."""
        if not path:
            return ""
        label = first_call(path)
        for outer in active:
            outer_path = scope_of_call(outer)
            if outer_path and path.startswith(outer_path + "."):
                label = outer + first_call(path[len(outer_path) :])
                break
        count = self._counts[label] = self._counts.get(label, -1) + 1
        return f"{label.removesuffix('@0')}@{count}" if count else label


def origins(location: Attribute) -> tuple[Origin, ...]:
    """Every origin in a location, the main one first; none if the op has no scope."""
    cache: Any = location.__dict__
    found = cache.get("_origins")
    if found is None:
        found = cache["_origins"] = _decode(location)
    return found


def _decode(location: Attribute) -> tuple[Origin, ...]:
    kind = type(location)
    if kind is NameLoc:
        call = location.desc.data  # pyright: ignore[reportAttributeAccessIssue]
        inner = origins(location.location)  # pyright: ignore[reportAttributeAccessIssue]
        file, line = (inner[0].file, inner[0].line) if inner else (None, 0)
        return (Origin(scope_of_call(call), call, file, line, bool(inner) and inner[0].call == _BACKWARD),)
    if isinstance(location, FileLineColLoc):
        return (Origin("", "", location.filename.data, location.line.data),)
    if isinstance(location, FusedLoc):
        found = dict.fromkeys(origin for part in _fused_parts(location) for origin in origins(part))
        return tuple(found)
    if isinstance(location, CallSiteLoc):
        return origins(location.callee) or origins(location.caller)
    return ()


def _fused_parts(location: FusedLoc) -> tuple[LocationAttr, ...]:
    return location.locations.data  # pyright: ignore[reportAttributeAccessIssue]


def origin_of(op: Operation) -> Origin | None:
    found = origins(op.location)
    return found[0] if found else None


def is_backward(op: Operation) -> bool:
    found = origins(op.location)
    return bool(found) and found[0].is_backward


def scope_of(op: Operation) -> str | None:
    """The op's module path: empty at the root, None if it has no scope."""
    location = op.location
    if type(location) is NameLoc:  # Nearly every op's; the rest of it need not be decoded.
        return scope_of_call(location.desc.data)
    found = origins(location)
    return found[0].scope if found else None


def merge_locations(locations: Iterable[LocationAttr]) -> LocationAttr:
    """The location of an op that stands for several; the first stays the main origin."""
    parts: dict[tuple[Origin, ...], LocationAttr] = {}
    for location in locations:
        for part in _fused_parts(location) if isinstance(location, FusedLoc) else (location,):
            if found := origins(part):
                parts.setdefault(found, part)
    if len(parts) <= 1:
        return next(iter(parts.values()), UNKNOWN_LOCATION)
    return FusedLoc(tuple(parts.values()), NoneAttr())


def enclosing_calls(call: str) -> list[str]:
    """The label of a call and those around it, outermost first, without the root's."""
    parts = call.split(".", MAX_NESTING) if call else []
    return [".".join(parts[:length]) for length in range(1, len(parts) + 1)]


def inside_call(location: LocationAttr, call: LocationAttr) -> LocationAttr:
    """The full location of an op in a function, where the call of that has the location `call`."""
    if not origins(location):
        return call
    label = outer[0].call if (outer := origins(call)) else ""
    return _relabelled(location, lambda own: f"{label}.{own}" if own else label) if label else location


def relative_to(location: LocationAttr, label: str) -> LocationAttr:
    """The inverse of `inside_call`, for a location whose origins all lie within the call `label`."""
    return _relabelled(location, lambda own: own[len(label) + 1 :])


def _relabelled(location: LocationAttr, new_label: Callable[[str], str]) -> LocationAttr:
    parts = [make_location(new_label(origin.call), *origin[2:]) for origin in origins(location)]
    return parts[0] if len(parts) == 1 else merge_locations(parts)
