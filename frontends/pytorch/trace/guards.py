"""The symbolic sizes of a trace. What the model's code assumes of them becomes a guard, with its source line."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

from ....analysis.shape_rules import Shape
from ....core.sizes import Expr, Facts, Size, compute, evaluate, symbol
from ....dialects.aten.schema import Schema
from ....dialects.aten.traits import RESHAPES
from ....runtime.symbolic import SizeContext, unwrap
from .bytecode import Place, is_percent_formatting, is_tested_by_identity, is_text_used, outcome_that_goes_on
from .refusal import reads_values

_HUGE = 1_087_654_321
_PLACEHOLDERS = itertools.cycle(range(_HUGE, 2**31, 10_007))
"""They lie far apart, and differ from trace to trace, as does whatever is computed from one."""
_USUAL_SIZE = 8
USE_THE_NUMBER = "use the size as a number, or leave it out of dynamic_shapes"


class Guard(NamedTuple):
    """A condition on the sizes of the inputs."""

    condition: Expr
    source: str
    is_branch: bool
    """Otherwise the model fails where it does not hold."""


class TraceSizes(SizeContext):
    """Code goes the way that it goes for the example. `check` emits a run-time check with a message."""

    def __init__(
        self, source: Callable[[], str], refuse: Callable[..., NoReturn], check: Callable[[Expr, str], None]
    ) -> None:
        super().__init__()
        self._source, self._refuse, self._check = source, refuse, check
        self.guards: list[Guard] = []
        self._path = Facts()
        """The facts, and which side of each threshold the code is on. The ops must not count on those sides."""
        self.input_names: set[str] = set()
        self.must_vary: set[str] = set()
        """The sizes that the user asked to be dynamic."""
        self.placeholders: dict[Any, Expr] = {}
        """Stand for symbols on their way through torch's bindings, in arguments that take only plain numbers."""
        self.arrived: dict[Any, Expr] = {}
        """The placeholders that have reached their op. Autograd may have saved them for the backward pass."""
        self.answers: Mapping[Place, bool | None] = {}
        """The comparisons in the model's code that give a plain bool: this one, or for None the true one."""
        self._comparisons: list[tuple[Place, Any]] = []

    def declare(self, name: str, low: int | None, high: int | None, example: int, must_vary: bool) -> None:
        self.facts.declare(name, low, high)
        self._path.declare(name, low, high)
        self.examples[name] = example
        self.input_names.add(name)
        if must_vary and low != high:
            self.must_vary.add(name)

    def branch(self, condition: Expr) -> bool:
        if (known := self._path.decide(condition)) is not None:
            return known
        truth, goes_on = self.example_of(condition), outcome_that_goes_on()
        if truth is None and goes_on is None:
            self._refuse(reads_values("a branch on a tensor"))
        truth = goes_on if truth is None else truth
        self._keep(condition if truth else compute("not", condition), is_branch=truth != goes_on)
        return bool(truth)

    def compared(self, truth: Any, place: Place) -> Any:
        """What the model's code gets for a comparison. No symbol `is True`, so code that asks gets a plain bool."""
        if (answer := self.answers.get(place)) is not None:
            return answer
        if type(condition := unwrap(truth)) is Expr and not (
            place in self.answers or is_tested_by_identity(place)
        ):
            truth.is_read = False
            self._comparisons.append((place, truth))
            return truth
        if self.example_of(condition) is None:
            self._refuse(reads_values("asking whether a comparison `is True` or `is False`"), is_final=True)
        return bool(truth)

    def unread_comparisons(self) -> set[Place]:
        return {place for place, truth in self._comparisons if not truth.is_read}

    def require(self, condition: Expr) -> bool:
        if self.example_of(condition) is False:
            return False
        if (
            condition.op == "ge"
            and condition.args[1] == 0
            and self.facts.proves("ge", compute("floor", condition.args[0]), 0)
        ):
            return True  # As for the base of a power, which is a float.
        self._keep(_as_bound(condition), is_branch=False)
        return True

    def fix(self, number: Expr) -> Any:
        if type(value := self._path.simplify(number)) is not Expr:
            return value
        value = self.example_of(number)
        if is_percent_formatting() and not is_text_used():
            return value or 0
        if value is None:
            self._refuse(reads_values("using a tensor's value as a plain number"))
        self._keep(_as_bound(compute("eq", number, value)), is_branch=True)
        return value

    def text_of(self, number: Expr, spec: str = "") -> str:
        """A message shows the name. Any other text needs the digits, which hold for one size only."""
        if not is_text_used():
            return number.text
        if self.example_of(number) is None:
            self._refuse(reads_values("computing with the text of a number"), is_final=True)
        if fixed := sorted(number.names & self.must_vary):
            reason = f"this line computes with the text of the dynamic size '{fixed[0]}'; {USE_THE_NUMBER}"
            self._refuse(reason, is_final=True)
        return format(self.fix(number), spec)

    def fix_argument(self, number: Expr) -> Any:
        placeholder = next(_PLACEHOLDERS) + (0.5 if number.kind == "float" else 0)
        self.placeholders[placeholder] = number
        return placeholder

    def restore_placeholders(self, value: Any) -> Any:
        if type(value) not in (int, float):
            return value
        if value in self.placeholders:
            self.arrived[value] = self.placeholders.pop(value)
        return self.wrap(self.arrived[value]) if value in self.arrived else value

    def check_placeholders(self) -> None:
        for number in self.placeholders.values():
            self._refuse(f"a function of torch needs {number} as a plain number")

    def decide(self, condition: Any) -> bool:
        """A rank, or a count of results, that depends on data is taken to be the usual one, and checked."""
        condition = self.facts.simplify(condition)
        if type(condition) is not Expr or self.example_of(condition) is not None:
            return super().decide(condition)
        truth = evaluate(condition, dict.fromkeys(condition.names, _USUAL_SIZE) | self.examples)
        self._keep(condition if truth else compute("not", condition), is_branch=True)
        return truth

    def broadcast(self, *shapes: Sequence[Size]) -> Shape:
        """A size broadcasts only if it does in the example."""
        result: list[Size] = [1] * max(map(len, shapes), default=0)
        for shape in shapes:
            for dim in range(-len(shape), 0):
                result[dim] = self._broadcast_pair(result[dim], shape[dim])
        return tuple(result)

    def _broadcast_pair(self, a: Size, b: Size) -> Size:
        if a == b or 1 in (a, b):
            return b if a == 1 else a
        for size, other in ((a, b), (b, a)):
            if self.example_of(size) == 1 and self.example_of(other) != 1:
                self.same(size, 1)
                return other
        return self.same(a, b)

    def note_call(self, schema: Schema, args: Mapping[str, Any], shapes: Sequence[Shape]) -> None:
        name = schema.aten_name
        if name in RESHAPES and schema.overload != "dtype" and shapes and "self" in args:
            old, new = Counter(args["self"].shape), Counter(shapes[0])
            self.same(math.prod((old - new).elements()), math.prod((new - old).elements()))
            asked = args.get("size") or args.get("shape") or ()
            for size in asked if -1 in asked else ():  # Beside a 0, a -1 is ambiguous.
                if (
                    type(size) is Expr
                    and size.names <= self.input_names
                    and not self.facts.proves("ge", size, 1)
                ):
                    self.require(compute("ge", size, 1))

    def _keep(self, condition: Any, is_branch: bool) -> None:
        if type(condition) is not Expr:
            return
        source = self._source()
        if condition.names <= self.input_names:
            self.guards.append(Guard(condition, source, is_branch))
        else:
            what = "takes another path" if is_branch else "fails"
            self._check(condition, f"the model's code {what} for this input, at {source}")
        self._path.assume(condition)
        if not (is_branch and condition.names <= self.input_names and _is_threshold(condition)):
            self.facts.assume(condition)
        for name in sorted(self.must_vary):
            if type(value := self._path.simplify(symbol(name))) is int:
                self._refuse(_is_fixed(name, value, condition, is_branch), is_final=True)


def _is_threshold(condition: Expr) -> bool:
    """Such as `n <= 512`, but not a test for 0 or 1, nor one of a remainder."""
    if condition.op not in ("le", "ge") or "%" in condition.text or "/" in condition.text:
        return False
    return not all(evaluate(condition, dict.fromkeys(condition.names, size)) for size in (2, _HUGE))


def _as_bound(condition: Expr) -> Any:
    """`min(n, 512) == n`, which a slice of a table gives, is `n <= 512`; `max(n, 1) == 2` is `n == 2`."""
    for term, other in (condition.args, condition.args[::-1]) if condition.op == "eq" else ():
        if type(term) is Expr and term.op in ("min", "max") and other in term.args:
            limit = term.args[term.args[0] == other]
            return compute("le" if term.op == "min" else "ge", other, limit)
        if type(term) is Expr and term.op in ("min", "max") and type(other) is type(term.args[1]) is int:
            return compute("eq", term.args[0], other)
    return condition


def _is_fixed(name: str, value: int, condition: Expr, is_branch: bool) -> str:
    advice = (
        "keep the size out of int(), range() and loops (torch.sym_int and torch.arange take it), "
        "or, if the code tests for this very size, capture with another"
        if is_branch
        else "change the code"
    )
    return (
        f"this line fixes the dynamic size '{name}' to {value}, since it needs {condition}; "
        f"leave that size out of dynamic_shapes, or {advice}"
    )
