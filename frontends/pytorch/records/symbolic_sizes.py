"""Sizes as sympy's `srepr` writes them, such as `Mul(Integer(2), Symbol('s0'))`. Parsed, never run."""

from __future__ import annotations

import ast
import re
from collections.abc import Mapping
from functools import reduce

from ....core.errors import ScopeIRError
from ....core.limits import MAX_NESTING, MAX_SIZE_EXPRESSION_LENGTH

_SYMBOL = re.compile(r"Symbol\('(\w+)'[^()]*\)")
_OPERATORS: dict[str, ast.operator] = {
    "Add": ast.Add(),
    "Mul": ast.Mult(),
    **dict.fromkeys(("FloorDiv", "CleanDiv"), ast.FloorDiv()),
    **dict.fromkeys(("Mod", "PythonMod"), ast.Mod()),
    **dict.fromkeys(("Pow", "PowByNatural", "FloatPow"), ast.Pow()),
    **dict.fromkeys(("Rational", "IntTrueDiv", "FloatTrueDiv"), ast.Div()),
}
_FUNCTIONS = {
    "Max": "max",
    "Min": "min",
    "Abs": "abs",
    "ToFloat": "float",
    "TruncToInt": "trunc",
    "RoundToInt": "round",
    **dict.fromkeys(("floor", "FloorToInt"), "floor"),
    **dict.fromkeys(("ceiling", "CeilToInt"), "ceil"),
}


def symbols_in(size: str) -> list[str]:
    return _SYMBOL.findall(size[:MAX_SIZE_EXPRESSION_LENGTH])


def is_symbol(size: str) -> bool:
    return _SYMBOL.fullmatch(size) is not None


def size_text(size: str, names: Mapping[str, str]) -> str:
    """The size as one of our expressions, such as `2*batch + 1`, with its symbols renamed."""

    def convert(node: ast.expr, depth: int) -> ast.expr:
        if not isinstance(node, ast.Call) or not isinstance(node.func, ast.Name) or depth > MAX_NESTING:
            raise ValueError
        match node.func.id, node.args:
            case "Symbol", [ast.Constant(value=str(symbol))]:
                return ast.Name(names[symbol])
            case "Integer", [
                ast.Constant(value=int()) | ast.UnaryOp(ast.USub(), ast.Constant(int())) as number
            ]:
                return number
            case "Float", [ast.Constant(value=str(digits))]:
                return ast.Constant(float(digits))
            case "Rational", [_, _] as numbers:
                terms = [
                    convert(ast.Call(ast.Name("Integer"), [argument], []), depth + 1) for argument in numbers
                ]
            case _:
                terms = [convert(argument, depth + 1) for argument in node.args]
        if node.func.id in _FUNCTIONS:
            return ast.Call(ast.Name(_FUNCTIONS[node.func.id]), terms, [])
        operator = _OPERATORS[node.func.id]
        return reduce(lambda left, right: ast.BinOp(left, operator, right), terms)

    try:
        if len(size) > MAX_SIZE_EXPRESSION_LENGTH or "\\" in size:
            raise ValueError
        text = ast.unparse(convert(ast.parse(size, mode="eval").body, 0))
    except (SyntaxError, ValueError, KeyError, TypeError, RecursionError, MemoryError):
        raise ScopeIRError(
            f"cannot read the size {size[:80]!r} of an input; export with a torch.export.Dim for that size"
        ) from None
    return text.replace(" * ", "*").replace("+ -", "- ")
