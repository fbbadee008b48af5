"""Locations from the `nn_module_stack` and `stack_trace` of torch.export, with their faults repaired."""

from __future__ import annotations

import itertools
import re
from collections.abc import Collection, Iterable, Mapping
from functools import cached_property
from typing import Any

from xdsl.dialects.builtin import LocationAttr

from ....core.errors import ScopeIRError
from ....core.performance import Memo
from ....core.provenance import CallLabels, make_location, scope_of_call
from ...sources import user_frame

MAX_MODULE_DEPTH = 500

_SLICE = re.compile(r"slice\((-?\d{1,9}|None), ?(-?\d{1,9}|None), ?(-?\d{1,9}|None)\)")
_FALSE_ROOTS = re.compile(r"(?:(?:_export_root|L\['self'\]|L__self__)(?:\.|\Z))+")
_TORCH_LAYER = re.compile(r"\Atorch\.nn\.modules\.\w+\.")
_NUMBERED_CHILD = re.compile(r"(?:\A|\.)([0-9]{1,9})(?=\.|\Z)")
_NO_STACK = "_empty_nn_module_stack_from_metadata_hook"
_ADDRESS = re.compile(r"\d++(?:@\d+)?")


def short_class_name(name: str) -> str:
    return _TORCH_LAYER.sub("torch.nn.", name)


class StackReader:
    """Reads the stacks of a graph's nodes, in program order, and fills the scope table."""

    def __init__(self, scopes: dict[str, str], known_paths: Collection[str] = ()) -> None:
        self._scopes = scopes
        self._known_paths = known_paths
        self._sequentials: set[str] = set()
        self._labels = CallLabels()
        self._calls: dict[tuple[str, str, str], str] = {}
        self._steps: dict[tuple[tuple[str, ...], tuple[str, str, str]], str | None] = {}
        self._sources = Memo(user_frame)

    def location(self, stack: Iterable[tuple[str, str, str]], stack_trace: str | None) -> LocationAttr | None:
        """`stack` has a key, a path and a class for each call, outermost first. None if it is empty."""
        active: tuple[str, ...] = ()
        for frame in stack:
            step = active[:1], frame
            if step not in self._steps:
                self._steps[step] = self._enter(frame, active)
            if (label := self._steps[step]) is not None:
                active = (label, *active)
        return make_location(active[0], *self._sources[stack_trace]) if active else None

    def location_of_node(self, meta: Mapping[str, Any]) -> LocationAttr | None:
        """From the `meta` of an fx node, which has each class or its name."""
        stack = [
            (key, path, cls if isinstance(cls, str) else f"{cls.__module__}.{cls.__qualname__}")
            for key, (path, cls) in (meta.get("nn_module_stack") or {}).items()
        ]
        return self.location(stack, meta.get("stack_trace"))

    def _enter(self, frame: tuple[str, str, str], active: tuple[str, ...]) -> str | None:
        key, recorded_path, class_name = frame
        path = self._true_path(recorded_path, class_name)
        if path is None:
            return None
        # The key ends in @1, @2, ... for later calls of a module, so it tells calls apart.
        call = (active[0] if active else "", key, path)
        if call not in self._calls:
            is_same_call = active and scope_of_call(active[0]) == path
            self._calls[call] = active[0] if is_same_call else self._labels.enter(path, active)
            self._scopes.setdefault(path, short_class_name(class_name))
        return self._calls[call]

    def _true_path(self, path: str, class_name: str) -> str | None:
        """`blocks.slice(1, None, None).0` is `blocks.1`. None for a frame that is no module of the model."""
        if path == _NO_STACK:
            return None
        if prefix := _FALSE_ROOTS.match(path):
            path = path[prefix.end() :]
        if "slice(" not in path or path.count(".") > MAX_MODULE_DEPTH:
            return path
        parts: list[str] = []
        slices: list[slice] = []
        for part in path.split("."):
            if bounds := _SLICE.fullmatch(part):
                slices.append(slice(*(None if text == "None" else int(text) for text in bounds.groups())))
                continue
            if slices and part.isdecimal():
                part = self._index_in_container(".".join(parts), slices, int(part))
            slices = []
            parts.append(part)
        if slices and class_name.endswith("Sequential"):
            self._sequentials.add(".".join(parts))
        return None if slices else ".".join(parts)

    @cached_property
    def _lengths(self) -> dict[str, int]:
        """How many numbered children each container has."""
        lengths: dict[str, int] = {}
        for path in self._known_paths:
            for child in itertools.islice(_NUMBERED_CHILD.finditer(path), MAX_MODULE_DEPTH):
                container = path[: child.start()]
                lengths[container] = max(lengths.get(container, 0), int(child[1]) + 1)
        return lengths

    def _index_in_container(self, container: str, slices: list[slice], index: int) -> str:
        # A slice of a Sequential keeps its children's names; a slice of a ModuleList numbers them anew.
        if self._scopes.get(container, "").endswith("Sequential") or container in self._sequentials:
            return str(index)
        counts_from_end = any(
            min(bounds.start or 0, bounds.stop or 0, bounds.step or 1) < 0 for bounds in slices
        )
        positions = range(self._lengths.get(container, 0) if counts_from_end else 2**31)
        for bounds in slices:
            positions = positions[bounds] if bounds.step != 0 else positions
        return str(positions[index]) if index < len(positions) else str(index)


def split_stack(serialized: str) -> list[tuple[str, str, str]]:
    """The frames in a .pt2 file's `key,path,class;...`. Keys and paths may hold both separators."""
    frames: list[tuple[str, str, str]] = []
    pieces: list[str] = []
    commas = 0
    for piece in serialized.split(";"):
        pieces.append(piece)
        commas += piece.count(",")
        if commas == 2 and len(pieces) == 1:
            key, path, class_name = piece.split(",")
            frames.append((key, path, class_name))
        elif commas >= 2:
            *parts, class_name = ";".join(pieces).split(",")
            # A key is an address, or else repeats the path.
            cut = 1 if _ADDRESS.fullmatch(parts[0]) else len(parts) // 2
            frames.append((",".join(parts[:cut]), ",".join(parts[cut:]), class_name))
        else:
            continue
        pieces, commas = [], 0
    if len(frames) > MAX_MODULE_DEPTH:
        raise ScopeIRError(f"modules nest more than {MAX_MODULE_DEPTH} deep")
    return frames
