"""Rules for the ops whose lowerings go wrong on some values: NaN, zeros and negative numbers."""

from __future__ import annotations

from math import inf, nan, pi
from typing import Any

from xdsl.ir import SSAValue

from ...dialects.aten.ops import AtenOp, create_op
from ...dialects.types import info_of, tensor_info, tensor_type
from .rewriter import Replacement, Rewriter, category, rule


class _Elementwise:
    """Builds a replacement for one op, in the type of its result."""

    def __init__(self, rewriter: Rewriter, op: AtenOp) -> None:
        self._rewriter = rewriter
        self.type, self.dtype = op.results[0].type, info_of(op.results[0]).dtype

    def tensor(self, value: Any) -> SSAValue:
        if isinstance(value, SSAValue) and tensor_info(value.type):
            return self._rewriter.cast(value, self.dtype)
        return self._rewriter.as_tensor(value, self.dtype)

    def test(self, stem: str, tensor: SSAValue, *number: int) -> SSAValue:
        return self._rewriter.call(
            f"aten.{stem}", tensor_type(info_of(tensor).shape, "bool"), tensor, *number
        )

    def where(self, condition: SSAValue, chosen: Any, other: SSAValue) -> SSAValue:
        """`other` has the result's shape."""
        return self._rewriter.call("aten.where.self", self.type, condition, self.tensor(chosen), other)

    def keeping_nan(self, operand: SSAValue, result: SSAValue) -> SSAValue:
        if category(info_of(operand).dtype) != "float":
            return result
        return self.where(self.test("isnan", operand), operand, result)


@rule("maximum minimum clamp clamp.Tensor hardtanh")
def _bounded(rewriter: Rewriter, op: AtenOp) -> Replacement:
    """The lowerings are comparisons that fall to the other operand, and so lose a NaN in the first."""
    build = _Elementwise(rewriter, op)
    first = build.tensor(op.operands[0]) if op.stem == "clamp" else op.operands[0]
    return [build.keeping_nan(first, rewriter.again(op, self=first)[0])]


@rule("pow.Tensor_Scalar")
def _integer_power(rewriter: Rewriter, op: AtenOp) -> Replacement:
    (base, exponent), result = op.args.values(), op.results[0].type
    dtype = info_of(op.results[0]).dtype
    if isinstance(exponent, SSAValue):
        return _real_power(rewriter, op)
    if category(dtype) != "int" or type(exponent) is not int or exponent < 1:
        return None
    power = base = rewriter.cast(base, dtype)
    for bit in bin(exponent)[3:]:
        power = rewriter.call("aten.mul.Tensor", result, power, power)
        power = rewriter.call("aten.mul.Tensor", result, power, base) if bit == "1" else power
    return [power]


@rule("pow.Tensor_Tensor pow.Scalar")
def _real_power(rewriter: Rewriter, op: AtenOp) -> Replacement:
    """IREE computes exp(y * log(x)), which holds only for a positive base."""
    build, base = _Elementwise(rewriter, op), op.args["self"]
    if category(build.dtype) != "float" or (type(base) in (int, float) and base > 0):
        return None
    base, exponent = map(build.tensor, op.args.values())
    magnitude = rewriter.call("aten.abs", base.type, base)
    (power,) = rewriter.insert(
        create_op("aten.pow.Tensor_Tensor", magnitude, exponent, results=[build.type])
    ).results
    of_zero = build.where(build.test("gt.Scalar", exponent, 0), 0.0, power)
    of_zero = build.where(build.test("lt.Scalar", exponent, 0), inf, of_zero)
    # IREE cannot link a remainder in float64.
    pairs = rewriter.call(
        "aten.floor", exponent.type, rewriter.call("aten.mul.Scalar", exponent.type, exponent, 0.5)
    )
    parity = rewriter.call("aten.sub.Tensor", exponent.type, exponent, pairs, alpha=2)
    of_negative = build.where(
        build.test("ne.Scalar", parity, 1), nan, rewriter.call("aten.neg", build.type, power)
    )
    of_negative = build.where(build.test("eq.Scalar", parity, 0), power, of_negative)
    power = build.where(build.test("eq.Scalar", base, 0), of_zero, power)
    power = build.where(build.test("lt.Scalar", base, 0), of_negative, power)
    return [build.where(build.test("eq.Scalar", exponent, 0), 1.0, power)]


@rule("atan2")
def _angle(rewriter: Rewriter, op: AtenOp) -> Replacement:
    """IREE gives NaN at the origin, and ignores the sign of a zero."""
    build = _Elementwise(rewriter, op)
    y, x = map(build.tensor, op.operands)

    def is_negative(tensor: SSAValue) -> SSAValue:
        inverse = rewriter.call("aten.reciprocal", tensor.type, tensor)
        return build.test("lt.Scalar", rewriter.call("aten.add.Tensor", tensor.type, tensor, inverse), 0)

    (angle,) = rewriter.again(op, self=y, other=x)
    half_turn = build.where(is_negative(y), -pi, build.where(build.test("eq.Scalar", y, 0), pi, angle))
    on_axis = build.where(is_negative(x), half_turn, build.where(build.test("ge.Scalar", x, 0), y, angle))
    return [build.where(build.test("eq.Scalar", y, 0), on_axis, angle)]
