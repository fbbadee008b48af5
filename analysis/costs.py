"""Arithmetic and memory, for each op and rolled up by module. Imports no torch and reads no weight.

Memory follows program order: a tensor lives from its op to its last use, views and in-place results share
their operand's memory, inputs and outputs live throughout and to the end, and weights are not counted.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import accumulate
from math import prod
from typing import NamedTuple, cast

from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue

from ..core.document import Document
from ..core.dtypes import DTYPES
from ..core.errors import ScopeIRError, did_you_mean
from ..core.layers import parent_scope
from ..core.limits import MAX_SIZE
from ..core.names import kind_of
from ..core.provenance import is_backward, scope_of
from ..core.sizes import evaluate, names_in, symbol
from ..core.xdsl_private import block_ops, operands_of
from ..dialects.aten.ops import AtenOp
from ..dialects.effects import effects_of
from ..dialects.model.control_flow import ScanOp, WhileLoopOp
from ..dialects.model.input_sizes import check_sizes, example_sizes, size_names, sizes_near
from ..dialects.model.signature import Signature, read_signature
from ..dialects.structure import entry_function, is_computing
from ..dialects.types import tensor_info
from .flops import Flops, Shape, flops_of
from .sizes import SizeAnalysis

_SUMMED = ("flops", "other_flops", "activation_bytes", "backward_flops", "saved_bytes")
_TYPICAL_SIZES = (224, 256, 192, 128, 64)
"""At tiny sizes, every convolution would shrink its input to one pixel."""


class OpCost(NamedTuple):
    op: Operation
    flops: Flops | None
    """None if the op has no cost rule. Inside a scan or a map, it covers every row."""
    activation_bytes: int
    """What the op allocates for its results."""
    live_bytes: int
    """All the activations that are alive while it runs."""
    is_dynamic: bool
    """It has a dynamic size, so its figures hold for one choice of sizes."""
    is_estimate: bool
    """A size depends on data, so the figures use its upper bound, or 1 if it has none."""
    saved_bytes: int
    """The activations of the forward pass that stay in memory until this backward op has run."""


@dataclass
class Cost:
    """The sum over some ops."""

    ops: int = 0
    flops: int = 0
    other_flops: int = 0
    activation_bytes: int = 0
    peak_bytes: int = 0
    backward_flops: int = 0
    saved_bytes: int = 0
    size_dependent: set[str] = field(default_factory=set)
    """The figures above that change with the dynamic sizes."""
    op_counts: dict[str, int] = field(default_factory=dict)
    ops_without_cost_rule: dict[str, int] = field(default_factory=dict)

    def add_op(self, cost: OpCost) -> None:
        kind = kind_of(cost.op)
        self.ops += 1
        self.op_counts[kind] = self.op_counts.get(kind, 0) + 1
        if cost.flops is None:
            _add_counts(self.ops_without_cost_rule, {kind: 1})
        matrix, other = cost.flops or (0, 0)
        backward = matrix if matrix and is_backward(cost.op) else 0
        for name, amount in zip(_SUMMED, (matrix, other, cost.activation_bytes, backward, cost.saved_bytes)):
            if amount:
                setattr(self, name, getattr(self, name) + amount)
                if cost.is_dynamic:
                    self.size_dependent.add(name)
        self.peak_bytes = max(self.peak_bytes, cost.live_bytes)
        if cost.is_dynamic:
            self.size_dependent.add("peak_bytes")

    def add(self, other: Cost) -> None:
        for name in ("ops", *_SUMMED):
            setattr(self, name, getattr(self, name) + getattr(other, name))
        self.peak_bytes = max(self.peak_bytes, other.peak_bytes)
        self.size_dependent |= other.size_dependent
        _add_counts(self.op_counts, other.op_counts)
        _add_counts(self.ops_without_cost_rule, other.ops_without_cost_rule)


def _add_counts(counts: dict[str, int], more: Mapping[str, int]) -> None:
    for kind, count in more.items():
        counts[kind] = counts.get(kind, 0) + count


class ModuleCost(NamedTuple):
    own: Cost
    total: Cost
    """With the modules below it."""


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


def sizes_for_costs(signature: Signature, given: Mapping[str, int] | None = None) -> dict[str, int]:
    """A value for each named size: the one given, or else the example's, or else a typical one."""
    names = size_names(signature)
    for name, size in (given or {}).items():
        if name not in names:
            known = did_you_mean(name, names) or f"; its dynamic sizes are {', '.join(names) or 'none'}"
            raise ScopeIRError(f"the program has no size '{name}'{known}")
        if type(size) is not int or size < min(signature.ranges.get(name, (0,))[0], 0):
            raise ScopeIRError(f"the size '{name}' must be a whole number in its range, got {size!r}")
    is_recorded = all(name in signature.examples for name in names)
    sizes = (example_sizes(signature) if is_recorded else _typical_sizes(signature)) | dict(given or {})
    if given:
        check_sizes(signature, sizes)
    return sizes


def _typical_sizes(signature: Signature) -> dict[str, int]:
    """For a program without an example: as small a batch as it takes, of inputs of an everyday size."""
    sizes = sizes_near(signature, _TYPICAL_SIZES) or example_sizes(signature)
    for item in signature.inputs:
        info = tensor_info(item.type)
        if info and len(info.shape) > 1 and info.shape[0] is None and (batch := str(item.sizes[0])) in sizes:
            for size in (2, 1):
                with suppress(ScopeIRError):
                    check_sizes(signature, sizes | {batch: size})
                    sizes[batch] = size
    return sizes


class _Shapes:
    """Call it with a value to get its shape at some sizes, or None if it is no tensor."""

    def __init__(self, function: FuncOp, sizes: Mapping[str, int]) -> None:
        self._analysis, self._given, self._sizes = SizeAnalysis(function), sizes, dict(sizes)
        self._known: dict[SSAValue, Shape] = {}

    def __call__(self, value: SSAValue) -> Shape | None:
        info = tensor_info(value.type)
        if info is None or None not in info.shape:
            return info and cast(Shape, info.shape)
        if value not in self._known:
            shape = self._analysis.shape(value)
            for name in names_in(*shape) - self._sizes.keys():
                low, high = self._analysis.facts.bounds(symbol(name))
                self._sizes[name] = int(high if high < MAX_SIZE else max(low, 1))
            self._known[value] = tuple(min(max(evaluate(size, self._sizes), 0), MAX_SIZE) for size in shape)
        return self._known[value]

    def is_dynamic(self, value: SSAValue) -> bool:
        info = tensor_info(value.type)
        return info is not None and None in info.shape

    def is_estimate(self, value: SSAValue) -> bool:
        return self.is_dynamic(value) and not names_in(*self._analysis.shape(value)) <= self._given.keys()


def op_costs(
    document: Document,
    flops: Mapping[Operation, Flops | None] | None = None,
    sizes: Mapping[str, int] | None = None,
) -> list[OpCost]:
    """The cost of each computing op of the entry function, in order. `flops` replaces the rules' results."""
    function = entry_function(document.module)
    shape_of = _Shapes(function, sizes_for_costs(read_signature(function), sizes))
    timeline = _Timeline(function.body.block, shape_of)
    saved = timeline.saved_bytes()
    costs = []
    for (op, repeats, allocated), live in zip(timeline.steps, timeline.live_bytes()):
        if op is None:
            continue
        work = flops[op] if flops and op in flops else flops_of(op, shape_of)
        if work is not None and repeats != 1:
            work = Flops(work.matrix * repeats, work.other * repeats)
        values = (*operands_of(op), *op.results)
        is_dynamic = any(map(shape_of.is_dynamic, values))
        is_estimate = is_dynamic and any(map(shape_of.is_estimate, values))
        costs.append(OpCost(op, work, allocated * repeats, live, is_dynamic, is_estimate, saved[op]))
    return costs


def _reads_only_shapes(op: Operation) -> bool:
    return isinstance(op, AtenOp) and (op.stem.endswith("_like") or op.stem.startswith(("sym_", "new_")))


@dataclass(eq=False)
class _Buffer:
    size: int
    first: int
    last: int
    saved_for: Operation | None = None
    """The last backward op that reads it."""


class _Timeline:
    """The ops in the order that they run, and the steps during which each buffer is alive."""

    def __init__(self, body: Block, shape_of: _Shapes) -> None:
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

    def saved_bytes(self) -> dict[Operation, int]:
        """A tensor that several layers need for their gradients counts for the one that needs it longest."""
        saved: dict[Operation, int] = defaultdict(int)
        for buffer in self._buffers:
            maker = self.steps[buffer.first][0]
            if buffer.saved_for is not None and not (maker and is_backward(maker)):
                saved[buffer.saved_for] += buffer.size
        return saved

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
            needs_saved = is_backward(op) and not _reads_only_shapes(op)
            for buffer in inputs:
                buffer.last = step
                if needs_saved:
                    buffer.saved_for = op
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
