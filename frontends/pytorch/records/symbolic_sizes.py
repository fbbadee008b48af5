"""Arithmetic on sizes as an export spells it: in sympy's text, and as calls of Python's functions. Never run."""

from __future__ import annotations

import ast
import re
from functools import partial, reduce
from typing import Any

from ....core.errors import ScopeIRError
from ....core.limits import MAX_SIZE_EXPRESSION_LENGTH
from ....core.sizes import Size, compute, symbol
from ....dialects.aten.ops import AtenOp, find_op_class

_PYTHON_FUNCTION = re.compile(r"(?:_?operator|math|builtins|torch)\._?(?:sym_)?([a-z0-9]+)_?")
_RENAMED = {"ite": "select", "pos": "constant"}
_BINARY = {
    **{name: name.lower() for name in ("Add", "Mul", "Max", "Min")},
    **dict.fromkeys(("FloorDiv", "CleanDiv"), "floordiv"),
    **dict.fromkeys(("Mod", "PythonMod"), "mod"),
    **dict.fromkeys(("Pow", "PowByNatural", "FloatPow"), "pow"),
    **dict.fromkeys(("Rational", "IntTrueDiv", "FloatTrueDiv"), "truediv"),
}
_UNARY = {
    "Integer": "int",
    "Abs": "abs",
    "ToFloat": "float",
    "TruncToInt": "trunc",
    "RoundToInt": "round",
    **dict.fromkeys(("floor", "FloorToInt"), "floor"),
    **dict.fromkeys(("ceiling", "CeilToInt"), "ceil"),
}


def sym_op_for(function: Any) -> type[AtenOp] | None:
    """For a Python function, or its name, such as `_operator.mul` or `torch.sym_max`."""
    if not isinstance(function, str):
        function = f"{getattr(function, '__module__', '')}.{getattr(function, '__name__', '')}"
    match = _PYTHON_FUNCTION.fullmatch(function)
    return match and find_op_class(f"sym.{_RENAMED.get(match[1], match[1])}")


def _read(node: ast.expr) -> Any:
    match node:
        case ast.Call(ast.Name("Symbol"), [ast.Constant(str(name))]):
            return symbol(name)
        case ast.Call(ast.Name("Float"), [ast.Constant(str(digits))]):
            return float(digits)
        case ast.Call(ast.Name(function), [operand]):
            return compute(_UNARY[function], _read(operand))
        case ast.Call(ast.Name(function), operands):
            return reduce(partial(compute, _BINARY[function]), map(_read, operands))
    return int(ast.unparse(node))


def parse_sympy_size(text: str) -> Size:
    """From what `srepr` writes, such as `Mul(Integer(2), Symbol('s0'))`."""
    try:
        if len(text) > MAX_SIZE_EXPRESSION_LENGTH or "\\" in text:
            raise ValueError
        return _read(ast.parse(text, mode="eval").body)
    except (SyntaxError, ValueError, KeyError, TypeError, ArithmeticError, RecursionError, MemoryError):
        raise ScopeIRError(
            f"cannot read the size {text[:80]!r} of an input; export with a torch.export.Dim for that size"
        ) from None
