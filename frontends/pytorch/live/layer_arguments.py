"""The arguments and the result of a layer, described without their tensors, and built again around others."""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import torch
from torch import nn

from ....runtime.caches import is_cache_part
from ...python_state.unknown import refuse

_CONSTANTS = (type(None), int, float, str, type, enum.Enum, torch.dtype, torch.device)
_LEAVES = (torch.Tensor, torch.SymInt)
_DEEPEST = 8


@dataclasses.dataclass(slots=True)
class Leaf:
    path: str


@dataclasses.dataclass(frozen=True)
class _Instance:
    cls: Any
    attributes: dict[str, Any]


class Absent:
    """Takes the place of an argument that the program does not hold. To use it is refused."""

    __slots__ = ("path",)

    def __init__(self, path: str) -> None:
        self.path = path

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self._refuse()

    def _refuse(self, *args: Any, **kwargs: Any) -> Any:
        refuse(f"it uses the argument '{self.path.partition('.')[2]}', which the program does not hold")

    __bool__ = __call__ = __getitem__ = __eq__ = _refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __matmul__ = _refuse

    def __repr__(self) -> str:
        return f"Absent({self.path!r})"


class Describer:
    """Collects the tensors and symbolic integers of one call of `layer` in `leaves`, by path."""

    def __init__(self, layer: nn.Module) -> None:
        self._layer = layer
        self.leaves: dict[str, Any] = {}

    def call(self, args: Any, kwargs: Any) -> Any:
        return self.describe(args, "args"), self.describe(kwargs, "kwargs")

    def after_call(self, args: Any, kwargs: Any, result: Any) -> dict[str, Any]:
        """The tensors in the result, and then in the arguments, which the layer may have changed."""
        self.leaves = {}
        self.describe(result, "result")
        self.call(args, kwargs)
        return {path: leaf for path, leaf in self.leaves.items() if isinstance(leaf, torch.Tensor)}

    def describe(self, item: Any, path: str, depth: int = 0) -> Any:
        if isinstance(item, _CONSTANTS):
            return item
        if isinstance(item, _LEAVES):
            self.leaves[path] = item
            return Leaf(path)
        if depth > _DEEPEST:
            return Absent(path)
        if isinstance(item, list | tuple):
            return _like(
                item, [self.describe(part, f"{path}.{at}", depth + 1) for at, part in enumerate(item)]
            )
        if isinstance(item, dict):
            return {key: self.describe(part, f"{path}.{key}", depth + 1) for key, part in item.items()}
        if is_cache_part(type(item)) or (dataclasses.is_dataclass(item) and _has_tensor(item)):
            return self._instance(item, path, depth + 1)
        return Absent(path)

    def _instance(self, item: Any, path: str, depth: int) -> _Instance:
        attributes = dict(vars(item))
        layers = attributes.pop("layers") if is_cache_part(type(item)) and "layers" in attributes else None
        described = self.describe(attributes, path, depth)
        if layers is not None:  # With all of the cache in each call, the record would grow quadratically.
            described["layers"] = [Absent(f"{path}.layers")] * len(layers)
            for at in self._cache_indices:
                if 0 <= at < len(layers):
                    described["layers"][at] = self.describe(layers[at], f"{path}.layers.{at}", depth)
        return _Instance(type(item), described)

    @cached_property
    def _cache_indices(self) -> set[int]:
        indices = (vars(module).get("layer_idx") for module in self._layer.modules())
        return {index for index in indices if type(index) is int}


def _has_tensor(item: Any) -> bool:
    return any(isinstance(part, torch.Tensor) for part in getattr(item, "__dict__", {}).values())


def _like(sequence: Any, items: list[Any]) -> Any:
    if hasattr(sequence, "_fields"):
        return sequence._make(items)
    return items if isinstance(sequence, list) else tuple(items)


def rebuilt(item: Any, leaves: Mapping[str, Any]) -> Any:
    if type(item) is Leaf:
        return leaves[item.path] if item.path in leaves else Absent(item.path)
    if type(item) is _Instance:
        instance = object.__new__(item.cls)
        vars(instance).update(rebuilt(item.attributes, leaves))
        return instance
    if isinstance(item, dict):
        return {key: rebuilt(part, leaves) for key, part in item.items()}
    return _like(item, [rebuilt(part, leaves) for part in item]) if isinstance(item, list | tuple) else item
