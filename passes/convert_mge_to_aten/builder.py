"""The builder that lowers `mge` ops. Quantized tensors keep their scales in their types until all are lowered."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

from xdsl.ir import Operation, SSAValue

from ...core.xdsl_private import operands_of, set_operands
from ...dialects.mge.specs import Spec, replace_axis
from ...dialects.mge.types import dtype_of, shape_of, type_of
from ...rewriting.builder import Builder


class MgeBuilder(Builder):
    result: Spec
    """The type of the first result of the op that is being lowered."""

    def __init__(self) -> None:
        super().__init__()
        self.numbers: dict[SSAValue, float] = {}
        """The inline constants. Each op that cannot take one as a number gets a tensor of its own."""

    def tensor(self, x: SSAValue) -> SSAValue:
        return self.expand(x, shape_of(x)) if x in self.numbers else x

    def as_number(self, x: SSAValue | float, other: SSAValue) -> float | None:
        """An inline constant as a number, unless that would change the rank of its result with `other`."""
        if not isinstance(x, SSAValue):
            return x
        return self.numbers[x] if x in self.numbers and len(shape_of(x)) <= len(shape_of(other)) else None

    def add(self, op: Operation) -> Sequence[SSAValue]:
        if not self.numbers.keys().isdisjoint(operands := operands_of(op)):
            set_operands(op, list(map(self.tensor, operands)))
        return super().add(op)

    def shaped(
        self, kind: str, shape: Sequence[Any], tensor: SSAValue, /, *args: Any, **kwargs: Any
    ) -> SSAValue:
        return self.call(kind, tensor, *args, result=type_of(Spec(tuple(shape), dtype_of(tensor))), **kwargs)

    def expand(self, tensor: SSAValue, sizes: Sequence[Any]) -> SSAValue:
        if tensor in self.numbers:
            return self.full(sizes, self.numbers[tensor], dtype_of(tensor).storage)
        return super().expand(tensor, sizes)

    def binary(self, name: str, a: SSAValue, b: SSAValue | float, **kwargs: Any) -> SSAValue:
        """An op whose `Tensor` overload takes a number as its second operand too."""
        if isinstance(b, SSAValue) and name in ("add", "mul") and self.as_number(a, b) is not None:
            a, b = b, a
        number = self.as_number(b, a)
        return self.pointwise(f"aten.{name}.Tensor", a, b if number is None else number, **kwargs)

    def compare(self, name: str, a: SSAValue, b: SSAValue | float) -> SSAValue:
        if (number := self.as_number(b, a)) is None:
            return self.pointwise(f"aten.{name}.Tensor", a, b, dtype="bool")
        return self.pointwise(f"aten.{name}.Scalar", a, number, dtype="bool")

    def flip(self, x: SSAValue, *axes: int) -> SSAValue:
        return self.shaped("aten.flip", shape_of(x), x, axes)

    def concat(self, parts: Sequence[SSAValue], axis: int) -> SSAValue:
        shape = replace_axis(shape_of(parts[0]), axis, sum(shape_of(part)[axis] for part in parts))
        return self.call("aten.cat", parts, axis, result=type_of(Spec(shape, dtype_of(parts[0]))))

    def split(self, x: SSAValue, sizes: Sequence[int], axis: int) -> Sequence[SSAValue]:
        shape, dtype = shape_of(x), dtype_of(x)
        types = [type_of(Spec(replace_axis(shape, axis, size), dtype)) for size in sizes]
        return self.build("aten.split_with_sizes", x, sizes, axis, results=types)

    def pad(self, x: SSAValue, front: Sequence[int], back: Sequence[int], value: float) -> SSAValue:
        """The sizes are those of the last axes."""
        kept, padded = shape_of(x)[: -len(front)], shape_of(x)[-len(front) :]
        shape = (*kept, *map(sum, zip(padded, front, back)))
        return self.shaped("aten.constant_pad_nd", shape, x, last_axis_first(front, back), value)


def last_axis_first(front: Sequence[int], back: Sequence[int]) -> list[int]:
    return [size for pair in zip(reversed(front), reversed(back)) for size in pair]


Lowering = TypeVar("Lowering", bound=Callable[..., "SSAValue | Sequence[SSAValue]"])
LOWERINGS: dict[str, Callable[..., SSAValue | Sequence[SSAValue]]] = {}


def lowers(*names: str, **fixed: Any) -> Callable[[Lowering], Lowering]:
    """A lowering takes the builder, the operands, and by name every parameter and what is `fixed` here.

    What it returns is reshaped to the op's results.
    """

    def register(lowering: Lowering) -> Lowering:
        LOWERINGS.update(dict.fromkeys(names, partial(lowering, **fixed)))
        return lowering

    return register
