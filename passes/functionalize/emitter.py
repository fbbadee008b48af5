"""Inserts the pass's new ops, and knows which values may have other strides than in eager."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

from xdsl.ir import Attribute, Block, Operation, SSAValue

from ...core.diagnostics import op_error
from ...core.errors import ScopeIRError
from ...core.rewriter import Cursor
from ...core.xdsl_private import erase_op, insert_op
from ...dialects.aten.binding import bind
from ...dialects.aten.ops import AtenOp, op_class
from ...dialects.types import BOOL, INT, info_of, tensor_type


class Refusal(Exception):
    """Why the op being rewritten has no functional form, and the way out."""


FAULTS = (Refusal, IndexError, ValueError, ArithmeticError)
"""All but the first come from text in which an op's arguments do not fit its operands."""


def located(op: Operation, fault: Exception) -> ScopeIRError:
    if isinstance(fault, Refusal):
        return op_error(op, f"'{op.name}' {fault}")
    return op_error(op, f"the shapes around '{op.name}' do not fit their ops; verify-shapes tells where")


@dataclass(frozen=True)
class Formula:
    """A number that is computed only where it is needed, so that it is in scope there."""

    kind: str
    args: tuple[Any, ...]


Size = int | SSAValue | Formula

_ARITHMETIC = {
    "add": int.__add__,
    "sub": int.__sub__,
    "mul": int.__mul__,
    "floordiv": int.__floordiv__,
    "mod": int.__mod__,
    "min": min,
}


def compute(name: str, first: Size, second: Size) -> Size:
    if isinstance(first, int) and isinstance(second, int):
        return _ARITHMETIC[name](first, second)
    if (name, first) in (("add", 0), ("mul", 1)):
        return second
    if (name, second) in (("add", 0), ("sub", 0), ("mul", 1)):
        return first
    return 0 if name == "mul" and 0 in (first, second) else Formula(f"sym.{name}", (first, second))


def product(sizes: Sequence[Size]) -> Size:
    return reduce(lambda total, size: compute("mul", total, size), sizes, 1)


def sizes_of(value: SSAValue) -> list[Size]:
    shape = info_of(value).shape
    return [Formula("aten.sym_size.int", (value, dim)) if n is None else n for dim, n in enumerate(shape)]


def retyped(value: SSAValue, dtype: str) -> Attribute:
    return tensor_type(info_of(value).shape, dtype)


def shape_for(sizes: Sequence[Size]) -> list[int | None]:
    return [size if isinstance(size, int) else None for size in sizes]


class Emitter(Cursor):
    def __init__(self) -> None:
        super().__init__(Block())
        self.drifted: set[SSAValue] = set()
        """The values whose strides may differ from eager's."""
        self.droppable: list[Operation] = []
        """Ops to erase at the end if nothing uses them, in program order."""

    def move_to(self, op: Operation) -> None:
        assert op.parent is not None
        self.block, self.before, self.location = op.parent, op, op.location

    def build(
        self, op_type: type[AtenOp], args: Sequence[Any], kwargs: dict[str, Any], results: Sequence[Attribute]
    ) -> AtenOp:
        binding, operands = bind(op_type.schema, args, kwargs)
        op = op_type.from_binding(binding, operands, results, self.location)
        insert_op(op, self.block, self.before)
        if not self.drifted.isdisjoint(operands):
            self.drifted.update(op.results)
        return op

    def call(self, kind: str, *args: Any, result: Attribute, **kwargs: Any) -> SSAValue:
        """A pure op with one result. Arguments may hold Formulas."""
        op = self.build(op_class(kind), self.resolve(args), kwargs, (result,))
        self.droppable.append(op)
        return op.results[0]

    def resolve(self, args: Sequence[Any]) -> list[Any]:
        return [
            self.call(each.kind, *each.args, result=INT)
            if type(each) is Formula
            else self.resolve(each)
            if type(each) is list
            else each
            for each in args
        ]

    def update(self, kind: str, old: SSAValue, new: SSAValue, *args: Any) -> SSAValue:
        """`copy` or a scatter: the result has the type and the strides of `old`."""
        value = self.call(kind, old, new, *args, result=old.type)
        if old not in self.drifted:
            self.drifted.discard(value)
        return value

    def drift(self, value: SSAValue) -> SSAValue:
        self.drifted.add(value)
        return value

    def reshape(self, value: SSAValue, sizes: Sequence[Size]) -> SSAValue:
        shape, dtype = info_of(value)
        if list(shape) == list(sizes) or len(shape) == len(sizes) == 1:
            return value
        return self.call("aten.reshape", value, list(sizes), result=tensor_type(shape_for(sizes), dtype))

    def convert(self, value: SSAValue, dtype: str) -> SSAValue:
        if info_of(value).dtype == dtype:
            return value
        return self.call("aten._to_copy", value, dtype=dtype, result=retyped(value, dtype))

    def compact(self, value: SSAValue) -> SSAValue:
        """A contiguous copy."""
        return self.drift(
            self.call("aten.clone", value, memory_format="contiguous_format", result=value.type)
        )

    def positions(self, count: Size, device: str | None) -> SSAValue:
        counted = tensor_type(shape_for([count]), "int64")
        return self.drift(self.call("aten.arange.start_step", 0, count, device=device, result=counted))

    def assert_distinct(self, positions: SSAValue, all_positions: SSAValue, message: str) -> None:
        zeros = self.call("aten.full_like", all_positions, 0, result=all_positions.type)
        ones = self.call("aten.full_like", positions, 1, result=positions.type)
        counts = self.call("aten.index_put", zeros, [positions], ones, True, result=zeros.type)
        repeats = self.call("aten.gt.Scalar", counts, 1, result=retyped(counts, "bool"))
        flag = tensor_type((), "bool")
        is_fine = self.call("aten.logical_not", self.call("aten.any", repeats, result=flag), result=flag)
        verdict = self.call("aten._local_scalar_dense", is_fine, result=BOOL)
        self.build(op_class("aten._assert_scalar"), (verdict, message), {}, ())

    def drop_unused(self) -> None:
        for op in reversed(self.droppable):
            if op.parent is not None and all(result.first_use is None for result in op.results):
                erase_op(op)
