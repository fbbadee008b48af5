"""Size expressions, such as `2*batch + 1` or `n % 4 == 0`. They are interpreted here, never evaluated."""

from __future__ import annotations

import ast
import math
import operator
import warnings
from collections.abc import Callable, Mapping
from typing import Any

from ...core.errors import ScopeIRError
from ...core.limits import MAX_NESTING, MAX_SIZE_EXPRESSION_LENGTH
from ...core.performance import Memo


def bounded_power(base: Any, exponent: Any) -> Any:
    if isinstance(base, int) and isinstance(exponent, int) and base.bit_length() * exponent > 4096:
        raise OverflowError("the power is too large for a size")
    return base**exponent


_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: bounded_power,
    ast.USub: operator.neg,
    ast.Not: operator.not_,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.And: lambda *terms: all(terms),
    ast.Or: lambda *terms: any(terms),
}
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "min": min,
    "max": max,
    "abs": abs,
    "int": int,
    "float": float,
    "round": round,
    "floor": math.floor,
    "ceil": math.ceil,
    "trunc": math.trunc,
    "sqrt": math.sqrt,
}


class SizeExpression:
    def __init__(self, text: str) -> None:
        self.text = text
        self.names: set[str] = set()
        try:
            if len(text) > MAX_SIZE_EXPRESSION_LENGTH:
                raise ValueError
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse(text.strip(), mode="eval").body
            self._evaluate = self._compile(tree, 0)
        except (SyntaxError, ValueError, KeyError, RecursionError, MemoryError):
            raise ScopeIRError(
                f"cannot read the size expression {text[:80]!r}; it may hold names, numbers, arithmetic, "
                f"comparisons and the functions {', '.join(FUNCTIONS)}"
            ) from None

    def evaluate(self, sizes: Mapping[str, Any]) -> Any:
        try:
            return self._evaluate(sizes)
        except (ArithmeticError, KeyError, TypeError, ValueError) as error:
            raise ScopeIRError(f"cannot compute the size expression {self.text[:80]!r}: {error}") from None

    def _compile(self, node: ast.expr, depth: int) -> Callable[[Mapping[str, Any]], Any]:
        def call(function: Callable[..., Any], *operands: ast.expr) -> Callable[[Mapping[str, Any]], Any]:
            parts = [self._compile(operand, depth + 1) for operand in operands]
            return lambda sizes: function(*(part(sizes) for part in parts))

        if depth > MAX_NESTING:
            raise ValueError
        match node:
            case ast.Name(id=name):
                self.names.add(name)
                return lambda sizes: sizes[name]
            case ast.Constant(value=int() | float() as number):
                return lambda _: number
            case (
                ast.BinOp(left=left, op=op, right=right)
                | ast.Compare(left=left, ops=[op], comparators=[right])
            ):
                return call(_OPERATORS[type(op)], left, right)
            case ast.UnaryOp(op=op, operand=operand):
                return call(_OPERATORS[type(op)], operand)
            case ast.BoolOp(op=op, values=values):
                return call(_OPERATORS[type(op)], *values)
            case ast.Call(func=ast.Name(id=name), args=args, keywords=[]):
                return call(FUNCTIONS[name], *args)
        raise ValueError


_PARSED = Memo(SizeExpression)


def parse_size_expression(text: str) -> SizeExpression:
    return _PARSED[text]
