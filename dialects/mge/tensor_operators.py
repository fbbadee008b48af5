"""The operators that make, compute on, rearrange and index tensors. See `schema` for the notation."""

import math

from .index import indexed_shape
from .modes import ELEMWISE_MODES, PREDICATE_MODES, QUANTIZED_MODES, REDUCE_MODES, TOP_K_MODES, Mode
from .schema import operator, require_choice, require_dtype, require_float, require_rank
from .specs import (
    BOOL,
    FLOAT32,
    INT32,
    INTEGER_RANGES,
    DType,
    Ints,
    InvalidOperator,
    Spec,
    broadcast_shapes,
    common_dtype,
    normalize_axis,
    replace_axis,
    require,
)


@operator("ImmutableTensor")
def _constant(*, value: float, shape: Ints = (1,), dtype: DType | None) -> Spec:
    """One number, inline. Larger constants are parameters of the model."""
    dtype = require_dtype(dtype)
    require(set(shape) == {1}, "it holds one element")
    if not dtype.is_float:
        lowest, highest = INTEGER_RANGES[dtype.storage]
        require(isinstance(value, int) and lowest <= value <= highest, f"{dtype} cannot hold {value}")
    return Spec(shape, dtype)


@operator("Linspace")
def _linspace(*, start: float, stop: float, num: int) -> Spec:
    require(math.isfinite(start) and math.isfinite(stop), "its bounds must be finite")
    return Spec((num,), FLOAT32)


@operator("Eye")
def _eye(*, shape: Ints, k: int = 0, dtype: DType | None) -> Spec:
    require(len(shape) == 2 and not require_dtype(dtype).is_quantized, "it makes a plain matrix")
    return Spec(shape, require_dtype(dtype))


@operator("GetVarShape")
def _shape_of(x: Spec, *others: Spec, axis: Ints = ()) -> Spec:
    """The operands' broadcast shape, or its entry at the one axis given."""
    rank = len(broadcast_shapes(x.shape, *(other.shape for other in others)))
    require(len(axis) <= 1 and all(-rank <= item < rank for item in axis), "it takes one axis of the shape")
    return Spec((len(axis) or rank,), INT32)


@operator("Identity", "Copy")
def _identity(x: Spec) -> Spec:
    return x


@operator("TypeCvt")
def _convert(x: Spec, *, dtype: DType | None) -> Spec:
    return Spec(x.shape, require_dtype(dtype))


def _mode_result(modes: dict[str, Mode], mode: str, operands: tuple[Spec, ...]) -> Ints:
    if mode not in modes:
        raise InvalidOperator(f"it has no mode {mode[:40]!r}")
    require(len(operands) == modes[mode].arity, f"{mode} takes {modes[mode].arity} operands")
    return broadcast_shapes(*(operand.shape for operand in operands))


def _operand_dtype(mode: str, kinds: str, operands: tuple[Spec, ...]) -> DType:
    dtype = common_dtype(*operands)
    if ("f" if dtype.is_float else "b" if dtype == BOOL else "i") not in kinds:
        raise InvalidOperator(f"{mode} does not take {dtype}")
    return dtype


@operator("Elemwise")
def _elemwise(*operands: Spec, mode: str) -> Spec:
    shape = _mode_result(ELEMWISE_MODES, mode, operands)
    return Spec(shape, _operand_dtype(mode, ELEMWISE_MODES[mode].kinds, operands))


@operator("ElemwiseMultiType")
def _elemwise_multi_type(*operands: Spec, mode: str, dtype: DType | None) -> Spec:
    if mode in PREDICATE_MODES:
        shape = _mode_result(PREDICATE_MODES, mode, operands)
        _operand_dtype(mode, PREDICATE_MODES[mode].kinds, operands)
        return Spec(shape, BOOL)
    result = Spec(_mode_result(QUANTIZED_MODES, mode, operands), require_dtype(dtype))
    require(
        all(spec.dtype.is_quantized for spec in (*operands, result)), f"{mode} works on quantized tensors"
    )
    return result


@operator("PowC")
def _power(x: Spec, *, exponent: float) -> Spec:
    require_float(x)
    return x


@operator("FakeQuant")
def _fake_quant(x: Spec, scale: Spec, zero_point: Spec, *, qmin: int, qmax: int) -> Spec:
    require_float(x)
    require(broadcast_shapes(x.shape, scale.shape, zero_point.shape) == x.shape, "its scale is too large")
    return Spec(x.shape, common_dtype(x, scale, zero_point))


@operator("Reduce")
def _reduce(x: Spec, *, mode: str, axes: Ints = (), keep_all: bool = False, dtype: DType | None) -> Spec:
    """The axes stay, with size 1. Without axes, everything becomes one element, unless `keep_all` is set.

    The result may be float16 or float32 whatever the operand is; the arithmetic is then in float32.
    """
    require_choice("mode", mode, *REDUCE_MODES)
    reduced = {normalize_axis(axis, x.rank) for axis in axes}
    require(len(reduced) == len(axes), "its axes must be distinct")
    require(x.dtype != BOOL, "it does not take bool")
    if dtype is not None and dtype.name in ("float16", "float32") and not x.dtype.is_quantized:
        x = Spec(x.shape, dtype)
    if not axes and not keep_all:
        return x.reshaped(1)
    return Spec(tuple(1 if axis in reduced else size for axis, size in enumerate(x.shape)), x.dtype)


@operator("Argmax", "Argmin")
def _extreme_index(x: Spec, *, axis: int) -> Spec:
    return Spec(replace_axis(x.shape, axis, 1), INT32)


@operator("Cumsum")
def _cumsum(x: Spec, *, axis: int, exclusive: bool = False, reverse: bool = False) -> Spec:
    normalize_axis(axis, x.rank)
    require(x.dtype.is_float or x.dtype.is_integer, f"it does not take {x.dtype}")
    return x


@operator("Argsort")
def _argsort(x: Spec, *, descending: bool = False) -> list[Spec]:
    require_rank(x, 2)
    return [x, Spec(x.shape, INT32)]


@operator("TopK")
def _top_k(x: Spec, *, k: int, mode: str = "sorted") -> list[Spec]:
    """A negative `k` takes the largest."""
    require_choice("mode", mode, *TOP_K_MODES)
    require_rank(x, 2)
    require(k != 0 and x.shape[1] > 0, "it cannot take 0 items")
    if mode == "kth_only":
        return [x.reshaped(x.shape[0])]
    shape = (x.shape[0], min(abs(k), x.shape[1]))
    return [Spec(shape, x.dtype), Spec(shape, INT32)]


@operator("Reshape")
def _reshape(x: Spec, *, shape: Ints) -> Spec:
    """One size may be -1."""
    known = math.prod(size for size in shape[:100] if size != -1)
    sizes = tuple(x.size // known if size == -1 and known > 0 else size for size in shape[:100])
    if shape.count(-1) > 1 or math.prod(sizes) != x.size:
        raise InvalidOperator(f"it cannot reshape {x} to {list(shape[:100])}")
    return Spec(sizes, x.dtype)


@operator("Broadcast")
def _broadcast(x: Spec, *, shape: Ints) -> Spec:
    if broadcast_shapes(x.shape, shape) != shape:
        raise InvalidOperator(f"it cannot broadcast {x} to {list(shape[:100])}")
    return Spec(shape, x.dtype)


@operator("Dimshuffle")
def _dimshuffle(x: Spec, *, pattern: Ints) -> Spec:
    """-1 inserts an axis, and an axis of size 1 may be left out."""
    axes = [axis for axis in pattern if axis != -1]
    dropped = set(range(x.rank)).difference(axes)
    if len(axes) + len(dropped) != x.rank or any(x.shape[axis] != 1 for axis in dropped):
        raise InvalidOperator(f"{list(pattern[:100])} does not rearrange the axes of {x}")
    return Spec(tuple(1 if axis == -1 else x.shape[axis] for axis in pattern), x.dtype)


@operator("AxisAddRemove")
def _add_remove_axes(x: Spec, *, remove: Ints = (), add: Ints = ()) -> Spec:
    """`remove` has axes of the operand, and `add` axes of the result."""
    removed = {normalize_axis(axis, x.rank) for axis in remove}
    require(all(x.shape[axis] == 1 for axis in removed), f"it removes an axis of {x} whose size is not 1")
    sizes = iter(size for axis, size in enumerate(x.shape) if axis not in removed)
    rank = x.rank - len(removed) + len(add)
    added = {normalize_axis(axis, rank) for axis in add}
    require(len(added) == len(add), "it adds an axis twice")
    return x.reshaped(*(1 if axis in added else next(sizes) for axis in range(rank)))


@operator("Concat")
def _concat(first: Spec, *others: Spec, axis: int) -> Spec:
    rest = replace_axis(first.shape, axis)
    for other in others:
        if other.rank != first.rank or replace_axis(other.shape, axis) != rest:
            raise InvalidOperator(f"it cannot join {first} and {other} along axis {axis}")
    total = sum(spec.shape[axis] for spec in (first, *others))
    return Spec(replace_axis(first.shape, axis, total), common_dtype(first, *others))


@operator("Split")
def _split(x: Spec, *, axis: int, sizes: Ints) -> list[Spec]:
    whole = x.shape[normalize_axis(axis, x.rank)]
    require(sizes and sum(sizes) == whole, f"its sizes add up to {sum(sizes)}, not {whole}")
    return [Spec(replace_axis(x.shape, axis, size), x.dtype) for size in sizes]


@operator("Subtensor")
def _subtensor(x: Spec, *indices: Spec, index: str) -> Spec:
    return x.reshaped(*indexed_shape(x, index, indices, is_advanced=False))


@operator("IndexingMultiAxisVec")
def _advanced_index(x: Spec, *indices: Spec, index: str) -> Spec:
    return x.reshaped(*indexed_shape(x, index, indices, is_advanced=True))


def _assigned(x: Spec, value: Spec, target: Spec) -> Spec:
    require(broadcast_shapes(value.shape, target.shape) == target.shape, f"{value} does not fit {target}")
    return Spec(x.shape, common_dtype(x, value))


@operator("SetSubtensor")
def _set_subtensor(x: Spec, value: Spec, *indices: Spec, index: str) -> Spec:
    return _assigned(x, value, _subtensor(x, *indices, index=index))


@operator("IndexingSetMultiAxisVec")
def _set_advanced_index(x: Spec, value: Spec, *indices: Spec, index: str) -> Spec:
    return _assigned(x, value, _advanced_index(x, *indices, index=index))


@operator("IndexingOneHot")
def _pick(x: Spec, index: Spec, *, axis: int) -> Spec:
    expected = replace_axis(x.shape, axis) or (1,)
    require(index.shape == expected and index.dtype.is_integer, f"its index must be int32{list(expected)}")
    return Spec(replace_axis(x.shape, axis, 1), x.dtype)


@operator("IndexingSetOneHot")
def _set_picked(x: Spec, index: Spec, value: Spec, *, axis: int) -> Spec:
    target = _pick(x, index, axis=axis)
    require(value == target, f"its value must be {target}")
    return x
