"""The lowering of the operators that make, reduce, sort and rearrange tensors."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from xdsl.ir import SSAValue

from ...dialects.mge.specs import Ints, broadcast_shapes, replace_axis, to_float32
from ...dialects.mge.types import dtype_of, shape_of
from ...dialects.types import tensor_type
from .builder import MgeBuilder, lowers
from .quantization import dequantize, quantize


@lowers("Linspace")
def _linspace(ir: MgeBuilder, *, start: float, stop: float, num: int) -> SSAValue:
    """MegEngine steps in float64, which shows once the result is truncated to indices."""
    is_exact = num < 2 or (start % 1 == 0 and (stop - start) % (num - 1) == 0)
    dtype, bounds = "float32" if is_exact else "float64", map(to_float32, (start, stop))
    steps = ir.call("aten.linspace", *bounds, num, dtype=dtype, result=tensor_type([num], dtype))
    return ir.cast(steps, "float32")


@lowers("Eye")
def _eye(ir: MgeBuilder, *, shape: Ints, k: int) -> SSAValue:
    dtype = ir.result.dtype.name
    if k == 0:
        return ir.call("aten.eye.m", *shape, dtype=dtype, result=tensor_type(shape, dtype))
    rows = ir.reshape(ir.binary("add", ir.arange(shape[0]), k), (shape[0], 1))
    return ir.cast(ir.compare("eq", rows, ir.arange(shape[1])), dtype)


@lowers("GetVarShape")
def _shape_of(ir: MgeBuilder, *operands: SSAValue, axis: Ints) -> SSAValue:
    shape = broadcast_shapes(*map(shape_of, operands))
    sizes = [ir.full([1], size, "int32") for size in [shape[item] for item in axis] or shape]
    return sizes[0] if len(sizes) == 1 else ir.concat(sizes, 0)


@lowers("Identity", "Copy")
def _identity(ir: MgeBuilder, x: SSAValue) -> SSAValue:
    return ir.pointwise("aten.clone", x)


@lowers("Reduce")
def _reduce(ir: MgeBuilder, x: SSAValue, *, mode: str, axes: Ints, keep_all: bool) -> SSAValue:
    old, new = dtype_of(x), ir.result.dtype
    if keep_all and not axes:
        return ir.cast(ir.binary("mul", x, x) if mode == "sum_sqr" else x, new.storage)
    if old.is_quantized and mode not in ("min", "max"):
        return quantize(ir, _reduced(ir, dequantize(ir, x), mode, axes), old)
    if old != new or (old.name == "float16" and mode in ("sum_sqr", "product")):
        x = ir.cast(x, "float32")
    return ir.cast(_reduced(ir, x, mode, axes), new.storage)


def _reduced(ir: MgeBuilder, x: SSAValue, mode: str, axes: Ints) -> SSAValue:
    if not axes:
        x, axes = ir.reshape(x, (prod(shape_of(x)),)), (0,)
    shape = ir.result.shape
    if mode in ("min", "max"):
        return ir.shaped(f"aten.a{mode}", shape, x, list(axes), True)
    if mode == "mean" and dtype_of(x).is_float:
        return ir.shaped("aten.mean.dim", shape, x, list(axes), True)
    # ATen widens the sums and products of integers unless it is told their dtype.
    dtype = None if dtype_of(x).is_float else dtype_of(x).name
    if mode == "product":
        for axis in axes:
            x = ir.shaped("aten.prod.dim_int", replace_axis(shape_of(x), axis, 1), x, axis, True, dtype=dtype)
        return x
    terms = ir.binary("mul", x, x) if mode == "sum_sqr" else x
    total = ir.shaped("aten.sum.dim_IntList", shape, terms, list(axes), True, dtype=dtype)
    if mode != "mean":
        return total
    count = prod(shape_of(x)) // max(prod(shape), 1)
    return ir.pointwise("aten.div.Tensor_mode", total, count, rounding_mode="trunc")


@lowers("Argmax", kind="aten.argmax")
@lowers("Argmin", kind="aten.argmin")
def _extreme_index(ir: MgeBuilder, x: SSAValue, *, axis: int, kind: str) -> SSAValue:
    numbers = ir.cast(x, "int32") if dtype_of(x).name == "bool" else x
    return ir.cast(ir.call(kind, numbers, axis, True, result=tensor_type(ir.result.shape, "int64")), "int32")


@lowers("Cumsum")
def _cumsum(ir: MgeBuilder, x: SSAValue, *, axis: int, exclusive: bool, reverse: bool) -> SSAValue:
    axis %= len(shape_of(x))
    if reverse:
        x = ir.flip(x, axis)
    if exclusive:
        zeros = [0] * (len(shape_of(x)) - axis - 1)
        x = ir.slice(ir.pad(x, [1, *zeros], [0, *zeros], 0), axis, 0, shape_of(x)[axis])
    sums = ir.shaped(
        "aten.cumsum", shape_of(x), x, axis, dtype=None if dtype_of(x).is_float else dtype_of(x).name
    )
    return ir.flip(sums, axis) if reverse else sums


def _sort_rows(ir: MgeBuilder, x: SSAValue) -> Sequence[SSAValue]:
    return ir.build("aten.sort", x, 1, results=[x.type, tensor_type(shape_of(x), "int64")])


@lowers("Argsort")
def _sorted(ir: MgeBuilder, x: SSAValue, *, descending: bool) -> list[SSAValue]:
    """MegEngine orders pairs of a value and its index, so descending ties have the later index first."""
    size, count = shape_of(x)[1], ir.result.shape[1]
    values, indices = _sort_rows(ir, x)
    if size > 1:
        # Core ATen has no stable sort. So number the runs of equal values, and sort by run and then index.
        starts_run = ir.compare("ne", ir.slice(values, 1, 1, size), ir.slice(values, 1, 0, size - 1))
        runs = ir.shaped("aten.cumsum", shape_of(x), ir.pad(ir.cast(starts_run, "int64"), [1], [0], 0), 1)
        keys = _sort_rows(ir, ir.binary("add", indices, runs, alpha=size))[0]
        indices = ir.pointwise("aten.remainder.Scalar", keys, size)
    values, indices = (
        ir.flip(ir.slice(part, 1, size - count, size), 1) if descending else ir.slice(part, 1, 0, count)
        for part in (values, indices)
    )
    return [values, ir.cast(indices, "int32")]


@lowers("TopK")
def _top_k(ir: MgeBuilder, x: SSAValue, *, k: int, mode: str) -> SSAValue | list[SSAValue]:
    if mode != "kth_only":
        return _sorted(ir, x, descending=k < 0)
    count = min(abs(k), shape_of(x)[1])
    return ir.select(_sort_rows(ir, x)[0], 1, -count if k < 0 else count - 1)


@lowers("Reshape")
def _reshape(ir: MgeBuilder, x: SSAValue, *, shape: Ints) -> SSAValue:
    return ir.reshape(x, ir.result.shape)


@lowers("AxisAddRemove")
def _add_remove_axes(ir: MgeBuilder, x: SSAValue, *, remove: Ints, add: Ints) -> SSAValue:
    rank = len(shape_of(x))
    if len(add) == 1 and not remove:
        return ir.shaped("aten.unsqueeze", ir.result.shape, x, add[0])
    if remove and not add and len(remove) < rank:
        return ir.shaped("aten.squeeze.dims", ir.result.shape, x, sorted({axis % rank for axis in remove}))
    return ir.reshape(x, ir.result.shape)


@lowers("Broadcast")
def _broadcast(ir: MgeBuilder, x: SSAValue, *, shape: Ints) -> SSAValue:
    return ir.expand(x, shape)


@lowers("Dimshuffle")
def _dimshuffle(ir: MgeBuilder, x: SSAValue, *, pattern: Ints) -> SSAValue:
    axes = [axis for axis in pattern if axis != -1]
    return ir.permute(x, axes + sorted(set(range(len(shape_of(x)))).difference(axes)))


@lowers("Concat")
def _concat(ir: MgeBuilder, *parts: SSAValue, axis: int) -> SSAValue:
    return ir.concat(parts, axis)


@lowers("Split")
def _split(ir: MgeBuilder, x: SSAValue, *, axis: int, sizes: Ints) -> Sequence[SSAValue]:
    return ir.split(x, sizes, axis)
