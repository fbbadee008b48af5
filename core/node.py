"""An op as the Python API shows it."""

from __future__ import annotations

from dataclasses import dataclass, field

from xdsl.dialects.builtin import LocationAttr
from xdsl.ir import Operation

from .names import kind_of, name_of, user_name_of
from .provenance import Origin, join_path, origin_of, origins


@dataclass(frozen=True)
class Node:
    """One computing op of a program; `op` is its xDSL operation."""

    op: Operation
    """The xDSL operation. Layers that share a function share its operations."""
    _location: LocationAttr | None = field(default=None, compare=False)
    """For an op in a function, its location in one call of that."""

    @property
    def _origins(self) -> tuple[Origin, ...]:
        return origins(self._location or self.op.location)

    @property
    def kind(self) -> str:
        """Such as "aten.add.Tensor"; ".default" is left out."""
        return kind_of(self.op)

    @property
    def scope(self) -> str | None:
        """The module path, such as "block.conv"; "" at the root; None for an op without a location."""
        return self._origins[0].scope if self._origins else None

    @property
    def scopes(self) -> tuple[str, ...]:
        """The scope of every op that was merged into this one, its own first."""
        return tuple(dict.fromkeys(origin.scope for origin in self._origins))

    @property
    def name(self) -> str | None:
        """Such as "block.conv.conv2d", once `name-scopes` has run."""
        name, own = name_of(self.op), origin_of(self.op)
        if name is None or own is None or user_name_of(self.op) is not None:
            return name
        call = self._origins[0].call.removesuffix(own.call).rstrip(".")
        return join_path(call, name)

    @property
    def source(self) -> str | None:
        """The user's own line, such as "net.py:12"."""
        return self._origins[0].source if self._origins else None

    def __repr__(self) -> str:
        return f"Node(kind={self.kind!r}, scope={self.scope!r}, name={self.name!r}, source={self.source!r})"
