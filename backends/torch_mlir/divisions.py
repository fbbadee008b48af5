"""Rules for the divisions that round, and for their remainders."""

from __future__ import annotations

from typing import Any

from xdsl.ir import OpResult, SSAValue

from ...analysis.dtypes import Category, category
from ...dialects.aten.ops import AtenOp
from ...dialects.types import info_of
from .elementwise import Elementwise, at_least_float32, for_result
from .legalizer import Legalizer, Replacement, legalizes


@legalizes("floor_divide")
def _floor_divide(builder: Legalizer, op: AtenOp) -> Replacement:
    return [builder.call("aten.div.Tensor_mode", **op.args, rounding_mode="floor", result=op.results[0].type)]


@legalizes("div.Tensor_mode div.Scalar_mode")
def _rounded_quotient(builder: Legalizer, op: AtenOp) -> Replacement:
    (*terms, mode), dtype = op.args.values(), info_of(op.results[0]).dtype
    if category(dtype) == Category.INT and all(map(_may_fold, terms)):
        build = for_result(builder, op.results[0])
        return [_of_magnitudes(build, mode, *map(build.tensor, terms))]
    if category(dtype) == Category.FLOAT and mode == "floor":
        build = at_least_float32(builder, dtype)
        return [builder.cast(_floor_of_reals(build, *map(build.tensor, terms)), dtype)]
    return None


@legalizes("fmod.Tensor")
def _real_fmod(builder: Legalizer, op: AtenOp) -> Replacement:
    """The lowering goes through the rounded quotient."""
    if category(dtype := info_of(op.results[0]).dtype) != Category.FLOAT:
        return None
    build = at_least_float32(builder, dtype)
    return [builder.cast(_fmod(build, *map(build.tensor, op.args.values())), dtype)]


def _may_fold(value: Any, depth: int = 8) -> bool:
    """Whether torch-mlir may find the value to be a constant; a value near an input is none."""
    if not isinstance(value, SSAValue) or not depth:
        return True
    is_size = isinstance(value.owner, AtenOp) and "size" in value.owner.stem
    return is_size or (
        isinstance(value, OpResult) and all(_may_fold(x, depth - 1) for x in value.op.operands[:3])
    )


def _signs_differ(build: Elementwise, a: SSAValue, b: SSAValue) -> SSAValue:
    return build("logical_xor", build.test("lt.Scalar", a, 0), build.test("lt.Scalar", b, 0))


def _of_magnitudes(build: Elementwise, mode: str, a: SSAValue, b: SSAValue) -> SSAValue:
    """torch-mlir divides two constant integers as if they had no sign."""
    differ, a, b = _signs_differ(build, a, b), build("abs", a), build("abs", b)
    quotient = build("div.Tensor_mode", a, b, rounding_mode="trunc")
    negative = build("neg", quotient)
    if mode == "floor":
        has_rest = build.test("ne.Tensor", build("mul.Tensor", quotient, b), a)
        negative = build("sub.Tensor", negative, build.tensor(has_rest))
    return build.where(differ, negative, quotient)


def _floor_of_reals(build: Elementwise, a: SSAValue, b: SSAValue) -> SSAValue:
    """The floor of the rounded quotient would be wrong: `1 // 0.1` is 9."""
    rest = _fmod(build, a, b)
    quotient = build("round", build("div.Tensor", build("sub.Tensor", a, rest), b))
    is_above = build("logical_and", build.test("ne.Scalar", rest, 0), _signs_differ(build, rest, b))
    quotient = build.where(is_above, build("sub.Scalar", quotient, 1), quotient)
    return build.where(build.test("eq.Scalar", b, 0), build("div.Tensor", a, b), quotient)


def _fmod(build: Elementwise, a: SSAValue, b: SSAValue) -> SSAValue:
    size, step = build("abs", a), build("abs", b)
    if (
        build.dtype == "float64"
    ):  # IREE cannot link a remainder in it. Each round takes 52 bits off the quotient.
        rest = _reduced(build, _reduced(build, size, step), step)
        rest = build.where(build.test("lt.Scalar", rest, 0), build("add.Tensor", rest, step), rest)
        rest = build.where(build.test("lt.Tensor", size, step), size, rest)
    else:
        rest = build("remainder.Tensor", size, step)
    return build.negated_if(build.test("lt.Scalar", a, 0), rest)


def _reduced(build: Elementwise, a: SSAValue, b: SSAValue) -> SSAValue:
    """`a` less a whole multiple of `b`, exactly: the product is taken off in parts that need no rounding."""

    def halves(x: SSAValue) -> list[SSAValue]:
        scaled = build("add.Tensor", build("mul.Scalar", x, 2.0**27), x)
        high = build("sub.Tensor", scaled, build("sub.Tensor", scaled, x))
        return [high, build("sub.Tensor", x, high)]

    counts, steps = halves(build("floor", build("div.Tensor", a, b))), halves(b)
    for count in counts:
        for step in steps:
            a = build("sub.Tensor", a, build("mul.Tensor", count, step))
    return a
