"""Writes the elementwise formulas that replace an op."""

from __future__ import annotations

from sys import float_info
from typing import Any

from xdsl.ir import SSAValue

from ...dialects.types import info_of, tensor_info
from .legalizer import Legalizer

LARGEST = {
    "float16": 65504.0,
    "bfloat16": (2 - 2**-7) * 2.0**127,
    "float32": (2 - 2**-23) * 2.0**127,
    "float64": float_info.max,
}


class Elementwise:
    """`build("mul.Tensor", a, b)` inserts that op. Numbers become tensors of `dtype` where they must."""

    def __init__(self, builder: Legalizer, dtype: str) -> None:
        self._builder, self.dtype = builder, dtype

    def __call__(self, stem: str, *args: Any, **kwargs: Any) -> SSAValue:
        return self._builder.pointwise(f"aten.{stem}", *args, **kwargs)

    def tensor(self, value: Any) -> SSAValue:
        if isinstance(value, SSAValue) and tensor_info(value.type):
            return self._builder.cast(value, self.dtype)
        return self._builder.full([], value, self.dtype)

    def test(self, stem: str, *args: Any) -> SSAValue:
        return self(stem, *args, dtype="bool")

    def where(self, condition: SSAValue, chosen: Any, other: Any) -> SSAValue:
        return self("where.self", condition, self.tensor(chosen), self.tensor(other))

    def negated_if(self, condition: SSAValue, x: SSAValue) -> SSAValue:
        return self.where(condition, self("neg", x), x)

    def is_negative(self, x: SSAValue) -> SSAValue:
        """The sign bit, which a zero has too."""
        return self.test("lt.Scalar", self("add.Tensor", x, self("reciprocal", x)), 0)

    def at_most(self, x: SSAValue, limit: float) -> SSAValue:
        """A NaN stays."""
        return self.where(self.test("gt.Scalar", x, limit), limit, x)


def for_result(builder: Legalizer, result: SSAValue) -> Elementwise:
    return Elementwise(builder, info_of(result).dtype)


def at_least_float32(builder: Legalizer, dtype: str) -> Elementwise:
    return Elementwise(builder, dtype if dtype == "float64" else "float32")
