"""What a template is made for, and what it holds."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from xdsl.dialects.builtin import LocationAttr, UnknownLoc
from xdsl.ir import Attribute, Block, SSAValue

from ...core.dtypes import DTYPES
from ...core.weights import Weight, WeightStore
from ...core.xdsl_private import block_ops, operands_of
from ...dialects.aten.binding import Binding
from ...dialects.aten.ops import AtenOp
from ...dialects.builder import ProgramBuilder
from ...dialects.effects import effects_of
from ...dialects.model.declarations import GetOp
from ...dialects.types import INT, TensorInfo, tensor_type

MAX_STEPS = 50_000
"""Of one template. A recurrent layer has about 15 for each step in time."""


class Symbol(NamedTuple):
    """An integer known only at run time. Within one call, equal symbols are equal integers."""

    number: int
    is_size: bool
    """It is not negative."""


class Call(NamedTuple):
    """All that a decomposition can depend on. Strides are absent: a template is right for any layout."""

    op_class: type[AtenOp]
    binding: Binding
    operands: tuple[Any, ...]
    """For a tensor, a TensorInfo whose dynamic sizes are Symbols; for an integer, a Symbol; else its type."""
    results: tuple[Any, ...]
    """A TensorInfo for a tensor, else its type; `none` for one that nothing reads, and that may have any."""
    device: str
    source_device: str
    """That of the first operand."""

    @property
    def is_static(self) -> bool:
        return all(
            type(each) is TensorInfo and all(type(size) is int for size in each.shape)
            for each in self.operands
        )

    @property
    def is_quantized(self) -> bool:
        tensors = [each for each in (*self.operands, *self.results) if type(each) is TensorInfo]
        return any(DTYPES[each.dtype].is_quantized for each in tensors)

    @property
    def result_types(self) -> list[Attribute]:
        return [type_for(each) for each in self.results]

    def new_builder(self) -> ProgramBuilder:
        """For a function that takes the operands."""
        return ProgramBuilder([type_for(each) for each in self.operands])

    def op_in(self, builder: ProgramBuilder) -> AtenOp:
        """The call as an op on the builder's inputs, outside any block."""
        return self.op_class.from_binding(self.binding, builder.inputs, self.result_types)


def type_for(description: Any) -> Attribute:
    if type(description) is TensorInfo:
        shape, dtype = description
        return tensor_type([size if type(size) is int else None for size in shape], dtype)
    return INT if type(description) is Symbol else description


class Step(NamedTuple):
    op_class: type[AtenOp]
    binding: Binding
    operands: tuple[int, ...]
    """Positions in the list of the call's operands, the constants and the results of the steps so far."""
    result_types: tuple[Attribute, ...]
    location: LocationAttr | None = None


class Template(NamedTuple):
    constants: tuple[Weight, ...]
    steps: tuple[Step, ...]
    results: tuple[int, ...]


class TraceError(Exception):
    """The function cannot be traced; the message says why."""


class Declined(TraceError):
    """No other way of tracing would help, as when the decomposition returns NotImplemented."""


def template_of(block: Block, results: Sequence[SSAValue], weights: WeightStore) -> Template:
    """The ops of a block without writes, less those that the results do not need."""
    needed = set(results)
    live = []
    for op in reversed(block_ops(block)):
        is_needed = not needed.isdisjoint(op.results)
        if is_needed or (isinstance(op, AtenOp) and not effects_of(op).is_pure):
            live.append(op)
            needed.update(operands_of(op))
    live.reverse()
    reads = [op for op in live if isinstance(op, GetOp)]
    calls = [op for op in live if isinstance(op, AtenOp)]
    values = [*block.args, *(result for op in (*reads, *calls) for result in op.results)]
    position = {value: index for index, value in enumerate(values)}
    steps = [
        Step(
            type(op),
            op.binding,
            tuple(position[value] for value in operands_of(op)),
            tuple(op.result_types),
            None if type(op.location) is UnknownLoc else op.location,
        )
        for op in calls
    ]
    constants = tuple(weights[op.symbol] for op in reads)
    return Template(constants, tuple(steps), tuple(position[each] for each in results))
