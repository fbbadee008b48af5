"""Rules for the divisions that round, and for their remainders."""

from __future__ import annotations

from itertools import product
from typing import Any

from xdsl.ir import OpResult, SSAValue

from ...analysis.dtypes import Category, category
from ...dialects.aten.ops import AtenOp
from ...dialects.types import info_of
from .legalizer import Legalizer, Replacement, legalizes
from .terms import Term, real_terms, where


@legalizes("floor_divide")
def _floor_divide(builder: Legalizer, op: AtenOp) -> Replacement:
    return [builder.call("aten.div.Tensor_mode", **op.args, rounding_mode="floor", result=op.results[0].type)]


@legalizes("div.Tensor_mode div.Scalar_mode")
def _rounded_quotient(builder: Legalizer, op: AtenOp) -> Replacement:
    (a, b, mode), dtype = op.args.values(), info_of(op.results[0]).dtype
    if category(dtype) == Category.INT and _may_fold(a) and _may_fold(b):
        return _of_magnitudes(Term(builder, a, dtype), Term(builder, b, dtype), mode)
    return _floor_of_reals(*terms) if mode == "floor" and (terms := real_terms(builder, op, 2)) else None


@legalizes("fmod.Tensor")
def _real_fmod(builder: Legalizer, op: AtenOp) -> Replacement:
    """The lowering goes through the rounded quotient."""
    return _fmod(*terms) if (terms := real_terms(builder, op, 2)) else None


def _may_fold(value: Any, depth: int = 8) -> bool:
    """Whether torch-mlir may find the value to be a constant; a value near an input is none."""
    if not isinstance(value, SSAValue) or not depth:
        return True
    is_size = isinstance(value.owner, AtenOp) and "size" in value.owner.stem
    return is_size or (
        isinstance(value, OpResult) and all(_may_fold(x, depth - 1) for x in value.op.operands[:3])
    )


def _of_magnitudes(a: Term, b: Term, mode: str) -> Term:
    """torch-mlir divides two constant integers as if they had no sign."""
    signs_differ, a, b = (a < 0) ^ (b < 0), a.abs(), b.abs()
    quotient = a.apply("div.Tensor_mode", b, rounding_mode="trunc")
    negative = -quotient - (quotient * b).ne(a).to(a.dtype) if mode == "floor" else -quotient
    return where(signs_differ, negative, quotient)


def _floor_of_reals(a: Term, b: Term) -> Term:
    """The floor of the rounded quotient would be wrong: `1 // 0.1` is 9."""
    rest = _fmod(a, b)
    quotient = ((a - rest) / b).round()
    is_above = rest.ne(0) & ((rest < 0) ^ (b < 0))
    return where(b.eq(0), a / b, where(is_above, quotient - 1, quotient))


def _fmod(a: Term, b: Term) -> Term:
    size, step = a.abs(), b.abs()
    if a.dtype != "float64":
        return size.apply("remainder.Tensor", step).negated_if(a < 0)
    # IREE cannot link a remainder in float64. Each round takes 52 bits off the quotient.
    rest = _reduced(_reduced(size, step), step)
    return where(size < step, size, where(rest < 0, rest + step, rest)).negated_if(a < 0)


def _reduced(a: Term, b: Term) -> Term:
    """`a` less a whole multiple of `b`, exactly: the product is taken off in parts that need no rounding."""
    for count, step in product(_halves((a / b).floor()), _halves(b)):
        a = a - count * step
    return a


def _halves(x: Term) -> tuple[Term, Term]:
    scaled = x * 2.0**27 + x
    high = scaled - (scaled - x)
    return high, x - high
