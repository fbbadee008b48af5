"""Element-wise operators with MegEngine's type promotion, reductions and matrix products."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ....dialects.mge.modes import ELEMWISE_MODES, PREDICATE_MODES
from ....dialects.mge.specs import BOOL, FLOAT32, INT32, DType
from ..core.tensor.dtype import from_numpy, to_numpy
from . import shapes
from .applying import apply, as_tensor, helper, refusal
from .traced import Axes, Result, Traced, new_tensor


def convert(x: Traced, dtype: DType) -> Result:
    return x if x._var.spec.dtype == dtype else apply("TypeCvt", [x], dtype=dtype, is_scalar=x._is_scalar)


def _is_number(value: Any) -> bool:
    return isinstance(value, bool | int | float | np.number | np.bool_)


def _promoted(dtypes: list[DType], numbers: list[Any], kinds: str) -> DType:
    """The tensors decide. A Python number counts only if it is of a higher kind than all of them."""
    if quantized := [dtype for dtype in dtypes if dtype.is_quantized]:
        return quantized[0]
    if floats := [dtype for dtype in dtypes if dtype.is_float]:
        return floats[0] if len(set(floats)) == 1 else FLOAT32
    if kinds == "f" or any(isinstance(number, float | np.floating) for number in numbers):
        return FLOAT32
    if plain := [dtype.name for dtype in dtypes if dtype != BOOL]:
        return from_numpy(np.result_type(*plain))
    if "b" in kinds and all(isinstance(number, bool | np.bool_) for number in numbers):
        return BOOL
    return FLOAT32 if dtypes else INT32


def promote(operands: Sequence[Any], kinds: str = "fib") -> list[Result]:
    """The operands as tensors of one dtype, which is of one of the `kinds` if they allow it."""
    given = [operand if _is_number(operand) else as_tensor(operand) for operand in operands]
    dtypes = [operand._var.spec.dtype for operand in given if isinstance(operand, Traced)]
    dtype = _promoted(dtypes, [operand for operand in given if _is_number(operand)], kinds)
    if dtype.is_quantized:
        return [x if isinstance(x, Traced) else convert(new_tensor(x, "float32"), dtype) for x in given]
    return [convert(x, dtype) if isinstance(x, Traced) else new_tensor(x, to_numpy(dtype)) for x in given]


def elemwise(mode: str, *operands: Any) -> Result:
    if mode not in ELEMWISE_MODES:
        raise refusal(f"the element-wise mode {mode!r} is not supported")
    first = operands[0]
    if mode in ("FLOOR", "CEIL", "ROUND") and isinstance(first, Traced) and first._var.spec.dtype.is_integer:
        return first
    tensors = promote(operands, ELEMWISE_MODES[mode].kinds)
    return apply("Elemwise", tensors, mode=mode, is_scalar=all(x._is_scalar for x in tensors))


def predicate(mode: str, *operands: Any) -> Result:
    tensors = promote(operands, PREDICATE_MODES[mode].kinds)
    return apply("ElemwiseMultiType", tensors, mode=mode, is_scalar=all(x._is_scalar for x in tensors))


def where(mask: Traced, x: Any, y: Any) -> Result:
    condition = as_tensor(mask)
    if condition.dtype != bool:
        raise refusal("the mask must hold booleans")
    x, y = promote([x, y])
    if x.dtype == bool:
        return (condition & x) | (~condition & y)
    chosen = condition.astype(x.dtype)
    return elemwise("SWITCH_GT0", chosen, x) + elemwise("SWITCH_GT0", 1 - chosen, y)


def reduce(mode: str, x: Traced, axis: Axes, keepdims: bool) -> Result:
    dtype = x._var.spec.dtype
    if mode == "mean" and not dtype.is_float:
        x = convert(x, FLOAT32)
    elif dtype == BOOL:
        x = convert(x, INT32)
    if axis is None:
        result = apply("Reduce", [x], size_inputs=[helper(1, "int32", "Reduce")], mode=mode, is_scalar=True)
        result = result.reshape((1,) * x.ndim) if keepdims else result
    else:
        result: Result = x
        for reduced in sorted(shapes.axes(axis, x.ndim), reverse=True):
            result = apply("Reduce", [result], mode=mode, axes=(reduced,))
            if not keepdims:
                result = apply(
                    "AxisAddRemove", [result], remove=(reduced,), stem="Reduce", is_scalar=result.ndim == 1
                )
    return convert(result, BOOL) if dtype == BOOL and mode in ("min", "max") else result


def _regrouped(x: Traced, *shape: int) -> Result:
    """MegEngine does not name the reshapes around a product."""
    return x if x.shape == shape else apply("Reshape", [x], shape=shape, stem="")


def _with_batch(x: Traced, batch: tuple[int, ...]) -> Result:
    if x.shape[:-2] != batch:
        x = apply("Broadcast", [x], shape=(*batch, *x.shape[-2:]), stem="")
    return _regrouped(x, math.prod(batch), *x.shape[-2:])


def matmul(a: Any, b: Any, transpose_a: bool = False, transpose_b: bool = False) -> Result:
    a, b = as_tensor(a), as_tensor(b)
    if a.ndim == 0 or b.ndim == 0:
        raise refusal("matmul does not take scalars")
    if not a._var.spec.dtype.is_quantized:
        a, b = promote([a, b], "fi")
    if a.ndim == b.ndim == 1:
        return apply("Dot", [a, b], is_scalar=True)
    if a.ndim == 1:
        return shapes.squeeze(matmul(shapes.expand_dims(a, 0), b, transpose_a, transpose_b), -2)
    if b.ndim == 1:
        return shapes.squeeze(matmul(a, shapes.expand_dims(b, -1), transpose_a, transpose_b), -1)
    flags = {"transpose_a": bool(transpose_a), "transpose_b": bool(transpose_b)}
    if b.ndim == 2 and (a.ndim == 2 or not transpose_a):
        product = apply("MatrixMul", [_regrouped(a, math.prod(a.shape[:-1]), a.shape[-1]), b], **flags)
        return product if a.ndim == 2 else _regrouped(product, *a.shape[:-1], product.shape[-1])
    try:
        batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    except ValueError:
        raise refusal(f"matmul cannot multiply the shapes {a.shape} and {b.shape}") from None
    product = apply("BatchedMatrixMul", [_with_batch(a, batch), _with_batch(b, batch)], **flags)
    return _regrouped(product, *batch, *product.shape[1:])
