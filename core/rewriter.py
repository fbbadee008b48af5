"""The one rewriter. Ops inserted through it inherit the location of the op being rewritten."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from xdsl.dialects.builtin import LocationAttr, UnknownLoc
from xdsl.ir import Block, Operation, OpResult, SSAValue

from .names import NAME, set_name, user_name_of
from .xdsl_private import (
    UNKNOWN_LOCATION,
    block_ops,
    erase_op,
    insert_op,
    nested_ops,
    operands_of,
    replace_uses,
    set_operands,
)

OpT = TypeVar("OpT", bound=Operation)


def inherit_location(op: Operation, location: LocationAttr) -> None:
    """Give `location` to an op that has none, and likewise to the ops in its regions."""
    if type(op.location) is UnknownLoc and not getattr(op, "is_structural", False):
        op.location = location
    if op.regions:
        for inner in nested_ops(op):
            if type(inner.location) is UnknownLoc and not getattr(inner, "is_structural", False):
                inner.location = location


def inherit_user_name(old: Operation, new: Operation) -> None:
    """A name that the user gave moves to the op that takes over the result."""
    if NAME in old.attributes and NAME not in new.attributes and (name := user_name_of(old)) is not None:
        set_name(new, name)


class Cursor:
    """A place to insert ops, and the location that they get."""

    def __init__(self, block: Block, before: Operation | None = None) -> None:
        self.block = block
        self.before = before
        self.location: LocationAttr = UNKNOWN_LOCATION

    def move_to(self, op: Operation) -> None:
        """New ops go before `op`, and take its location."""
        assert op.parent is not None
        self.block, self.before, self.location = op.parent, op, op.location

    def insert(self, op: OpT) -> OpT:
        inherit_location(op, self.location)
        insert_op(op, self.block, self.before)
        return op

    def add(self, op: Operation) -> Sequence[SSAValue]:
        """Insert an op, and return its results. A subclass may erase it, and return those of other ops."""
        return self.insert(op).results

    @contextmanager
    def inside(self, block: Block, before: Operation | None = None) -> Iterator[None]:
        """Insert into another block for a while."""
        saved = self.block, self.before, self.location
        self.block, self.before = block, before
        try:
            yield
        finally:
            self.block, self.before, self.location = saved


class Sweep(Cursor):
    """One forward walk that rewrites in place, in linear time.

        sweep = Sweep()
        for op in sweep.walk(module):
            if op.name == "aten.square":
                x = op.args["self"]
                product = sweep.insert(create_op("aten.mul.Tensor", x, x, results=op.result_types))
                sweep.replace(op, product.results)

    While an op is being visited, new ops go before it and take its location. New ops are not visited.
    """

    def __init__(self) -> None:
        super().__init__(Block())
        self.replacements: dict[SSAValue, SSAValue] = {}
        """What the ops that are yet to be visited read in place of a value; earlier ops keep it."""

    def walk(self, root: Operation) -> Iterator[Operation]:
        """Visit every op inside `root`; one that is kept is followed by the ops of its regions."""
        for region in root.regions:
            for block in region.blocks:
                for op in self.visit(block):
                    yield op
                    if op.regions and op.parent is not None:
                        yield from self.walk(op)

    def visit(self, block: Block) -> Iterator[Operation]:
        """Visit the ops of one block. The caller must visit the regions of those that it keeps."""
        replacements = self.replacements
        with self.inside(block):
            for op in block_ops(block):
                if op.parent is not block:
                    continue
                if replacements:
                    operands = operands_of(op)
                    if not replacements.keys().isdisjoint(operands):
                        set_operands(op, [replacements.get(operand, operand) for operand in operands])
                self.block, self.before, self.location = block, op, op.location
                yield op

    def replace(self, op: Operation, values: Sequence[SSAValue]) -> None:
        """Erase `op`; its users read `values` in place of its results."""
        for old, new in zip(op.results, values, strict=True):
            replace_uses(old, new)
        if op.attributes and values and isinstance(first := values[0], OpResult):  # noqa: SIM102
            if not getattr(first.op, "is_structural", False):
                inherit_user_name(op, first.op)
        self.erase(op)

    def erase(self, op: Operation) -> None:
        """Erase an op whose results no later op reads."""
        if self.before is op:
            self.before = op.next_op
        erase_op(op)
