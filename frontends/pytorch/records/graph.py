"""An exported program in plain records, from torch.export or from a .pt2 file. Imports no torch."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from xdsl.dialects.builtin import LocationAttr
from xdsl.ir import Attribute

from ....core.sizes import Size
from ....dialects.aten.ops import AtenOp
from ....dialects.bind import ObjectType
from ....dialects.model.placement import ObservedTensor
from ....dialects.model.trees import Tree
from .state_records import StateRecord


@dataclass(eq=False)
class GraphValue:
    type: Attribute
    example: Any = None
    """For a plain number, the one that export put in its place; None if it is symbolic."""


@dataclass(frozen=True)
class UnknownOp:
    """An operator of which a file gives only the name."""

    kind: str
    written: frozenset[str] | None = None
    """The arguments that it writes, where the file says."""


@dataclass(eq=False)
class GraphCall:
    target: type[AtenOp] | UnknownOp | str
    """A string names a higher-order operator."""
    args: list[Any]
    """Values, Graphs, targets, constants as `op.args` has them, and lists of these."""
    kwargs: dict[str, Any]
    results: list[GraphValue]
    location: LocationAttr | None = None
    aliases: bool | None = None
    """Whether the first result shared memory with the first operand, where that is known."""

    @property
    def takes_object(self) -> bool:
        values = (*self.args, *self.kwargs.values())
        return any(isinstance(value, GraphValue) and isinstance(value.type, ObjectType) for value in values)


@dataclass(eq=False)
class Graph:
    inputs: list[GraphValue] = field(default_factory=list)
    calls: list[GraphCall] = field(default_factory=list)
    outputs: list[Any] = field(default_factory=list)
    """Values and constants."""

    def all_calls(self) -> Iterator[GraphCall]:
        """Those of the nested graphs too."""
        for call in self.calls:
            yield call
            if isinstance(call.target, str):
                for argument in call.args:
                    if isinstance(argument, Graph):
                        yield from argument.all_calls()


class InputRole(NamedTuple):
    """What one input of the graph stands for."""

    kind: Literal["argument", "constant", "state", "token"]
    value: Any = None
    """An argument's name in the graph, the constant, or the name of the state."""
    example: ObservedTensor | None = None
    sizes: Mapping[int, Size] = {}
    """An argument's dynamic sizes by dimension, in export's symbols. An integer has the dimension 0."""


WRITE_BACKS = ("buffer_mutation", "parameter_mutation", "user_input_mutation")


class OutputRole(NamedTuple):
    """What one output of the graph stands for."""

    kind: str
    """As torch calls it: `user_output`, `token`, `buffer_mutation`, `loss_output`, ..."""
    target: Any = None
    """The name of the state or the argument that it is written back to."""


@dataclass
class Export:
    graph: Graph
    inputs: list[InputRole]
    outputs: list[OutputRole]
    input_tree: Tree
    """A pair of args and kwargs, with a leaf for each argument and each constant."""
    output_tree: Tree
    parameter_names: list[str]
    state: list[StateRecord]
    scopes: dict[str, str]
    ranges: dict[str, tuple[int | None, int | None]]
    """By symbol."""
    guards: list[str]
    """As Python source, which is only ever parsed."""
    symbol_names: dict[str, str] = field(default_factory=dict)
    """The names of the user's Dims, which only our own files keep."""
    plain_classes: frozenset[str] = frozenset()
    """The classes whose objects are known to hold no tensors."""
    narrowed: dict[str, tuple[int, str]] = field(default_factory=dict)
    """By symbol: the least size at which the model takes the recorded path, and the line that branches."""
