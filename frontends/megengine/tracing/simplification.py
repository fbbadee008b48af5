"""The identities that MegEngine applies while it builds a graph. They decide which names exist."""

from __future__ import annotations

from typing import Protocol

import numpy as np

from ....dialects.mge.specs import Spec
from ..graph.records import CONSTANT, Array, Operator, Var, make_operator, numpy_dtype


class Graph(Protocol):
    def add(self, operator: Operator) -> list[Var]: ...

    def helper_constant(self, spec: Spec, data: Array) -> Var: ...


def _is(var: Var, number: float) -> bool:
    is_scalar = var.owner.type == CONSTANT and var.spec.shape == (1,) and not var.spec.dtype.is_quantized
    return is_scalar and var.data is not None and var.data.item() == number


def _made_by(var: Var, mode: str) -> list[Var]:
    """The operands of the element-wise operator that made `var`, if it has this mode."""
    return var.owner.operands if var.owner.type == "Elemwise" and var.owner.params["mode"] == mode else []


def _beside(operands: list[Var], number: float) -> Var | None:
    """Of two operands, the one whose partner is `number`."""
    return next((a for a, b in (operands, operands[::-1]) if _is(b, number)), None) if operands else None


def _fused(operator: Operator, mode: str, operands: list[Var], graph: Graph) -> Var:
    """The new operator takes the name of the one that it replaces."""
    fused = make_operator("Elemwise", {"mode": mode}, operands, operands)
    fused.stem = operator.params["mode"]
    return graph.add(fused)[0]


def _filled(like: Var, number: float, graph: Graph) -> Var:
    spec = like.spec
    value = graph.helper_constant(Spec((1,), spec.dtype), np.full(1, number, numpy_dtype(spec.dtype)))
    broadcast = make_operator("Broadcast", {"shape": spec.shape}, [value], [value])
    broadcast.stem = ""
    return graph.add(broadcast)[0]


def simplify(operator: Operator, graph: Graph) -> Var | None:
    """The variable that replaces the operator's result, if any. It may also change the operator."""
    if operator.type == "Reduce" and operator.params["mode"] == "sum":
        power = _made_by(operator.operands[0], "POW")
        if power and _is(power[1], 2):
            operator.params["mode"] = "sum_sqr"
            operator.operands[0] = operator.inputs[0] = power[0]
    if operator.type != "Elemwise" or operator.results[0].spec.dtype.is_quantized:
        return None
    operands = operator.operands
    a, b = operands[0], operands[-1]
    match operator.params["mode"]:
        case "ADD":
            return _beside(operands, 0)
        case "MUL" if (other := _beside(operands, 0)) is not None:
            return _filled(other, 0, graph)
        case "MUL":
            return _beside(operands, 1)
        case "POW" if _is(b, 0):
            return _filled(a, 1, graph)
        case "POW" if _is(b, 1):
            return a
        case "SUB" if a is b:
            return _filled(a, 0, graph)
        case "SUB" if _is(b, 1) and _made_by(a, "EXP"):
            return _fused(operator, "EXPM1", _made_by(a, "EXP"), graph)
        case "LOG" if _made_by(a, "EXP"):
            return _made_by(a, "EXP")[0]
        case "LOG" if (other := _beside(_made_by(a, "ADD"), 1)) is not None:
            return _fused(operator, "LOG1P", [other], graph)
        case "LOG" if (
            len(exponents := [x for term in _made_by(a, "ADD") for x in _made_by(term, "EXP")]) == 2
        ):
            return _fused(operator, "LOG_SUM_EXP", exponents, graph)
    return None
