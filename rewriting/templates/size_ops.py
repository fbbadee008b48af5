"""Turns the symbolic numbers of a trace into `sym` ops."""

from __future__ import annotations

from functools import reduce
from typing import Any

import torch
from xdsl.ir import Attribute, SSAValue

from ...dialects.aten.ops import op_class
from ...dialects.builder import ProgramBuilder
from ...dialects.types import BOOL, FLOAT, INT
from .template import TraceError
from .torch_private import expression_of

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)

# By the name of the sympy class.
_SYM_OPS = {
    **{name: name.lower() for name in ("Add", "Mul", "Max", "Min", "Abs", "And", "Or", "Not")},
    **dict.fromkeys(("FloorDiv", "CleanDiv"), "floordiv"),
    **dict.fromkeys(("Mod", "PythonMod"), "mod"),
    **dict.fromkeys(("Pow", "PowByNatural", "FloatPow"), "pow"),
    **dict.fromkeys(("IntTrueDiv", "FloatTrueDiv"), "truediv"),
    "ToFloat": "float",
    "TruncToInt": "trunc",
    "FloorToInt": "floor",
    "CeilToInt": "ceil",
    "RoundToInt": "round",
    "OpaqueUnaryFn_sqrt": "sqrt",
    "OpaqueUnaryFn_log2": "log2",
    "Equality": "eq",
    "Unequality": "ne",
    "StrictLessThan": "lt",
    "LessThan": "le",
    "StrictGreaterThan": "gt",
    "GreaterThan": "ge",
}
_RESULT_TYPES: dict[str, Attribute] = {
    **dict.fromkeys(("eq", "ne", "lt", "le", "gt", "ge", "and", "or", "not"), BOOL),
    **dict.fromkeys(("truediv", "float", "sqrt", "log2"), FLOAT),
    **dict.fromkeys(("trunc", "floor", "ceil", "round"), INT),
}


class SizeOps:
    def __init__(self, builder: ProgramBuilder) -> None:
        self._builder = builder
        self._values: dict[Any, Any] = {}
        self._dimensions: dict[Any, tuple[SSAValue, int]] = {}

    def note(self, traced: Any, value: SSAValue) -> None:
        """Remember where a symbolic number, or each symbolic size of a tensor, can be read."""
        if isinstance(traced, SYMBOLIC):
            self._values.setdefault(expression_of(traced), value)
        elif isinstance(traced, torch.Tensor):
            for dim, size in enumerate(traced.shape):
                if type(size) is not int:
                    self._dimensions.setdefault(expression_of(size), (value, dim))

    def value_of(self, number: Any) -> Any:
        """An SSA value, or a Python number if it is constant."""
        return self._compute(expression_of(number))

    def _compute(self, expression: Any) -> Any:
        if expression.is_Integer:
            return int(expression)
        if expression.is_Number:
            return float(expression)
        if expression.is_Boolean and not expression.free_symbols:
            return bool(expression)
        if expression not in self._values:
            self._values[expression] = self._build(expression)
        return self._values[expression]

    def _build(self, expression: Any) -> SSAValue:
        if expression in self._dimensions:
            return self._builder.call(
                op_class("aten.sym_size.int"), self._dimensions[expression], {}, [INT]
            ).results[0]
        name = _SYM_OPS.get(type(expression).__name__)
        if name is None:
            raise TraceError(f"no op computes the size {expression}")
        terms = [self._compute(term) for term in expression.args]
        if len(terms) == 1:
            return self._emit(name, *terms)
        return reduce(lambda left, right: self._emit(name, left, right), terms)

    def _emit(self, name: str, *terms: Any) -> SSAValue:
        has_float = any(type(term) is float or getattr(term, "type", None) == FLOAT for term in terms)
        result_type = _RESULT_TYPES.get(name, FLOAT if has_float else INT)
        return self._builder.call(op_class(f"sym.{name}"), terms, {}, [result_type]).results[0]
