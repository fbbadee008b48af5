"""How an expression is written: as Python writes it, with no more brackets than a reader needs."""

from collections.abc import Sequence
from typing import Any

ATOM, POWER, NEGATION, PRODUCT, SUM, BITS, COMPARISON, LOGIC = range(8)

_INFIX = {
    "pow": ("**", POWER),
    "mul": ("*", PRODUCT),
    "truediv": ("/", PRODUCT),
    "floordiv": ("//", PRODUCT),
    "mod": ("%", PRODUCT),
    "add": ("+", SUM),
    "sub": ("-", SUM),
    "lshift": ("<<", BITS),
    "rshift": (">>", BITS),
    "and": ("&", BITS),
    "or": ("|", BITS),
    "xor": ("^", BITS),
    "eq": ("==", COMPARISON),
    "ne": ("!=", COMPARISON),
    "lt": ("<", COMPARISON),
    "le": ("<=", COMPARISON),
    "gt": (">", COMPARISON),
    "ge": (">=", COMPARISON),
}


def _operand(value: Any, level: int) -> str:
    text = str(value)
    own = getattr(value, "level", NEGATION if text.startswith("-") else ATOM)
    return f"({text})" if own >= level else text


def spell(op: str, args: Sequence[Any], kind: str) -> tuple[str, int]:
    """The text, and how loosely it binds."""
    if op == "symbol":
        return args[0], ATOM
    if op == "sum":
        return _spell_sum(args)
    if op == "neg":
        return f"-{_operand(args[0], POWER)}", NEGATION
    if op == "not":
        return f"not {_operand(args[0], COMPARISON)}", LOGIC
    if op not in _INFIX:
        return f"{op}({', '.join(map(str, args))})", ATOM
    sign, level = (op, LOGIC) if kind == "bool" and op in ("and", "or") else _INFIX[op]
    return f" {sign} ".join(_operand(arg, level) for arg in args), level


def _spell_sum(terms: Sequence[tuple[tuple[Any, ...], int]]) -> tuple[str, int]:
    text = ""
    for factors, coefficient in sorted(terms, key=lambda term: term[1] < 0):
        is_bare = len(factors) == abs(coefficient) == 1 and (coefficient > 0 or bool(text))
        parts = [_operand(factor, SUM if is_bare else PRODUCT) for factor in factors]
        if abs(coefficient) != 1 or not factors:
            parts.insert(0, str(abs(coefficient)))
        signs = (" + ", " - ") if text else ("", "-")
        text += signs[coefficient < 0] + "*".join(parts)
    return text, SUM if len(terms) > 1 else PRODUCT
