from __future__ import annotations

from collections.abc import Hashable

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation

from ..analysis.manager import Analyses, analyses_of
from ..analysis.memory import REBOUND, VOLATILE, WRITTEN
from ..core.names import NAME
from ..core.rewriter import Sweep
from ..core.xdsl_private import operands_of
from ..dialects.aten.ops import AtenOp
from ..dialects.effects import Effects, effects_of
from ..dialects.model.control_flow import AutocastOp, RegionOp
from ..dialects.model.declarations import GetOp, params_of
from ..dialects.structure import functions_of, module_of
from ..dialects.types import scalar_kind
from ..rewriting.merges import Merges


class _Merger:
    def __init__(self, analyses: Analyses) -> None:
        self.merges = Merges()
        self._memory = analyses.memory
        self._params = params_of(module_of(analyses.function))
        self._sweep = Sweep()
        self._effect_count = 0
        """Reads of memory that is written somewhere are equal only with no effect between them."""

    def visit(self, block: Block, available: dict[Hashable, Operation]) -> None:
        added = []
        for op in self._sweep.visit(block):
            effects = effects_of(op)
            if effects.writes or effects.is_ordered:
                self._effect_count += 1
            if isinstance(op, RegionOp):
                for inner in op.blocks:
                    # Under autocast the same call computes in another dtype.
                    self.visit(inner, {} if isinstance(op, AutocastOp) else available)
            elif effects.is_pure and op.results and (key := self._key(op, effects)) is not None:
                earlier = available.setdefault(key, op)
                if earlier is op:
                    added.append(key)
                elif self._can_merge(earlier, op, effects):
                    self._merge(earlier, op)
        for key in added:
            del available[key]

    def _key(self, op: Operation, effects: Effects) -> Hashable | None:
        if isinstance(op, GetOp):
            return self._params[op.symbol].tied_to or op.symbol
        # A custom op's schema cannot promise that it gives the same result twice.
        if not isinstance(op, AtenOp) or op.is_declared:
            return None
        operands = operands_of(op)
        reads_values = not (effects.aliases and effects.is_alias_certain)
        flags = 0
        for value in operands:
            flags |= self._memory.flags(value)
        is_timed = flags & REBOUND or (reads_values and flags & (WRITTEN | VOLATILE))
        attributes = op.attributes and [
            (name, value) for name, value in op.attributes.items() if name != NAME
        ]
        return op.binding, operands, tuple(attributes), self._effect_count if is_timed else None

    def _can_merge(self, earlier: Operation, op: Operation, effects: Effects) -> bool:
        if isinstance(op, GetOp):
            return True
        if len(earlier.results) != len(op.results):
            return False
        views = {result for result, _ in effects.aliases} if effects.is_alias_certain else ()
        for index, (kept, other) in enumerate(zip(earlier.results, op.results)):
            if kept.type is not other.type and kept.type != other.type:
                return False
            if index in views:
                if self._memory.flags(kept) & REBOUND:
                    return False
            elif scalar_kind(kept.type) is None and not self._memory.can_share(kept, other):
                return False
        return True

    def _merge(self, earlier: Operation, op: Operation) -> None:
        for kept, other in zip(earlier.results, op.results):
            self._memory.share(kept, other)
        self.merges.add(earlier, op)
        self._sweep.replace(op, earlier.results)


def cse(module: ModuleOp, context: Context | None = None) -> None:
    """Merges ATen calls that compute the same values. The first stays, and lists the origins of all.

    It never merges writes, random draws, asserts, uses of objects or custom ops. On mutable IR it does not merge
    two reads with a write between them, nor two tensors of which one is written. Two outputs never start to
    share memory. An op in a region can merge into an earlier one outside it. Needs neither weights nor torch.
    """
    for function in functions_of(module):
        merger = _Merger(analyses_of(context, function))
        merger.visit(function.body.block, {})
        merger.merges.apply()
