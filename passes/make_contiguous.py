from __future__ import annotations

import dataclasses

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue

from ..analysis.call_contract import CallContract, written_storages
from ..analysis.layout import format_order, reads_storage, requested_format
from ..analysis.manager import Analyses, analyses_of
from ..analysis.memory import PINNED, WRITTEN
from ..core.diagnostics import op_error
from ..core.errors import ScopeIRError
from ..core.provenance import make_location
from ..core.strides import dense_strides, is_contiguous
from ..core.weights import MemoryStorage, Weight, WeightStore
from ..core.xdsl_private import nested_ops, operands_of, set_operands
from ..dialects.aten.ops import AtenOp
from ..dialects.effects import effects_of
from ..dialects.model.declarations import GetOp, ParamOp, params_of
from ..dialects.model.placement import Placement
from ..dialects.model.signature import read_signature, write_signature
from ..dialects.structure import functions_of, is_computing
from ..dialects.types import info_of
from ..rewriting.builder import Builder
from ..rewriting.eager_layouts import EagerLayouts
from ..rewriting.layout_repair import LayoutRepair, laid_out


def _refusal(op: Operation, what: str, why: str, is_written: bool = False) -> ScopeIRError:
    advice = "run the pass 'functionalize' first" if is_written else "make it contiguous in the model"
    return op_error(op, f"cannot make {what} contiguous: {why}", advice)


class _Relayout:
    """Rewrites one function for its sources of other layouts becoming contiguous."""

    def __init__(self, analyses: Analyses, params: dict[str, ParamOp], old: dict[str, Placement]) -> None:
        self._function, self._params, self._old = analyses.function, params, old
        self._memory, self._builder = analyses.memory, Builder()
        self._repair = LayoutRepair(analyses, EagerLayouts(analyses))
        self._to_restore: dict[SSAValue, tuple[int, ...]] = {}
        self._restored_in: dict[tuple[SSAValue, Block], SSAValue] = {}

    def run(self, shared: set[str]) -> None:
        function = self._function
        signature, contract, changed = read_signature(function), CallContract.of(function), set()
        for index, (value, declared) in enumerate(zip(function.args, signature.inputs)):
            if _must_change(declared.placement, shared):
                self._change_source(function, f"the input '{declared.name}'", value, declared.placement)
                placement = Placement(device=declared.placement.device)
                signature.inputs[index] = dataclasses.replace(declared, placement=placement)
                changed.add(index)
        if changed:
            write_signature(function, signature)
            # What these inputs' old strides decided is compiled in, so the strides of a call no longer count.
            function.attributes.pop("model.fixed_layouts", None)
            contract._replace(fixed_layouts=sorted(set(contract.fixed_layouts) - changed)).store(function)
        for op in self._builder.walk(function):
            if isinstance(op, GetOp) and (name := self._params[op.symbol].tied_to or op.symbol) in self._old:
                self._change_source(self._params[name], f"'{name}'", op.results[0], self._old[name])
            if not self._to_restore.keys().isdisjoint(operands := operands_of(op)):
                if not is_computing(op):
                    self._builder.location = make_location("")
                set_operands(op, [self._restored(v) if v in self._to_restore else v for v in operands])
            if isinstance(op, AtenOp) and requested_format(op) is not None:
                self._drop_format(op)
        self._repair.finish()

    def _change_source(self, op: Operation, what: str, value: SSAValue, placement: Placement) -> None:
        flags = self._memory.flags(value)
        if value not in self._repair.exact:
            self._repair.changed.add(value)
        elif flags & WRITTEN:
            raise _refusal(op, what, "it is written, and an op depends on its strides", is_written=True)
        elif placement.dim_order is None or (flags & PINNED and (placement.offset or placement.storage)):
            raise _refusal(op, what, "it is a view of other memory, and an op depends on its strides")
        else:
            self._to_restore[value] = placement.dim_order

    def _restored(self, value: SSAValue) -> SSAValue:
        key = value, self._builder.block
        if key not in self._restored_in:
            self._restored_in[key] = laid_out(self._builder, value, self._to_restore[value])
        return self._restored_in[key]

    def _drop_format(self, op: AtenOp) -> None:
        builder, effects, what = self._builder, effects_of(op), f"the result of '{op.name}'"
        if reads_storage(op) or effects.is_random or effects.writes or len(op.results) != 1:
            raise _refusal(op, what, "its values depend on the memory format")
        result = op.results[0]
        stays_view = effects.aliases and self._memory.flags(result) & (WRITTEN | PINNED)
        if stays_view and not effects.is_alias_certain:
            raise _refusal(op, what, "it may or may not be a view, and is written", is_written=True)
        if stays_view:
            value = builder.call("aten.alias", op.operands[0], result=result.type)
        elif op.stem == "contiguous":
            value = builder.contiguous_copy(op.operands[0])
        else:
            (value,) = builder.again(
                op, memory_format="contiguous_format", **{"copy": True} if op.stem == "to" else {}
            )
        if result not in self._repair.exact:
            self._repair.changed.add(value)
        elif not stays_view:
            value = laid_out(builder, value, format_order("channels_last", len(info_of(value).shape)))
        self._memory.share(result, value)
        builder.replace(op, [value])


def _must_change(placement: Placement, shared: set[str]) -> bool:
    return not placement.is_contiguous and placement.storage not in shared


def make_contiguous(module: ModuleOp, weights: WeightStore, context: Context | None = None) -> None:
    """Gives every parameter, buffer and input the contiguous layout, and drops channels-last memory formats.

    Values and names do not change. Where strides decide values (`as_strided`, random draws, a write through a
    view, group norm, exact resizing, custom ops), the old layout is rebuilt from `permute` and `clone`. Tensors
    that share written memory keep their strides. Needs no weights, and torch only for those last three.
    """
    params, functions = params_of(module), functions_of(module)
    old = {name: param.placement for name, param in params.items() if not param.placement.is_contiguous}
    inputs = [declared for function in functions for declared in read_signature(function).inputs]
    if not old and all(declared.placement.is_contiguous for declared in inputs):
        functions = [function for function in functions if any(map(requested_format, nested_ops(function)))]
    analyses = [analyses_of(context, function) for function in functions]
    shared = set[str]().union(*(written_storages(known) for known in analyses))
    old = {name: placement for name, placement in old.items() if _must_change(placement, shared)}
    rewrites = [_Relayout(known, params, old) for known in analyses]
    for name, placement in old.items():
        params[name].placement = Placement(device=placement.device)
    for rewrite in rewrites:
        rewrite.run(shared)
    copies: dict[Weight, Weight] = {}
    for name, param in params.items():
        if (param.tied_to or name) in old and (weight := weights.get(name)) is not None:
            if weight.fills_storage() and is_contiguous(weight.shape, weight.strides):
                continue  # As in a saved file, which piped text can then still use.
            if weight not in copies:
                data = MemoryStorage(weight.to_numpy().tobytes())
                copies[weight] = Weight(data, weight.dtype, weight.shape, dense_strides(weight.shape))
            weights[name] = copies[weight]
