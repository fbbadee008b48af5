"""The lowering of the operators that make, reduce, sort and rearrange tensors."""

from __future__ import annotations

from ...dialects.mge.specs import FLOAT32, INT32, Ints, Spec, broadcast_shapes, replace_axis, to_float32
from .emitter import FLOAT64, INT64, Emitter, Operand, lowers
from .quantization import dequantize, quantize


@lowers("Linspace")
def _linspace(e: Emitter, *, start: float, stop: float, num: int) -> Operand:
    """MegEngine steps in float64, which shows once the result is truncated to indices."""
    is_exact = num < 2 or (start % 1 == 0 and (stop - start) % (num - 1) == 0)
    spec = Spec((num,), FLOAT32 if is_exact else FLOAT64)
    return e.cast(
        e.call("linspace", spec, to_float32(start), to_float32(stop), num, dtype=spec.dtype.name), FLOAT32
    )


@lowers("Eye")
def _eye(e: Emitter, *, shape: Ints, k: int) -> Operand:
    if k == 0:
        return e.call("eye.m", e.result, *shape, dtype=e.result.dtype.name)
    rows = e.reshape(e.binary("add", e.arange(shape[0], INT64), k), (shape[0], 1))
    return e.cast(e.compare("eq", rows, e.arange(shape[1], INT64)), e.result.dtype)


@lowers("GetVarShape")
def _shape_of(e: Emitter, *operands: Operand, axis: Ints) -> Operand:
    shape = broadcast_shapes(*(operand.shape for operand in operands))
    sizes = [e.full(Spec((1,), INT32), size) for size in [shape[item] for item in axis] or shape]
    return sizes[0] if len(sizes) == 1 else e.concat(sizes, 0)


@lowers("Identity", "Copy")
def _identity(e: Emitter, x: Operand) -> Operand:
    return e.pointwise("clone", x)


@lowers("Reduce")
def _reduce(e: Emitter, x: Operand, *, mode: str, axes: Ints, keep_all: bool) -> Operand:
    if keep_all and not axes:
        return e.cast(e.binary("mul", x, x) if mode == "sum_sqr" else x, e.result.dtype)
    if x.dtype.is_quantized and mode not in ("min", "max"):
        return quantize(e, _reduced(e, dequantize(e, x), mode, axes), x.dtype)
    if x.dtype != e.result.dtype or (x.dtype.name == "float16" and mode in ("sum_sqr", "product")):
        x = e.cast(x, FLOAT32)
    return e.cast(_reduced(e, x, mode, axes), e.result.dtype)


def _reduced(e: Emitter, x: Operand, mode: str, axes: Ints) -> Operand:
    if not axes:
        x, axes = e.reshape(x, (x.spec.size,)), (0,)
    shape = e.result.shape
    if mode in ("min", "max"):
        return e.shaped(f"a{mode}", shape, x, list(axes), True)
    if mode == "mean" and x.dtype.is_float:
        return e.shaped("mean.dim", shape, x, list(axes), True)
    # ATen widens the sums and products of integers unless it is told their dtype.
    dtype = None if x.dtype.is_float else x.dtype.name
    if mode == "product":
        for axis in axes:
            x = e.shaped("prod.dim_int", replace_axis(x.shape, axis, 1), x, axis, True, dtype=dtype)
        return x
    terms = e.binary("mul", x, x) if mode == "sum_sqr" else x
    total = e.shaped("sum.dim_IntList", shape, terms, list(axes), True, dtype=dtype)
    if mode != "mean":
        return total
    return e.pointwise(
        "div.Tensor_mode", total, x.spec.size // max(total.spec.size, 1), rounding_mode="trunc"
    )


def _extreme_index(e: Emitter, name: str, x: Operand, axis: int) -> Operand:
    numbers = e.cast(x, INT32) if x.dtype.name == "bool" else x
    return e.cast(e.call(name, Spec(e.result.shape, INT64), numbers, axis, True), INT32)


@lowers("Argmax")
def _argmax(e: Emitter, x: Operand, *, axis: int) -> Operand:
    return _extreme_index(e, "argmax", x, axis)


@lowers("Argmin")
def _argmin(e: Emitter, x: Operand, *, axis: int) -> Operand:
    return _extreme_index(e, "argmin", x, axis)


@lowers("Cumsum")
def _cumsum(e: Emitter, x: Operand, *, axis: int, exclusive: bool, reverse: bool) -> Operand:
    axis %= x.spec.rank
    if reverse:
        x = e.flip(x, axis)
    if exclusive:
        zeros = [0] * (x.spec.rank - axis - 1)
        x = e.slice(e.pad(x, [1, *zeros], [0, *zeros], 0), axis, 0, x.shape[axis])
    sums = e.shaped("cumsum", x.shape, x, axis, dtype=None if x.dtype.is_float else x.dtype.name)
    return e.flip(sums, axis) if reverse else sums


def _sort_rows(e: Emitter, x: Operand) -> list[Operand]:
    return e.call_many("sort", [x.spec, Spec(x.shape, INT64)], x, 1)


def _sorted(e: Emitter, x: Operand, descending: bool, count: int) -> list[Operand]:
    """MegEngine orders pairs of a value and its index, so descending ties have the later index first."""
    size = x.shape[1]
    values, indices = _sort_rows(e, x)
    if size > 1:
        # Core ATen has no stable sort. So number the runs of equal values, and sort by run and then index.
        starts_run = e.compare("ne", e.slice(values, 1, 1, size), e.slice(values, 1, 0, size - 1))
        runs = e.shaped("cumsum", x.shape, e.pad(e.cast(starts_run, INT64), [1], [0], 0), 1)
        keys = _sort_rows(e, e.binary("add", indices, runs, alpha=size))[0]
        indices = e.pointwise("remainder.Scalar", keys, size)
    values, indices = (
        e.flip(e.slice(part, 1, size - count, size), 1) if descending else e.slice(part, 1, 0, count)
        for part in (values, indices)
    )
    return [values, e.cast(indices, INT32)]


@lowers("Argsort")
def _argsort(e: Emitter, x: Operand, *, descending: bool) -> list[Operand]:
    return _sorted(e, x, descending, x.shape[1])


@lowers("TopK")
def _top_k(e: Emitter, x: Operand, *, k: int, mode: str) -> Operand | list[Operand]:
    count = min(abs(k), x.shape[1])
    if mode != "kth_only":
        return _sorted(e, x, k < 0, count)
    return e.select(_sort_rows(e, x)[0], 1, -count if k < 0 else count - 1)


@lowers("Reshape")
def _reshape(e: Emitter, x: Operand, *, shape: Ints) -> Operand:
    return e.reshape(x, e.result.shape)


@lowers("AxisAddRemove")
def _add_remove_axes(e: Emitter, x: Operand, *, remove: Ints, add: Ints) -> Operand:
    if len(add) == 1 and not remove:
        return e.shaped("unsqueeze", e.result.shape, x, add[0])
    if remove and not add and len(remove) < x.spec.rank:
        return e.shaped("squeeze.dims", e.result.shape, x, sorted({axis % x.spec.rank for axis in remove}))
    return e.reshape(x, e.result.shape)


@lowers("Broadcast")
def _broadcast(e: Emitter, x: Operand, *, shape: Ints) -> Operand:
    return e.expand(x, shape)


@lowers("Dimshuffle")
def _dimshuffle(e: Emitter, x: Operand, *, pattern: Ints) -> Operand:
    axes = [axis for axis in pattern if axis != -1]
    return e.reshape(e.permute(x, axes + sorted(set(range(x.spec.rank)).difference(axes))), e.result.shape)


@lowers("Concat")
def _concat(e: Emitter, *parts: Operand, axis: int) -> Operand:
    return e.concat(parts, axis)


@lowers("Split")
def _split(e: Emitter, x: Operand, *, axis: int, sizes: Ints) -> list[Operand]:
    return e.call_many("split_with_sizes", e.results, x, list(sizes), axis)
