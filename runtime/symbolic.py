"""torch's SymInt, SymFloat and SymBool over our size expressions, without sympy or a ShapeEnv."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from ..analysis.shape_rules import Shape, ShapeContext
from ..core.errors import ScopeIRError
from ..core.sizes import Expr, Facts, Size, compute, kind_of_number, substitute, symbol
from ..core.strides import dense_order
from ..dialects.aten.schema import Schema

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
PLAIN_VALUES: dict[type, Any] = dict(zip(SYMBOLIC, (0, 0.0, False)))
"""A number of the type that each class stands for."""
_CLASSES: dict[str, Any] = dict(zip(("int", "float", "bool"), SYMBOLIC))


class UndecidedError(ScopeIRError):
    """Code needs the value of a size, or the truth of a condition, that the facts leave open."""


class SizeContext(ShapeContext):
    """The symbols of one trace. Here a branch on one raises; the tracer overrides `branch` and `require`.

    `examples` has a value for each symbol that has one. They help to find dtypes and layouts, never sizes.
    """

    def __init__(self, facts: Facts | None = None, examples: Mapping[str, Any] | None = None) -> None:
        super().__init__(Facts() if facts is None else facts)
        self.examples = dict(examples or {})
        self.inferred: dict[Any, Any] = {}
        """What inference has worked out for calls and tensors with these symbols."""
        self._wrapped: dict[Expr, Any] = {}

    def branch(self, condition: Expr) -> bool:
        """Which way code goes on a condition that the facts do not decide."""
        raise UndecidedError(f"it depends on whether {condition}")

    def require(self, condition: Expr) -> bool:
        """Code fails unless the condition holds, as in `torch._check`. False if it is known to fail."""
        self.facts.assume(condition)
        return True

    def fix(self, number: Expr) -> Any:
        """The value of a number, for code that cannot do with a symbol."""
        raise UndecidedError(f"it needs the value of {number}")

    def fix_argument(self, number: Expr) -> Any:
        """Likewise, for an argument of one of torch's functions that takes only plain numbers."""
        return self.fix(number)

    def text_of(self, number: Expr, spec: str = "") -> str:
        """What `str` and `format` give."""
        return number.text

    def fresh(self, kind: str = "int", low: int | None = 0) -> Expr:
        """A new symbol, for a number that is only known when the program runs."""
        return symbol(self.facts.fresh(low).text, kind)

    def decide(self, condition: Any) -> bool:
        truth = self.facts.simplify(condition)
        return self.branch(truth) if type(truth) is Expr else bool(truth)

    def count(self, number: Size) -> int:
        number = self.facts.simplify(number)
        return number if isinstance(number, int) else self.fix(number)

    def same(self, a: Size, b: Size) -> Size:
        if a != b and type(condition := self.facts.simplify(compute("eq", a, b))) is Expr:
            self.require(condition)
        return super().same(a, b)

    def note_call(self, schema: Schema, args: Mapping[str, Any], shapes: Sequence[Shape]) -> None:
        """Sees each call whose shapes are inferred, for a subclass to require more of it."""

    def guess(self, name: str, near: int) -> int:
        """A value within the range of a symbol."""
        low, high = self.facts.bounds(symbol(name))
        return int(min(max(near, low), high))

    def example_of(self, number: Any) -> Any:
        """None if one of its symbols has no example."""
        value = substitute(number, self.examples)
        return None if type(value) is Expr else value

    def wrap(self, number: Any) -> Any:
        """A SymInt, SymFloat or SymBool for an expression; anything else as it is."""
        if type(number) is not Expr:
            return number
        if (wrapped := self._wrapped.get(number)) is None:
            wrapped = self._wrapped[number] = _CLASSES[number.kind](_Node(self, number))
        return wrapped

    def close(self) -> None:
        """A size that the model has kept somewhere becomes the number that it was in the example."""
        self.facts = Facts()
        for name, value in self.examples.items():
            if type(value) is int:
                self.facts.declare(name, value, value)
        self._wrapped.clear()
        self.inferred.clear()


def unwrap(value: Any) -> Any:
    """The expression or constant behind one of our symbolic numbers; anything else as it is."""
    return value.node.simplified() if type(value) in PLAIN_VALUES else value


def context_of(value: Any) -> SizeContext | None:
    """None for anything but one of our symbolic numbers."""
    return value.node.context if type(value) in PLAIN_VALUES and type(value.node) is _Node else None


def _arithmetic(op: str) -> Callable[..., _Node]:
    def method(self: _Node, *others: _Node | int | None) -> _Node:
        args = [other.expr if isinstance(other, _Node) else other for other in others if other is not None]
        return _Node(self.context, self.context.facts.compute(op, self.expr, *args))

    return method


def _layout_test(wanted: Callable[[int], Sequence[int]], unless_contiguous: bool = False) -> Any:
    """As at sizes above 1, where only one order fits the strides."""

    def method(self: _Node, sizes: list[_Node], strides: list[_Node]) -> _Node:
        order = dense_order(*([node.simplified() for node in nodes] for nodes in (sizes, strides)))
        fits = order is not None and order == [dim for dim in wanted(len(sizes)) if dim in order]
        return _Node(self.context, fits and not (unless_contiguous and order == sorted(order or ())))

    return method


def _channels_last(rank: int) -> list[int]:
    return [0, *range(2, rank), 1]


class _Node:
    """What a SymInt, SymFloat or SymBool wraps. torch calls these methods by name, from C++ and from Python."""

    __slots__ = ("context", "expr")
    hint = _hint = constant = None

    def __init__(self, context: SizeContext, expr: Any) -> None:
        self.context = context
        self.expr = expr

    def simplified(self) -> Any:
        return self.context.facts.simplify(self.expr)

    add, sub, mul, mod, neg, abs = map(_arithmetic, ("add", "sub", "mul", "mod", "neg", "abs"))
    eq, ne, lt, le, gt, ge = map(_arithmetic, ("eq", "ne", "lt", "le", "gt", "ge"))
    floor, ceil, trunc, round = map(_arithmetic, ("floor", "ceil", "trunc", "round"))
    sym_min, sym_max, sym_not, sym_ite = map(_arithmetic, ("min", "max", "not", "select"))
    sym_float, sym_int, sym_sqrt, sym_log2 = map(_arithmetic, ("float", "int", "sqrt", "log2"))
    lshift, rshift, bitwise_xor = map(_arithmetic, ("lshift", "rshift", "xor"))
    floordiv = int_floordiv = _arithmetic("floordiv")
    truediv = int_truediv = float_truediv = _arithmetic("truediv")
    pow = float_pow = pow_by_natural = _arithmetic("pow")
    sym_and = and_ = bitwise_and = _arithmetic("and")
    sym_or = or_ = bitwise_or = _arithmetic("or")

    def sym_sum(self, nodes: Sequence[_Node]) -> _Node:
        return _Node(self.context, sum(node.expr for node in nodes))

    def is_integer(self) -> _Node:
        return self.eq(self.floor())

    def clone(self) -> _Node:
        return self

    pos = clone

    def __deepcopy__(self, memo: object) -> _Node:
        return self

    def wrap_int(self, value: Any) -> _Node:
        return _Node(self.context, value)

    wrap_float = wrap_bool = wrap_int

    def is_int(self) -> bool:
        return kind_of_number(self.expr) == "int"

    def is_float(self) -> bool:
        return kind_of_number(self.expr) == "float"

    def is_bool(self) -> bool:
        return kind_of_number(self.expr) == "bool"

    def is_symbolic(self) -> bool:
        return type(self.simplified()) is Expr

    def is_constant(self) -> bool:
        return not self.is_float() and not self.is_symbolic()

    def has_hint(self) -> bool:
        """With a hint, C++ would work out contiguity itself, and branch on each size being 0 or 1."""
        return False

    is_nested_int = has_hint

    def maybe_as_int(self) -> int | None:
        return value if type(value := self.simplified()) is int else None

    def guard_bool(self, *position: Any) -> bool:
        value = self.simplified()
        if type(value) is not Expr:
            return bool(value)
        return self.context.branch(value if value.kind == "bool" else compute("ne", value, 0))

    def guard_int(self, file: Any = "", line: int = 0) -> Any:
        if type(value := self.simplified()) is not Expr:
            return value
        return self.context.fix_argument(value) if "python_arg_parser" in file else self.context.fix(value)

    bool_ = guard_size_oblivious = guard_bool
    int_ = guard_float = guard_int

    def expect_true(self, *position: Any) -> bool:
        return self.context.require(value) if type(value := self.simplified()) is Expr else bool(value)

    def guard_or_false(self, *position: Any) -> bool:
        return self.simplified() is True

    def guard_or_true(self, *position: Any) -> bool:
        return self.simplified() is not False

    statically_known_true = guard_or_false

    @property
    def shape_env(self) -> _Node:
        """The Python forms of the three methods above ask this, through the next two."""
        return self

    def evaluate_sym_node(self, node: _Node, size_oblivious: bool, fallback_value: bool) -> bool:
        return node.guard_or_true() if fallback_value else node.guard_or_false()

    def _maybe_evaluate_static(self, condition: Any) -> bool | None:
        return self.context.facts.decide(condition)

    is_contiguous = _layout_test(range)
    is_channels_last_contiguous_2d = is_channels_last_contiguous_3d = _layout_test(_channels_last)
    is_channels_last_strides_2d = is_channels_last_strides_3d = _layout_test(_channels_last, True)

    def is_non_overlapping_and_dense(self, sizes: list[_Node], strides: list[_Node]) -> _Node:
        layout = ([node.simplified() for node in nodes] for nodes in (sizes, strides))
        return _Node(self.context, dense_order(*layout) is not None)

    def __repr__(self) -> str:
        return f"{self.expr}"

    def _graph_repr(self) -> Any:
        """The text that Python code gets."""
        value = self.simplified()
        return self.context.text_of(value) if type(value) is Expr else repr(value)

    str = __repr__
