"""Expressions in a normal form, interned, so that equal expressions are one object.

An integer expression is a polynomial whose factors are symbols and opaque terms (`//`, `%`, `min`, ...).
A constant is a plain Python number, never an `Expr`. So `a == b` means "the same expression", and a shape is
a hashable tuple. Whether two different expressions are equal in a program is a question for `Facts`.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache, reduce
from threading import Lock
from typing import Any, TypeAlias
from weakref import WeakValueDictionary

from ..errors import ScopeIRError
from ..limits import MAX_INTEGER_BITS, MAX_NESTING, MAX_SIZE_EXPRESSION_LENGTH
from .functions import COMPARISONS, FUNCTIONS, result_kind
from .spelling import spell

_MAX_TERMS = 1024


def _operator(op: str, is_reflected: bool = False) -> Callable[[Expr, Any], Any]:
    return lambda self, other: compute(op, other, self) if is_reflected else compute(op, self, other)


class Expr:
    """Made by `symbol`, `compute` and Python's arithmetic operators; compared through `compute("lt", a, b)`."""

    __slots__ = ("__weakref__", "args", "depth", "kind", "level", "names", "op", "text")
    op: str
    """`symbol`; `sum`, whose args are pairs of factors and a coefficient; or a name in FUNCTIONS."""
    args: tuple[Any, ...]
    kind: str
    """`int`, `float` or `bool`."""
    names: frozenset[str]
    text: str
    level: int
    depth: int

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", True)
    __floordiv__, __rfloordiv__ = _operator("floordiv"), _operator("floordiv", True)
    __mod__, __rmod__ = _operator("mod"), _operator("mod", True)

    def __neg__(self) -> Any:
        return compute("neg", self)

    def __repr__(self) -> str:
        return self.text

    def __reduce__(self) -> tuple[Any, ...]:
        return _intern, (self.op, self.args, self.kind)


Size: TypeAlias = int | Expr
Number: TypeAlias = int | float | bool | Expr
Terms: TypeAlias = dict[tuple[Expr, ...], int]

_INTERNED: WeakValueDictionary[tuple[Any, ...], Expr] = WeakValueDictionary()
_INTERNING = Lock()


def _intern(op: str, args: tuple[Any, ...], kind: str) -> Expr:
    new = Expr()
    new.op, new.args, new.kind = op, args, kind
    new.text, new.level = spell(op, args, kind)
    parts = [factor for factors, _ in args for factor in factors] if op == "sum" else args
    parts = [part for part in parts if type(part) is Expr]
    new.names = frozenset(args) if op == "symbol" else names_in(*parts)
    new.depth = 1 + max((part.depth for part in parts), default=0)
    if len(new.text) > MAX_SIZE_EXPRESSION_LENGTH or new.depth > MAX_NESTING:
        raise OverflowError("the size expression is too large")
    with _INTERNING:
        return _INTERNED.setdefault((new.text, kind, args), new)


@lru_cache(maxsize=20_000)
def symbol(name: str, kind: str = "int") -> Expr:
    return _intern("symbol", (name,), kind)


def kind_of_number(number: Any) -> str:
    return number.kind if type(number) is Expr else type(number).__name__


def names_in(*numbers: Any) -> frozenset[str]:
    return frozenset[str]().union(*(number.names for number in numbers if type(number) is Expr))


def compute(op: str, *args: Any) -> Any:
    """`compute("floordiv", a, b)`: any of FUNCTIONS. OverflowError if the result is beyond the limits."""
    for arg in args:
        if type(arg) is Expr:
            return _compute(op, *args)
    return FUNCTIONS[op](*args)


@lru_cache(maxsize=50_000, typed=True)
def _compute(op: str, *args: Any) -> Any:
    kinds = [kind_of_number(arg) for arg in args]
    if op == "constant" or (op == "float" and kinds == ["float"]):
        return args[0]
    if op == "select" and (type(args[0]) is not Expr or args[1] is args[2]):
        return args[1] if args[0] else args[2]
    result = None
    if all(kind == "int" for kind in kinds):
        result = _on_integers(op, *args)
    elif all(kind == "bool" for kind in kinds):
        result = _on_conditions(op, *args)
    return _intern(op, args, result_kind(op, kinds)) if result is None else result


def _on_integers(op: str, a: Any, b: Any = None, *rest: Any) -> Any:
    match op:
        case "add":
            terms = Counter(terms_of(a))
            terms.update(terms_of(b))
            return from_terms(terms)
        case "sub":
            return a + -b
        case "neg":
            return a * -1
        case "mul":
            return _product(terms_of(a), terms_of(b))
        case "floordiv":
            return _floordiv(a, b)
        case "mod":
            return _mod(a, b)
        case "pow" if type(b) is int and 0 <= b <= MAX_NESTING:
            return math.prod([a] * b)
        case "int" | "floor" | "ceil" | "trunc" | "round" if b is None:
            return a
        case "min" | "max" if type(gap := a - b) is int:
            return a if (gap < 0) == (op == "min") else b
        case "min" | "max":
            return _extreme(op, a, b)
        case "not":
            return compute("eq", a, 0)
        case _ if op in COMPARISONS:
            return _comparison(op, a - b)


_OPPOSITES = {"eq": "ne", "ne": "eq", "ge": "lt", "le": "gt"}


def _on_conditions(op: str, a: Any, b: Any = None, *rest: Any) -> Any:
    if op == "not" and a.op in _OPPOSITES and all(kind_of_number(arg) == "int" for arg in a.args):
        return compute(_OPPOSITES[a.op], *a.args)
    if op == "not" and a.op == "not" and a.args[0].kind == "bool":
        return a.args[0]
    if op in ("and", "or"):
        neutral = op == "and"
        if (not neutral) in (a, b):
            return not neutral
        return a if b is neutral or a is b else b if a is neutral else None


def terms_of(size: Size) -> Terms:
    """The coefficient of each product of factors; that of `()` is the constant."""
    if isinstance(size, int):
        return {(): size} if size else {}
    return dict(size.args) if size.op == "sum" else {(size,): 1}


def _order(factors: tuple[Expr, ...]) -> tuple[int, list[str]]:
    return -len(factors), [factor.text for factor in factors]


def from_terms(terms: Mapping[tuple[Expr, ...], int]) -> Any:
    items = sorted(((factors, n) for factors, n in terms.items() if n), key=lambda item: _order(item[0]))
    if any(n.bit_length() > MAX_INTEGER_BITS for _, n in items):
        raise OverflowError("a number is too large for a size")
    if not items or not items[0][0]:
        return items[0][1] if items else 0
    if len(items) == len(items[0][0]) == items[0][1] == 1:
        return items[0][0][0]
    return _intern("sum", tuple(items), "int")


def _product(left: Terms, right: Terms) -> Any:
    if len(left) * len(right) > _MAX_TERMS:
        raise OverflowError("the size expression is too large")
    terms: Counter[tuple[Expr, ...]] = Counter()
    for left_factors, m in left.items():
        for right_factors, n in right.items():
            terms[tuple(sorted(left_factors + right_factors, key=str))] += m * n
    return from_terms(terms)


def exact_quotient(a: Size, b: Size) -> Any:
    """The polynomial that gives `a` when multiplied by `b`, or None."""
    if b == 0:
        return None
    divisor, m = next(iter(terms_of(b).items()))
    quotient = 0
    for _ in range(_MAX_TERMS):
        if a == 0:
            return quotient
        factors, n = next(iter(terms_of(a).items()))
        if n % m or Counter(divisor) - Counter(factors):
            break
        term = from_terms({tuple((Counter(factors) - Counter(divisor)).elements()): n // m})
        quotient, a = quotient + term, a - term * b
    return None


def _floordiv(a: Any, b: Any) -> Any:
    if (quotient := exact_quotient(a, b)) is not None:
        return quotient
    if type(b) is not int or b <= 0:
        return None
    terms = terms_of(a)
    constant = terms.pop((), 0)
    whole = from_terms({factors: n // b for factors, n in terms.items() if n % b == 0})
    terms = {factors: n for factors, n in terms.items() if n % b}
    if not terms:
        return whole + constant // b
    common = math.gcd(b, *terms.values())
    rest = from_terms({factors: n // common for factors, n in terms.items()})
    b, constant = b // common, constant // common
    whole, constant = whole + constant // b, constant % b
    if rest.op == "floordiv" and type(inner := rest.args[1]) is int and inner > 0:
        return whole + (rest.args[0] + constant * inner) // (inner * b)
    return whole + _intern("floordiv", (rest + constant, b), "int")


def _mod(a: Any, b: Any) -> Any:
    if exact_quotient(a, b) is not None:
        return 0
    if type(b) is not int or b <= 0:
        return None
    rest = from_terms({factors: n if factors else n % b for factors, n in terms_of(a).items() if n % b})
    if type(rest) is int or (rest.op == "mod" and rest.args[1] == b):
        return rest
    return _intern("mod", (rest, b), "int")


def _extreme(op: str, a: Any, b: Any) -> Any:
    a, b = sorted((a, b), key=lambda size: (type(size) is int, str(size)))
    for outer, inner in ((a, b), (b, a)):
        if type(outer) is Expr and outer.op == op and inner in outer.args:
            return outer
    return _intern(op, (a, b), "int")


def _comparison(op: str, gap: Any) -> Any:
    """`gap op 0` with its terms on the side where they are positive, and only `==`, `!=`, `>=` or `<=`."""
    if type(gap) is int:
        return FUNCTIONS[op](gap, 0)
    if op in ("lt", "gt"):
        op, gap = ("le", gap + 1) if op == "lt" else ("ge", gap - 1)
    if next(iter(terms_of(gap).values())) < 0:
        op, gap = {"le": "ge", "ge": "le"}.get(op, op), -gap
    terms = terms_of(gap)
    bound = -terms.pop((), 0)
    common = math.gcd(*terms.values())
    if op in ("eq", "ne") and bound % common:
        return op == "ne"
    bound = -(-bound // common) if op == "ge" else bound // common
    left = from_terms({factors: n // common for factors, n in terms.items() if n > 0})
    right = from_terms({factors: -n // common for factors, n in terms.items() if n < 0})
    return _intern(op, (left, right + bound), "bool")


def fold(number: Any, part: Callable[[Any], Any], apply: Callable[..., Any]) -> Any:
    """Compute an expression that is no symbol with `apply(op, *args)`, from `part(each of its parts)`."""
    if number.op != "sum":
        return apply(number.op, *map(part, number.args))
    total = None
    for factors, n in sorted(number.args, key=lambda term: term[1] < 0):
        scale = n if total is None else abs(n)
        values = [part(factor) for factor in factors] + ([scale] if scale != 1 or not factors else [])
        term = reduce(lambda a, b: apply("mul", a, b), values)
        total = term if total is None else apply("add" if n > 0 else "sub", total, term)
    return total


def substitute(number: Any, values: Mapping[str, Any], apply: Callable[..., Any] = compute) -> Any:
    """Put numbers, or other expressions, in place of some symbols."""

    def part(item: Any) -> Any:
        if type(item) is not Expr or not any(name in values for name in item.names):
            return item
        if item.op == "symbol":
            return values[item.text]
        # The other side may divide by a size that this one has just tested.
        if item.op in ("and", "or", "select") and type(first := part(item.args[0])) is bool:
            if item.op == "select":
                return part(item.args[1 if first else 2])
            if item.kind == "bool":
                return part(item.args[1]) if first == (item.op == "and") else first
        return fold(item, part, apply)

    return part(number)


def evaluate(number: Any, values: Mapping[str, Any]) -> Any:
    """Its value, given one for each of its symbols."""
    try:
        if missing := [name for name in names_in(number) if name not in values]:
            raise ValueError(f"the size '{min(missing)}' is not known")
        return substitute(number, values)
    except (ArithmeticError, TypeError, ValueError) as error:
        raise ScopeIRError(f"cannot compute the size expression {str(number)[:80]!r}: {error}") from None


def isolate(size: Size, name: str) -> tuple[int, Any] | None:
    """`(n, rest)` if the size is `n*name + rest`, and `rest` is free of that name."""
    terms = terms_of(size)
    n = terms.pop((symbol(name),), 0)
    rest = from_terms(terms)
    return (n, rest) if n and name not in names_in(rest) else None


def solve(equations: Iterable[tuple[Size, Any]], apply: Callable[..., Any] = compute) -> dict[str, Any]:
    """The value of each symbol that follows from pairs of an expression and its value.

    It does not check that the pairs agree.
    """
    values: dict[str, Any] = {}
    pending = sorted(equations, key=lambda pair: type(pair[0]) is not Expr or pair[0].op != "symbol")
    for _ in pending:
        known = len(values)
        for size, value in pending:
            unknown = [name for name in names_in(size) if name not in values]
            if len(unknown) == 1 and kind_of_number(size) == "int" and (line := isolate(size, unknown[0])):
                if line[1] != 0:
                    value = apply("sub", value, substitute(line[1], values, apply))
                values[unknown[0]] = value if line[0] == 1 else apply("floordiv", value, line[0])
        if len(values) == known:
            break
    return values
