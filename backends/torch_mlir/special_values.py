"""Rules for the ops whose lowerings go wrong on some values: NaN, zeros, negative and large numbers."""

from __future__ import annotations

from math import inf, ldexp, nan, pi
from typing import Any

from xdsl.ir import OpResult, SSAValue

from ...dialects.aten.ops import AtenOp
from ...dialects.types import info_of, tensor_info, tensor_type
from .legalizer import Legalizer, Replacement, category, rule


class _Elementwise:
    """Builds a replacement for one op, in the type of its result."""

    def __init__(self, builder: Legalizer, op: AtenOp) -> None:
        self._builder = builder
        self.type, self.dtype = op.results[0].type, info_of(op.results[0]).dtype

    def tensor(self, value: Any) -> SSAValue:
        if isinstance(value, SSAValue) and tensor_info(value.type):
            return self._builder.cast(value, self.dtype)
        return self._builder.full([], value, self.dtype)

    def test(self, stem: str, tensor: SSAValue, *number: int) -> SSAValue:
        return self._builder.pointwise(f"aten.{stem}", tensor, *number, dtype="bool")

    def where(self, condition: SSAValue, chosen: Any, other: SSAValue) -> SSAValue:
        """`other` has the result's shape."""
        return self._builder.call("aten.where.self", condition, self.tensor(chosen), other, result=self.type)

    def keeping_nan(self, operand: SSAValue, result: SSAValue) -> SSAValue:
        if category(info_of(operand).dtype) != "float":
            return result
        return self.where(self.test("isnan", operand), operand, result)


@rule("maximum minimum clamp clamp.Tensor hardtanh")
def _bounded(builder: Legalizer, op: AtenOp) -> Replacement:
    """The lowerings are comparisons that fall to the other operand, and so lose a NaN in the first."""
    build = _Elementwise(builder, op)
    first = build.tensor(op.operands[0]) if op.stem == "clamp" else op.operands[0]
    return [build.keeping_nan(first, builder.again(op, self=first)[0])]


@rule("pow.Tensor_Scalar")
def _integer_power(builder: Legalizer, op: AtenOp) -> Replacement:
    (base, exponent), result = op.args.values(), op.results[0].type
    dtype = info_of(op.results[0]).dtype
    if isinstance(exponent, SSAValue):
        return _real_power(builder, op)
    if category(dtype) != "int" or type(exponent) is not int or exponent < 1:
        return None
    power = base = builder.cast(base, dtype)
    for bit in bin(exponent)[3:]:
        power = builder.call("aten.mul.Tensor", power, power, result=result)
        power = builder.call("aten.mul.Tensor", power, base, result=result) if bit == "1" else power
    return [power]


@rule("pow.Tensor_Tensor pow.Scalar")
def _real_power(builder: Legalizer, op: AtenOp) -> Replacement:
    """IREE computes exp(y * log(x)), which holds only for a positive base."""
    build, base = _Elementwise(builder, op), op.args["self"]
    if category(build.dtype) != "float" or (type(base) in (int, float) and base > 0):
        return None
    base, exponent = map(build.tensor, op.args.values())
    magnitude = builder.call("aten.abs", base, result=base.type)
    power = builder.call("aten.pow.Tensor_Tensor", magnitude, exponent, result=build.type)
    of_zero = build.where(build.test("gt.Scalar", exponent, 0), 0.0, power)
    of_zero = build.where(build.test("lt.Scalar", exponent, 0), inf, of_zero)
    # IREE cannot link a remainder in float64.
    pairs = builder.call(
        "aten.floor",
        builder.call("aten.mul.Scalar", exponent, 0.5, result=exponent.type),
        result=exponent.type,
    )
    parity = builder.call("aten.sub.Tensor", exponent, pairs, alpha=2, result=exponent.type)
    of_negative = build.where(
        build.test("ne.Scalar", parity, 1), nan, builder.call("aten.neg", power, result=build.type)
    )
    of_negative = build.where(build.test("eq.Scalar", parity, 0), power, of_negative)
    power = build.where(build.test("eq.Scalar", base, 0), of_zero, power)
    power = build.where(build.test("lt.Scalar", base, 0), of_negative, power)
    return [build.where(build.test("eq.Scalar", exponent, 0), 1.0, power)]


@rule("atan2")
def _angle(builder: Legalizer, op: AtenOp) -> Replacement:
    """IREE gives NaN at the origin, and ignores the sign of a zero."""
    build = _Elementwise(builder, op)
    y, x = map(build.tensor, op.operands)

    def is_negative(tensor: SSAValue) -> SSAValue:
        inverse = builder.call("aten.reciprocal", tensor, result=tensor.type)
        return build.test(
            "lt.Scalar", builder.call("aten.add.Tensor", tensor, inverse, result=tensor.type), 0
        )

    (angle,) = builder.again(op, self=y, other=x)
    half_turn = build.where(is_negative(y), -pi, build.where(build.test("eq.Scalar", y, 0), pi, angle))
    on_axis = build.where(is_negative(x), half_turn, build.where(build.test("ge.Scalar", x, 0), y, angle))
    return [build.where(build.test("eq.Scalar", y, 0), on_axis, angle)]


_TURNS_PER_RADIAN = 0xA2F9836E4E441529FC2757D1F534DDC0DB6295993C4
"""1 / (2 pi) times 2**174."""
_PIECE_BITS = 29
"""A piece of that number times a float32 is exact in float64."""


@rule("sin cos tan")
def _periodic(builder: Legalizer, op: AtenOp) -> Replacement:
    """IREE's polynomials lose a large argument's digits, so whole turns are first taken off it, exactly."""
    build = _Elementwise(builder, op)
    if build.dtype not in ("float32", "float16", "bfloat16"):
        return None
    x = builder.cast(op.operands[0], "float32")
    wide = builder.cast(x, "float64")

    def fraction(turns: SSAValue) -> SSAValue:
        return builder.pointwise("aten.sub.Tensor", turns, builder.pointwise("aten.round", turns))

    total = builder.full([], 0.0, "float64")
    for shift in range(0, 174, _PIECE_BITS):
        piece = ldexp((_TURNS_PER_RADIAN >> shift) % 2**_PIECE_BITS, shift - 174)
        total = builder.pointwise(
            "aten.add.Tensor", total, fraction(builder.pointwise("aten.mul.Scalar", wide, piece))
        )
    angle = builder.cast(builder.pointwise("aten.mul.Scalar", fraction(total), 2 * pi), "float32")
    angle = builder.pointwise(
        "aten.where.self", build.test("lt.Scalar", builder.pointwise("aten.abs", x), 3), x, angle
    )
    return [build.tensor(builder.pointwise(op.name, angle))]


@rule("argmax argmin max.dim min.dim")
def _position_of_extreme(builder: Legalizer, op: AtenOp) -> Replacement:
    """torch gives the position of the first NaN, which the lowerings pass over."""
    (x,), (_, dim, keepdim) = op.operands[:1], op.args.values()
    if category(info_of(x).dtype) != "float":
        return None
    *values, position = builder.again(op)
    flags = builder.cast(builder.pointwise("aten.isnan", x, dtype="bool"), "int32")
    first_nan = builder.call("aten.argmax", flags, dim, keepdim, result=position.type)
    count_type = tensor_type(info_of(position).shape, "int64")
    count = builder.call(
        "aten.sum.dim_IntList", flags, None if dim is None else [dim], keepdim, result=count_type
    )
    has_nan = builder.pointwise("aten.gt.Scalar", count, 0, dtype="bool")
    values = [_Elementwise(builder, op).where(has_nan, nan, value) for value in values]
    return [*values, builder.pointwise("aten.where.self", has_nan, first_nan, position)]


def _may_fold(value: Any, depth: int = 8) -> bool:
    """Whether torch-mlir may find the value to be a constant; a value near an input is none."""
    if not isinstance(value, SSAValue) or not depth:
        return True
    is_size = isinstance(value.owner, AtenOp) and "size" in value.owner.stem
    return is_size or (
        isinstance(value, OpResult) and all(_may_fold(x, depth - 1) for x in value.op.operands[:3])
    )


@rule("div.Tensor_mode div.Scalar_mode")
def _integer_division(builder: Legalizer, op: AtenOp) -> Replacement:
    """torch-mlir divides two constants as if they had no sign, so it gets their magnitudes."""
    build, (*terms, mode) = _Elementwise(builder, op), op.args.values()
    if category(build.dtype) != "int" or not all(map(_may_fold, terms)):
        return None
    a, b = map(build.tensor, terms)
    differ = builder.pointwise(
        "aten.logical_xor", build.test("lt.Scalar", a, 0), build.test("lt.Scalar", b, 0)
    )
    a, b = builder.pointwise("aten.abs", a), builder.pointwise("aten.abs", b)
    quotient = builder.pointwise("aten.div.Tensor_mode", a, b, rounding_mode="trunc")
    negative = builder.pointwise("aten.neg", quotient)
    if mode == "floor":
        has_rest = builder.pointwise(
            "aten.ne.Tensor", builder.pointwise("aten.mul.Tensor", quotient, b), a, dtype="bool"
        )
        negative = builder.pointwise("aten.sub.Tensor", negative, build.tensor(has_rest))
    return [build.where(differ, negative, quotient)]
