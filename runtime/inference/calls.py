"""A call of a kernel, without its data, and what it gives."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from xdsl.ir import Attribute

from ...analysis.shape_rules import ShapeContext, Shaped
from ...core.sizes import Expr
from ...dialects.aten.binding import Binding, Slot, bind
from ...dialects.aten.ops import AtenOp
from ...dialects.aten.schema import Schema
from ...dialects.aten.size_values import NUMBER_TYPES
from ...dialects.effects import Effects, effects_of
from ..operators import op_class_of
from ..symbolic import unwrap
from ..torch_private import OpOverload
from ..values import DTYPE_NAMES, plain_constant, type_of
from .geometry import TensorMeta

NUMBERS = {bool, int, float, complex}
CONSTANTS = NUMBERS | {str, type(None), torch.dtype, torch.device, torch.layout, torch.memory_format}


class KernelCall(NamedTuple):
    op_class: type[AtenOp]
    binding: Binding
    operands: tuple[Any, ...]
    """For each of the op's operands: a TensorMeta, a number, an Expr or None."""

    @staticmethod
    def of(op: AtenOp, operands: Sequence[Any]) -> KernelCall:
        return KernelCall(type(op), op.binding, tuple(operands))

    @property
    def schema(self) -> Schema:
        return self.op_class.schema

    @property
    def constants(self) -> Mapping[str, Any]:
        return self.binding.constants

    @property
    def effects(self) -> Effects:
        return effects_of(self.op_class.from_binding(self.binding, (), ()))

    def arguments(self, operands: Sequence[Any]) -> list[Any]:
        """All of them, in the schema's order."""
        return list(self.binding.arguments(operands).values())

    def shaped(self, context: ShapeContext) -> list[Any]:
        """The operands as a shape rule takes them."""
        return [
            Shaped(tuple(map(context.facts.simplify, item.shape)), DTYPE_NAMES[item.dtype])
            if type(item) is TensorMeta
            else item
            for item in self.operands
        ]

    def with_arguments(self, operands: Sequence[Any], **changes: Any) -> tuple[KernelCall, list[int]]:
        """The call on other operands, whose numbers become constants. Also the old position of each tensor."""
        marked = [Slot(index) if type(item) is TensorMeta else item for index, item in enumerate(operands)]
        binding, slots = bind(self.schema, (), self.binding.arguments(marked) | changes)
        positions = [slot.position for slot in slots]
        return KernelCall(self.op_class, binding, tuple(operands[index] for index in positions)), positions


def bind_torch_call(
    operator: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[type[AtenOp], Binding, list[Any], list[int]]:
    """Also the tensors, symbolic numbers and objects of the call, and the position among them of each operand."""
    values: list[Any] = []

    def argument(value: Any) -> Any:
        if type(plain := unwrap(value)) in CONSTANTS:
            return plain_constant(plain)
        values.append(value)
        return Slot(len(values) - 1)

    op_class = op_class_of(operator)
    plain_args = map_nested(argument, args)
    plain_kwargs = {name: map_nested(argument, value) for name, value in kwargs.items()}
    binding, slots = bind(op_class.schema, plain_args, plain_kwargs)
    return op_class, binding, values, [slot.position for slot in slots]


class TensorResult(NamedTuple):
    geometry: TensorMeta
    shares: int | None = None
    """The operand whose memory it shares."""
    is_operand: bool = False
    """It is that very tensor object."""


class Outcome(NamedTuple):
    returned: Any
    """What the op returns, with a TensorResult for each tensor, and an Expr for each number that varies."""
    changed: dict[int, TensorResult]
    """The operands whose geometry or memory it changed."""

    @property
    def results(self) -> list[Any]:
        """Flat, in the order of the op's results. For an op without results, `[None]`."""
        leaves: list[Any] = []
        map_nested(leaves.append, self.returned)
        return leaves

    @property
    def types(self) -> list[Attribute]:
        return [] if self.returned is None else list(map(_type_of_result, self.results))

    def map(self, function: Callable[[TensorResult], Any]) -> Outcome:
        """With `function` applied to each tensor."""
        returned = map_nested(
            lambda item: function(item) if type(item) is TensorResult else item, self.returned
        )
        return Outcome(returned, {index: function(item) for index, item in self.changed.items()})

    def renumbered(self, positions: Mapping[int, int] | Sequence[int]) -> Outcome:
        """With another number for each operand."""
        outcome = self.map(
            lambda item: item if item.shares is None else item._replace(shares=positions[item.shares])
        )
        return outcome._replace(changed={positions[index]: item for index, item in outcome.changed.items()})


def _type_of_result(result: Any) -> Attribute:
    if type(result) is TensorResult:
        return result.geometry.type
    return NUMBER_TYPES[result.kind] if type(result) is Expr else type_of(result)


def map_nested(function: Callable[[Any], Any], value: Any) -> Any:
    """Over lists and tuples; a TensorMeta or a TensorResult is a leaf."""
    if isinstance(value, list | tuple) and type(value) not in (TensorResult, TensorMeta):
        items = [map_nested(function, item) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return function(value)
