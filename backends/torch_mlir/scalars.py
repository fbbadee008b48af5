"""The ops on Python numbers that the `torch` dialect has, by the kinds of their operands."""

from __future__ import annotations

from ...dialects.aten.constants import OPERAND
from ...dialects.aten.ops import AtenOp
from ...dialects.types import scalar_kind

_ON_INTS = {
    **{name: f"aten.{name}.int" for name in ("add", "sub", "mul", "floordiv", "neg")},
    **{name: f"aten.{name}.int" for name in ("eq", "ne", "lt", "le", "gt", "ge")},
    **{"truediv": "aten.div.int", "sqrt": "aten.sqrt.int"},
    **{"max": "prim.max.int", "min": "prim.min.int", "float": "aten.Float.Scalar"},
}
_ON_FLOATS = {
    **{name: f"aten.{name}.float" for name in ("add", "sub", "mul", "ceil", "gt", "ge")},
    **{"truediv": "aten.div.float", "int": "aten.Int.float", "trunc": "aten.Int.float"},
}
_ON_BOOLS = {"and": "aten.__and__.bool", "or": "aten.__or__.bool", "not": "aten.__not__"}
_BY_KIND = {"int": _ON_INTS, "float": _ON_FLOATS, "bool": _ON_BOOLS}

SPELLED_KINDS = frozenset(f"sym.{name}" for name in ("constant", *_ON_INTS, *_ON_FLOATS, *_ON_BOOLS))


def argument_kinds(op: AtenOp) -> list[str | None]:
    """`int`, `float` or `bool` for each argument of a `sym` op."""
    operands = iter(op.operands)
    return [
        scalar_kind(next(operands).type) if value is OPERAND else type(value).__name__
        for value in op.binding.constants.values()
    ]


def scalar_op(op: AtenOp) -> tuple[str, str] | None:
    """The dialect's op for a `sym` op, and the kind to which its operands are converted."""
    kinds = set(argument_kinds(op))
    kind = "float" if "float" in kinds else "int" if "int" in kinds else "bool"
    name = _BY_KIND[kind].get(op.stem)
    return None if name is None else (name, kind)
