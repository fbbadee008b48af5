"""Reads size expressions, such as `2*batch + 1` or `n % 4 == 0`. The text is parsed, never run."""

from __future__ import annotations

import ast
import re
from functools import reduce
from typing import Any

from ..errors import ScopeIRError
from ..limits import MAX_NESTING, MAX_SIZE_EXPRESSION_LENGTH
from ..performance import Memo
from .expr import compute, kind_of_number, symbol

# Python's parser warns about strings and about `1or`, and silencing that would not be thread-safe.
_HAS_PLAIN_TOKENS = re.compile(
    r"(?:[^\W\d]\w*+|(?>[0-9]*\.[0-9]+|[0-9]+\.?)(?:[eE][-+]?[0-9]++)?+(?!\w)|[-+*/%<>=!(),&|^\s])*+"
).fullmatch

_OPERATORS: dict[type, str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "truediv",
    ast.FloorDiv: "floordiv",
    ast.Mod: "mod",
    ast.Pow: "pow",
    ast.LShift: "lshift",
    ast.RShift: "rshift",
    ast.BitAnd: "and",
    ast.BitOr: "or",
    ast.BitXor: "xor",
    ast.USub: "neg",
    ast.Not: "not",
    ast.Eq: "eq",
    ast.NotEq: "ne",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
    ast.And: "and",
    ast.Or: "or",
}
_UNARY = ("abs", "int", "float", "round", "floor", "ceil", "trunc", "sqrt", "log2")


def _truth(number: Any) -> Any:
    return number if kind_of_number(number) == "bool" else compute("ne", number, 0)


def _read(node: ast.expr, depth: int) -> Any:
    def read(*nodes: ast.expr) -> list[Any]:
        return [_read(part, depth + 1) for part in nodes]

    if depth > MAX_NESTING:
        raise RecursionError
    match node:
        case ast.Name(id=name):
            return symbol(name)
        case ast.Constant(value=int() | float() as number):
            return number
        case ast.BinOp(left=left, op=op, right=right) | ast.Compare(left=left, ops=[op], comparators=[right]):
            return compute(_OPERATORS[type(op)], *read(left, right))
        case ast.UnaryOp(op=op, operand=operand):
            return compute(_OPERATORS[type(op)], *read(operand))
        case ast.BoolOp(op=op, values=values):
            return reduce(lambda a, b: compute(_OPERATORS[type(op)], a, b), map(_truth, read(*values)))
        case ast.Call(func=ast.Name(id="min" | "max" as name), args=[_, _, *_] as args, keywords=[]):
            return reduce(lambda a, b: compute(name, a, b), read(*args))
        case ast.Call(func=ast.Name(id=name), args=args, keywords=[]) if (
            name in _UNARY and len(args) == 1
        ) or (name, len(args)) in (("round", 2), ("select", 3)):
            return compute(name, *read(*args))
    raise ValueError


def _parse(text: str) -> Any:
    try:
        if len(text) > MAX_SIZE_EXPRESSION_LENGTH:
            raise OverflowError
        if not _HAS_PLAIN_TOKENS(text):
            raise ValueError
        return _read(ast.parse(text.strip(), mode="eval").body, 0)
    except (RecursionError, MemoryError, OverflowError):
        advice = _LIMITS
    except ZeroDivisionError:
        advice = "it divides by zero"
    except (SyntaxError, ValueError, KeyError, TypeError) as error:
        advice = _LIMITS if "too many nested" in str(error) else _SYNTAX
    raise ScopeIRError(f"cannot read the size expression {text[:80]!r}; {advice}")


_LIMITS = (
    f"it is too large: it may be nested {MAX_NESTING} deep, "
    f"and have {MAX_SIZE_EXPRESSION_LENGTH:,} characters when multiplied out"
)
_SYNTAX = (
    f"it may hold names, numbers, arithmetic, comparisons and the functions min, max, {', '.join(_UNARY)}"
)
_PARSED = Memo(_parse)


def parse_size(text: str) -> Any:
    """An `Expr`, or a number if it has no name. `str()` gives text that reads back as the same object."""
    return _PARSED[text]
