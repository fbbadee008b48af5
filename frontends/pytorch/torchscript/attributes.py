"""A script module's attributes as its interpreter sees them. Assignments never reach the user's module."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any, NamedTuple

import torch

from ....core.errors import ScopeIRError
from ....core.provenance import join_path
from ....runtime.torch_private import own_children
from ..live.model_state import constants_in, model_state
from ..live.quantized import QuantizedRecorder, is_packed
from ..trace.recorder import Recorder
from ..trace.torch_private import modes_off
from .torch_private import attribute_names, script_attribute


class ModuleRef(NamedTuple):
    module: Any
    path: str


class Attributes:
    recorder: Recorder

    def __init__(self, modules: list[tuple[str, Any]]) -> None:
        """Each attribute becomes one of `values`, by its path, where a capture sees it as Python state."""
        self.values = SimpleNamespace()
        self._current = vars(self.values)
        self.state = [
            entry._replace(holder=self._current, keys=(entry.name,)) for entry in model_state(modules)
        ]
        self._current.update((entry.name, entry.value) for entry in self.state)
        seen: set[int] = set()
        for path, module in modules:
            for name in attribute_names(module):
                if (full := join_path(path, name)) not in self._current:
                    self._current[full] = value = script_attribute(module, name)
                    self.state += constants_in(full, value, self._current, (full,), seen)

    def child(self, owner: ModuleRef, key: str | int) -> ModuleRef:
        children = own_children(owner.module)
        name = list(children.keys())[key] if isinstance(key, int) else key
        return ModuleRef(children[name], join_path(owner.path, name))

    def get(self, owner: Any, name: str) -> Any:
        if not isinstance(owner, ModuleRef):
            return getattr(owner, name)
        if name in own_children(owner.module):
            return self.child(owner, name)
        return self._current[join_path(owner.path, name)]

    def name_constant(self, value: Any, name: str) -> None:
        """Give a tensor or packed weight that is no parameter its name, before an op makes one up."""
        with modes_off():
            is_tensor = isinstance(value, torch.Tensor)
            if is_packed(value) or (is_tensor and value.is_quantized):
                assert isinstance(self.recorder, QuantizedRecorder)
                self.recorder.name_attribute(value, name)
            elif is_tensor and not self.recorder.has_used(value):
                self.recorder.adopt(value, self.recorder.reads.read(value, name))

    def set(self, owner: Any, name: str, value: Any) -> None:
        if isinstance(owner, ModuleRef):
            self._current[join_path(owner.path, name)] = value
        elif isinstance(owner, SimpleNamespace):
            setattr(owner, name, value)
        else:
            raise ScopeIRError(
                f"forward assigns '{name}' of an object that outlives it; keep that state in a buffer"
            )
