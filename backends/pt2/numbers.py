"""Arithmetic on Python numbers. torch loads only some of Python's functions, so the others are spelled in those."""

from __future__ import annotations

from typing import Any

from xdsl.ir import SSAValue

from ...dialects.aten.ops import AtenOp
from ...dialects.types import BOOL, FLOAT, INT
from ...rewriting.builder import Builder

_FUNCTIONS = {
    **{name: f"torch.sym_{name}" for name in ("max", "min", "not", "float", "int", "sqrt")},
    **{"trunc": "math.trunc", "and": "_operator.and_", "or": "_operator.or_", "select": "torch.sym_ite"},
}


def function_for(op: AtenOp) -> str:
    return _FUNCTIONS.get(op.stem, f"_operator.{op.stem}")


def respelled(builder: Builder, op: AtenOp) -> SSAValue | None:
    """None if torch has the op."""
    args, result = list(op.args.values()), op.results[0].type

    def sym(name: str, *operands: Any, result: Any = result) -> SSAValue:
        return builder.call(f"sym.{name}", *operands, result=result)

    if op.stem == "constant":
        return sym("select", True, *args, *args)
    if op.stem == "abs":
        return sym("max", *args, sym("neg", *args))
    if op.stem == "xor":
        return sym("ne", *args) if result == BOOL else sym("sub", sym("or", *args), sym("and", *args))
    if op.stem in ("floor", "ceil"):
        direction = 1.0 if op.stem == "floor" else -1.0
        whole = sym("trunc", sym("floordiv", *args, direction, result=FLOAT), result=INT)
        return whole if op.stem == "floor" else sym("neg", whole)
    if op.stem in ("round", "log2"):
        tensor = builder.pointwise(f"aten.{op.stem}", builder.full([], args[0], "float64"))
        return builder.call(
            "aten.item", builder.cast(tensor, "int64") if result == INT else tensor, result=result
        )
    return None
