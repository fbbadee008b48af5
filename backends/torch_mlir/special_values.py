"""Rules for the ops whose lowerings go wrong on some values: NaN, zeros, negative and large numbers."""

from __future__ import annotations

from math import inf, ldexp, log, nan, pi
from sys import float_info

from xdsl.ir import SSAValue

from ...analysis.dtypes import Category, category
from ...dialects.aten.ops import AtenOp
from ...dialects.types import info_of
from .legalizer import Legalizer, Replacement, legalizes
from .terms import Term, real_terms, where

_LARGEST = {
    "float16": 65504.0,
    "bfloat16": (2 - 2**-7) * 2.0**127,
    "float32": (2 - 2**-23) * 2.0**127,
    "float64": float_info.max,
}
_TURNS_PER_RADIAN = 0xA2F9836E4E441529FC2757D1F534DDC0DB6295993C4
"""1 / (2 pi) times 2**174."""
_PIECE_BITS = 29
"""A piece of that number times a float32 is exact in float64."""


@legalizes("maximum minimum clamp clamp.Tensor hardtanh")
def _bounded(builder: Legalizer, op: AtenOp) -> Replacement:
    """The lowerings are comparisons that fall to the other operand, and so lose a NaN in the first."""
    first = Term(builder, op.operands[0], info_of(op.results[0]).dtype if op.stem == "clamp" else None)
    result = Term(builder, builder.again(op, self=first.value)[0])
    return where(first.isnan(), first, result) if category(first.dtype) == Category.FLOAT else result


@legalizes("pow.Tensor_Scalar")
def _integer_power(builder: Legalizer, op: AtenOp) -> Replacement:
    (base, exponent), dtype = op.args.values(), info_of(op.results[0]).dtype
    if isinstance(exponent, SSAValue):
        return _real_power(builder, op)
    if category(dtype) != Category.INT or type(exponent) is not int or exponent < 1:
        return None
    power = base = Term(builder, base, dtype)
    for bit in bin(exponent)[3:]:
        power = power * power * base if bit == "1" else power * power
    return power


@legalizes("pow.Tensor_Tensor pow.Scalar")
def _real_power(builder: Legalizer, op: AtenOp) -> Replacement:
    """IREE computes exp(y * log(x)), which holds only for a positive base."""
    is_plain = type(base := op.args["self"]) in (int, float) and base > 0 and base != 1
    if is_plain or not (terms := real_terms(builder, op, 2)):
        return None
    base, exponent = terms
    size = base.abs()
    of_zero = where(exponent < 0, inf, where(exponent > 0, 0.0, exponent))
    power = where(size.eq(1), 1.0, where(size.eq(0), of_zero, size.apply("pow.Tensor_Tensor", exponent)))
    is_odd = (exponent - (exponent * 0.5).floor() * 2).eq(1)
    is_complex = (base < 0) & (size < inf) & ~exponent.floor().eq(exponent)
    return where(exponent.eq(0), 1.0, where(is_complex, nan, power.negated_if(is_odd & base.is_negative())))


@legalizes("asinh acosh")
def _inverse_hyperbolic(builder: Legalizer, op: AtenOp) -> Replacement:
    """The lowerings square the argument, which overflows."""
    if not (terms := real_terms(builder, op, 1)):
        return None
    (x,) = terms
    size = x.abs() if op.stem == "asinh" else x
    return where(size > 1e9, size.log() + log(2), size.apply(op.stem)).negated_if(x.is_negative())


@legalizes("sin cos tan")
def _periodic(builder: Legalizer, op: AtenOp) -> Replacement:
    """IREE's polynomials lose a large argument's digits, so whole turns are first taken off it, exactly."""
    if info_of(op.results[0]).dtype not in ("float32", "float16", "bfloat16"):
        return None
    x, total = Term(builder, op.operands[0], "float32"), Term(builder, 0.0, "float64")
    wide = x.to("float64")
    for shift in range(0, 174, _PIECE_BITS):
        turns = wide * ldexp((_TURNS_PER_RADIAN >> shift) % 2**_PIECE_BITS, shift - 174)
        total = total + (turns - turns.round())
    angle = (total - total.round()) * (2 * pi)
    return where(x.abs() < 3, x, angle.to("float32")).apply(op.stem)


@legalizes("argmax argmin max.dim min.dim")
def _position_of_extreme(builder: Legalizer, op: AtenOp) -> Replacement:
    """torch gives the position of the first NaN, which the lowerings pass over."""
    x, (_, dim, keepdim) = Term(builder, op.operands[0]), op.args.values()
    if category(x.dtype) != Category.FLOAT:
        return None
    *values, position = (Term(builder, result) for result in builder.again(op))
    flags, indices = x.isnan().to("int32").value, position.value.type
    first_nan = Term(builder, builder.call("aten.argmax", flags, dim, keepdim, result=indices))
    count = builder.call(
        "aten.sum.dim_IntList", flags, None if dim is None else [dim], keepdim, result=indices
    )
    has_nan = Term(builder, count) > 0
    return [
        *(where(has_nan, nan, value).value for value in values),
        where(has_nan, first_nan, position).value,
    ]


@legalizes("sort topk")
def _ordered(builder: Legalizer, op: AtenOp) -> Replacement:
    """A NaN is the largest in torch, and leaves the lowerings' result out of order."""
    x, values = Term(builder, op.operands[0]), op.results[0]
    if (limit := _LARGEST.get(x.dtype)) is None or not info_of(values).shape:
        return None
    _, positions = builder.again(op, self=where(x.isnan(), inf, where(x > limit, limit, x)).value)
    return [builder.call("aten.gather", x.value, op.args["dim"], positions, result=values.type), positions]
