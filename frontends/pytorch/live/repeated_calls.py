"""Tells whether several calls of a model, recorded in one program, compute the same: by value numbering."""

from __future__ import annotations

import itertools
from collections.abc import Hashable
from typing import Any

from xdsl.ir import Operation, SSAValue

from ....analysis.manager import Analyses
from ....core.document import Document
from ....core.weights import WeightStore
from ....core.xdsl_private import nested_ops, operands_of
from ....dialects.aten.traits import OVERWRITES, RETURN_OPERAND, RETURN_OPERAND_IF_SAME_SHAPE
from ....dialects.effects import aten_name, effects_of, meets_object
from ....dialects.model.declarations import GetOp
from ....dialects.model.signature import read_signature
from ....dialects.structure import entry_function
from ....dialects.types import tensor_info

CALL_MARK = (0, 7919)
"""Each call starts by making a tensor of this shape."""
_PASS_ON = (RETURN_OPERAND | RETURN_OPERAND_IF_SAME_SHAPE) - {"conj"}
"""A tensor that outlives a call stands for the result of such an op in the next."""


class _Numbering:
    """Equal numbers stand for equal computations. Memory is a class of aliases, and a write gives it a new version."""

    def __init__(self, function: Any, weights: WeightStore) -> None:
        self._aliases = Analyses(function).aliases
        self._memory = self._aliases.representative
        self._weights = weights
        self._interned: dict[Hashable, int] = {}
        self._numbers: dict[SSAValue, int] = {value: self._intern(value) for value in function.args}
        self._versions: dict[SSAValue, Hashable] = {}
        self._varying = set(map(self._memory, function.args))
        """The memory whose contents differ from call to call."""
        self._inputs = set(self._varying)
        self._state: set[SSAValue] = set()
        self._order: Hashable = None
        """The random ops and the uses of objects so far in this call."""

    def _intern(self, *key: Hashable) -> int:
        return self._interned.setdefault(key, len(self._interned))

    def _state_key(self, name: str) -> Hashable:
        """Each call makes its literals anew, so those go by their contents."""
        if (weight := self._weights.get(name) if "lifted_tensor" in name else None) is None:
            return name
        return weight.dtype, weight.shape, weight.strides, weight.offset, bytes(weight.storage.read())

    def of(self, value: SSAValue) -> Hashable:
        return self._numbers.get(value), self._versions.get(self._memory(value))

    def effects(self) -> Hashable:
        written = {(memory, self._versions[memory]) for memory in self._state if memory in self._versions}
        return self._order, frozenset(written)

    def start_call(self, position: int) -> None:
        """A program reads its state anew, but nothing in it can stand for another value that varies."""
        self._order = None
        for memory in self._varying - self._state - self._inputs:
            self._versions[memory] = ("left over", position)
        for memory in self._state:
            if memory in self._varying or self._aliases.is_written_after(memory, position):
                self._versions.pop(memory, None)
                self._varying.add(memory)

    def add(self, op: Operation) -> None:
        if isinstance(op, GetOp):
            self._numbers[op.results[0]] = self._intern(self._state_key(op.symbol))
            self._state.add(memory := self._memory(op.results[0]))
            if self._aliases.is_written(memory) and memory not in self._versions:
                self._varying.add(memory)
            return
        effects, operands = effects_of(op), list(operands_of(op))
        for block in (block for region in op.regions for block in region.blocks):
            self._numbers.update((value, self._intern("argument", value.index)) for value in block.args)
            for inner in block.ops:
                self.add(inner)
            operands += operands_of(block.last_op) if block.last_op else ()
        is_ordered = not op.regions and (effects.is_random or meets_object(op))
        key = self._intern(
            op.name, *map(str, op.properties.items()), *map(self.of, operands), is_ordered and self._order
        )
        self._order = key if is_ordered else self._order
        memories = list(map(self._memory, operands))
        is_first_fill = aten_name(op) in OVERWRITES and memories[0] in self._state - self._versions.keys()
        if is_first_fill:
            self._varying.discard(memories[0])
        if is_ordered or not self._varying.isdisjoint(memories):
            self._varying.update(map(self._memory, op.results), (memories[index] for index in effects.writes))
        self._versions.update((memories[index], (key, index)) for index in effects.writes)
        self._numbers.update((value, self._intern(key, value.index)) for value in op.results)
        for result, operand in () if effects.rebinds else effects.aliases:
            is_same = aten_name(op) in _PASS_ON and op.results[result].type == operands[operand].type
            if is_same or operand in effects.writes:
                self._numbers[op.results[result]] = self._numbers[operands[operand]]


def starts_call(op: Operation) -> bool:
    info = tensor_info(op.results[0].type) if len(op.results) == 1 and not op.operands else None
    return info is not None and info.shape == CALL_MARK


def calls_agree(document: Document) -> bool:
    """The program returns a list with each call's outputs."""
    function = entry_function(document.module)
    numbering = _Numbering(function, document.weights)
    trees = read_signature(function).outputs.items
    results = iter(operands_of(function.get_return_op()))  # pyright: ignore[reportArgumentType]
    outputs = iter([(repr(tree), list(itertools.islice(results, tree.leaf_count))) for tree in trees])
    summaries: list[Hashable] = []
    has_started = False
    for position, op in enumerate(nested_ops(function)):
        if op.parent is not function.body.block:
            continue
        if starts_call(op) or op.next_op is None:
            if has_started:
                tree, values = next(outputs)
                summaries.append((tree, *map(numbering.of, values), numbering.effects()))
            has_started = True
            numbering.start_call(position)
        numbering.add(op)
    return len(set(summaries)) == 1
