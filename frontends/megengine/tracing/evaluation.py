"""Computes values. There are no kernels here: the pending operators are lowered and executed as a program."""

from __future__ import annotations

from ....core.document import Document
from ....dialects.model.signature import Input, Signature
from ....passes.convert_mge_to_aten import convert_mge_to_aten
from ..graph.emission import Emission
from ..graph.records import CONSTANT, Array, Operator, Var, depth_first


def _pending_operands(operator: Operator) -> list[Var]:
    return [var for var in operator.operands if var.data is None]


def value_of(var: Var) -> Array:
    """Also keeps the values on the way that a Tensor still stands for, so that no work is done twice."""
    if var.data is None:
        operators = depth_first([var], _pending_operands)
        known = {read: read.data for op in operators for read in op.operands if read.data is not None}
        results = (result for operator in operators for result in operator.results)
        wanted = [
            result
            for result in results
            if result is var or (result.holder is not None and result.holder() is not None)
        ]
        emission = Emission(list(known))
        emission.emit(operators)
        inputs = [Input(f"arg_{index}", value.type) for index, value in enumerate(emission.inputs)]
        document = emission.finish(wanted, Signature.flat(inputs, len(wanted)), "megengine")
        for result, data in zip(wanted, _run(document, list(known.values()))):
            result.data = data
            if result.owner.location is None:  # No trace needs its history, so let that be freed.
                result.owner = Operator(CONSTANT)
    assert var.data is not None
    return var.data


def _run(document: Document, arrays: list[Array]) -> list[Array]:
    import torch

    from ....runtime.executor import build_module

    convert_mge_to_aten(document.module)
    with torch.no_grad():
        results = build_module(document)(*map(torch.from_numpy, arrays))
    return [result.contiguous().numpy() for result in (results if isinstance(results, tuple) else (results,))]
