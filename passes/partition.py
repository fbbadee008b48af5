from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation
from xdsl.passes import ModulePass

from ..analysis.manager import analyses_of
from ..analysis.memory import MemoryUse
from ..analysis.ordering import predecessors
from ..core.diagnostics import describe_op
from ..core.errors import ScopeIRError
from ..core.node import Node
from ..core.provenance import make_location
from ..core.xdsl_private import block_ops, insert_op, nested_ops, operands_of
from ..dialects.functions import SymbolNames, inline_calls, mark_call, outline_marked
from ..dialects.model.control_flow import AutocastOp, RegionOp
from ..dialects.model.declarations import GetOp
from ..dialects.structure import computing_ops, entry_function, is_computing


class Split(NamedTuple):
    """An unsupported op that needs something of one part, and that the next part needs."""

    node: Node
    after: str
    before: str

    def __str__(self) -> str:
        return f"@{self.after} and @{self.before} are split by {describe_op(self.node.op)}"


def _stages(is_supported: Sequence[bool], before: Sequence[Sequence[int]]) -> tuple[list[int], list[bool]]:
    """A stage for each op, odd if it is supported and never below a predecessor's, and whether it has no choice.

    The earliest possible stages give the fewest parts. An op with a choice stays with its neighbours.
    """

    def at_least(stage: int, index: int) -> int:
        return stage + (stage + is_supported[index]) % 2

    earliest: list[int] = []
    for index, earlier in enumerate(before):
        earliest.append(at_least(max((earliest[other] for other in earlier), default=0), index))
    last = max((stage + 1 for stage in earliest if stage % 2), default=0)
    latest = [last] * len(before)
    for index in reversed(range(len(before))):
        latest[index] -= (latest[index] + is_supported[index]) % 2
        for other in before[index]:
            latest[other] = min(latest[other], latest[index])
    stages, current = [], 0
    for index, earlier in enumerate(before):
        if earliest[index] == latest[index]:
            current = max(current, latest[index])
        wanted = max([current, *(stages[other] for other in earlier)])
        stages.append(min(at_least(wanted, index), latest[index]))
    return stages, [low == high for low, high in zip(earliest, latest)]


def _reorder(block: Block, ops: Sequence[Operation]) -> None:
    """Each weight is read just before its first use."""
    reads: dict[object, Operation] = {op.results[0]: op for op in block_ops(block) if isinstance(op, GetOp)}
    for op in ops:
        operands = (value for user in (op, *nested_ops(op)) for value in operands_of(user))
        for moved in [*(reads.pop(value) for value in operands if value in reads), op]:
            insert_op(block.detach_op(moved), block, block.last_op)


@dataclass(frozen=True)
class Partition(ModulePass):
    """Moves the ops for which `supported(node)` holds into as few functions as possible: `@part_0`, `@part_1`, ...

    Writes, random draws and asserts keep their order. Afterwards `parts` names the functions, and `splits` the
    ops that keep them apart. `unsupported` lists kinds to leave out, such as `aten._softmax`.
    """

    name = "partition"

    supported: Callable[[Node], bool] | None = None
    unsupported: tuple[str, ...] = ()
    parts: list[str] = field(default_factory=list, init=False, compare=False)
    splits: list[Split] = field(default_factory=list, init=False, compare=False)

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if not (self.supported is None or callable(self.supported)):
            raise ScopeIRError("Partition takes a function, as in Partition(lambda node: node.kind in KINDS)")
        self.parts.clear()
        self.splits.clear()
        inline_calls(op)
        function = entry_function(op)
        rejected = {inner for inner in computing_ops(function) if not self._supports(Node(inner))}
        self._partition(function.body.block, rejected, analyses_of(ctx, function).memory, SymbolNames(op))
        outline_marked(op)

    def _supports(self, node: Node) -> bool:
        is_listed = node.kind in self.unsupported or node.kind.rpartition(".")[0] in self.unsupported
        return not is_listed and (self.supported is None or bool(self.supported(node)))

    def _partition(
        self, block: Block, rejected: set[Operation], memory: MemoryUse, names: SymbolNames
    ) -> None:
        ops = [op for op in block_ops(block) if is_computing(op)]
        is_supported = [op not in rejected and rejected.isdisjoint(nested_ops(op)) for op in ops]
        stages, is_fixed = _stages(is_supported, predecessors(ops, memory))
        order = sorted(range(len(ops)), key=stages.__getitem__)
        _reorder(block, [ops[index] for index in order])
        previous, between = None, []
        for stage, group in groupby(order, stages.__getitem__):
            members = list(group)
            if stage % 2:
                name = names.fresh(f"part_{len(self.parts)}")
                mark_call(ops[members[0]], ops[members[-1]], name, make_location(""))
                self.parts.append(name)
                self.splits.extend(Split(Node(op), previous, name) for op in between if previous)
                previous = name
                continue
            between = [ops[index] for index in members if is_fixed[index]]
            for op in (ops[index] for index in members):
                # A part taken out of autocast would compute in other dtypes.
                for inner in op.blocks if isinstance(op, RegionOp) and not isinstance(op, AutocastOp) else ():
                    self._partition(inner, rejected, memory, names)
