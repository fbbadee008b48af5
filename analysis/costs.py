"""Arithmetic and memory, for each op and rolled up by module. Imports no torch and reads no weight.

Memory follows program order: a tensor lives from its op to its last use, views and in-place results share
their operand's memory, inputs and outputs live throughout and to the end, and weights are not counted.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import accumulate
from math import prod
from typing import NamedTuple

from xdsl.ir import Block, Operation, SSAValue

from ..core.document import Document
from ..core.dtypes import DTYPES
from ..core.limits import MAX_NESTING
from ..core.names import kind_of
from ..core.provenance import scope_of
from ..core.xdsl_private import block_ops, operands_of
from ..dialects.effects import effects_of
from ..dialects.model.control_flow import ScanOp, WhileLoopOp
from ..dialects.structure import computing_ops, entry_function, is_computing
from ..dialects.types import tensor_info
from .op_costs import Flops, Shape, flops_of
from .unit_shapes import UnitShapes, is_dynamic


class OpCost(NamedTuple):
    op: Operation
    flops: Flops | None
    """None if the op has no cost rule. Inside a scan or a map, it covers every row."""
    activation_bytes: int
    """What the op allocates for its results."""
    live_bytes: int
    """All the activations that are alive while it runs."""
    is_dynamic: bool
    """It has a dynamic size, so its figures are estimates for inputs whose dynamic sizes are 1."""


@dataclass
class Cost:
    """The sum over some ops."""

    ops: int = 0
    flops: int = 0
    other_flops: int = 0
    activation_bytes: int = 0
    peak_bytes: int = 0
    op_counts: Counter[str] = field(default_factory=Counter)
    ops_without_cost_rule: Counter[str] = field(default_factory=Counter)

    def add_op(self, cost: OpCost) -> None:
        kind = kind_of(cost.op)
        self.ops += 1
        self.op_counts[kind] += 1
        if cost.flops is None:
            self.ops_without_cost_rule[kind] += 1
        else:
            self.flops += cost.flops.matrix
            self.other_flops += cost.flops.other
        self.activation_bytes += cost.activation_bytes
        self.peak_bytes = max(self.peak_bytes, cost.live_bytes)

    def add(self, other: Cost) -> None:
        self.ops += other.ops
        self.flops += other.flops
        self.other_flops += other.other_flops
        self.activation_bytes += other.activation_bytes
        self.peak_bytes = max(self.peak_bytes, other.peak_bytes)
        self.op_counts.update(other.op_counts)
        self.ops_without_cost_rule.update(other.ops_without_cost_rule)


class ModuleCost(NamedTuple):
    own: Cost
    total: Cost
    """With the modules below it."""


def parent_scope(scope: str) -> str:
    """The module around a module. Levels past the limit on nesting count as one."""
    components = scope.split(".", MAX_NESTING)
    return ".".join(components[:-1])


def module_costs(costs: Iterable[OpCost]) -> dict[str, ModuleCost]:
    """By module path, for every module that has ops in or below it. An op with no scope is the root's."""
    modules = {"": ModuleCost(Cost(), Cost())}
    for cost in costs:
        scope = path = scope_of(cost.op) or ""
        while path not in modules:
            modules[path] = ModuleCost(Cost(), Cost())
            path = parent_scope(path)
        modules[scope].own.add_op(cost)
    for path in sorted(modules, key=len, reverse=True):
        own, total = modules[path]
        total.add(own)
        if path:
            modules[parent_scope(path)].total.add(total)
    return modules


def op_costs(document: Document, flops: dict[Operation, Flops | None] | None = None) -> list[OpCost]:
    """The cost of each computing op of the entry function, in order. `flops` replaces the rules' results."""
    function = entry_function(document.module)
    shape_of = UnitShapes(computing_ops(function))
    timeline = _Timeline(function.body.block, shape_of)
    costs = []
    for (op, repeats, allocated), live in zip(timeline.steps, timeline.live_bytes()):
        if op is None:
            continue
        work = flops[op] if flops and op in flops else flops_of(op, shape_of)
        if work is not None and repeats != 1:
            work = Flops(work.matrix * repeats, work.other * repeats)
        dynamic = any(map(is_dynamic, (*operands_of(op), *op.results)))
        costs.append(OpCost(op, work, allocated * repeats, live, dynamic))
    return costs


@dataclass(eq=False)
class _Buffer:
    size: int
    first: int
    last: int


class _Timeline:
    """The ops in the order that they run, and the steps during which each buffer is alive."""

    def __init__(self, body: Block, shape_of: Callable[[SSAValue], Shape | None]) -> None:
        self.steps: list[tuple[Operation | None, int, int]] = []
        """An op (None for a terminator), how often it runs, and the bytes that it allocates each time."""
        self._shape_of = shape_of
        self._buffers: list[_Buffer] = []
        self._buffer_of: dict[SSAValue, _Buffer] = {}
        for argument in body.args:
            self._allocate(argument, 0)
        self._visit(body, 1)
        for argument in body.args:
            self._buffer_of[argument].last = len(self.steps) - 1

    def live_bytes(self) -> Iterable[int]:
        changes = [0] * (len(self.steps) + 1)
        for buffer in self._buffers:
            changes[buffer.first] += buffer.size
            changes[buffer.last + 1] -= buffer.size
        return accumulate(changes)

    def _allocate(self, value: SSAValue, step: int) -> int:
        info, shape = tensor_info(value.type), self._shape_of(value)
        size = 0 if info is None or shape is None else prod(shape) * DTYPES[info.dtype].bytes
        self._buffers.append(_Buffer(size, step, step))
        self._buffer_of[value] = self._buffers[-1]
        return size

    def _visit(self, block: Block, repeats: int) -> set[_Buffer]:
        """Returns the buffers that the block uses."""
        used: set[_Buffer] = set()
        for op in block_ops(block):
            computes = is_computing(op)
            if not computes and op.next_op is not None:
                continue
            step, operands = len(self.steps), operands_of(op)
            self.steps.append((op if computes else None, repeats, 0))
            inputs = [buffer for operand in operands if (buffer := self._buffer_of.get(operand))]
            for buffer in inputs:
                buffer.last = step
            used.update(inputs)
            if op.regions:
                used |= self._visit_regions(op, step, repeats, inputs)
            elif op.results:
                self.steps[step] = (op, repeats, self._place_results(op, operands, step))
        return used

    def _place_results(self, op: Operation, operands: tuple[SSAValue, ...], step: int) -> int:
        sources, allocated = dict(effects_of(op).aliases), 0
        for index, result in enumerate(op.results):
            if index not in sources:
                allocated += self._allocate(result, step)
            elif buffer := self._buffer_of.get(operands[sources[index]]):
                self._buffer_of[result] = buffer
        return allocated

    def _visit_regions(self, op: Operation, step: int, repeats: int, inputs: list[_Buffer]) -> set[_Buffer]:
        stacked: tuple[SSAValue, ...] = ()
        rows = 1
        if isinstance(op, ScanOp):
            stacked, rows = op.results[op.carried :], (self._shape_of(op.operands[op.carried]) or (1,))[0]
        self.steps[step] = (op, repeats, sum(self._allocate(result, step) for result in stacked))
        used: set[_Buffer] = set()
        for region in op.regions:
            for block in region.blocks:
                used |= self._visit(block, repeats * rows)
        end = len(self.steps) - 1
        if isinstance(op, ScanOp | WhileLoopOp):
            # The next turn of a loop needs what lies outside it again.
            for buffer in (*inputs, *used, *(self._buffer_of[result] for result in stacked)):
                if buffer.first <= step:
                    buffer.last = end
        # The other results are what a region yields, which its ops have already been charged for.
        for result in op.results[: len(op.results) - len(stacked)]:
            self._allocate(result, end)
        return used
