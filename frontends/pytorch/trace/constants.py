"""Tensors computed from literals and sizes alone have a known value in the example, so Python may read them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import torch
from xdsl.ir import SSAValue

from ....core.xdsl_private import operands_of
from ....dialects.aten.ops import AtenOp
from ....runtime.inference.geometry import TensorMeta
from ....runtime.operators import run_op
from .torch_private import casts_off, lazy_bits_on, modes_off


class Constants:
    """Nothing is computed until a value is asked for, and then each op once."""

    def __init__(self) -> None:
        self.pending: list[AtenOp] = []
        self.values: dict[SSAValue, Any] = {}

    def add(self, op: AtenOp, examples: Iterable[Any]) -> bool:
        """`examples` has the value of each operand that is a number. False if one has none."""
        for value, example in zip(operands_of(op), examples):
            if example is None:
                return False
            if type(example) is not TensorMeta:
                self.values[value] = example
        self.pending.append(op)
        return True

    def value_of(self, value: SSAValue) -> Any:
        with modes_off(), casts_off(), lazy_bits_on():
            for op in self.pending:
                operands = [self.values[operand] for operand in operands_of(op)]
                self.values.update(zip(op.results, run_op(op, operands)))
            self.pending.clear()
            found = self.values[value]
            return found.resolve_conj().resolve_neg() if isinstance(found, torch.Tensor) else found
