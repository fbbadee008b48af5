"""A script module's attributes as its interpreter sees them. Assignments never reach the user's module."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any, NamedTuple

import torch

from ....core.errors import ScopeIRError
from ....runtime.torch_private import own_children, pytree
from ..live.assignments import Assignment, obstacles
from ..live.model_state import StateEntry
from ..live.quantized import QuantizedRecorder, is_packed
from ..live.snapshot import warn_of_python_state
from ..trace.recorder import Recorder
from ..trace.torch_private import modes_off
from .torch_private import script_attribute


class ModuleRef(NamedTuple):
    module: Any
    path: str


class Attributes:
    recorder: Recorder

    def __init__(self, state: list[StateEntry]) -> None:
        self._current: dict[str, Any] = {entry.name: entry.value for entry in state}
        self.state = [entry._replace(holder=self._current, keys=(entry.name,)) for entry in state]
        """Held in our own table, where the trace looks for assignments."""
        self._first_values: dict[str, Any] = {}

    def child(self, owner: ModuleRef, key: str | int) -> ModuleRef:
        children = own_children(owner.module)
        name = list(children.keys())[key] if isinstance(key, int) else key
        return ModuleRef(children[name], _joined(owner, name))

    def get(self, owner: Any, name: str) -> Any:
        if not isinstance(owner, ModuleRef):
            return getattr(owner, name)
        if name in own_children(owner.module):
            return self.child(owner, name)
        path = _joined(owner, name)
        if path not in self._current:
            value = self._current[path] = script_attribute(owner.module, name)
            self._first_values[path] = pytree.tree_flatten(value)
            self.name_constant(value, path)
        return self._current[path]

    def name_constant(self, value: Any, name: str) -> None:
        """Give a tensor or packed weight that is no parameter its name, before an op makes one up."""
        if isinstance(value, list | tuple | dict):
            for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                self.name_constant(item, f"{name}.{key}")
            return
        with modes_off():
            is_tensor = isinstance(value, torch.Tensor)
            if is_packed(value) or (is_tensor and value.is_quantized):
                assert isinstance(self.recorder, QuantizedRecorder)
                self.recorder.name_attribute(value, name)
            elif is_tensor and not self.recorder.has_used(value):
                self.recorder.adopt(value, self.recorder.reads.read(value, name))

    def set(self, owner: Any, name: str, value: Any) -> None:
        if isinstance(owner, ModuleRef):
            self._current[_joined(owner, name)] = value
        elif isinstance(owner, SimpleNamespace):
            setattr(owner, name, value)
        else:
            raise ScopeIRError(
                f"forward assigns '{name}' of an object that outlives it; keep that state in a buffer"
            )

    def assignments(self) -> list[tuple[torch.Tensor, torch.Tensor]]:
        """Each plain tensor attribute that was read and then replaced, with its replacement."""
        found: list[Assignment] = []
        kept: list[tuple[str, Any]] = []
        for path, (before, layout) in self._first_values.items():
            now, new_layout = pytree.tree_flatten(self._current[path])
            names = [path] if len(before) == 1 else [f"{path}.{index}" for index in range(len(before))]
            places = [
                Assignment(StateEntry(name, "constant", old), old, new)
                for name, old, new in zip(names, before, now)
            ]
            changed = [each for each in places if each.old is not each.new]
            kept += [(entry.name, old) for entry, old, new in places if old is new]
            if layout == new_layout and all(each.fits for each in changed):
                found += changed
            elif any(isinstance(each, torch.Tensor) for each in (*before, *now)):
                raise ScopeIRError(
                    f"forward changes the shape or the nesting of '{path}', so later calls would differ from the "
                    "first; keep that state in a buffer of fixed shape"
                )
            elif (before, layout) != (now, new_layout):
                warn_of_python_state(f"changes the Python value of {path}")
        for error in obstacles(found, kept).values():
            raise error
        return [(each.old, each.new) for each in found]


def _joined(owner: ModuleRef, name: str) -> str:
    return f"{owner.path}.{name}" if owner.path else name
