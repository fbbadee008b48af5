"""A model's layers as a tree. It needs no xDSL, so that a TorchScript archive is described without it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Self, TypeVar

from .limits import MAX_NESTING


def parent_scope(scope: str) -> str:
    """The module around a module. Levels past the limit on nesting count as one."""
    return ".".join(scope.split(".", MAX_NESTING)[:-1])


@dataclass(eq=False)
class Layer:
    """A subclass adds what a tool collects for each layer."""

    name: str
    parent: Self | None = None
    children: list[Self] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.path = self.parent.path_of(self.name) if self.parent else ""
        if self.parent:
            self.parent.children.append(self)

    def path_of(self, name: str) -> str:
        return f"{self.path}.{name}" if self.path else name

    def name_of(self, path: str) -> str:
        """The inverse of `path_of`."""
        return path[len(self.path) + 1 :] if self.path else path

    def walk(self) -> Iterator[Self]:
        """This layer and all below it, each before its children."""
        pending = [self]
        while pending:
            layer = pending.pop()
            yield layer
            pending.extend(reversed(layer.children))


LayerT = TypeVar("LayerT", bound=Layer)


class LayerTree(dict[str, LayerT]):
    """Layers by path. Asking for a new path adds it, with the layers around it."""

    def __init__(self, layer_class: type[LayerT], paths: Iterable[str]) -> None:
        self.root = self[""] = layer_class("")
        for path in paths:
            if path not in self:
                self.__missing__(path)

    def __missing__(self, path: str) -> LayerT:
        parent = self[parent_scope(path)]
        layer = self[path] = type(parent)(parent.name_of(path), parent)
        return layer

    def owner(self, state_name: str, is_constant: bool) -> LayerT:
        """The dots in a constant's name may be those of a list, so they make no layers."""
        path = parent_scope(state_name)
        while is_constant and path not in self:
            path = parent_scope(path)
        return self[path]
