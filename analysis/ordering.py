"""Which ops of a block must stay in order: by the values that they use, and by their effects."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from xdsl.ir import Operation

from ..core.xdsl_private import nested_ops, operands_of
from ..dialects.aten.ops import AtenOp
from ..dialects.effects import effects_of
from ..dialects.model.control_flow import RegionOp
from .memory import EXTERNAL, VOLATILE, WRITTEN, MemoryUse

_OUTSIDE = "what the caller can see: inputs and state, which may overlap, random numbers, and failed asserts"


def predecessors(ops: Sequence[Operation], memory: MemoryUse) -> list[list[int]]:
    """For each of these ops of one block, the positions of earlier ones that it must follow."""
    position = {op: index for index, op in enumerate(ops)}
    last_write: dict[Hashable, int] = {}
    reads_since: dict[Hashable, list[int]] = {}
    found = []
    for index, op in enumerate(ops):
        before: list[int] = []
        read, written = set[Hashable](), set[Hashable]()
        for inner in (op, *nested_ops(op)) if op.regions else (op,):
            operands, effects = operands_of(inner), effects_of(inner)
            is_opaque = effects.is_ordered and (not isinstance(inner, AtenOp) or inner.is_declared)
            for slot, value in enumerate(operands):
                if (producer := position.get(value.owner)) is not None:  # pyright: ignore[reportArgumentType]
                    before.append(producer)
                if (flags := memory.flags(value)) & (WRITTEN | VOLATILE):
                    is_write = slot in effects.writes or (is_opaque and not isinstance(inner, RegionOp))
                    (written if is_write else read).add(_OUTSIDE if flags & EXTERNAL else memory.root(value))
            if effects.is_random or effects.is_ordered:
                written.add(_OUTSIDE)
        before += [last_write[resource] for resource in read | written if resource in last_write]
        for resource in written:
            before += reads_since.pop(resource, ())
            last_write[resource] = index
        for resource in read - written:
            reads_since.setdefault(resource, []).append(index)
        found.append(before)
    return found
