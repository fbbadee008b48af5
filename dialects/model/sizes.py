"""Size expressions, such as `2*batch + 1` or `n % 4 == 0`. They are interpreted here, never evaluated."""

from __future__ import annotations

import ast
import math
import operator
import re
from collections.abc import Callable, Mapping
from typing import Any

from ...core.errors import ScopeIRError
from ...core.limits import MAX_INTEGER_BITS, MAX_NESTING, MAX_SIZE_EXPRESSION_LENGTH
from ...core.performance import Memo

# Python's parser warns about strings and about `1or`, and silencing that would not be thread-safe.
_HAS_PLAIN_TOKENS = re.compile(
    r"(?:[^\W\d]\w*+|(?>[0-9]*\.[0-9]+|[0-9]+\.?)(?:[eE][-+]?[0-9]++)?+(?!\w)|[-+*/%<>=!(),\s])*+"
).fullmatch


def bounded_power(base: Any, exponent: Any) -> Any:
    if (
        isinstance(base, int)
        and isinstance(exponent, int)
        and base.bit_length() * exponent > MAX_INTEGER_BITS
    ):
        raise OverflowError("the power is too large for a size")
    return base**exponent


def bounded_shift(value: Any, bits: Any) -> Any:
    if isinstance(bits, int) and bits > MAX_INTEGER_BITS:
        raise OverflowError("the shift is too large for a size")
    return value << bits


def _bounded_round(value: Any, digits: Any = None) -> Any:
    if digits is not None and abs(digits) > MAX_INTEGER_BITS:
        raise OverflowError("too many digits")
    return round(value, digits)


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
    "round": _bounded_round,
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
            if len(text) > MAX_SIZE_EXPRESSION_LENGTH or not _HAS_PLAIN_TOKENS(text):
                raise ValueError
            self._evaluate = self._compile(ast.parse(text.strip(), mode="eval").body, 0)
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
