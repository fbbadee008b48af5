"""Rules for the ops whose lowerings go wrong on some values: NaN, zeros, negative and large numbers."""

from __future__ import annotations

from math import inf, ldexp, log, nan, pi

from xdsl.ir import SSAValue

from ...analysis.dtypes import Category, category
from ...dialects.aten.ops import AtenOp
from ...dialects.types import info_of, tensor_type
from .elementwise import LARGEST, at_least_float32, for_result
from .legalizer import Legalizer, Replacement, legalizes


@legalizes("maximum minimum clamp clamp.Tensor hardtanh")
def _bounded(builder: Legalizer, op: AtenOp) -> Replacement:
    """The lowerings are comparisons that fall to the other operand, and so lose a NaN in the first."""
    build = for_result(builder, op.results[0])
    first = build.tensor(op.operands[0]) if op.stem == "clamp" else op.operands[0]
    (result,) = builder.again(op, self=first)
    is_real = category(info_of(first).dtype) == Category.FLOAT
    return [build.where(build.test("isnan", first), first, result) if is_real else result]


@legalizes("pow.Tensor_Scalar")
def _integer_power(builder: Legalizer, op: AtenOp) -> Replacement:
    (base, exponent), result = op.args.values(), op.results[0].type
    dtype = info_of(op.results[0]).dtype
    if isinstance(exponent, SSAValue):
        return _real_power(builder, op)
    if category(dtype) != Category.INT or type(exponent) is not int or exponent < 1:
        return None
    power = base = builder.cast(base, dtype)
    for bit in bin(exponent)[3:]:
        power = builder.call("aten.mul.Tensor", power, power, result=result)
        power = builder.call("aten.mul.Tensor", power, base, result=result) if bit == "1" else power
    return [power]


@legalizes("pow.Tensor_Tensor pow.Scalar")
def _real_power(builder: Legalizer, op: AtenOp) -> Replacement:
    """IREE computes exp(y * log(x)), which holds only for a positive base."""
    build, base = for_result(builder, op.results[0]), op.args["self"]
    if category(build.dtype) != Category.FLOAT or (type(base) in (int, float) and base > 0 and base != 1):
        return None
    base, exponent = map(build.tensor, op.args.values())
    size = build("abs", base)
    power = build("pow.Tensor_Tensor", size, exponent)
    of_zero = build.where(build.test("gt.Scalar", exponent, 0), 0.0, exponent)
    of_zero = build.where(build.test("lt.Scalar", exponent, 0), inf, of_zero)
    power = build.where(build.test("eq.Scalar", size, 0), of_zero, power)
    power = build.where(build.test("eq.Scalar", size, 1), 1.0, power)

    whole = build("floor", exponent)
    pairs = build("floor", build("mul.Scalar", exponent, 0.5))
    is_odd = build.test("eq.Scalar", build("sub.Tensor", exponent, pairs, alpha=2), 1)
    power = build.negated_if(build("logical_and", is_odd, build.is_negative(base)), power)
    is_complex = build("logical_and", build.test("lt.Scalar", base, 0), build.test("lt.Scalar", size, inf))
    is_complex = build(
        "logical_and", is_complex, build("logical_not", build.test("eq.Tensor", whole, exponent))
    )
    return [build.where(build.test("eq.Scalar", exponent, 0), 1.0, build.where(is_complex, nan, power))]


@legalizes("atan2")
def _angle(builder: Legalizer, op: AtenOp) -> Replacement:
    """IREE gives NaN for two zeros or two infinities, and ignores the sign of a zero."""
    build = for_result(builder, op.results[0])
    y, x = map(build.tensor, op.operands)
    height, width = build("abs", y), build("abs", x)
    on_diagonal = build.where(build.test("eq.Scalar", height, 0), 0.0, pi / 4)
    angle = build.where(build.test("eq.Tensor", height, width), on_diagonal, build("atan2", height, width))
    angle = build.where(build.is_negative(x), build("rsub.Scalar", angle, pi), angle)
    return [build.negated_if(build.is_negative(y), angle)]


@legalizes("asinh acosh")
def _inverse_hyperbolic(builder: Legalizer, op: AtenOp) -> Replacement:
    """The lowerings square the argument, which overflows."""
    dtype = info_of(op.results[0]).dtype
    build = at_least_float32(builder, dtype)
    x = build.tensor(op.operands[0])
    size = build("abs", x) if op.stem == "asinh" else x
    far = build("add.Scalar", build("log", size), log(2))
    is_far = build.test("gt.Scalar", size, 1e9)
    result = build.where(is_far, far, build(op.stem, size))
    return [builder.cast(build.negated_if(build.is_negative(x), result), dtype)]


_TURNS_PER_RADIAN = 0xA2F9836E4E441529FC2757D1F534DDC0DB6295993C4
"""1 / (2 pi) times 2**174."""
_PIECE_BITS = 29
"""A piece of that number times a float32 is exact in float64."""


@legalizes("sin cos tan")
def _periodic(builder: Legalizer, op: AtenOp) -> Replacement:
    """IREE's polynomials lose a large argument's digits, so whole turns are first taken off it, exactly."""
    build = for_result(builder, op.results[0])
    if build.dtype not in ("float32", "float16", "bfloat16"):
        return None
    x = builder.cast(op.operands[0], "float32")
    wide = builder.cast(x, "float64")

    def fraction(turns: SSAValue) -> SSAValue:
        return build("sub.Tensor", turns, build("round", turns))

    total = builder.full([], 0.0, "float64")
    for shift in range(0, 174, _PIECE_BITS):
        piece = ldexp((_TURNS_PER_RADIAN >> shift) % 2**_PIECE_BITS, shift - 174)
        total = build("add.Tensor", total, fraction(build("mul.Scalar", wide, piece)))
    angle = builder.cast(build("mul.Scalar", fraction(total), 2 * pi), "float32")
    angle = build("where.self", build.test("lt.Scalar", build("abs", x), 3), x, angle)
    return [build.tensor(build(op.stem, angle))]


@legalizes("argmax argmin max.dim min.dim")
def _position_of_extreme(builder: Legalizer, op: AtenOp) -> Replacement:
    """torch gives the position of the first NaN, which the lowerings pass over."""
    (x,), (_, dim, keepdim) = op.operands[:1], op.args.values()
    if category(info_of(x).dtype) != Category.FLOAT:
        return None
    *values, position = builder.again(op)
    flags = builder.cast(builder.pointwise("aten.isnan", x, dtype="bool"), "int32")
    first_nan = builder.call("aten.argmax", flags, dim, keepdim, result=position.type)
    count_type = tensor_type(info_of(position).shape, "int64")
    count = builder.call(
        "aten.sum.dim_IntList", flags, None if dim is None else [dim], keepdim, result=count_type
    )
    has_nan = builder.pointwise("aten.gt.Scalar", count, 0, dtype="bool")
    values = [for_result(builder, value).where(has_nan, nan, value) for value in values]
    return [*values, builder.pointwise("aten.where.self", has_nan, first_nan, position)]


@legalizes("sort topk")
def _ordered(builder: Legalizer, op: AtenOp) -> Replacement:
    """A NaN is the largest in torch, and leaves the lowerings' result out of order."""
    x, build = op.operands[0], for_result(builder, op.results[0])
    if build.dtype not in LARGEST or not info_of(x).shape:
        return None
    keys = build.where(build.test("isnan", x), inf, build.at_most(x, LARGEST[build.dtype]))
    _, positions = builder.again(op, self=keys)
    return [builder.call("aten.gather", x, op.args["dim"], positions, result=op.results[0].type), positions]
