"""Reductions, sorting and matrix products."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..tensor import Tensor
from ..tracing import arithmetic, shapes
from ..tracing.applying import apply, apply_many, as_tensor, integers
from ..tracing.traced import Axes
from ..tracing.unsupported import refuse_missing
from .elemwise import abs, clip, equal, not_equal


def isnan(inp: Tensor) -> Tensor:
    return arithmetic.predicate("ISNAN", inp)


def isinf(inp: Tensor) -> Tensor:
    return arithmetic.predicate("ISINF", inp)


def sum(inp: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    return as_tensor(inp).sum(axis, keepdims)


def prod(inp: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    return as_tensor(inp).prod(axis, keepdims)


def mean(inp: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    return as_tensor(inp).mean(axis, keepdims)


def min(inp: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    return as_tensor(inp).min(axis, keepdims)


def max(inp: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    return as_tensor(inp).max(axis, keepdims)


def var(inp: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    return mean((inp - mean(inp, axis, keepdims=axis is not None)) ** 2, axis, keepdims)


def std(inp: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    return var(inp, axis, keepdims) ** 0.5


def norm(inp: Tensor, ord: float | None = None, axis: Axes = None, keepdims: bool = False) -> Tensor:
    order = 2 if ord is None else ord
    if order == 0:
        return sum(not_equal(inp, 0), axis, keepdims)
    if np.isinf(order):  # MegEngine ignores the axis here.
        return max(abs(inp)) if order > 0 else min(abs(inp))
    return sum(abs(inp) ** order, axis, keepdims) ** (1 / order)


def normalize(inp: Tensor, ord: float | None = None, axis: Axes = None, eps: float = 1e-12) -> Tensor:
    return inp / clip(norm(inp, ord, axis, keepdims=axis is not None), lower=eps)


def _extreme_index(kind: str, x: Tensor, axis: Axes, keepdims: bool) -> Tensor:
    if axis is None:
        x, axis = x.flatten(), 0
    for reduced in sorted(shapes.axes(axis, x.ndim), reverse=True):
        x = apply(kind, [x], axis=reduced)
        x = x if keepdims else shapes.squeeze(x, reduced)
    return x


def argmin(inp: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    return _extreme_index("Argmin", inp, axis, keepdims)


def argmax(inp: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    return _extreme_index("Argmax", inp, axis, keepdims)


def sort(inp: Tensor, descending: bool = False) -> tuple[Tensor, Tensor]:
    values, indices = apply_many(
        "Argsort", [inp.reshape(1, -1) if inp.ndim == 1 else inp], descending=bool(descending)
    )
    return (values[0], indices[0]) if inp.ndim == 1 else (values, indices)


def argsort(inp: Tensor, descending: bool = False) -> Tensor:
    return sort(inp, descending)[1]


def topk(
    inp: Tensor, k: Any, descending: bool = True, kth_only: bool = False, no_sort: bool = False
) -> tuple[Tensor, Tensor]:
    count = integers(k)[0] * (-1 if descending else 1)
    mode = "kth_only" if kth_only else "unsorted" if no_sort else "sorted"
    rows = shapes.expand_dims(inp, 0) if inp.ndim == 1 else inp
    values, *rest = apply_many("TopK", [rows], size_inputs=[count], k=count, mode=mode)
    if inp.ndim == 1:
        indices = argmax(equal(values, inp).astype("int8")) if kth_only else None
        return shapes.squeeze(values, 0), shapes.squeeze(rest[0], 0) if indices is None else indices
    indices = argmax(equal(shapes.expand_dims(values, 1), inp).astype("int8"), 1) if kth_only else rest[0]
    return values, indices


def matmul(
    inp1: Tensor,
    inp2: Tensor,
    transpose_a: bool = False,
    transpose_b: bool = False,
    compute_mode: str = "default",
) -> Tensor:
    return arithmetic.matmul(inp1, inp2, transpose_a, transpose_b)


def dot(inp1: Tensor, inp2: Tensor) -> Tensor:
    return apply("Dot", arithmetic.promote([inp1, inp2], "fi"), is_scalar=True)


__all__ = [
    "argmax", "argmin", "argsort", "dot", "isinf", "isnan", "matmul", "max", "mean", "min", "norm",
    "normalize", "prod", "sort", "std", "sum", "topk", "var",
]  # fmt: skip
__getattr__ = refuse_missing(globals())
