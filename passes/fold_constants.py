from __future__ import annotations

import math
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass

from ..analysis.manager import analyses_of
from ..analysis.memory import PINNED, REBOUND, RETURNED, WRITTEN
from ..core.dtypes import DTYPES
from ..core.names import stem_of
from ..core.provenance import merge_locations, scope_of
from ..core.rewriter import Cursor, inherit_user_name
from ..core.xdsl_private import block_ops, erase_op, nested_ops, operands_of
from ..dialects.aten.ops import AtenOp, create_op
from ..dialects.context import weights_of
from ..dialects.effects import effects_of
from ..dialects.model.control_flow import AutocastOp
from ..dialects.model.declarations import GetOp, ParamOp
from ..dialects.structure import is_unused
from ..dialects.types import info_of, scalar_kind, tensor_info, tensor_type
from ..rewriting.state import State, retire_unread

# Their values are undefined, or they check no bounds and could copy the process's memory into a weight.
_NEVER_FOLDED = re.compile(r"^(new)?_?empty|^_reshape_alias|^_sparse|unsafe(?!_view)")
_STATE_DICT_KINDS = ("parameter", "buffer")


def _size(value: SSAValue) -> float:
    """In bytes; infinite for what cannot be stored as a weight."""
    info = tensor_info(value.type)
    if info is None:
        return 0 if scalar_kind(value.type) else math.inf
    if None in info.shape or DTYPES[info.dtype].is_quantized:
        return math.inf
    return math.prod(size or 0 for size in info.shape) * DTYPES[info.dtype].bytes


@dataclass
class _Group:
    """Constant ops that are joined by the values and weights that they read. It is folded whole or not at all."""

    ops: list[AtenOp] = field(default_factory=list)
    outputs: list[SSAValue] = field(default_factory=list)
    params: dict[ParamOp, None] = field(default_factory=dict)


class _Folder:
    def __init__(self, state: State, max_growth: int) -> None:
        self._state = state
        self._max_growth = self._budget = max_growth
        self._stored = sum(weight.size for weight in state.weights.values())
        self._reads: dict[ParamOp, list[GetOp]] = defaultdict(list)
        for op in nested_ops(state.module):
            if isinstance(op, GetOp):
                self._reads[state.original(op.symbol)].append(op)
        self._constant: dict[Operation, None] = {}
        self._kept: set[Operation] = set()
        self._replaced: dict[ParamOp, None] = {}

    def fold(self, function: FuncOp) -> None:
        self._analyses = self._state.analyses[function]
        self._memory = self._analyses.memory
        self._constant = {}
        self._find_constants(function.body.block)
        # A view costs nothing to run, and a stored copy of it does: keep it, and fold what it views.
        for op in reversed(self._constant):
            is_view = isinstance(op, AtenOp) and effects_of(op).aliases
            if is_view and any(map(self._is_needed, op.results)):
                self._kept.add(op)
        for group in self._groups():
            freed = sum(
                self._state.weights[param.symbol].size for param in group.params if self._frees(param)
            )
            growth = int(sum(map(_size, group.outputs))) - freed
            if group.outputs and growth <= self._budget and (values := self._evaluate(group)) is not None:
                self._budget -= growth
                self._replace(group, values)

    def retire(self) -> None:
        """What nothing reads any more goes, but the state_dict keeps as many entries as the budget allows."""
        sizes = {
            param: self._state.weights[param.symbol].size
            for param in self._replaced
            if not self._reads[param]
        }
        retired = []
        for param in sorted(sizes, key=sizes.__getitem__):
            if param.kind in _STATE_DICT_KINDS and sizes[param] <= self._budget:
                self._budget -= sizes[param]
            else:
                retired.append(param.symbol)
        retire_unread(self._state.module, self._state.weights, retired)

    def _find_constants(self, block: Block) -> None:
        for op in block_ops(block):
            if self._is_constant(op):
                self._constant[op] = None
            for region in () if isinstance(op, AutocastOp) else op.regions:
                for inner in region.blocks:
                    self._find_constants(inner)

    def _is_constant(self, op: Operation) -> bool:
        if isinstance(op, GetOp):
            param = self._state.original(op.symbol)
            is_fixed = self._state.is_fixed(op, self._analyses)
            return is_fixed and param.placement.device == "cpu" and self._state.has_weight(param)
        operands = operands_of(op)
        if not isinstance(op, AtenOp) or not all(value.owner in self._constant for value in operands):
            return False
        if op.is_declared or _NEVER_FOLDED.search(op.stem):
            return False
        if not effects_of(op).is_pure or op.binding.given.get("device") not in (None, "cpu"):
            return False
        tensors = [result for result in op.results if scalar_kind(result.type) is None]
        if any(self._memory.flags(result) & (WRITTEN | REBOUND | PINNED | RETURNED) for result in tensors):
            return False
        # No step may be larger than what it could replace, which also bounds the memory that folding takes.
        limit = self._max_growth + min(sum(map(_size, set(operands))), self._stored)
        return all(_size(result) <= limit for result in op.results)

    def _is_needed(self, value: SSAValue) -> bool:
        return any(use.operation not in self._constant or use.operation in self._kept for use in value.uses)

    def _frees(self, param: ParamOp) -> bool:
        is_alone = param.placement.storage is None and param.placement.strides is None
        return is_alone and not any(self._is_needed(read.results[0]) for read in self._reads[param])

    def _groups(self) -> list[_Group]:
        parents: dict[Operation, Operation] = {}

        def root(op: Any) -> Operation:
            op = self._state.original(op.symbol) if isinstance(op, GetOp) else op
            while (parent := parents.get(op)) is not None:
                parents[op] = parents.get(parent, parent)
                op = parents[op]
            return op

        ops = [op for op in self._constant if isinstance(op, AtenOp)]
        for op in ops:
            for value in operands_of(op):
                if (first := root(op)) is not (second := root(value.owner)):
                    parents[first] = second
        groups: dict[Operation, _Group] = defaultdict(_Group)
        for op in ops:
            group = groups[root(op)]
            group.ops.append(op)
            if op.name != "sym.constant" and op not in self._kept:
                group.outputs += filter(self._is_needed, op.results)
            for value in operands_of(op):
                if isinstance(value.owner, GetOp):
                    group.params[self._state.original(value.owner.symbol)] = None
        return list(groups.values())

    def _has_true_types(self, op: AtenOp, arguments: list[Any]) -> bool:
        from ..runtime.inference import KernelCall, TensorMeta, infer

        stand_ins = [
            TensorMeta.contiguous(argument.shape, info.dtype)
            if (info := tensor_info(value.type))
            else argument
            for value, argument in zip(operands_of(op), arguments)
        ]
        return infer(KernelCall.of(op, stand_ins)).types == list(op.result_types)

    def _evaluate(self, group: _Group) -> dict[SSAValue, Any] | None:
        """None if a kernel fails or contradicts a type; that is left for the run, which may never get there."""
        import torch

        from ..runtime.operators import run_op
        from ..runtime.values import type_of

        remaining = Counter([*group.outputs, *(value for op in group.ops for value in operands_of(op))])
        values: dict[SSAValue, Any] = {}
        with (
            torch.inference_mode(False),
            torch.no_grad(),
            torch.autocast("cpu", enabled=False),
            torch.device("cpu"),
        ):
            for op in group.ops:
                operands = operands_of(op)
                for value in operands:
                    if isinstance(value.owner, GetOp) and value not in values:
                        values[value] = self._state.tensor(self._state.original(value.owner.symbol))
                try:
                    arguments = [values[value] for value in operands]
                    # The limits rest on the declared types, which a text can get wrong.
                    if op.schema.namespace == "aten" and not self._has_true_types(op, arguments):
                        return None
                    results = run_op(op, arguments)
                    if list(map(type_of, results)) != list(op.result_types):
                        return None
                except Exception:
                    return None
                values.update(zip(op.results, results))
                remaining.subtract(operands)
                for value in (*operands, *op.results):
                    if not remaining[value]:
                        values.pop(value, None)
        return values

    def _kinds(self, group: _Group) -> dict[Any, str]:
        """What comes from an entry of the state_dict is one too, so that loading the old entries fails."""
        kinds: dict[Any, str] = {}
        for op in group.ops:
            owners = [value.owner for value in operands_of(op)]
            found = {
                self._state.original(owner.symbol).kind if isinstance(owner, GetOp) else kinds[owner]
                for owner in owners
            }
            kinds[op] = next((kind for kind in _STATE_DICT_KINDS if kind in found), "constant")
        return kinds

    def _replace(self, group: _Group, values: dict[SSAValue, Any]) -> None:
        kinds = self._kinds(group)
        sources = _sources(group)
        for value in group.outputs:
            op: Any = value.owner
            location = merge_locations(source.location for source in sources[value])
            cursor = Cursor(op.parent, op)
            cursor.location = location
            if scalar_kind(value.type) is not None:
                new = cursor.insert(create_op("sym.constant", values[value], results=[value.type]))
                inherit_user_name(op, new)
            else:
                name = f"{scope_of(op) or ''}.folded_{stem_of(op).lstrip('_')}".removeprefix(".")
                new = self._store(name, values[value], kinds[op], cursor)
            value.replace_all_uses_with(new.results[0])
        for op in reversed(group.ops):
            if is_unused(op):
                erase_op(op)
        for param in group.params:
            self._replaced[param] = None
            for read in filter(is_unused, self._reads[param]):
                erase_op(read)
            self._reads[param] = [read for read in self._reads[param] if read.parent is not None]

    def _store(self, name: str, tensor: Any, kind: str, cursor: Cursor) -> Operation:
        """The weight is contiguous, as Core ATen demands; a view gives back the strides that later ops expect."""
        order = sorted(
            range(tensor.dim()), key=lambda dim: 0 if tensor.is_contiguous() else -tensor.stride(dim)
        )
        stored = tensor.permute(order).contiguous()
        if stored.untyped_storage().nbytes() != stored.nbytes:
            stored = stored.clone()
        param = self._state.add(name, stored, kind, cursor.location)
        read = cursor.insert(GetOp.read(param.symbol, param.type))
        if order == sorted(order):
            return read
        back = [order.index(dim) for dim in range(len(order))]
        result_type = tensor_type(tensor.shape, info_of(read.results[0]).dtype)
        return cursor.insert(create_op("aten.permute", read.results[0], back, results=[result_type]))


def _sources(group: _Group) -> dict[SSAValue, list[Operation]]:
    """For each output, its op and then the folded ops behind it. One that feeds several goes to the first."""
    unclaimed: set[Any] = set(group.ops)
    sources: dict[SSAValue, list[Operation]] = {}
    for output in group.outputs:
        found: list[Any] = [output.owner]
        unclaimed.discard(output.owner)
        for op in found:
            for value in operands_of(op):
                if value.owner in unclaimed:
                    unclaimed.remove(value.owner)
                    found.append(value.owner)
        sources[output] = found
    return sources


@dataclass(frozen=True)
class FoldConstants(ModulePass):
    """Computes, once, the ops that depend only on weights and constants.

    Each result becomes a weight `<scope>.folded_<op>`. The weights grow by at most `max-growth` bytes in all; one
    that nothing reads any more is removed if keeping it would pass that limit. Written state, random and custom
    ops, autocast regions and other devices than the CPU are left alone.
    """

    name = "fold-constants"

    max_growth: int = 128 * 1024

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        state = State(op, weights_of(ctx), lambda function: analyses_of(ctx, function))
        folder = _Folder(state, self.max_growth)
        for function in state.analyses:
            folder.fold(function)
        folder.retire()
