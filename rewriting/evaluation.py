"""Runs ops that depend only on weights, while a pass rewrites their program."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

from xdsl.ir import SSAValue

from ..core.xdsl_private import operands_of
from ..dialects.aten.ops import AtenOp
from ..dialects.model.declarations import GetOp
from ..dialects.types import tensor_info
from .state import State, torch_values


def evaluate(state: State, ops: Sequence[AtenOp], outputs: Sequence[SSAValue]) -> dict[SSAValue, Any] | None:
    """None if a kernel fails or contradicts a type; that is left for the run, which may never get there."""
    import torch

    remaining = Counter([*outputs, *(value for op in ops for value in operands_of(op))])
    values: dict[SSAValue, Any] = {}
    with (
        torch.inference_mode(False),
        torch.no_grad(),
        torch.autocast("cpu", enabled=False),
        torch.device("cpu"),
    ):
        for op in ops:
            operands = operands_of(op)
            for value in operands:
                if isinstance(value.owner, GetOp) and value not in values:
                    values[value] = state.tensor(state.original(value.owner.symbol))
            try:
                values.update(zip(op.results, _run(op, [values[value] for value in operands])))
            except Exception:
                return None
            remaining.subtract(operands)
            for value in (*operands, *op.results):
                if not remaining[value]:
                    values.pop(value, None)
    return values


def _run(op: AtenOp, arguments: list[Any]) -> Sequence[Any]:
    """Limits on memory rest on the declared types, which a text can get wrong, so those are checked first."""
    from ..runtime.inference import KernelCall, TensorMeta, infer
    from ..runtime.operators import run_op

    stand_ins = [
        TensorMeta.contiguous(argument.shape, info.dtype) if (info := tensor_info(value.type)) else argument
        for value, argument in zip(operands_of(op), arguments)
    ]
    declared = list(op.result_types)
    if op.schema.namespace != "aten" or infer(KernelCall.of(op, stand_ins)).types == declared:
        results = run_op(op, arguments)
        if list(map(torch_values().type_of, results)) == declared:
            return results
    raise TypeError(f"'{op.name}' does not give the types that it declares")
