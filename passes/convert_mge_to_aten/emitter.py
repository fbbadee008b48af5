"""The builder as the lowering of one `mge` op sees it: on tensors that keep their scales, and inline constants."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from xdsl.ir import SSAValue

from ...dialects.mge.specs import BOOL, DType, Ints, Spec, broadcast_shapes, replace_axis
from ...dialects.types import tensor_type
from ...rewriting.builder import Builder

INT64, FLOAT64 = DType("int64"), DType("float64")


@dataclass(frozen=True, eq=False)
class Operand:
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

    def viewed_as(self, dtype: DType) -> Operand:
        """The same bits with another scale."""
        return Operand(Spec(self.shape, dtype), self.ssa, self.number)


class Emitter:
    def __init__(self, builder: Builder, results: Sequence[Spec]) -> None:
        self._builder = builder
        self.results = results
        """The types that the lowering must give."""
        self.result = results[0]
        builder.built.clear()
        self.emitted = builder.built

    def tensor(self, value: Operand) -> SSAValue:
        return value.ssa if value.ssa is not None else self.tensor(self.full(value.spec, value.number or 0))

    def _argument(self, argument: Any) -> Any:
        if isinstance(argument, list):
            return [self._argument(item) for item in argument]
        return self.tensor(argument) if isinstance(argument, Operand) else argument

    def call_many(self, name: str, results: Sequence[Spec], *args: Any, **kwargs: Any) -> list[Operand]:
        types = [tensor_type(spec.shape, spec.dtype.storage) for spec in results]
        values = self._builder.build(f"aten.{name}", *map(self._argument, args), results=types, **kwargs)
        return list(map(Operand, results, values))

    def call(self, name: str, result: Spec, *args: Any, **kwargs: Any) -> Operand:
        return self.call_many(name, [result], *args, **kwargs)[0]

    def shaped(self, name: str, shape: Sequence[int], x: Operand, *args: Any, **kwargs: Any) -> Operand:
        """An op that keeps the dtype of `x`."""
        return self.call(name, Spec(tuple(shape), x.dtype), x, *args, **kwargs)

    def pointwise(
        self, name: str, *args: Operand | float, dtype: DType | None = None, **kwargs: Any
    ) -> Operand:
        """The operands broadcast. The result has the last one's dtype unless another is given."""
        tensors = [argument for argument in args if isinstance(argument, Operand)]
        shape = broadcast_shapes(*(tensor.shape for tensor in tensors))
        return self.call(name, Spec(shape, dtype or tensors[-1].dtype), *args, **kwargs)

    def binary(self, name: str, a: Operand, b: Operand | float, **kwargs: Any) -> Operand:
        """An op whose `Tensor` overload takes a number as its second operand too."""
        if isinstance(b, Operand) and name in ("add", "mul") and as_number(a, b) is not None:
            a, b = b, a
        if isinstance(b, Operand) and (number := as_number(b, a)) is not None:
            b = number
        return self.pointwise(f"{name}.Tensor", a, b, **kwargs)

    def compare(self, name: str, a: Operand, b: Operand | float) -> Operand:
        if isinstance(b, Operand) and (number := as_number(b, a)) is not None:
            b = number
        return self.pointwise(f"{name}.{'Tensor' if isinstance(b, Operand) else 'Scalar'}", a, b, dtype=BOOL)

    def full(self, spec: Spec, number: float) -> Operand:
        return self.call("full", spec, spec.shape, number, dtype=spec.dtype.storage)

    def arange(self, count: int, dtype: DType) -> Operand:
        return self.call("arange", Spec((count,), dtype), count, dtype=dtype.storage)

    def cast(self, x: Operand, dtype: DType) -> Operand:
        """Converts the stored numbers, whatever their scale."""
        if x.dtype.storage == dtype.storage:
            return x.viewed_as(dtype)
        return self.call("_to_copy", Spec(x.shape, dtype), x, dtype=dtype.storage)

    def reshape(self, x: Operand, shape: Sequence[int]) -> Operand:
        return x if x.shape == tuple(shape) else self.shaped("reshape", shape, x, list(shape))

    def expand(self, x: Operand, shape: Sequence[int]) -> Operand:
        if x.number is not None:
            return self.full(Spec(tuple(shape), x.dtype), x.number)
        return x if x.shape == tuple(shape) else self.shaped("expand", shape, x, list(shape))

    def permute(self, x: Operand, axes: Sequence[int]) -> Operand:
        if list(axes) == sorted(axes):
            return x
        return self.shaped("permute", [x.shape[axis] for axis in axes], x, list(axes))

    def flip(self, x: Operand, *axes: int) -> Operand:
        return self.shaped("flip", x.shape, x, list(axes))

    def slice(self, x: Operand, axis: int, start: int, stop: int, step: int = 1) -> Operand:
        """The bounds lie within the axis, and the step is positive."""
        shape = replace_axis(x.shape, axis, len(range(start, stop, step)))
        return x if shape == x.shape else self.shaped("slice.Tensor", shape, x, axis, start, stop, step)

    def select(self, x: Operand, axis: int, index: int) -> Operand:
        return self.shaped("select.int", replace_axis(x.shape, axis), x, axis, index)

    def concat(self, parts: Sequence[Operand], axis: int) -> Operand:
        shape = replace_axis(parts[0].shape, axis, sum(part.shape[axis] for part in parts))
        return self.call("cat", Spec(shape, parts[0].dtype), list(parts), axis)

    def pad(self, x: Operand, front: Sequence[int], back: Sequence[int], value: float) -> Operand:
        """The sizes are those of the last axes."""
        kept = x.spec.rank - len(front)
        shape = (*x.shape[:kept], *map(sum, zip(x.shape[kept:], front, back)))
        return self.shaped("constant_pad_nd", shape, x, last_axis_first(front, back), value)


def last_axis_first(front: Sequence[int], back: Sequence[int]) -> list[int]:
    return [size for pair in zip(reversed(front), reversed(back)) for size in pair]


def as_number(constant: Operand, other: Operand) -> float | None:
    """The constant as a number, unless that would change the rank of its result with `other`."""
    return constant.number if constant.spec.rank <= other.spec.rank else None


Lowering = TypeVar("Lowering", bound=Callable[..., "Operand | list[Operand]"])
LOWERINGS: dict[str, Callable[..., Operand | list[Operand]]] = {}


def lowers(*names: str) -> Callable[[Lowering], Lowering]:
    """A lowering takes an Emitter, the operands, and every parameter by name."""

    def register(lowering: Lowering) -> Lowering:
        LOWERINGS.update(dict.fromkeys(names, lowering))
        return lowering

    return register
