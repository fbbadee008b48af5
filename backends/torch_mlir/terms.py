"""Tensors with operators, so that a rule reads as a formula. Unlike a traced one, it needs no torch."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from xdsl.ir import SSAValue

from ...analysis.dtypes import Category, category
from ...dialects.aten.ops import AtenOp
from ...dialects.types import info_of, tensor_info
from ...rewriting.builder import Builder

_TESTS = ("eq", "ne", "lt", "gt", "ge", "isnan")


def _operator(stem: str) -> Callable[[Term, Any], Term]:
    return lambda x, other: x.apply(f"{stem}.{'Tensor' if type(other) is Term else 'Scalar'}", other)


def _method(stem: str) -> Callable[..., Term]:
    return lambda x, *others: x.apply(stem, *others)


class Term:
    """Each operator or method inserts the elementwise op of its name. Nothing is promoted."""

    def __init__(self, builder: Builder, value: Any, dtype: str | None = None) -> None:
        """`value` is a tensor, which is cast to `dtype`, or a number."""
        if not isinstance(value, SSAValue) or tensor_info(value.type) is None:
            value = builder.full([], value, dtype or "int64")
        self.builder, self.dtype = builder, dtype or info_of(value).dtype
        self.value = builder.cast(value, self.dtype)

    def apply(self, name: str, *args: Any, **kwargs: Any) -> Term:
        operands = [arg.value if type(arg) is Term else arg for arg in (self, *args)]
        dtype = "bool" if name.partition(".")[0] in _TESTS else None
        return Term(self.builder, self.builder.pointwise(f"aten.{name}", *operands, dtype=dtype, **kwargs))

    def __getattr__(self, name: str) -> Callable[..., Term]:
        return partial(self.apply, name)

    __add__, __sub__, __mul__, __truediv__ = map(_operator, ("add", "sub", "mul", "div"))
    eq, ne, __lt__, __gt__, __ge__ = map(_operator, ("eq", "ne", "lt", "gt", "ge"))
    __and__, __or__, __xor__ = map(_method, ("logical_and", "logical_or", "logical_xor"))
    __neg__, __invert__ = map(_method, ("neg", "logical_not"))

    def to(self, dtype: str) -> Term:
        return Term(self.builder, self.value, dtype)

    def negated_if(self, condition: Term) -> Term:
        return where(condition, -self, self)

    def is_negative(self) -> Term:
        """The sign bit, which a zero has too."""
        return self + self.reciprocal() < 0


def where(condition: Term, chosen: Term | float, other: Term) -> Term:
    value = chosen.value if isinstance(chosen, Term) else chosen
    return condition.apply("where.self", Term(other.builder, value, other.dtype), other)


def real_terms(builder: Builder, op: AtenOp, count: int) -> list[Term]:
    """The op's first arguments, in float32 or float64. None of them unless its result is a real float."""
    dtype = info_of(op.results[0]).dtype
    arguments = list(op.args.values())[:count] if category(dtype) == Category.FLOAT else []
    return [Term(builder, argument, dtype if dtype == "float64" else "float32") for argument in arguments]
