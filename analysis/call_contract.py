"""What a call must respect: the inputs whose strides matter, and what `functionalize` has compiled in."""

from __future__ import annotations

from typing import Any, NamedTuple

from xdsl.dialects.builtin import ArrayAttr
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from ..core.diagnostics import op_error
from ..core.errors import ScopeIRError
from ..core.xdsl_private import nested_ops, operands_of
from ..dialects.aten import traits
from ..dialects.aten.constants import from_attribute, to_attribute
from ..dialects.aten.ops import AtenOp
from ..dialects.effects import aten_name, effects_of
from ..dialects.model.declarations import GetOp, params_of
from ..dialects.model.signature import read_signature
from ..dialects.structure import module_of
from ..dialects.types import info_of, is_tensor, tensor_info
from .aliasing import AliasClasses
from .layout import copies_by_strides, keeps_storage_layout, layout_sources, reads_strides
from .manager import Analyses

_EMPTY = ArrayAttr(())
_MAY_OBSERVE_STRIDES = traits.COPY_BY_STRIDES | traits.READS_STORAGE | traits.READS_STRIDES | {"to"}


def layout_bound_inputs(function: FuncOp, aliases: AliasClasses) -> set[int]:
    """The inputs whose strides can change the result, through `as_strided` or a `reshape` that a write follows."""
    observers: set[Operation] = set()
    for position, op in enumerate(nested_ops(function)):
        if aten_name(op) not in _MAY_OBSERVE_STRIDES:
            continue
        start = position if op.parent is function.body.block else -1
        ends = (op.operands[0], op.results[0]) if aliases.has_writes and copies_by_strides(op) else ()
        if reads_strides(op) or any(aliases.is_written_after(value, start) for value in ends):
            observers.add(op)
    if not observers:
        return set()
    sources = layout_sources(function, lambda op: operands_of(op)[: op in observers])
    return {index for index, value in enumerate(function.args) if value in sources and is_tensor(value)}


def offset_bound_inputs(function: FuncOp) -> set[int]:
    """The inputs whose storage an `as_strided` addresses from its start."""
    bound: set[SSAValue] = set()
    for op in reversed(nested_ops(function)):
        if isinstance(op, AtenOp) and op.operands:
            keeps_offset = keeps_storage_layout(op) or effects_of(op).aliases
            if "storage_offset" in op.binding.given or (keeps_offset and not bound.isdisjoint(op.results)):
                bound.add(op.operands[0])
    return {index for index, value in enumerate(function.args) if value in bound}


def written_storages(analyses: Analyses) -> set[str]:
    """The labels of shared memory that is written. Its tensors keep their strides, or they would not see the writes."""
    function = analyses.function
    signature, params = read_signature(function), params_of(module_of(function))
    placements = {name: params[param.tied_to or name].placement for name, param in params.items()}
    placements |= {index: declared.placement for index, declared in enumerate(signature.inputs)}
    if all(placement.storage is None for placement in placements.values()):
        return set()
    reads = [(op.symbol, op.results[0]) for op in nested_ops(function) if isinstance(op, GetOp)]
    written = [
        key for key, value in (*reads, *enumerate(function.args)) if analyses.aliases.is_written(value)
    ]
    return {label for key in (*written, *signature.writes) if (label := placements[key].storage) is not None}


class CallContract(NamedTuple):
    """What `functionalize` knew about memory and the ops no longer show. Each field is a function attribute."""

    fixed_layouts: list[int]
    """The inputs whose strides decided whether a write reached another tensor."""
    overlaps: list[list[str | int]]
    """Groups of inputs (by index) and state (by name) whose overlap, as placed, is compiled in."""
    aliased_outputs: list[list[str | int]]
    """Pairs of an output's index and the written input or state of which it is a view in eager."""
    reshaped_inputs: list[Any]
    """For an input that `t_` or the like changes: its index and strides, and then its new shape, its new strides
    and by how much its start moves."""

    @staticmethod
    def of(function: FuncOp) -> CallContract:
        def is_list(value: Any, is_item: Any = lambda item: type(item) is int and item >= 0) -> bool:
            return type(value) is tuple and all(map(is_item, value))

        def is_target(value: Any) -> bool:
            return type(value) is str or (type(value) is int and 0 <= value < len(function.args))

        def fits(name: str, entry: Any) -> bool:
            match name, entry:
                case "fixed_layouts", int():
                    return True
                case "overlaps", _:
                    return is_list(entry, is_target)
                case "aliased_outputs", (int(index), target):
                    return index >= 0 and is_target(target)
                case "reshaped_inputs", (int(index), before, shape, strides, int()) if is_target(index):
                    info = tensor_info(function.args[index].type)
                    is_typed = info is not None and all(map(is_list, (before, shape, strides)))
                    return is_typed and (len(info_of(function.args[index]).shape), len(shape)) == (
                        len(before),
                        len(strides),
                    )
            return False

        fields = []
        for name in CallContract._fields:
            try:
                entries = from_attribute(function.attributes.get(f"model.{name}", _EMPTY))
            except ScopeIRError:
                entries = None
            if type(entries) is not tuple or not all(fits(name, entry) for entry in entries):
                raise op_error(
                    function, f"'model.{name}' does not fit the function; functionalize the original again"
                )
            fields.append([list(entry) if type(entry) is tuple else entry for entry in entries])
        return CallContract(*fields)

    def store(self, function: FuncOp) -> None:
        for name, value in zip(self._fields, self):
            if value:
                function.attributes[f"model.{name}"] = to_attribute(value)
