"""Tensors computed from literals and sizes alone are the same on every call, so Python may read them."""

from __future__ import annotations

from typing import Any

import torch
from xdsl.ir import SSAValue

from ....core.xdsl_private import operands_of
from ....dialects.aten.ops import AtenOp
from ....runtime.operators import run_op
from .samples import META, Call, Result
from .torch_private import casts_off, lazy_bits_on, modes_off


def is_deterministic(call: Call, results: list[Result]) -> bool:
    """Whether the operands decide the op's results, and those have data."""
    name = call.schema.name
    return (
        call.schema.namespace == "aten"
        and not call.effects.is_random
        and not ("empty" in name or "resize" in name)
        and all(result.geometry.device != META for result in results)
    )


class Constants:
    """Nothing is computed until a value is asked for, and then each op once."""

    def __init__(self) -> None:
        self.pending: list[AtenOp] = []
        self.values: dict[SSAValue, Any] = {}

    def value_of(self, value: SSAValue) -> torch.Tensor:
        with modes_off(), casts_off(), lazy_bits_on():
            for op in self.pending:
                operands = [self.values[operand] for operand in operands_of(op)]
                self.values.update(zip(op.results, run_op(op, operands)))
            self.pending.clear()
            return self.values[value].resolve_conj().resolve_neg()
