from __future__ import annotations

import math
import re
from typing import Any

from xdsl.context import Context
from xdsl.dialects.builtin import LocationAttr, ModuleOp
from xdsl.ir import Block, Operation, SSAValue

from ..analysis.manager import Analyses, analyses_of
from ..analysis.memory import PINNED, REBOUND, RETURNED, WRITTEN, MemoryUse
from ..core.components import connected
from ..core.dtypes import DTYPES
from ..core.provenance import join_path, merge_locations, scope_of
from ..core.rewriter import inherit_user_name
from ..core.weights import WeightStore
from ..core.xdsl_private import block_ops, erase_op, operands_of
from ..dialects.aten.ops import AtenOp
from ..dialects.effects import effects_of
from ..dialects.model.control_flow import AutocastOp
from ..dialects.model.declarations import GetOp, ParamOp
from ..dialects.structure import is_unused
from ..dialects.types import scalar_kind, tensor_info
from ..rewriting.builder import Builder
from ..rewriting.evaluation import evaluate
from ..rewriting.state import State, retire_unread

# Their values are undefined, or they check no bounds and could copy the process's memory into a weight.
_NEVER_FOLDED = re.compile(r"^(new)?_?empty|^_reshape_alias|^_sparse|unsafe(?!_view)")
_STATE_DICT_KINDS = ("parameter", "buffer")


def fold_constants(
    module: ModuleOp, context: Context, weights: WeightStore, *, max_growth: int = 128 * 1024
) -> None:
    """Computes, once, the ops that depend only on weights and constants.

    Each result becomes a weight `<scope>.folded_<op>`. The weights grow by at most `max-growth` bytes in all; one
    that nothing reads any more is removed if keeping it would pass that limit. Written state, random and custom
    ops, autocast regions and other devices than the CPU are left alone.
    """
    state = State(module, weights, lambda function: analyses_of(context, function))
    folder = _Folder(state, max_growth)
    for analyses in state.analyses.values():
        folder.fold(analyses)
    folder.retire()


def _size(value: SSAValue) -> float:
    """In bytes; infinite for what cannot be stored as a weight."""
    info = tensor_info(value.type)
    if info is None:
        return 0 if scalar_kind(value.type) else math.inf
    if None in info.shape or DTYPES[info.dtype].is_quantized:
        return math.inf
    return math.prod(size or 0 for size in info.shape) * DTYPES[info.dtype].bytes


class _Folder:
    def __init__(self, state: State, max_growth: int) -> None:
        self._state = state
        self._max_growth = self._budget = max_growth
        self._stored = sum(weight.size for weight in state.weights.values())
        self._constant: dict[Any, str] = {}
        """The constant ops and reads of one function, each with the kind of weight that it would give."""
        self._kept: set[Operation] = set()
        self._replaced: dict[ParamOp, None] = {}

    def fold(self, analyses: Analyses) -> None:
        self._constant = {}
        self._find_constants(analyses.function.body.block, analyses.memory)
        ops = [op for op in self._constant if isinstance(op, AtenOp)]
        # A view costs nothing to run, and a stored copy of it does: keep it, and fold what it views.
        for op in reversed(ops):
            if effects_of(op).aliases and any(map(self._is_needed, op.results)):
                self._kept.add(op)
        for group in connected(ops, ((op, source) for op in ops for source in self._sources(op))):
            self._fold_group(group)

    def _fold_group(self, ops: list[AtenOp]) -> None:
        """Ops that are joined by the values and weights that they read are folded together or not at all."""
        params = dict.fromkeys(item for op in ops for item in self._sources(op) if type(item) is ParamOp)
        folded = [op for op in ops if op.name != "sym.constant" and op not in self._kept]
        outputs = [value for op in folded for value in op.results if self._is_needed(value)]
        growth = int(sum(map(_size, outputs))) - sum(map(self._bytes, filter(self._frees, params)))
        if not outputs or growth > self._budget or (values := evaluate(self._state, ops, outputs)) is None:
            return
        self._budget -= growth
        self._replaced |= params
        for value, origins in _origins(ops, outputs):
            self._store(value, values[value], merge_locations(op.location for op in origins))
        for op in (*reversed(ops), *(read for param in params for read in self._state.reads[param])):
            if op.parent is not None and is_unused(op):
                erase_op(op)

    def retire(self) -> None:
        """What nothing reads any more goes, but the state_dict keeps as many entries as the budget allows."""
        unread = [param for param in self._replaced if not any(op.parent for op in self._state.reads[param])]
        retired = []
        for param in sorted(unread, key=self._bytes):
            if param.kind in _STATE_DICT_KINDS and self._bytes(param) <= self._budget:
                self._budget -= self._bytes(param)
            else:
                retired.append(param.symbol)
        retire_unread(self._state.module, self._state.weights, retired)

    def _find_constants(self, block: Block, memory: MemoryUse) -> None:
        for op in block_ops(block):
            if isinstance(op, GetOp):
                param = self._state.fixed_param(op)
                if param and param.placement.device == "cpu" and self._state.has_weight(param):
                    self._constant[op] = param.kind
            elif isinstance(op, AtenOp) and self._can_fold(op, memory):
                # What comes from an entry of the state_dict is one too, so that loading the old entries fails.
                kinds = {self._constant[value.owner] for value in operands_of(op)}
                self._constant[op] = next((kind for kind in _STATE_DICT_KINDS if kind in kinds), "constant")
            for region in () if isinstance(op, AutocastOp) else op.regions:
                for inner in region.blocks:
                    self._find_constants(inner, memory)

    def _can_fold(self, op: AtenOp, memory: MemoryUse) -> bool:
        operands = operands_of(op)
        if not all(value.owner in self._constant for value in operands):
            return False
        if op.is_declared or _NEVER_FOLDED.search(op.stem):
            return False
        if not effects_of(op).is_pure or op.binding.given.get("device") not in (None, "cpu"):
            return False
        tensors = [result for result in op.results if scalar_kind(result.type) is None]
        if any(memory.flags(result) & (WRITTEN | REBOUND | PINNED | RETURNED) for result in tensors):
            return False
        # No step may be larger than what it could replace, which also bounds the memory that folding takes.
        limit = self._max_growth + min(sum(map(_size, set(operands))), self._stored)
        return all(_size(result) <= limit for result in op.results)

    def _sources(self, op: Operation) -> list[Any]:
        """The op or the weight behind each operand."""
        owners = (value.owner for value in operands_of(op))
        return [self._state.original(owner.symbol) if isinstance(owner, GetOp) else owner for owner in owners]

    def _bytes(self, param: ParamOp) -> int:
        return self._state.weights[param.symbol].size

    def _is_needed(self, value: SSAValue) -> bool:
        return any(use.operation not in self._constant or use.operation in self._kept for use in value.uses)

    def _frees(self, param: ParamOp) -> bool:
        is_alone = param.placement.storage is None and param.placement.strides is None
        return is_alone and not any(self._is_needed(read.results[0]) for read in self._state.reads[param])

    def _store(self, old: SSAValue, data: Any, location: LocationAttr) -> None:
        """A weight is contiguous, as Core ATen demands; a view gives back the strides that later ops expect."""
        op: Any = old.owner
        builder = Builder()
        builder.move_to(op)
        builder.location = location
        if scalar_kind(old.type) is not None:
            new = builder.call("sym.constant", data, result=old.type)
            inherit_user_name(op, builder.built[-1])
        else:
            order = sorted(
                range(data.dim()), key=lambda dim: 0 if data.is_contiguous() else -data.stride(dim)
            )
            name = join_path(scope_of(op), f"folded_{op.stem.lstrip('_')}")
            param = self._state.add(name, data.permute(order).contiguous(), self._constant[op], location)
            (read,) = builder.add(GetOp.read(param.symbol, param.type))
            new = builder.permute(read, [order.index(dim) for dim in range(len(order))])
        old.replace_all_uses_with(new)


def _origins(ops: list[AtenOp], outputs: list[Any]) -> list[tuple[SSAValue, list[Operation]]]:
    """For each output, its op and then the folded ops behind it. One that feeds several goes to the first."""
    unclaimed: set[Any] = set(ops)
    origins = [(output, [output.owner]) for output in outputs]
    for output, found in origins:
        unclaimed.discard(output.owner)
        for op in found:
            for value in operands_of(op):
                if value.owner in unclaimed:
                    unclaimed.remove(value.owner)
                    found.append(value.owner)
    return origins
