"""What each op writes, aliases or draws at random. Every pass asks here."""

from __future__ import annotations

from xdsl.ir import Operation, SSAValue

from ..core.xdsl_private import nested_ops, operands_of
from .aten import traits
from .aten.call_effects import ALIASES, ON_COPIES, Effects, call_effects, hidden_writes, meets_object
from .aten.constants import to_attribute
from .aten.ops import AtenOp
from .model.control_flow import RegionOp, YieldOp
from .model.declarations import GetOp

__all__ = ["ALIASES", "ON_COPIES", "Effects", "hidden_writes", "meets_object"]

_PURE = Effects()
_UNKNOWN = Effects(is_ordered=True)


def effects_of(op: Operation) -> Effects:
    """For an op with regions, a write inside counts as `is_ordered`: ask the inner ops what they write."""
    if isinstance(op, AtenOp):
        return call_effects(op, op.binding, op.is_declared)
    if isinstance(op, (GetOp, YieldOp)):
        return _PURE
    if isinstance(op, RegionOp):
        inner = [effects_of(nested) for nested in nested_ops(op) if not isinstance(nested, RegionOp)]
        is_ordered = any(effects.writes or effects.is_ordered for effects in inner)
        return Effects(is_random=any(effects.is_random for effects in inner), is_ordered=is_ordered)
    return getattr(op, "effects", _UNKNOWN)


def written_by(op: Operation) -> tuple[SSAValue, ...]:
    """The operands that it may write: all of them, if we do not know the op or it keeps them in an object."""
    if isinstance(op, AtenOp) and not (op.is_declared and meets_object(op)):
        return tuple(op.operands[index] for index in effects_of(op).writes)
    return operands_of(op)


def aten_name(op: Operation | None) -> str:
    """The name to look up in `traits`, such as `view`; empty for any op but the ATen ops of the schema table."""
    return getattr(op, "aten_name", "")


def needs_observation(op: AtenOp) -> bool:
    """Whether a frontend should look if the result shares memory with an operand, and record that."""
    return op.schema.name in traits.VIEW_OR_COPY and not effects_of(op).is_alias_certain


def record_aliasing(op: AtenOp, aliases: bool) -> None:
    op.attributes[ALIASES] = to_attribute(aliases)
