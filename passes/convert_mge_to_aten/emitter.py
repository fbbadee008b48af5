"""Emits ATen ops with their result types, for the lowering of one `mge` op."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from xdsl.ir import Operation, SSAValue

from ...core.rewriter import Cursor
from ...dialects.aten.ops import create_op
from ...dialects.mge.specs import BOOL, DType, Ints, Spec, broadcast_shapes, replace_axis
from ...dialects.types import tensor_type

INT64, FLOAT64 = DType("int64"), DType("float64")


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor. A quantized one is its integers in ATen, and its scale is known only here."""

    spec: Spec
    ssa: SSAValue | None = None
    number: float | None = None
    """The one element of an inline constant, which becomes a tensor only where a number will not do."""

    @property
    def shape(self) -> Ints:
        return self.spec.shape

    @property
    def dtype(self) -> DType:
        return self.spec.dtype

    def viewed_as(self, dtype: DType) -> Value:
        """The same bits with another scale."""
        return Value(Spec(self.shape, dtype), self.ssa, self.number)


class Emitter:
    def __init__(self, cursor: Cursor, results: Sequence[Spec]) -> None:
        self._cursor = cursor
        self.results = results
        """The types that the lowering must give."""
        self.result = results[0]
        self.emitted: list[Operation] = []

    def tensor(self, value: Value) -> SSAValue:
        return value.ssa if value.ssa is not None else self.tensor(self.full(value.spec, value.number or 0))

    def _argument(self, argument: Any) -> Any:
        if isinstance(argument, list):
            return [self._argument(item) for item in argument]
        return self.tensor(argument) if isinstance(argument, Value) else argument

    def call_many(self, name: str, results: Sequence[Spec], *args: Any, **kwargs: Any) -> list[Value]:
        types = [tensor_type(spec.shape, spec.dtype.storage) for spec in results]
        op = self._cursor.insert(
            create_op(f"aten.{name}", *map(self._argument, args), results=types, **kwargs)
        )
        self.emitted.append(op)
        return [Value(spec, result) for spec, result in zip(results, op.results)]

    def call(self, name: str, result: Spec, *args: Any, **kwargs: Any) -> Value:
        return self.call_many(name, [result], *args, **kwargs)[0]

    def shaped(self, name: str, shape: Sequence[int], x: Value, *args: Any, **kwargs: Any) -> Value:
        """An op that keeps the dtype of `x`."""
        return self.call(name, Spec(tuple(shape), x.dtype), x, *args, **kwargs)

    def pointwise(self, name: str, *args: Value | float, dtype: DType | None = None, **kwargs: Any) -> Value:
        """The operands broadcast. The result has the last one's dtype unless another is given."""
        tensors = [argument for argument in args if isinstance(argument, Value)]
        shape = broadcast_shapes(*(tensor.shape for tensor in tensors))
        return self.call(name, Spec(shape, dtype or tensors[-1].dtype), *args, **kwargs)

    def binary(self, name: str, a: Value, b: Value | float, **kwargs: Any) -> Value:
        """An op whose `Tensor` overload takes a number as its second operand too."""
        if isinstance(b, Value) and name in ("add", "mul") and as_number(a, b) is not None:
            a, b = b, a
        if isinstance(b, Value) and (number := as_number(b, a)) is not None:
            b = number
        return self.pointwise(f"{name}.Tensor", a, b, **kwargs)

    def compare(self, name: str, a: Value, b: Value | float) -> Value:
        if isinstance(b, Value) and (number := as_number(b, a)) is not None:
            b = number
        return self.pointwise(f"{name}.{'Tensor' if isinstance(b, Value) else 'Scalar'}", a, b, dtype=BOOL)

    def full(self, spec: Spec, number: float) -> Value:
        return self.call("full", spec, spec.shape, number, dtype=spec.dtype.storage)

    def arange(self, count: int, dtype: DType) -> Value:
        return self.call("arange", Spec((count,), dtype), count, dtype=dtype.storage)

    def cast(self, x: Value, dtype: DType) -> Value:
        """Converts the stored numbers, whatever their scale."""
        if x.dtype.storage == dtype.storage:
            return x.viewed_as(dtype)
        return self.call("_to_copy", Spec(x.shape, dtype), x, dtype=dtype.storage)

    def reshape(self, x: Value, shape: Sequence[int]) -> Value:
        return x if x.shape == tuple(shape) else self.shaped("reshape", shape, x, list(shape))

    def expand(self, x: Value, shape: Sequence[int]) -> Value:
        if x.number is not None:
            return self.full(Spec(tuple(shape), x.dtype), x.number)
        return x if x.shape == tuple(shape) else self.shaped("expand", shape, x, list(shape))

    def permute(self, x: Value, axes: Sequence[int]) -> Value:
        if list(axes) == sorted(axes):
            return x
        return self.shaped("permute", [x.shape[axis] for axis in axes], x, list(axes))

    def flip(self, x: Value, *axes: int) -> Value:
        return self.shaped("flip", x.shape, x, list(axes))

    def slice(self, x: Value, axis: int, start: int, stop: int, step: int = 1) -> Value:
        """The bounds lie within the axis, and the step is positive."""
        shape = replace_axis(x.shape, axis, len(range(start, stop, step)))
        return x if shape == x.shape else self.shaped("slice.Tensor", shape, x, axis, start, stop, step)

    def select(self, x: Value, axis: int, index: int) -> Value:
        return self.shaped("select.int", replace_axis(x.shape, axis), x, axis, index)

    def concat(self, parts: Sequence[Value], axis: int) -> Value:
        shape = replace_axis(parts[0].shape, axis, sum(part.shape[axis] for part in parts))
        return self.call("cat", Spec(shape, parts[0].dtype), list(parts), axis)

    def pad(self, x: Value, front: Sequence[int], back: Sequence[int], value: float) -> Value:
        """The sizes are those of the last axes."""
        kept = x.spec.rank - len(front)
        shape = (*x.shape[:kept], *map(sum, zip(x.shape[kept:], front, back)))
        return self.shaped("constant_pad_nd", shape, x, last_axis_first(front, back), value)


def last_axis_first(front: Sequence[int], back: Sequence[int]) -> list[int]:
    return [size for pair in zip(reversed(front), reversed(back)) for size in pair]


def as_number(constant: Value, other: Value) -> float | None:
    """The constant as a number, unless that would change the rank of its result with `other`."""
    return constant.number if constant.spec.rank <= other.spec.rank else None


Lowering = TypeVar("Lowering", bound=Callable[..., "Value | list[Value]"])
LOWERINGS: dict[str, Callable[..., Value | list[Value]]] = {}


def lowers(*names: str) -> Callable[[Lowering], Lowering]:
    """A lowering takes an Emitter, the operands, and every parameter by name."""

    def register(lowering: Lowering) -> Lowering:
        LOWERINGS.update(dict.fromkeys(names, lowering))
        return lowering

    return register
