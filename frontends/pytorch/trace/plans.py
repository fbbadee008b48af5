"""All that the recorder works out once for each distinct signature of a call."""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

from xdsl.ir import Attribute

from ....core.errors import ScopeIRError, first_line
from ....core.sizes import Expr
from ....core.xdsl_private import erase_op
from ....dialects.aten.binding import bind
from ....dialects.aten.constants import OPERAND
from ....dialects.aten.ops import op_class
from ....dialects.aten.schema import Schema
from ....dialects.effects import effects_of, needs_observation
from ....rewriting.recording import BoundCall, TensorSlot
from ....runtime.inference import CannotInferError, KernelCall, Outcome, TensorMeta, TensorResult
from ....runtime.inference.calls import NUMBERS
from ....runtime.inference.geometry import META
from .refusal import FAILS_ON_INPUTS, reads_values


class Plan(NamedTuple):
    call: KernelCall
    order: list[int] | None
    """As for a BoundCall; None if the two orders are one."""
    outcome: Outcome
    """Here and in `written`, an operand is given by its position among the Python call's tensors."""
    written: list[int]
    types: list[Attribute]
    aliases: bool | None
    """What to record as observed."""
    is_recorded: bool
    """False for a question about metadata, whose answer is a Python value."""
    is_deterministic: bool
    """The operands decide its results, and those have data."""
    is_symbolic: bool
    is_idle: bool
    """It is a slice of the whole of a dynamic dimension, which torch leaves out for a static one."""
    has_new_symbols: bool
    """Then it serves one call only."""
    is_simple: bool
    """It returns one tensor without a new symbol, and changes no operand's geometry."""


def plan_call(bound: BoundCall, outcome: Outcome, slots: list[TensorSlot]) -> Plan:
    call, _, order = bound
    schema = call.schema
    if schema.kind.startswith("aten.squeeze") and len(call.operands) == 1 and not call.operands[0].is_static:
        call = _with_explicit_dimensions(call, outcome)
    results = outcome.results if schema.results else []
    if schema.namespace != "aten" and any(type(result) in (*NUMBERS, Expr) for result in results):
        raise ScopeIRError(reads_values(f"'{schema.kind}'"))
    tensors = [result for result in results if type(result) is TensorResult]
    types = outcome.types if results else []
    probe = call.op_class.from_binding(call.binding, [slot.value for slot in slots], types)
    aliases = tensors[0].shares is not None if tensors and slots and needs_observation(probe) else None
    effects = effects_of(probe)
    erase_op(probe)

    is_tensor = [type(operand) is TensorMeta for operand in call.operands]
    arrivals = sorted(position for position, wanted in zip(order, is_tensor) if wanted)
    positions = {index: arrivals.index(order[index]) for index, wanted in enumerate(is_tensor) if wanted}
    old_symbols = _symbols(call.operands)
    has_new_symbols = not _symbols([getattr(result, "geometry", result) for result in results]) <= old_symbols
    takes_objects = any(type(operand) not in (TensorMeta, Expr) for operand in call.operands)
    return Plan(
        call,
        None if order == sorted(order) else order,
        outcome if all(map(operator.eq, positions, positions.values())) else outcome.renumbered(positions),
        [positions[index] for index in effects.writes if is_tensor[index]],
        types,
        aliases,
        is_recorded=bool(tensors) or not results or has_new_symbols or schema.namespace != "aten",
        is_deterministic=_has_known_data(schema, tensors) and not (effects.is_random or takes_objects),
        is_symbolic=bool(old_symbols),
        is_idle=schema.kind == "aten.slice.Tensor"
        and bool(old_symbols)
        and tensors[0].geometry == call.operands[0]
        and len(order) == 1,
        has_new_symbols=has_new_symbols,
        is_simple=type(outcome.returned) is TensorResult and not (outcome.changed or has_new_symbols),
    )


def _has_known_data(schema: Schema, results: list[TensorResult]) -> bool:
    is_filled = schema.namespace == "aten" and not ("empty" in schema.name or "resize" in schema.name)
    return is_filled and all(result.geometry.device != META for result in results)


def _with_explicit_dimensions(call: KernelCall, outcome: Outcome) -> KernelCall:
    """A squeeze that gives this rank at every size."""
    source, kept = call.operands[0].shape, list(outcome.results[0].geometry.shape)
    asked = call.constants.get("dim")
    asked = range(len(source)) if asked is None else asked if type(asked) is tuple else [asked]
    dims = sorted({dim % len(source) for dim in asked if source[dim] == 1}) if source else []
    if len(source) - len(dims) != len(kept):
        return call
    squeeze = op_class(f"aten.{call.schema.name}.dims")
    return KernelCall(squeeze, bind(squeeze.schema, [OPERAND, dims], {})[0], call.operands)


def _symbols(items: Any) -> set[str]:
    numbers = [number for item in items for number in (item.numbers if type(item) is TensorMeta else [item])]
    return {name for number in numbers if type(number) is Expr for name in number.names}


def why_unplanned(schema: Schema, error: Exception) -> str:
    if isinstance(error, CannotInferError):
        return f"{error.diagnostics[0].message}, so a trace would hold for the example input only"
    if isinstance(error, ScopeIRError):
        return error.diagnostics[0].message
    return f"'{schema.kind}' {FAILS_ON_INPUTS}: {first_line(error)}"
