"""What is known about sizes: their ranges, and conditions that hold. Answers are proofs, never guesses."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import Any

from .expr import Expr, Size, compute, fold, from_terms, isolate, kind_of_number, symbol, terms_of
from .functions import COMPARISONS

Bounds = tuple[float, float]
_ANY: Bounds = (-math.inf, math.inf)
_CASE_DEPTH = 4
"""How many `min`, `max` and `//` terms of one sum are taken apart; each `min` doubles the work."""
_HUGE = 1 << 512
"""A bound beyond this is dropped, since Python cannot add so large an integer to infinity."""


class Facts:
    """A symbol without a range may be any integer; a tensor's size has at least the range `(0, None)`."""

    def __init__(
        self, ranges: Mapping[str, tuple[int | None, int | None]] = {}, guards: Iterable[Any] = ()
    ) -> None:
        self._bounds: dict[Expr, Bounds] = {}
        self._true: set[Expr] = set()
        self._replaced: dict[str, Any] = {}
        self._age: dict[str, int] = {}
        self._next_fresh = 0
        self._found: dict[Expr, Bounds] = {}
        self._simplified: dict[Expr, Any] = {}
        for name, (low, high) in ranges.items():
            self.declare(name, low, high)
        for guard in guards:
            self.assume(guard)

    def copy(self) -> Facts:
        other = Facts()
        other._bounds, other._true = self._bounds.copy(), self._true.copy()
        other._replaced, other._age = self._replaced.copy(), self._age.copy()
        return other

    def declare(self, name: str, low: int | None = 0, high: int | None = None) -> Expr:
        """The symbol of a name that is new here, which lies within these bounds."""
        self._age.setdefault(name, len(self._age))
        self._bounds[symbol(name)] = (-math.inf if low is None else low, math.inf if high is None else high)
        return symbol(name)

    def fresh(self, low: int | None = 0, high: int | None = None) -> Expr:
        """A new symbol, for a number that depends on data: `u0`, `u1`, ..."""
        while f"u{self._next_fresh}" in self._age:
            self._next_fresh += 1
        return self.declare(f"u{self._next_fresh}", low, high)

    def assume(self, condition: Any) -> None:
        """From now on the condition holds. An equation may replace its newest symbol by the others."""
        condition = self.simplify(condition)
        if type(condition) is not Expr or condition.kind != "bool":
            return
        self._true.add(condition)
        self._found, self._simplified = {}, {}
        if condition.op == "and":
            for part in condition.args:
                self.assume(part)
        elif (gap := _gap(condition)) is not None:
            low, high = self.bounds(gap)
            if condition.op == "ne":
                self._narrow(gap, low + (low == 0), high - (high == 0))
            else:
                self._narrow(gap, low if condition.op == "le" else 0, high if condition.op == "ge" else 0)
            if self.bounds(gap) == (0, 0):
                self._replace(gap)

    def _narrow(self, size: Any, low: float, high: float) -> None:
        if type(size) is Expr:
            core, scale, shift = _primitive(size)
            low, high = _times(_meet((low, high), _ANY), (1, 1) if scale > 0 else (-1, -1))
            shift = self.bounds(shift if scale > 0 else -shift)
            bounds = -_divide(shift[1] - low, abs(scale)), _divide(high - shift[0], abs(scale))
            self._bounds[core] = _meet(self._bounds.get(core, _ANY), bounds)
            self._found, self._simplified = {}, {}

    def _replace(self, zero: Expr) -> None:
        for name in sorted(zero.names, key=lambda name: (self._age.get(name, math.inf), name), reverse=True):
            if (line := isolate(zero, name)) and abs(line[0]) == 1:
                self._replaced[name] = line[1] * -line[0]
                self._simplified = {}
                for core, bounds in [item for item in self._bounds.items() if name in item[0].names]:
                    self._narrow(self._rebuilt(core, compute), *bounds)
                restated = [self._rebuilt(fact, compute) for fact in self._true if name in fact.names]
                self._true.update(fact for fact in restated if type(fact) is Expr)
                self._found, self._simplified = {}, {}
                return

    def _rebuilt(self, number: Any, apply: Any) -> Any:
        if type(number) is not Expr:
            return number
        if number.op == "symbol":
            return (
                self._rebuilt(self._replaced[number.text], apply) if number.text in self._replaced else number
            )
        try:
            return fold(number, lambda part: self._rebuilt(part, apply), apply)
        except (ArithmeticError, ValueError):
            return number

    def simplify(self, number: Any) -> Any:
        """The same number with what is known put in: a constant, or a condition's truth, where they follow."""
        if type(number) is not Expr:
            return number
        if (simple := self._simplified.get(number)) is None:
            simple = self._simplified[number] = self._settle(self._rebuilt(number, self.compute))
        return simple

    def compute(self, op: str, *args: Any) -> Any:
        """As the plain `compute`, but `min(n, 8)` is `n` if that is at most 8, and so on."""
        return self._settle(compute(op, *args))

    def _settle(self, number: Any) -> Any:
        if type(number) is not Expr:
            return number
        if number.kind == "bool":
            truth = self._truth(number)
            return number if truth is None else truth
        if number.kind != "int":
            return number
        if number.op in ("min", "max", "mod") and _are_integers(number.args):
            a, b = number.args
            low, high = self.bounds(a - b)
            if number.op == "mod":
                number = a if high < 0 <= self.bounds(a)[0] else number
            elif low >= 0 or high <= 0:
                number = a if (high <= 0) == (number.op == "min") else b
        low, high = self.bounds(number)
        return int(low) if low == high else number

    def decide(self, condition: Any) -> bool | None:
        """True or False if that follows for every size that the facts allow, else None."""
        truth = self.simplify(condition)
        return None if type(truth) is Expr else bool(truth)

    def proves(self, op: str, a: Any, b: Any) -> bool:
        """`proves("le", a, b)`: whether `a <= b` always holds."""
        return self.decide(compute(op, a, b)) is True

    def equal(self, a: Any, b: Any) -> bool:
        return a == b or self.proves("eq", a, b)

    def _truth(self, condition: Expr) -> bool | None:
        if condition in self._true:
            return True
        if compute("not", condition) in self._true:
            return False
        if (gap := _gap(condition)) is None:
            return None
        low, high = self.bounds(gap)
        if condition.op == "ge":
            return True if low >= 0 else False if high < 0 else None
        if condition.op == "le":
            return True if high <= 0 else False if low > 0 else None
        if low > 0 or high < 0 or low == high:
            return (low == high == 0) == (condition.op == "eq")
        return None

    def bounds(self, size: Any) -> Bounds:
        """The least and the greatest value that an integer can have, or infinities."""
        if type(size) is not Expr:
            return _meet((size, size), _ANY)
        if (found := self._found.get(size)) is None:
            found = self._found[size] = (
                self._bounds_by_cases(size, _CASE_DEPTH) if size.kind == "int" else _ANY
            )
        return found

    def _bounds_by_cases(self, size: Any, depth: int) -> Bounds:
        if type(size) is not Expr:
            return self.bounds(size)
        if size.op != "sum":
            return _meet(self._factor_bounds(size), self._bounds.get(size, _ANY))
        low = high = 0
        for factors, n in size.args:
            term = self.bounds(n)
            for factor in factors:
                term = _times(term, self.bounds(factor))
            low, high = low + term[0], high + term[1]
        core, scale, shift = _primitive(size)
        known = _times(self._bounds.get(core, _ANY), self.bounds(scale))
        bounds = _meet((low, high), (known[0] + self.bounds(shift)[0], known[1] + self.bounds(shift)[1]))
        return _meet(bounds, self._taken_apart(size, depth - 1)) if depth and len(size.args) > 1 else bounds

    def _taken_apart(self, size: Expr, depth: int) -> Bounds:
        """Intervals alone cannot see that `n - n // 2`, `n - min(n, 8)` or `n*m - n` is not negative."""
        for factors, n in size.args:
            term = factors[0] if len(factors) == 1 else None
            if term is None or term.op not in ("min", "max", "floordiv") or not _are_integers(term.args):
                continue
            rest, (a, b) = size - n * term, term.args
            if term.op != "floordiv":
                first, second = (self._bounds_by_cases(rest + n * case, depth) for case in (a, b))
                pick = min if (term.op == "min") == (n > 0) else max
                return pick(first[0], second[0]), pick(first[1], second[1])
            if type(b) is int and b > 0:
                low, high = self._bounds_by_cases(rest * b + n * a, depth)
                lost = _times(self.bounds(a % b), self.bounds(-n))
                return -_divide(-low - lost[0], b), _divide(high + lost[1], b)
        if len(size.args[0][0]) > 1:
            for factor in size.args[0][0]:
                if 0 < (least := self.bounds(factor)[0]) < math.inf and (split := _split(size, factor)):
                    slope, offset = split
                    low, high = self.bounds(slope)
                    start = self._bounds_by_cases(slope * int(least) + offset, depth)
                    return start[0] if low >= 0 else -math.inf, start[1] if high <= 0 else math.inf
        return _ANY

    def _factor_bounds(self, term: Expr) -> Bounds:
        parts = term.args[1:] if term.op == "select" else term.args
        if term.op == "symbol" or not _are_integers(parts):
            return (0, math.inf) if term.op != "symbol" and self._is_not_negative(term) else _ANY
        (low, high), (other_low, other_high) = self.bounds(parts[0]), self.bounds(parts[-1])
        match term.op:
            case "min" | "max":
                pick = min if term.op == "min" else max
                return pick(low, other_low), pick(high, other_high)
            case "select":
                return min(low, other_low), max(high, other_high)
            case "abs":
                return max(low, -high, 0), max(-low, high)
            case "mod" if other_low >= 0:
                return 0, min(other_high - 1, high if low >= 0 else math.inf)
            case "floordiv" if other_low >= 0 and other_high > 0:
                least = max(other_low, 1)
                lowest = _divide(low, other_high if low >= 0 else least)
                return lowest, _divide(high, least if high >= 0 else other_high)
        return _ANY

    def _is_not_negative(self, number: Any) -> bool:
        """Follows a size through floating point, as in `floor(float(n) * 1.5)`."""
        if type(number) is not Expr:
            return number >= 0
        if number.op in ("symbol", "sum") or (number.kind == "int" and _are_integers(number.args)):
            return self.bounds(number)[0] >= 0
        keeps_sign = ("add", "mul", "truediv", "float", "int", "floor", "ceil", "trunc", "round", "sqrt")
        return number.op in keeps_sign and all(map(self._is_not_negative, number.args))


def _are_integers(numbers: Iterable[Any]) -> bool:
    return all(kind_of_number(number) == "int" for number in numbers)


def _gap(condition: Expr) -> Any:
    is_on_integers = condition.op in COMPARISONS and _are_integers(condition.args)
    return condition.args[0] - condition.args[1] if is_on_integers else None


def _primitive(size: Size) -> tuple[Expr, int, int]:
    """`(core, scale, shift)` with `size == core*scale + shift`; a core has the bounds of all its multiples."""
    terms = terms_of(size)
    shift = terms.pop((), 0)
    scale = math.gcd(*terms.values()) * (1 if next(iter(terms.values())) > 0 else -1)
    return from_terms({factors: n // scale for factors, n in terms.items()}), scale, shift


def _split(size: Expr, factor: Expr) -> tuple[Any, Any] | None:
    """`(slope, offset)` with `size == slope*factor + offset`, if the factor is never squared."""
    terms = terms_of(size)
    if any(factors.count(factor) > 1 for factors in terms):
        return None
    slope = {
        tuple(f for f in factors if f is not factor): n for factors, n in terms.items() if factor in factors
    }
    offset = {factors: n for factors, n in terms.items() if factor not in factors}
    return from_terms(slope), from_terms(offset)


def _divide(a: float, b: float) -> float:
    if abs(a) == math.inf:
        return a if b > 0 else -a
    return a // b if b != math.inf else -(a < 0)


def _times(a: Bounds, b: Bounds) -> Bounds:
    products = [x * y if x and y else 0 for x in a for y in b]
    return _meet((min(products), max(products)), _ANY)


def _meet(a: Bounds, b: Bounds) -> Bounds:
    low, high = max(a[0], b[0]), min(a[1], b[1])
    return min(low, _HUGE) if low > -_HUGE else -math.inf, max(high, -_HUGE) if high < _HUGE else math.inf
