"""The layer and the source line of a TorchScript node."""

from __future__ import annotations

import re
from typing import Any

from ....core.performance import Memo
from ...sources import user_path

# Scripted code quotes one place; a trace lists its stack, innermost first.
_PLACE = re.compile(r'^\s*File "([^"\n]*)", line (\d{1,9})|^([^\n]*?)\((\d{1,9})\): \S+$', re.MULTILINE)
_HIERARCHY = re.compile(r"(?:\A|\.)([^.()]+)\(([^()]*)\)")
_MANGLING = re.compile(r"\A__torch__\.|___torch_mangle_\d+\.")


def class_name(script_type: str) -> str:
    """Without what TorchScript adds to it."""
    return _MANGLING.sub("", script_type)


def _first_user_place(source_range: str) -> tuple[str, int] | None:
    for scripted_file, scripted_line, traced_file, traced_line in _PLACE.findall(source_range):
        file = scripted_file or traced_file
        if not file.startswith(("code/__torch__", "<string>")) and (path := user_path(file)):
            return path, int(scripted_line or traced_line)
    return None


_PLACES = Memo(_first_user_place, 2000)


def user_source(node: Any) -> tuple[str, int] | None:
    return _PLACES[node.sourceRange()]


def constant_name(value: Any) -> str | None:
    """The state_dict name of a weight that freezing made a constant. Saving loses it."""
    name = value.debugName()
    return re.sub(r"\.\d+\Z", "", name[5:]) if name.startswith("self.") else None


class FrozenPaths:
    """Freezing inlines every module. In memory, the nodes still tell where they were."""

    def __init__(self) -> None:
        self.classes: dict[str, str] = {}
        self._full_paths: dict[tuple[str, ...], str] = {}

    def path_of(self, node: Any) -> str:
        steps = [
            step
            for step in _HIERARCHY.findall(node.getModuleHierarchy())
            if step[0] not in ("SELF", "UNKNOWN_INSTANCE", "TOP")
        ]
        names = tuple(name for name, _ in steps)
        if traced := node.scopeName():
            path = traced.rpartition("/")[2].removeprefix("__module").lstrip(".")
        else:
            # The hierarchy leaves out containers, which the names of the weights show.
            for weight in filter(None, map(constant_name, node.inputs())):
                self._learn(names, weight.split(".")[:-1])
            known = max(
                (count for count in range(len(names) + 1) if names[:count] in self._full_paths), default=0
            )
            path = ".".join([self._full_paths[names[:known]], *names[known:]] if known else names)
        self.classes.setdefault(path, steps[-1][1] if steps else "torch.nn.Module")
        return path

    def _learn(self, names: tuple[str, ...], full: list[str]) -> None:
        if not names or full[-1:] != [names[-1]]:
            return
        position = len(full)
        for count in range(len(names), 0, -1):
            position = next((at for at in range(position - 1, -1, -1) if full[at] == names[count - 1]), -1)
            if position < 0:
                return
            self._full_paths[names[:count]] = ".".join(full[: position + 1])
