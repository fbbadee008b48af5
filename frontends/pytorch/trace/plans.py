"""All that the recorder works out once for each distinct signature of a call."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from xdsl.ir import Attribute

from ....core.errors import ScopeIRError, first_line
from ....core.xdsl_private import erase_op
from ....dialects.aten import binding as bindings
from ....dialects.aten.schema import Schema
from ....dialects.effects import effects_of, needs_observation
from ....runtime.operators import op_class_of
from ....runtime.torch_private import OpOverload
from ....runtime.values import plain_constant, type_of
from .constants import is_deterministic
from .refusal import FAILS_ON_INPUTS, reads_values
from .samples import Call, Outcome, Result, leaves_of, map_nested
from .stand_ins import Geometry, Slot

NUMBERS = {bool, int, float, complex}
CONSTANTS = NUMBERS | {str, type(None), torch.dtype, torch.device, torch.layout, torch.memory_format}


class Plan(NamedTuple):
    call: Call
    """Without its arguments, which would keep tensors alive."""
    outcome: Outcome
    types: list[Attribute]
    geometry_ids: list[int]
    written: list[int]
    """Positions among the call's tensors."""
    aliases: bool | None
    """What to record as observed."""
    is_recorded: bool
    """False for a question about metadata, whose answer is a Python value."""
    is_deterministic: bool
    is_simple: bool
    """It takes no object, returns one tensor and changes no operand's geometry."""


def bind_call(operator: OpOverload, args: Any, kwargs: Any, slots: Sequence[Slot]) -> Call:
    positions: list[bindings.Slot] = []

    def argument(value: Any) -> Any:
        if type(value) in CONSTANTS:
            return plain_constant(value)
        positions.append(bindings.Slot(len(positions)))
        return positions[-1]

    op_class = op_class_of(operator)
    plain_args = map_nested(argument, args)
    plain_kwargs = {name: map_nested(argument, value) for name, value in kwargs.items()}
    binding, operands = bindings.bind(op_class.schema, plain_args, plain_kwargs)
    order = None if operands == positions else [each.position for each in operands]
    effects = effects_of(op_class.from_binding(binding, (), ()))
    return Call(operator, op_class, args, kwargs, [slot.geometry for slot in slots], binding, order, effects)


def plan_call(
    call: Call, slots: Sequence[Slot], run: Callable[[Call], Outcome], geometry_id: Callable[[Geometry], int]
) -> Plan:
    schema = call.schema
    if "data_dependent" in schema.tags:
        raise ScopeIRError(reads_values(f"'{schema.kind}'"))
    outcome = run(call)
    results = leaves_of(outcome.returned) if schema.results else []
    if schema.namespace != "aten" and any(type(each) in NUMBERS for each in results):
        raise ScopeIRError(reads_values(f"'{schema.kind}'"))
    types = [each.geometry.type if type(each) is Result else type_of(each) for each in results]
    tensors = [each for each in results if type(each) is Result]
    aliases = None
    if tensors and slots:
        probe = call.op_class.from_binding(call.binding, [slot.value for slot in slots], types)
        aliases = tensors[0].shares is not None if needs_observation(probe) else None
        erase_op(probe)
    is_tensor = [argument.base == "Tensor" for argument in call.binding.operand_arguments]
    order = call.order or range(len(is_tensor))
    tensor_positions = sorted(position for position, wanted in zip(order, is_tensor) if wanted)
    return Plan(
        call._replace(args=(), kwargs={}),
        outcome,
        types,
        [geometry_id(each.geometry) if type(each) is Result else 0 for each in results],
        [tensor_positions.index(order[index]) for index in call.effects.writes if is_tensor[index]],
        aliases,
        is_recorded=bool(tensors) or not results or schema.namespace != "aten",
        is_deterministic=is_deterministic(call, tensors) and all(is_tensor),
        is_simple=type(outcome.returned) is Result and not outcome.changed and all(is_tensor),
    )


def why_unplanned(schema: Schema, error: Exception) -> str:
    if isinstance(error, ScopeIRError):
        return error.diagnostics[0].message
    if schema.kind in ("aten.item", "aten.is_nonzero"):
        return reads_values(f"'{schema.kind}'")
    if isinstance(error, NotImplementedError) or "meta" in str(error).lower():
        return (
            f"the shapes of '{schema.kind}' depend on data, or it has no meta kernel to give them, "
            "so a trace would hold for the example input only"
        )
    return f"'{schema.kind}' {FAILS_ON_INPUTS}: {first_line(error)}"
