from __future__ import annotations

import dataclasses
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass

from ..analysis.aliasing import CallContract
from ..analysis.devices import functions_of
from ..analysis.layout import (
    ContiguousValues,
    aten_name,
    format_order,
    gives_contiguous,
    is_strict_view,
    is_view_or_copy,
    laid_out,
    layout_sources,
    reads_storage,
    requested_format,
    value_depends_on_strides,
)
from ..analysis.manager import Analyses
from ..analysis.memory import PINNED, WRITTEN
from ..analysis.views import is_reshape
from ..core.diagnostics import op_error
from ..core.errors import ScopeIRError
from ..core.provenance import make_location
from ..core.rewriter import Sweep
from ..core.strides import dense_strides
from ..core.weights import MemoryStorage, Weight, WeightStore
from ..core.xdsl_private import nested_ops, operands_of, set_operands
from ..dialects.aten.ops import AtenOp, create_op
from ..dialects.context import weights_of
from ..dialects.effects import ALIASES, effects_of, record_aliasing
from ..dialects.model.control_flow import RegionOp
from ..dialects.model.declarations import GetOp, ParamOp, params_of
from ..dialects.model.placement import Placement
from ..dialects.model.signature import read_signature, write_signature
from ..dialects.structure import is_computing
from ..dialects.types import info_of, tensor_info
from .cleanup.functions import with_arguments


def _refusal(op: Operation, what: str, why: str, is_written: bool = False) -> ScopeIRError:
    advice = "run the pass 'functionalize' first" if is_written else "make it contiguous in the model"
    return op_error(op, f"cannot make {what} contiguous: {why}", advice)


class _Relayout:
    """Rewrites one function for its sources of other layouts becoming contiguous."""

    def __init__(self, function: FuncOp, params: dict[str, ParamOp], old: dict[str, Placement]) -> None:
        self._function, self._params, self._old = function, params, old
        self._memory = Analyses(function).memory
        self._exact = layout_sources(function, self._needs_exact_strides)
        self._sweep = Sweep()
        self._changed: set[SSAValue] = set()
        """The values whose strides may no longer be eager's."""
        self._to_restore: dict[SSAValue, tuple[int, ...]] = {}
        self._restored_in: dict[tuple[SSAValue, Block], SSAValue] = {}

    def _needs_exact_strides(self, op: Operation) -> tuple[SSAValue, ...]:
        if value_depends_on_strides(op):
            return operands_of(op)
        may_be_view = (is_strict_view(op) or is_view_or_copy(op)) and effects_of(op).aliases
        return (
            operands_of(op)[:1]
            if may_be_view and self._memory.flags(op.results[0]) & (WRITTEN | PINNED)
            else ()
        )

    def run(self) -> None:
        signature, contract = read_signature(self._function), CallContract.of(self._function)
        for index, (value, each) in enumerate(zip(self._function.args, signature.inputs)):
            if not each.placement.is_contiguous:
                self._change_source(self._function, f"the input '{each.name}'", value, each.placement)
                signature.inputs[index] = dataclasses.replace(
                    each, placement=Placement(device=each.placement.device)
                )
        if self._changed or self._to_restore:
            write_signature(self._function, signature)
            # What these inputs' old strides decided is compiled in, so the strides of a call no longer count.
            arguments = self._function.args
            mended = {
                i for i, value in enumerate(arguments) if value in self._changed or value in self._to_restore
            }
            self._function.attributes.pop("model.fixed_layouts", None)
            contract._replace(fixed_layouts=sorted(set(contract.fixed_layouts) - mended)).store(
                self._function
            )
        self._contiguous = ContiguousValues(self._function, self._memory.written_inputs)
        for op in self._sweep.walk(self._function):
            if isinstance(op, GetOp):
                name = self._params[op.symbol].tied_to or op.symbol
                if name in self._old:
                    self._change_source(self._params[name], f"'{name}'", op.results[0], self._old[name])
            else:
                op = self._rewrite(op)
            self._contiguous.visit(op)

    def _change_source(self, op: Operation, what: str, value: SSAValue, placement: Placement) -> None:
        flags = self._memory.flags(value)
        if value not in self._exact:
            self._changed.add(value)
        elif flags & WRITTEN:
            raise _refusal(op, what, "it is written, and an op depends on its strides", is_written=True)
        elif placement.dim_order is None or (flags & PINNED and (placement.offset or placement.storage)):
            raise _refusal(op, what, "it is a view of other memory, and an op depends on its strides")
        else:
            self._to_restore[value] = placement.dim_order

    def _rewrite(self, op: Operation) -> Operation:
        if not self._to_restore.keys().isdisjoint(operands := operands_of(op)):
            if not is_computing(op):
                self._sweep.location = make_location("")
            set_operands(op, [self._restored(v) if v in self._to_restore else v for v in operands])
        if isinstance(op, RegionOp):
            self._changed.update(op.results, *(block.args for block in op.blocks))
        if not isinstance(op, AtenOp):
            return op
        if requested_format(op) is not None:
            return self._drop_format(op)
        if not self._changed.isdisjoint(operands_of(op)):
            if op.operands[0] in self._changed and op.results and op.operands[0] not in self._exact:
                self._protect(op)
            if not gives_contiguous(op):
                self._changed.update(result for result in op.results if tensor_info(result.type))
        return op

    def _protect(self, op: AtenOp) -> None:
        """Keeps a view possible, and a copy apart from its operand, whatever the strides have become."""
        source = op.operands[0]
        was_copy = is_view_or_copy(op) and not effects_of(op).aliases
        must_copy = was_copy and not self._memory.can_share(source, op.results[0])
        if must_copy or (is_strict_view(op) and source not in self._contiguous):
            set_operands(op, [self._contiguous_copy(source), *operands_of(op)[1:]])
        elif was_copy:
            self._memory.share(source, op.results[0])
        if op.attributes.pop(ALIASES, None) and op.operands[0] in self._contiguous and _views_contiguous(op):
            record_aliasing(op, True)

    def _contiguous_copy(self, value: SSAValue) -> SSAValue:
        copy = create_op("aten.clone", value, memory_format="contiguous_format", results=[value.type])
        self._contiguous.visit(self._sweep.insert(copy))
        return copy.results[0]

    def _restored(self, value: SSAValue) -> SSAValue:
        key = value, self._sweep.block
        if key not in self._restored_in:
            self._restored_in[key] = laid_out(self._sweep, value, self._to_restore[value])
        return self._restored_in[key]

    def _drop_format(self, op: AtenOp) -> AtenOp:
        effects = effects_of(op)
        if reads_storage(op) or effects.is_random or effects.writes or len(op.results) != 1:
            raise _refusal(op, f"the result of '{op.name}'", "its values depend on the memory format")
        result = op.results[0]
        if effects.aliases and self._memory.flags(result) & (WRITTEN | PINNED):
            if not effects.is_alias_certain:
                raise _refusal(
                    op, f"the result of '{op.name}'", "it may or may not be a view, and is written"
                )
            new = create_op("aten.alias", op.operands[0], results=op.result_types)
        elif aten_name(op) == "contiguous":
            new = create_op(
                "aten.clone", op.operands[0], memory_format="contiguous_format", results=[result.type]
            )
        else:
            changes = {"copy": True} if aten_name(op) == "to" else {}
            new = with_arguments(op, memory_format="contiguous_format", **changes)
            new.attributes.pop(ALIASES, None)
        value = self._sweep.insert(new).results[0]
        if result in self._exact and new.name != "aten.alias":
            value = laid_out(self._sweep, value, format_order("channels_last", len(info_of(value).shape)))
        elif result not in self._exact:
            self._changed.add(value)
        self._memory.share(result, value)
        self._sweep.replace(op, [value])
        return new


def _views_contiguous(op: AtenOp) -> bool:
    return is_reshape(op) or aten_name(op) == "contiguous"


def _refuse_shared_writes(module: ModuleOp, params: dict[str, ParamOp]) -> None:
    """A tensor that gets memory of its own no longer sees writes to the tensors that it overlapped."""
    for function in functions_of(module):
        signature, memory = read_signature(function), Analyses(function).memory
        placements = {name: params[param.tied_to or name].placement for name, param in params.items()}
        placements |= {index: each.placement for index, each in enumerate(signature.inputs)}
        reads = [(op.symbol, op.results[0]) for op in nested_ops(function) if isinstance(op, GetOp)]
        written = [key for key, value in (*reads, *enumerate(function.args)) if memory.flags(value) & WRITTEN]
        storages = {placements[key].storage for key in (*written, *signature.writes)} - {None}
        for key, placement in placements.items():
            if not placement.is_contiguous and placement.storage in storages:
                is_state = isinstance(key, str)
                what = f"'{key}'" if is_state else f"the input '{signature.inputs[key].name}'"
                why = "it shares memory with another tensor, and that memory is written"
                raise _refusal(params[key] if is_state else function, what, why)


def _contiguous_weight(weight: Weight) -> Weight:
    data = MemoryStorage(bytearray(weight.to_numpy().tobytes()))
    return Weight(data, weight.dtype, weight.shape, dense_strides(weight.shape))


def make_contiguous(module: ModuleOp, weights: WeightStore) -> None:
    params = params_of(module)
    old = {name: param.placement for name, param in params.items() if not param.placement.is_contiguous}
    functions = functions_of(module)
    inputs = [each for function in functions for each in read_signature(function).inputs]
    if not old and all(each.placement.is_contiguous for each in inputs):
        functions = [function for function in functions if any(map(requested_format, nested_ops(function)))]
    else:
        _refuse_shared_writes(module, params)
    for name, placement in old.items():
        params[name].placement = Placement(device=placement.device)
    for function in functions:
        _Relayout(function, params, old).run()
    copies: dict[Weight, Weight] = {}
    for name, param in params.items():
        if (param.tied_to or name) in old and (weight := weights.get(name)) is not None:
            if weight not in copies:
                copies[weight] = _contiguous_weight(weight)
            weights[name] = copies[weight]


@dataclass(frozen=True)
class MakeContiguous(ModulePass):
    """Gives every parameter, buffer and input the contiguous layout, and drops channels-last memory formats.

    Values and names do not change. A `view` that the new strides might break gets a contiguous copy of its
    operand, and a `reshape` that copied still does wherever that can be seen. Where strides decide values
    (`as_strided`, random draws, a write through a view), the old layout is rebuilt from `permute` and `clone`.
    So the program computes what the model did on the layouts that it was captured with, whatever a call passes;
    an output that was a view of such a tensor may become a copy. It refuses what it cannot keep right: a tensor
    whose strides decide values and that is itself written or has gaps, and one that shares written memory with
    another. Needs neither weights nor torch.
    """

    name = "make-contiguous"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        make_contiguous(op, weights_of(ctx))
