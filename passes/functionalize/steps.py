"""The steps that views are made of: how each is taken again, undone, and laid out in memory."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, ClassVar

from xdsl.ir import Attribute, SSAValue

from ...analysis.geometry import Geometry
from ...core.dtypes import DTYPES
from ...dialects.types import info_of, tensor_type
from .emitter import Emitter, Refusal, sizes_of

STAND_IN = 1009
"""A value for dynamic sizes, where the question is only whether elements repeat."""


def is_constant(value: Any) -> bool:
    if type(value) in (list, tuple):
        return all(map(is_constant, value))
    return value is None or isinstance(value, int | float | str)


@dataclass(slots=True)
class Step:
    """The call `kind(parent, *args)`. This base class is a view that we can repeat but not see through."""

    kind: str
    args: tuple[Any, ...]
    shape: tuple[int | None, ...]
    dtype: str

    covers_parent: ClassVar[bool] = False
    """Each element of the parent appears exactly once."""
    is_scatter: ClassVar[bool] = False
    needs_positions: ClassVar[bool] = False
    """It has no inverse, so a write goes by the positions of the elements in the parent."""
    moves_only: ClassVar[bool] = False
    """Elements keep their dtype and value."""

    @property
    def type(self) -> Attribute:
        return tensor_type(self.shape, self.dtype)

    @property
    def may_repeat(self) -> bool:
        return False

    def apply(self, emit: Emitter, parent: SSAValue) -> SSAValue:
        dtype = info_of(parent).dtype if self.moves_only else self.dtype
        kind = "aten.reshape" if self.kind == "aten.view" and parent in emit.drifted else self.kind
        return emit.call(kind, parent, *self.args, result=tensor_type(self.shape, dtype))

    def invert(self, emit: Emitter, parent: SSAValue, new: SSAValue) -> SSAValue:
        """The parent's value after this view of it has become `new`."""
        raise Refusal(f"writes through the view '{self.kind}', which has no inverse; write to a clone of it")

    def geometry(self, parent: Geometry) -> Geometry | None:
        return None


class Move(Step):
    moves_only = True


class Same(Move):
    covers_parent = True

    def apply(self, emit: Emitter, parent: SSAValue) -> SSAValue:
        return parent

    def invert(self, emit: Emitter, parent: SSAValue, new: SSAValue) -> SSAValue:
        return new

    def geometry(self, parent: Geometry) -> Geometry | None:
        return parent


class Reshape(Move):
    covers_parent = True

    def invert(self, emit: Emitter, parent: SSAValue, new: SSAValue) -> SSAValue:
        return emit.reshape(new, sizes_of(parent))

    def geometry(self, parent: Geometry) -> Geometry | None:
        known = math.prod(size for size in self.shape if size is not None)
        if self.shape.count(None) > 1 or (None in self.shape and not known):
            return None
        return parent.viewed([math.prod(parent.shape) // known if n is None else n for n in self.shape])


class Permute(Move):
    covers_parent = True

    def invert(self, emit: Emitter, parent: SSAValue, new: SSAValue) -> SSAValue:
        dims = self.args[0]
        return emit.call(self.kind, new, [dims.index(dim) for dim in range(len(dims))], result=parent.type)

    def geometry(self, parent: Geometry) -> Geometry | None:
        return parent.permuted(self.args[0])


class Scatter(Move):
    is_scatter = True

    def invert(self, emit: Emitter, parent: SSAValue, new: SSAValue) -> SSAValue:
        return emit.update(f"aten.{self.kind.split('.')[1]}_scatter", parent, new, *self.args)


class Select(Scatter):
    def geometry(self, parent: Geometry) -> Geometry | None:
        dim, index = self.args
        if not isinstance(index, int) or not parent.shape[dim]:
            return None
        return parent.narrowed(dim, index % parent.shape[dim], 1).without(dim)


class Slice(Scatter):
    def geometry(self, parent: Geometry) -> Geometry | None:
        dim, start, end, step = self.args
        if not is_constant(self.args) or step < 1:
            return None
        taken = range(parent.shape[dim])[start:end:step]
        return parent.narrowed(dim, taken.start, len(taken), step)


class Diagonal(Scatter):
    def geometry(self, parent: Geometry) -> Geometry | None:
        offset, first, second = self.args
        rows, columns = parent.shape[first] + min(offset, 0), parent.shape[second] - max(offset, 0)
        corner = parent.narrowed(first, max(-offset, 0), 1).narrowed(second, max(offset, 0), 1)
        stride = parent.strides[first] + parent.strides[second]
        return corner.without(first, second).with_last(max(min(rows, columns), 0), stride)


def _strided_geometry(step: Step, parent: Geometry) -> Geometry | None:
    sizes, strides, offset = step.args
    if not is_constant(step.args):
        return None
    return Geometry(tuple(sizes), tuple(strides), parent.offset if offset is None else offset)


class Strided(Scatter):
    """`as_strided` without repeats. It addresses the storage, so its parent must keep eager's strides."""

    def geometry(self, parent: Geometry) -> Geometry | None:
        return _strided_geometry(self, parent)


class Gather(Move):
    needs_positions = True


class Windows(Gather):
    """`as_strided` of a flat tensor, which may repeat elements."""

    @property
    def may_repeat(self) -> bool:
        return True

    def geometry(self, parent: Geometry) -> Geometry | None:
        return _strided_geometry(self, parent)


class Expand(Gather):
    @property
    def may_repeat(self) -> bool:
        return True

    def geometry(self, parent: Geometry) -> Geometry | None:
        added = len(self.shape) - len(parent.shape)
        sizes, strides = [1] * added + list(parent.shape), [0] * added + list(parent.strides)
        for dim, size in enumerate(self.shape):
            if sizes[dim] == 1 and size != 1:
                sizes[dim], strides[dim] = STAND_IN if size is None else size, 0
        return Geometry(tuple(sizes), tuple(strides), parent.offset)


class Unfold(Gather):
    @property
    def may_repeat(self) -> bool:
        return not is_constant(self.args) or self.args[2] < self.args[1]

    def geometry(self, parent: Geometry) -> Geometry | None:
        dim, size, step = self.args
        if not is_constant(self.args) or not parent.shape or step < 1:
            return None
        count = (parent.shape[dim] - size) // step + 1
        return parent.narrowed(dim, 0, count, step).with_last(size, parent.strides[dim])


class Reinterpret(Step):
    """The same bytes as another dtype."""

    covers_parent = True

    def invert(self, emit: Emitter, parent: SSAValue, new: SSAValue) -> SSAValue:
        dtype = info_of(parent).dtype
        if self.kind == "aten.view_as_complex":
            # `view_as_real` refuses a lazy conjugate.
            resolved = emit.call("aten.clone", new, result=new.type)
            return emit.drift(emit.call("aten.view_as_real", resolved, result=parent.type))
        if self.kind == "aten.view_as_real":
            return emit.call("aten.view_as_complex", emit.compact(new), result=parent.type)
        if DTYPES[dtype].bytes != DTYPES[self.dtype].bytes or "complex" in self.dtype:
            new = emit.compact(new)
        return emit.call(self.kind, new, dtype, result=parent.type)


class ComplexPart(Step):
    def invert(self, emit: Emitter, parent: SSAValue, new: SSAValue) -> SSAValue:
        is_real = self.kind == "aten.real"
        other = emit.call("aten.imag" if is_real else "aten.real", parent, result=new.type)
        parts = (new, other) if is_real else (other, new)
        return emit.drift(emit.call("aten.complex", *parts, result=parent.type))


class Flip(Step):
    """A lazy conjugate or negation."""

    def invert(self, emit: Emitter, parent: SSAValue, new: SSAValue) -> SSAValue:
        kind = "aten.neg" if self.kind == "aten._neg_view" else "aten.conj_physical"
        return emit.drift(emit.call(kind, new, result=parent.type))
