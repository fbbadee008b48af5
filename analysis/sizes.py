"""An expression for every dynamic size of every value, in terms of the inputs' named sizes.

A size that depends on data, or that no rule knows, gets a symbol of its own (`u0`, `u1`, ...), so what this
analysis says may be incomplete but is never wrong.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from xdsl.ir import Block, Operation, SSAValue

from ..core.sizes import Expr, Facts, Size, compute, kind_of_number, symbol
from ..core.xdsl_private import operands_of
from ..dialects.aten.ops import AtenOp
from ..dialects.model.control_flow import AutocastOp, CondOp, ScanOp, WhileLoopOp, yielded
from ..dialects.model.input_sizes import facts_of
from ..dialects.model.signature import read_signature
from ..dialects.types import info_of, scalar_kind, tensor_info
from .shape_rules import Shape, ShapeContext, Shaped, Undecided, result_number, result_shapes

if TYPE_CHECKING:
    from xdsl.dialects.func import FuncOp


class _DeclaredResults(ShapeContext):
    """Where the rank or the number of results depends on a size, the op's own results tell which it is."""

    op: AtenOp

    def __init__(self, facts: Facts) -> None:
        super().__init__(facts)
        self.larger_counts: dict[AtenOp, int] = {}

    def decide(self, condition: Any) -> bool:
        truth = self.facts.decide(condition)
        if truth is not None:
            return truth
        if "squeeze" in self.op.stem:
            return False  # If the size is 1 after all, the rank will not match.
        if self.args.get("chunks") == len(self.op.results):
            return True
        raise Undecided

    def count(self, number: Size) -> int:
        if type(number) is int and number > len(self.op.results):
            self.larger_counts[self.op] = number
        return len(self.op.results)


class SizeAnalysis:
    """Works on demand, so it also answers for ops that were added after it was made."""

    def __init__(self, function: FuncOp | None = None, facts: Facts | None = None) -> None:
        """Without a function, `define` gives the sizes to start from."""
        signature = None if function is None else read_signature(function)
        self.facts = facts or (Facts() if signature is None else facts_of(signature))
        self._body = None if function is None else function.body.block
        self._known: dict[SSAValue, Any] = {}
        self._context = _DeclaredResults(self.facts)
        self._inferred: dict[tuple[Any, ...], list[Shape] | None] = {}
        self._trial: list[SSAValue] | None = None
        for value, item in zip(function.args, signature.inputs) if function and signature else ():
            sizes = map(self.facts.simplify, item.sizes)
            if item.dims and (info := tensor_info(value.type)):
                self.define(value, tuple(next(sizes) if size is None else size for size in info.shape))
            elif item.dims and scalar_kind(value.type) == "int":
                self.define(value, next(sizes))

    def shape(self, value: SSAValue) -> Shape:
        """Of a tensor: an int or an `Expr` for each dimension."""
        shape = info_of(value).shape
        return self._of(value) if None in shape else shape

    def number(self, value: Any) -> Any:
        """Of a Python number in the program: a constant or an `Expr`. A constant argument stays as it is."""
        return self._of(value) if isinstance(value, SSAValue) else value

    def same_shape(self, a: SSAValue, b: SSAValue) -> bool:
        """Whether the two have equal sizes in every call."""
        first, second = self.shape(a), self.shape(b)
        return first == second or (len(first) == len(second) and all(map(self.facts.equal, first, second)))

    def define(self, value: SSAValue, known: Any) -> None:
        """State a value's shape or number; None stands for an unknown. The type's static sizes win."""
        if (info := tensor_info(value.type)) is not None:
            sizes = known if known is not None and len(known) == len(info.shape) else info.shape
            known = tuple(
                declared if declared is not None else size if _is_size(size) else self.facts.fresh()
                for declared, size in zip(info.shape, sizes)
            )
        elif (kind := scalar_kind(value.type)) is not None and kind_of_number(known) != kind:
            fresh = self.facts.fresh(None)
            known = fresh if kind == "int" else symbol(fresh.text, kind)
        self._known[value] = known
        if self._trial is not None:
            self._trial.append(value)

    def _of(self, value: SSAValue) -> Any:
        pending = [value]  # A stack of our own, since a chain of ops may be longer than Python's.
        while pending:
            value = pending[-1]
            owner = value.owner
            op = owner.parent_op() if isinstance(owner, Block) else owner
            if value in self._known:
                pending.pop()
            elif missing := [item for item in self._sources(op, value) if self._is_missing(item)]:
                pending += missing
            else:
                self._derive(op, value)
        return self._known[value]

    def _is_missing(self, value: SSAValue) -> bool:
        info = tensor_info(value.type)
        return value not in self._known and (info is None or None in info.shape)

    def _sources(self, op: Operation | None, value: SSAValue) -> Sequence[SSAValue]:
        if isinstance(op, CondOp | AutocastOp) and value.owner is op:
            return [item for block in op.blocks for item in yielded(block)]
        return operands_of(op) if isinstance(op, AtenOp | WhileLoopOp | ScanOp) else ()

    def _get(self, value: SSAValue) -> Any:
        return self.shape(value) if tensor_info(value.type) else self._of(value)

    def _derive(self, op: Operation | None, value: SSAValue) -> None:
        if isinstance(op, AtenOp):
            self._derive_call(op)
        elif isinstance(op, CondOp | AutocastOp) and value.owner is op:
            for result, *choices in zip(op.results, *map(yielded, op.blocks)):
                self.define(result, self._common(self._get(choices[0]), self._get(choices[-1])))
        elif isinstance(op, WhileLoopOp | ScanOp):
            self._derive_loop(op)
        if value not in self._known:
            self.define(value, None)

    def _common(self, a: Any, b: Any) -> Any:
        if type(a) is tuple:
            return tuple(map(self._common, a, b))
        return a if a == b or (_is_size(a) and _is_size(b) and self.facts.equal(a, b)) else None

    def _operands(self, op: AtenOp) -> tuple[Any, ...]:
        return tuple(
            Shaped(self.shape(item), info.dtype) if (info := tensor_info(item.type)) else self._of(item)
            for item in operands_of(op)
        )

    def _derive_call(self, op: AtenOp) -> None:
        if scalar_kind(op.results[0].type):
            arguments = list(op.binding.arguments(self._operands(op)).values())
            with suppress(ArithmeticError, LookupError, TypeError, ValueError):  # Then it gets a symbol.
                self.define(op.results[0], result_number(op.schema, arguments, self.facts))
            return
        for result, shape in zip(op.results, self.result_shapes(op) or ()):
            self.define(result, shape)

    def result_count(self, op: AtenOp) -> int:
        """More than the op has, if it is the first that splits a tensor into more pieces than it names."""
        if any(result.is_list for result in op.schema.results):
            self.result_shapes(op)
        return self._context.larger_counts.get(op, len(op.results))

    def result_shapes(self, op: AtenOp) -> list[Shape] | None:
        """By the op's rule, whatever its results' types say."""
        operands = self._operands(op)
        key = op.binding, len(op.results), operands, tuple(map(type, operands))
        if key not in self._inferred:
            self._context.op = op
            self._inferred[key] = result_shapes(
                op.schema, [*op.binding.arguments(operands).values()], self._context
            )
            if op.parent is self._body:  # The call fails if a size is negative.
                for size in (size for shape in self._inferred[key] or () for size in shape):
                    if type(size) is Expr and size.kind == "int" and self.facts.bounds(size)[0] < 0:
                        self.facts.assume(compute("ge", size, 0))
        return self._inferred[key]

    def _derive_loop(self, op: WhileLoopOp | ScanOp) -> None:
        """Supposes that each carried size stays as it starts, and drops those that one round changes."""
        count = op.carried if isinstance(op, ScanOp) else len(op.operands)
        starts = [self._get(value) for value in op.operands]
        carried, rows = starts[:count], [shape[1:] for shape in starts[count:]]
        outer = self._trial
        while True:
            self._trial = defined = []
            for block in op.blocks:
                for argument, known in zip(block.args, carried + rows):
                    self.define(argument, known)
            ends = [self._get(value) for value in yielded(op.blocks[-1])]
            kept = list(map(self._common, carried, ends))
            if kept == carried:
                break
            for value in defined:
                if op.is_ancestor(value.owner):
                    self._known.pop(value, None)
            carried = kept
        self._trial = outer
        if outer is not None:
            outer += defined
        # Rows that change from round to round could not be stacked.
        for result, known in zip(op.results, carried + [(starts[-1][0], *row) for row in ends[count:]]):
            self.define(result, known)


def _is_size(size: Any) -> bool:
    return kind_of_number(size) == "int"
