"""An exported graph in plain records, whether it came from torch.fx or from a .pt2 file. Imports no torch."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from xdsl.dialects.builtin import LocationAttr
from xdsl.ir import Attribute

from ...dialects.aten.ops import AtenOp


@dataclass(eq=False)
class Value:
    type: Attribute


@dataclass(eq=False)
class Call:
    target: type[AtenOp] | str
    """An op class, or the name of a higher-order operator."""
    args: list[Any]
    """Values, Graphs, op classes, constants as `op.args` has them, and lists of these."""
    kwargs: dict[str, Any]
    results: list[Value]
    location: LocationAttr | None = None
    aliases: bool | None = None
    """Whether the first result shared memory with the first operand, where that is known."""


@dataclass(eq=False)
class Graph:
    inputs: list[Value] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    outputs: list[Any] = field(default_factory=list)
    """Values and constants."""
