"""The steps that views are made of, and where each puts its result in memory."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

from ..core.sizes import Expr, compute
from ..dialects.types import TensorInfo
from .geometry import Geometry
from .shape_rules import Shape


def is_constant(value: Any) -> bool:
    if type(value) in (list, tuple):
        return all(map(is_constant, value))
    return value is None or isinstance(value, int | float | str)


@dataclass(slots=True)
class Step:
    """The call `kind(parent, *args)`. This base class is a view that we can repeat but not see through."""

    kind: str
    args: tuple[Any, ...]
    parent_shape: Shape
    shape: Shape
    info: TensorInfo
    """The result's type."""

    covers_parent: ClassVar[bool] = False
    """Each element of the parent appears exactly once."""
    moves_only: ClassVar[bool] = False
    """Elements keep their dtype and value."""

    def geometry(self, parent: Geometry) -> Geometry | None:
        return None


class Move(Step):
    moves_only = True


class Same(Move):
    covers_parent = True

    def geometry(self, parent: Geometry) -> Geometry | None:
        return parent


class Itself(Same):
    """The very same Python object, so that `t_` on one changes the other."""


class Reshape(Move):
    covers_parent = True

    def geometry(self, parent: Geometry) -> Geometry | None:
        return parent.viewed(self.shape)


class Squeeze(Reshape):
    """Unlike `view`, it leaves other strides alone. Those of dimensions of size 1 steer a convolution."""

    def geometry(self, parent: Geometry) -> Geometry | None:
        kept = parent.without(*(dim for dim in self.args[0] if parent.shape[dim] == 1))
        return kept._replace(shape=self.shape) if len(kept.shape) == len(self.shape) else None


class Unsqueeze(Reshape):
    def geometry(self, parent: Geometry) -> Geometry | None:
        (dim,), strides = self.args, list(parent.strides)
        strides.insert(dim, strides[dim] * parent.shape[dim] if dim < len(strides) else 1)
        return Geometry(self.shape, tuple(strides), parent.offset)


class Permute(Move):
    covers_parent = True

    def geometry(self, parent: Geometry) -> Geometry | None:
        return parent.permuted(self.args[0])


class Scatter(Move):
    """A part of the parent, which the op `<name>_scatter` puts back."""


def from_start(index: Any, size: Any) -> Any:
    return compute("select", compute("lt", index, 0), index + size, index)


class Select(Scatter):
    def geometry(self, parent: Geometry) -> Geometry | None:
        dim, index = self.args
        return parent.narrowed(dim, from_start(index, parent.shape[dim]), 1).without(dim)


class Slice(Scatter):
    def geometry(self, parent: Geometry) -> Geometry | None:
        dim, start, _, step = self.args
        size = parent.shape[dim]
        start = compute("min", compute("max", from_start(start, size), 0), size) if start else 0
        return parent.narrowed(dim, start, self.shape[dim], step)


class Diagonal(Scatter):
    def geometry(self, parent: Geometry) -> Geometry | None:
        offset, first, second = self.args
        corner = parent.narrowed(first, max(-offset, 0), 1).narrowed(second, max(offset, 0), 1)
        return corner.without(first, second).with_last(
            self.shape[-1], parent.strides[first] + parent.strides[second]
        )


def _strided_geometry(step: Step, parent: Geometry) -> Geometry:
    _, strides, offset = step.args
    return Geometry(step.shape, tuple(strides), parent.offset if offset is None else offset)


class Strided(Scatter):
    """`as_strided`. It addresses the storage, so its parent must keep eager's strides."""

    def geometry(self, parent: Geometry) -> Geometry | None:
        return _strided_geometry(self, parent)


class Gather(Move):
    """It has no inverse, so a write goes by the positions of the elements in the parent."""

    @property
    def may_repeat(self) -> bool:
        return True


class Windows(Gather):
    """`as_strided` of a flat tensor, which may repeat elements."""

    def geometry(self, parent: Geometry) -> Geometry | None:
        return _strided_geometry(self, parent)


class Expand(Gather):
    def geometry(self, parent: Geometry) -> Geometry | None:
        added = len(self.shape) - len(parent.shape)
        sizes, strides = (1,) * added + parent.shape, [0] * added + list(parent.strides)
        for dim in reversed(range(len(sizes))):
            if sizes[dim] != self.shape[dim] and type(sizes[dim]) is Expr:
                return None  # It is repeated in the calls in which it is 1.
            if sizes[dim] == 1 != self.shape[dim]:
                strides[dim] = 0
            elif dim < added:
                strides[dim] = sizes[dim + 1] * strides[dim + 1] if parent.shape else 0
        return Geometry(self.shape, tuple(strides), parent.offset)


class Unfold(Gather):
    @property
    def may_repeat(self) -> bool:
        return compute("lt", self.args[2], self.args[1]) is not False

    def geometry(self, parent: Geometry) -> Geometry | None:
        dim, size, step = self.args
        if not parent.shape:
            return None
        return parent.narrowed(dim, 0, self.shape[dim], step).with_last(size, parent.strides[dim])


class Reinterpret(Step):
    """The same bytes as another dtype."""

    covers_parent = True


class ComplexPart(Step):
    pass


class Flip(Step):
    """A lazy conjugate or negation."""
