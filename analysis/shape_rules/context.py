"""What every shape rule is given, and the table of rules."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from ...core.limits import MAX_SIZE
from ...core.sizes import Facts, Size, compute

Shape: TypeAlias = tuple[Any, ...]
Rule: TypeAlias = Callable[..., Shape | list[Shape]]
"""Takes the context and the arguments. A tuple is the shape of every result; a list has one for each."""

RULES: dict[str, Rule] = {}


def shape_rule(names: str) -> Callable[[Rule], Rule]:
    """For ops by name (`view`), or for one overload (`view.dtype`)."""

    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names.split(), function))
        return function

    return register


class Shaped(NamedTuple):
    shape: Shape
    dtype: str

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def numel(self) -> Any:
        return math.prod(self.shape)  # pyright: ignore[reportCallIssue, reportArgumentType]


class Undecided(Exception):
    """The rank or the number of results depends on a size."""


class ShapeContext:
    """Answers from the facts alone. A tracer, which may add guards, overrides the first five methods."""

    def __init__(self, facts: Facts) -> None:
        self.facts = facts
        self.args: dict[str, Any] = {}
        """The arguments of the call by name, for rules that serve overloads with different orders."""

    def decide(self, condition: Any) -> bool:
        truth = self.facts.decide(condition)
        if truth is None:
            raise Undecided
        return truth

    def count(self, number: Size) -> int:
        """How many results there are."""
        number = self.facts.simplify(number)
        if not isinstance(number, int):
            raise Undecided
        return number

    def choose(self, condition: Any, yes: Any, no: Any) -> Any:
        return self.facts.compute("select", self.facts.simplify(condition), yes, no)

    def same(self, a: Size, b: Size) -> Size:
        """The kernel fails unless the two are equal. Returns the simpler one."""
        return b if isinstance(b, int) or (not isinstance(a, int) and b.depth < a.depth) else a

    def broadcast_sizes(self, a: Size, b: Size) -> Size:
        """Of two sizes that are not known to be equal, and either of which may be 1."""
        if self.facts.proves("ge", a, 1) and self.facts.proves("ge", b, 1):
            return self.max(a, b)
        return self.choose(compute("eq", a, 1), b, a)

    def min(self, a: Any, b: Any) -> Any:
        return self.facts.compute("min", a, b)

    def max(self, a: Any, b: Any) -> Any:
        return self.facts.compute("max", a, b)

    def broadcast(self, *shapes: Sequence[Size]) -> Shape:
        result: list[Size] = [1] * max(map(len, shapes), default=0)
        for shape in shapes:
            for dim in range(-len(shape), 0):
                a, b = result[dim], shape[dim]
                if a == b or b == 1:
                    continue
                if a == 1 or self.facts.equal(a, b):
                    result[dim] = b if a == 1 else a
                    continue
                a_is_fixed, b_is_fixed = (self.facts.proves("ne", size, 1) for size in (a, b))
                if a_is_fixed or b_is_fixed:
                    result[dim] = self.same(a, b) if a_is_fixed and b_is_fixed else a if a_is_fixed else b
                else:
                    result[dim] = self.broadcast_sizes(a, b)
        return tuple(result)

    def slice_length(self, size: Size, start: Any, end: Any, step: Any = 1) -> Any:
        """`len(range(size)[start:end:step])`."""
        start = start or 0
        if end is None or (type(end) is int and end >= MAX_SIZE // 2):
            end = size
            from_the_end = self.min(-start, size)
        else:
            end = self.choose(compute("lt", end, 0), end + size, self.min(end, size))
            from_the_end = self.max(end - self.max(start + size, 0), 0)
        length = self.choose(compute("lt", start, 0), from_the_end, self.max(end - start, 0))
        return ceil_div(length, step)


def ceil_div(a: Any, b: Any) -> Any:
    return (a + b - 1) // b


def wrap(dim: int, rank: int) -> int:
    return range(max(rank, 1))[dim]


def with_size(shape: Shape, dim: int, *sizes: Any) -> Shape:
    """The shape with these sizes, perhaps none, in place of that at `dim`."""
    dim = wrap(dim, len(shape))
    return (*shape[:dim], *sizes, *shape[dim + 1 :])
