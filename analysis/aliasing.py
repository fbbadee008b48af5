"""Which values may share memory, and which of those are written."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from xdsl.dialects.builtin import ArrayAttr
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, OpResult, SSAValue

from ..core.diagnostics import op_error
from ..core.errors import ScopeIRError
from ..core.xdsl_private import nested_ops, operands_of
from ..dialects.aten.constants import from_attribute, to_attribute
from ..dialects.aten.ops import AtenOp
from ..dialects.effects import effects_of, meets_object
from ..dialects.model.control_flow import RegionOp, ScanOp, WhileLoopOp, yielded
from ..dialects.model.declarations import GetOp, params_of
from ..dialects.model.signature import read_signature
from ..dialects.structure import module_of
from ..dialects.types import info_of, tensor_info

_COPY_BY_STRIDES = {"reshape", "reshape_as", "flatten", "ravel", "contiguous"}
_READ_STRIDES = ("as_strided", "sym_stride", "sym_storage_offset", "sym_is_contiguous")
_MATRIX_PRODUCTS = {"mm", "addmm", "bmm", "baddbmm", "linear", "embedding"}
_EMPTY = ArrayAttr(())


class AliasClasses:
    """Groups the values of a function so that any two that may share memory are in one class."""

    def __init__(self, function: FuncOp) -> None:
        self._parents: dict[SSAValue, SSAValue] = {}
        signature = read_signature(function)
        params = params_of(module_of(function))
        by_storage: dict[tuple[str, str], SSAValue] = {}
        written: list[tuple[int, SSAValue]] = []

        for value, each in zip(function.args, signature.inputs):
            if each.placement.storage is not None:
                self._join(value, by_storage.setdefault(("storage", each.placement.storage), value))
        for position, op in enumerate(nested_ops(function)):
            operands = operands_of(op)
            if isinstance(op, GetOp):
                param = params[params[op.symbol].tied_to or op.symbol]
                label = param.placement.storage
                key = ("param", param.symbol) if label is None else ("storage", label)
                self._join(op.results[0], by_storage.setdefault(key, op.results[0]))
            elif isinstance(op, RegionOp):
                self._join_across_regions(op)
            else:
                effects = effects_of(op)
                for result, operand in effects.aliases:
                    self._join(op.results[result], operands[operand])
                written += [(position, operands[index]) for index in effects.writes]
                if effects.is_ordered and operands and meets_object(op):
                    # An object may keep, write and hand back any tensor that it meets.
                    written += [(position, value) for value in operands]
                    for value in (*operands, *op.results):
                        self._join(value, operands[0])
        self._last_writes = {self.representative(value): position for position, value in written}
        self.has_writes = bool(written)

    def _join_across_regions(self, op: RegionOp) -> None:
        for block in op.blocks:
            for argument, operand in zip(block.args, operands_of(op)):
                self._join(argument, operand)
        for block in op.blocks[1:] if isinstance(op, WhileLoopOp) else op.blocks:
            for result, value in zip(op.results, yielded(block)):
                self._join(result, value)
        carried = op.carried if isinstance(op, ScanOp) else len(op.operands)
        for result, operand in zip(op.results, operands_of(op)[:carried]):
            if op.blocks[0].args:
                self._join(result, operand)

    def representative(self, value: SSAValue) -> SSAValue:
        root = value
        while root in self._parents:
            root = self._parents[root]
        while value is not root:
            following = self._parents[value]
            self._parents[value] = root
            value = following
        return root

    def _join(self, first: SSAValue, second: SSAValue) -> None:
        first, second = self.representative(first), self.representative(second)
        if first is not second:
            self._parents[first] = second

    def is_written(self, value: SSAValue) -> bool:
        """Whether any op, before or after, may write the value's memory."""
        return self.representative(value) in self._last_writes

    def is_written_after(self, value: SSAValue, position: int) -> bool:
        """`position` counts the ops of the function, nested ones too."""
        return self._last_writes.get(self.representative(value), -1) > position


def written_values(ops: Sequence[Operation]) -> dict[SSAValue, Operation]:
    """What `ops` may write, and every value of which they make that a view, each with an op that writes it."""
    sources: dict[SSAValue, list[SSAValue]] = {}
    pending: list[tuple[SSAValue, Operation]] = []
    for op in ops:
        operands = operands_of(op)
        if isinstance(op, RegionOp):
            for block in op.blocks:
                for result, value in zip(op.results, yielded(block)):
                    sources.setdefault(result, []).append(value)
                for argument, operand in zip(block.args, operands):
                    sources.setdefault(argument, []).append(operand)
        elif not op.regions:
            effects = effects_of(op)
            for result, operand in effects.aliases:
                sources.setdefault(op.results[result], []).append(operands[operand])
            if not effects.rebinds:
                pending += [(operands[index], op) for index in effects.writes]
    found: dict[SSAValue, Operation] = {}
    while pending:
        value, writer = pending.pop()
        if value not in found:
            found[value] = writer
            pending += [(source, writer) for source in sources.get(value, ())]
    return found


def layout_bound_inputs(function: FuncOp, aliases: AliasClasses) -> set[int]:
    """The inputs whose strides can change the result, through `as_strided` or a `reshape` that a write follows."""
    pending: list[SSAValue] = []
    for position, op in enumerate(nested_ops(function)):
        if isinstance(op, AtenOp) and op.operands and op.results:
            name = op.schema.name
            may_copy = name in _COPY_BY_STRIDES or (name == "to" and "memory_format" in op.binding.given)
            start = position if op.parent is function.body.block else -1
            if name.startswith(_READ_STRIDES) or (
                may_copy and any(aliases.is_written_after(v, start) for v in (op.operands[0], op.results[0]))
            ):
                pending.append(op.operands[0])
    seen: set[SSAValue] = set()
    while pending:
        value = pending.pop()
        if value in seen or tensor_info(value.type) is None:
            continue
        seen.add(value)
        op = value.op if isinstance(value, OpResult) else value.owner.parent_op()
        if isinstance(op, AtenOp) and _sets_own_layout(op, value):
            continue
        if isinstance(op, RegionOp):
            pending += [each for block in op.blocks for each in yielded(block)]
        pending += operands_of(op) if op is not None else ()
    return {index for index, value in enumerate(function.args) if value in seen}


def _sets_own_layout(op: AtenOp, result: SSAValue) -> bool:
    name = op.schema.name
    if name == "clone" and op.binding.given.get("memory_format") not in (None, "preserve_format"):
        return True
    is_vector = len(info_of(result).shape) < 2 and not (effects_of(op).aliases or _keeps_storage_layout(name))
    return name in _MATRIX_PRODUCTS or (is_vector and name not in _COPY_BY_STRIDES)


def _keeps_storage_layout(name: str) -> bool:
    return name == "copy" or name.endswith("_scatter")


def offset_bound_inputs(function: FuncOp) -> set[int]:
    """The inputs whose storage an `as_strided` addresses from its start."""
    bound: set[SSAValue] = set()
    for op in reversed(nested_ops(function)):
        if isinstance(op, AtenOp) and op.operands:
            keeps_offset = _keeps_storage_layout(op.schema.name) or effects_of(op).aliases
            if "storage_offset" in op.binding.given or (keeps_offset and not bound.isdisjoint(op.results)):
                bound.add(op.operands[0])
    return {index for index, value in enumerate(function.args) if value in bound}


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
