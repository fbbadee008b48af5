"""The tensors that enter and leave each call of a module, found from the ops' provenance."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, OpResult, SSAValue, Use

from ...core.performance import Memo
from ...core.provenance import Origin, enclosing_calls, is_backward, origins
from ...core.xdsl_private import block_ops, operands_of
from ...dialects.model.declarations import GetOp
from ...dialects.structure import is_computing
from ...dialects.types import tensor_info


class Side(NamedTuple):
    call: str
    """The module's path, with its call indices."""
    is_output: bool
    is_backward: bool = False


ModuleCall = tuple[str, bool]
"""A call's label, and whether it is that call's backward pass."""
_CALLS_AROUND = Memo[ModuleCall, frozenset[ModuleCall]](
    lambda key: frozenset((call, key[1]) for call in enclosing_calls(key[0]))
)


def _calls_around(origin: Origin) -> frozenset[ModuleCall]:
    return _CALLS_AROUND[origin.call, origin.is_backward]


def _depth(call: ModuleCall) -> int:
    return len(call[0])


@dataclass
class Crossing:
    side: Side
    values: dict[SSAValue, None] = field(default_factory=dict)
    is_exact: bool = True
    """False if an op was merged across this side, so that the values may have no counterpart elsewhere."""


class Boundaries:
    """`at[op, has_run]` lists what crosses just before an op, or just after it."""

    def __init__(self, function: FuncOp) -> None:
        self.crossings: dict[Side, Crossing] = {}
        self.at: dict[tuple[Operation, bool], list[Crossing]] = {}
        self._entered: set[ModuleCall] = set()
        last: dict[ModuleCall, Operation] = {}
        for op, has_run in _in_order_of_running(function):
            calls = self._calls_of(op)
            if has_run:
                last.update(dict.fromkeys(calls, op))
                self._note_results(op, calls)
                continue
            for call in sorted(calls - self._entered, key=_depth):
                self.at.setdefault((op, False), []).append(self._crossing(call, False))
            self._entered |= calls
            self._note_operands(op, calls)
            self._note_merge(op)
        for call in sorted(last, key=_depth, reverse=True):
            self.at.setdefault((last[call], True), []).append(self._crossing(call, True))
        self.present = {
            crossing.side for crossings in self.at.values() for crossing in crossings if crossing.values
        }

    def _crossing(self, call: ModuleCall, is_output: bool) -> Crossing:
        side = Side(call[0], is_output, call[1])
        return self.crossings.get(side) or self.crossings.setdefault(side, Crossing(side))

    def _calls_of(self, op: Operation | None) -> frozenset[ModuleCall]:
        """A merged op gives the value of the last of its origins. A region's terminator is part of its op."""
        if op is not None and not is_computing(op):
            op = op.parent_op()
        found = () if op is None else origins(op.location)
        return _calls_around(found[-1]) if found else frozenset()

    def _note_operands(self, op: Operation, calls: frozenset[ModuleCall]) -> None:
        for value in operands_of(op):
            producer = value.op if isinstance(value, OpResult) else value.owner.parent_op()
            # Weights and the program's own inputs are nobody's result.
            if tensor_info(value.type) and not isinstance(producer, GetOp | FuncOp):
                # Where a pass has merged an op of this call with another's, its result is no input here.
                made_in = map(_calls_around, origins(producer.location)) if producer else ()
                for call in calls.difference(self._calls_of(producer), *made_in):
                    self._crossing(call, False).values[value] = None

    def _note_results(self, op: Operation, calls: frozenset[ModuleCall]) -> None:
        # A merged op that is used here and in its other origins is an intermediate of each, not an output.
        others = {(at.call, at.is_backward) for at in origins(op.location) if at.call} - calls
        if others and not any(self._calls_of(use.operation) >= calls for use in _uses_of(op)):
            others = set()
        for value in op.results:
            if tensor_info(value.type):
                # What the backward pass keeps of a layer is not one of its outputs.
                uses = [use for use in value.uses if is_backward(op) or not is_backward(use.operation)]
                for users in {self._calls_of(use.operation) for use in uses}:
                    for call in calls - users if others.isdisjoint(users) else ():
                        self._crossing(call, True).values[value] = None

    def _note_merge(self, op: Operation) -> None:
        around = list(map(_calls_around, origins(op.location)))
        if len(around) < 2:
            return
        going_on = {call for use in _uses_of(op) for call in self._calls_of(use.operation)}
        for call in frozenset.union(*around):
            if call not in around[-1] and call not in going_on:
                self._crossing(call, True).is_exact = False
            if call not in around[0] and call in self._entered:
                self._crossing(call, False).is_exact = False


def _uses_of(op: Operation) -> Iterator[Use]:
    return (use for value in op.results for use in value.uses)


def _in_order_of_running(root: Operation) -> Iterator[tuple[Operation, bool]]:
    """As the interpreter's steps, without the ops that give no tensor: export moves sizes to the front."""
    for region in root.regions:
        for op in block_ops(region.block):
            if is_computing(op) and (not op.results or any(map(tensor_info, op.result_types))):
                yield op, False
                yield from _in_order_of_running(op)
                yield op, True
