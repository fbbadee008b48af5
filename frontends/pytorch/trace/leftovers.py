"""Stand-ins that outlive their trace, in a hook's list, an `lru_cache` or a global, get their real values.

Left without data, they would break every later eager call that finds them.
"""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Collection, Mapping
from typing import Any

import torch
from xdsl.ir import SSAValue

from ....core.errors import ScopeIRError
from ....core.xdsl_private import block_ops, operands_of
from ....dialects.aten.ops import AtenOp
from ....dialects.effects import effects_of
from ....rewriting.recording import SLOT, TracedMemory, stand_in_slot
from ....runtime.operators import run_op
from ....runtime.torch_private import storage_id
from .recorder import Recorder
from .torch_private import casts_off, swap_contents


def living_stand_ins(recorder: Recorder) -> list[torch.Tensor]:
    if any(reference() is not None for reference in recorder.stand_ins):
        gc.collect(0)  # The collector is paused during a capture, so all that the trace made is still young.
    living = [tensor for reference in recorder.stand_ins if (tensor := reference()) is not None]
    recorder.stand_ins.clear()
    return living


class TraceSlice:
    """The part of a trace on which some tensors' final contents depend."""

    def __init__(self, recorder: Recorder, tensors: Collection[torch.Tensor]) -> None:
        memory = recorder.memories.get
        self.ops: list[AtenOp] = []
        self.values = {slot.value for slot in map(stand_in_slot, tensors) if slot is not None}
        written: set[TracedMemory | None] = set()
        needed = set(map(memory, self.values))
        for op in reversed(block_ops(recorder.builder.body)):
            operands = operands_of(op)
            writes = [memory(operands[index]) for index in effects_of(op).writes]
            if isinstance(op, AtenOp) and not (
                self.values.isdisjoint(op.results) and needed.isdisjoint(writes)
            ):
                self.ops.append(op)
                self.values.update(operands)
                written.update(writes)
                needed.update(map(memory, operands))
        self.written = {value for value in self.values if memory(value) in written}
        self.ops.reverse()
        self.is_random = any(effects_of(op).is_random for op in self.ops)

    def run(self, sources: Mapping[SSAValue, Any]) -> dict[SSAValue, Any]:
        """`sources` has the real inputs and state. They and the random state stay as they are."""
        values = {value: source for value, source in sources.items() if value in self.values}
        copies = {
            storage_id(tensor): tensor.untyped_storage().clone()
            for value, tensor in values.items()
            if value in self.written
        }
        for value, tensor in values.items():
            if (copy := copies.get(storage_id(tensor))) is not None:
                layout = tensor.storage_offset(), tensor.shape, tensor.stride()
                values[value] = tensor.new_empty(0).set_(copy, *layout)
        with (
            torch.no_grad(),
            torch.random.fork_rng(None if torch.cuda.is_initialized() else [], enabled=self.is_random),
            casts_off(),
            # Eager would have stopped there too, before it stored what follows.
            contextlib.suppress(RuntimeError, IndexError, ScopeIRError),
        ):
            for op in self.ops:
                values.update(zip(op.results, run_op(op, [values[operand] for operand in operands_of(op)])))
        return values


def fill(tensors: list[torch.Tensor], values: Mapping[SSAValue, Any]) -> None:
    for tensor in tensors:
        if (slot := stand_in_slot(tensor)) is not None and slot.value in values:
            delattr(tensor, SLOT)
            swap_contents(tensor, values[slot.value].detach())
