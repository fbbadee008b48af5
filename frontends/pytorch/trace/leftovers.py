"""Stand-ins that outlive their trace, in a hook's list, an `lru_cache` or a global, get their real values.

Left without data, they would break every later eager call that finds them.
"""

from __future__ import annotations

import gc
from collections.abc import Collection, Mapping
from typing import Any

import torch
from xdsl.ir import Block, Operation, SSAValue

from ....core.errors import ScopeIRError
from ....core.xdsl_private import block_ops, operands_of
from ....dialects.aten.ops import AtenOp
from ....dialects.effects import effects_of
from ....runtime.operators import run_op
from ....runtime.torch_private import storage_id
from .recorder import Recorder
from .stand_ins import StandIn
from .torch_private import become


def living_stand_ins(recorder: Recorder) -> list[StandIn]:
    if any(reference() is not None for reference in recorder.stand_ins):
        gc.collect(0)  # The collector is paused during a capture, so all that the trace made is still young.
    living = [tensor for reference in recorder.stand_ins if (tensor := reference()) is not None]
    recorder.stand_ins.clear()
    return living


def needed_ops(block: Block, values: Collection[SSAValue]) -> tuple[list[Operation], set[SSAValue]]:
    """The ops that the values' contents at the end depend on, in order, and all that those ops read."""
    ops = block_ops(block)
    roots: dict[SSAValue, SSAValue] = {}
    for op in ops:
        for result, operand in effects_of(op).aliases if isinstance(op, AtenOp) else ():
            source = operands_of(op)[operand]
            roots[op.results[result]] = roots.get(source, source)
    needed = set(values)
    needed_roots = {roots.get(value, value) for value in values}
    found = []
    for op in reversed(ops):
        if not isinstance(op, AtenOp):
            continue
        operands = operands_of(op)
        written = [roots.get(operands[index], operands[index]) for index in effects_of(op).writes]
        if not (needed.isdisjoint(op.results) and needed_roots.isdisjoint(written)):
            found.append(op)
            needed.update(operands)
            needed_roots.update(roots.get(value, value) for value in operands)
    return found[::-1], needed


def fill(tensors: list[StandIn], block: Block, sources: Mapping[SSAValue, Any]) -> None:
    """Run the part of the trace that made `tensors`. `sources` has the real inputs and state."""
    ops, needed = needed_ops(block, [tensor.slot.value for tensor in tensors])
    values = {value: source for value, source in sources.items() if value in needed}
    with torch.no_grad(), torch.random.fork_rng(_cuda_devices(tensors)):
        if any(effects_of(op).writes for op in ops):
            values = _copies(values)
        try:
            for op in ops:
                assert isinstance(op, AtenOp)
                values.update(zip(op.results, run_op(op, [values[each] for each in operands_of(op)])))
        except (RuntimeError, IndexError, ScopeIRError):
            pass  # Eager would have stopped here too, before it stored what follows.
        for tensor in tensors:
            if (value := values.get(tensor.slot.value)) is not None:
                del tensor.slot
                become(tensor, value.detach())


def _cuda_devices(tensors: list[StandIn]) -> set[torch.device]:
    return {tensor.device for tensor in tensors if tensor.is_cuda}


def _copies(values: Mapping[SSAValue, Any]) -> dict[SSAValue, Any]:
    """Copies that share memory as the originals do."""
    storages: dict[int, torch.UntypedStorage] = {}
    copies = {}
    for value, tensor in values.items():
        if storage_id(tensor) not in storages:
            storages[storage_id(tensor)] = tensor.untyped_storage().clone()
        layout = tensor.storage_offset(), tensor.shape, tensor.stride()
        copies[value] = tensor.new_empty(0).set_(storages[storage_id(tensor)], *layout)
    return copies
