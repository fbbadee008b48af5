"""Sums, extremes and orders. ONNX Runtime's extremes pass over a NaN, where torch's give it."""

from __future__ import annotations

from math import nan, prod
from typing import Any

from ..graph import GraphBuilder, Value
from .table import translates


def _axes(x: Value, dims: Any) -> list[int]:
    """No dimension means all."""
    dims = [dims] if type(dims) is int else dims
    return sorted(dim % x.rank for dim in dims) if dims and x.rank else list(range(x.rank))


def _reduce(g: GraphBuilder, op_type: str, x: Value, axes: list[int], keeps: bool) -> Value:
    return g.node(f"Reduce{op_type}", x, axes, keepdims=keeps) if axes else x


@translates("sum.dim_IntList")
def _sum(g: GraphBuilder, x: Value, dims: Any, keeps: bool, _: Any) -> Value:
    terms, axes = g.cast(x, g.dtype), _axes(x, dims)
    if terms.is_float or x.dtype != "int64":
        return _reduce(g, "Sum", g.precise(terms) if terms.is_float else g.cast(terms, "int64"), axes, keeps)
    high = x / 2**32  # ONNX Runtime adds integers as floats, which have 53 bits.
    return _reduce(g, "Sum", high, axes, keeps) * 2**32 + _reduce(g, "Sum", x - high * 2**32, axes, keeps)


@translates("prod.dim_int")
def _product(g: GraphBuilder, x: Value, dims: Any, keeps: bool, _: Any) -> Value:
    factors = g.cast(x, g.dtype)
    if factors.is_float:
        return _reduce(g, "Prod", g.precise(factors), _axes(x, dims), keeps)
    product = _reduce(g, "Prod", g.cast(factors, "float64"), _axes(x, dims), keeps)
    g.require(
        g.ReduceMax(g.Abs(product), keepdims=0) < 2**53, "ONNX Runtime cannot multiply integers past 2**53"
    )
    return g.cast(product, "int64")


translates("sum")(lambda g, x, dtype: _sum(g, x, None, False, dtype))
translates("prod")(lambda g, x, dtype: _product(g, x, None, False, dtype))
translates("cumsum", True)(lambda g, x, dim, _: g.CumSum(g.precise(g.cast(x, g.dtype)), g.tensor(dim)))


def mean(g: GraphBuilder, x: Value, like: Value, axes: list[int], keeps: bool) -> Value:
    """`x` has the shape of `like`. The mean of nothing is NaN, and in ONNX Runtime 0."""
    if all(g.proves("gt", like.shape[axis], 0) for axis in axes):
        return _reduce(g, "Mean", x, axes, keeps)
    return _reduce(g, "Sum", x, axes, keeps) / prod(g.size(like, axis) for axis in axes)


translates("mean.dim")(
    lambda g, x, dims, keeps, _: mean(g, g.precise(g.cast(x, g.dtype)), x, _axes(x, dims), keeps)
)
translates("mean")(lambda g, x, _: mean(g, g.precise(g.cast(x, g.dtype)), x, _axes(x, None), False))


@translates("var.correction")
def _variance(g: GraphBuilder, x: Value, dims: Any, correction: Any, keeps: bool) -> Value:
    axes, terms = _axes(x, dims), g.precise(x)
    centred = terms - mean(g, terms, x, axes, True)
    count = g.cast(prod(g.size(x, axis) for axis in axes), terms.dtype)
    return _reduce(g, "Sum", centred * centred, axes, keeps) / g.Max(
        count - (1 if correction is None else correction), 0
    )


translates("var.dim")(lambda g, x, dims, is_unbiased, keeps: _variance(g, x, dims, int(is_unbiased), keeps))


def _any(g: GraphBuilder, flags: Value, axes: list[int], keeps: bool) -> Value:
    return _reduce(g, "Sum", g.cast(flags, "int32"), axes, keeps) > 0


@translates("any any.dim any.dims all all.dim all.dims")
def _any_or_all(g: GraphBuilder, x: Value, dims: Any = None, keeps: bool = False) -> Value:
    axes, flags = [] if dims == [] else _axes(x, dims), g.cast(x, "bool")
    return _any(g, flags, axes, keeps) if g.op.stem == "any" else ~_any(g, ~flags, axes, keeps)


def extreme(g: GraphBuilder, x: Value, axes: list[int], keeps: bool) -> Value:
    result = _reduce(g, "Max" if "max" in g.op.stem else "Min", x, axes, keeps)
    return g.Where(_any(g, g.IsNaN(x), axes, keeps), nan, result) if x.is_float else result


translates("amax amin max min")(lambda g, x, dims=None, keeps=False: extreme(g, x, _axes(x, dims), keeps))


@translates("argmax argmin", True)
def _position(g: GraphBuilder, x: Value, dim: int | None, keeps: bool) -> Value:
    flat, axis = (g.reshape(x, [-1]), 0) if dim is None else (x, dim % x.rank)
    position = g.node("ArgMax" if "max" in g.op.stem else "ArgMin", flat, axis=axis, keepdims=keeps)
    if x.is_float:
        flags = g.cast(g.IsNaN(flat), "int32")
        position = g.Where(
            _any(g, flags, [axis], keeps), g.ArgMax(flags, axis=axis, keepdims=keeps), position
        )
    return g.reshape(position, g.shape) if dim is None and keeps else position


translates("max.dim min.dim", True)(
    lambda g, x, dim, keeps: [extreme(g, x, [dim % x.rank], keeps), _position(g, x, dim, keeps)]
)


@translates("topk", True)
def _topk(g: GraphBuilder, x: Value, count: Any, dim: int, is_largest: bool, *_: Any) -> list[Value]:
    """TopK is stable, and takes a NaN for the largest, as torch does."""
    return g.TopK(x, [count], axis=dim % x.rank, largest=is_largest, outputs=2)


translates("sort", True)(lambda g, x, dim, descends: _topk(g, x, g.size(x, dim), dim, descends))
translates("sort.stable", True)(lambda g, x, _, dim, descends: _topk(g, x, g.size(x, dim), dim, descends))

for _name, _op_type in (("softmax", "Softmax"), ("log_softmax", "LogSoftmax")):
    translates(f"{_name}.int _{_name}", True)(
        lambda g, x, dim, _, op_type=_op_type: g.node(op_type, g.cast(x, g.dtype), axis=dim)
    )
