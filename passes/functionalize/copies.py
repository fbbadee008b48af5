"""`remove-views`: every view becomes its copying form. The function must be free of writes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from ...analysis.devices import devices_of
from ...analysis.geometry import Geometry
from ...core.rewriter import Sweep
from ...core.xdsl_private import operands_of
from ...dialects.aten.ops import AtenOp, find_op_class, op_class
from ...dialects.effects import ALIASES, Effects, effects_of
from ...dialects.model.declarations import GetOp, params_of
from ...dialects.model.signature import read_signature
from ...dialects.structure import module_of
from ...dialects.types import info_of, tensor_type
from . import steps
from .emitter import FAULTS, Emitter, Refusal, located
from .layouts import Layouts, sees_strides
from .memory import is_tensor
from .views import steps_of

_CONVERSIONS = {"to", "type_as", "_autocast_to_full_precision", "_autocast_to_reduced_precision"}
_CLONES = {"contiguous", "resolve_conj", "resolve_neg"}
_STRIDED = {"aten.as_strided", "aten.as_strided_copy", "aten.as_strided_scatter"}


def _copying(kind: str) -> type[AtenOp] | None:
    namespace, name, *overload = kind.split(".")
    if namespace != "aten" or name in ("narrow", "_reshape_alias"):
        return None
    found = find_op_class(".".join([namespace, f"{name.removeprefix('unsafe_')}_copy", *overload]))
    return found if found is not None and "view_copy" in found.schema.tags else None


class ViewRemoval:
    def __init__(self, function: FuncOp) -> None:
        module = module_of(function)
        self._function, self._emit, self._layouts = function, Emitter(), Layouts()
        self._devices, self._params = devices_of(module), params_of(module)
        self._sweep = Sweep()
        self._bases: dict[SSAValue, SSAValue] = {}
        """For a former view, the value whose memory it shared."""
        self._shifted: set[SSAValue] = set()
        """The former views that may start later in memory than that value."""
        for value, each in zip(function.args, read_signature(function).inputs):
            self._layouts.declare(value, each.placement)

    def run(self) -> None:
        drifted = self._emit.drifted
        for op in self._sweep.walk(self._function):
            self._emit.move_to(op)
            if isinstance(op, GetOp):
                param = self._params[op.symbol]
                self._layouts.declare(op.results[0], self._params[param.tied_to or op.symbol].placement)
            elif isinstance(op, AtenOp):
                try:
                    self._rewrite(op, effects_of(op))
                except FAULTS as fault:
                    raise located(op, fault) from None
            else:
                drifted.update(op.results)
                drifted.update(
                    value for region in op.regions for each in region.blocks for value in each.args
                )

    def _rewrite(self, op: AtenOp, effects: Effects) -> None:
        operands, emit = operands_of(op), self._emit
        is_view = self._note_layout(op, effects, operands)
        values: Sequence[SSAValue] | None = None
        if op.name in _STRIDED:
            values = [self._strided(op)]
        elif op.name == "aten.sym_storage_offset" and operands[0] in emit.drifted:
            raise Refusal("needs strides that a copy does not keep; give as_strided its storage offset")
        elif op.is_declared or op.schema.namespace != "aten":
            self._restore_layouts(op)
        elif effects.aliases or any(each.alias for each in op.schema.results):
            values = self._copies(op, effects, is_view)
        elif effects.is_random or op.stem == "native_group_norm":
            self._restore_layouts(op)
        if values is None:
            if not emit.drifted.isdisjoint(operands):
                emit.drifted.update(filter(is_tensor, op.results))
                op.attributes.pop(ALIASES, None)
            return
        if op.name != "aten.as_strided_scatter" or operands[0] in emit.drifted:
            emit.drifted.update(values)
        else:
            emit.drifted.difference_update(values)
        for old, new in zip(op.results, values):
            self._layouts.copy(new, old)
            if old in self._bases:
                self._bases[new] = self._bases[old]
            if old in self._shifted:
                self._shifted.add(new)
            if old in self._devices:
                self._devices[new] = self._devices[old]
        self._sweep.replace(op, values)

    def _note_layout(self, op: AtenOp, effects: Effects, operands: Sequence[SSAValue]) -> bool | None:
        is_view = (
            bool(effects.aliases) if effects.is_alias_certain else self._layouts.aliases(op, operands[0])
        )
        if is_view is False:
            self._layouts.compute(op, operands)
        elif is_view and all(map(is_tensor, op.results)):
            paths = steps_of(op, [(result, operands[operand]) for result, operand in effects.aliases])
            for (result, operand), path in zip(effects.aliases, paths):
                source = operands[operand]
                self._layouts.take_view(op.results[result], source, path)
                if path and all(step.moves_only for step in path):
                    self._bases[op.results[result]] = self._bases.get(source, source)
                    if source in self._shifted or any(map(_shifts, path)):
                        self._shifted.add(op.results[result])
        return is_view

    def _copies(self, op: AtenOp, effects: Effects, is_view: bool | None) -> Sequence[SSAValue] | None:
        emit, name, operands, args = self._emit, op.schema.name, operands_of(op), op.args
        if (twin := _copying(op.name)) is not None:
            if sees_strides(op) and operands[0] in emit.drifted and operands[0] not in self._bases:
                args["self"] = emit.compact(operands[0])
            return emit.build(twin, (), args, op.result_types).results
        result = op.results[0]
        if name in _CONVERSIONS or name in _CLONES:
            memory_format = args.get("memory_format")
            device = self._devices.get(result, "cpu")
            options: dict[str, Any] = {"memory_format": memory_format}
            if name in _CLONES:
                return [emit.call("aten.clone", operands[0], result=result.type, **options)]
            if device != self._devices.get(operands[0], "cpu"):
                options["device"] = device
            options |= {"dtype": info_of(result).dtype, "layout": args.get("layout")}
            return [emit.call("aten._to_copy", operands[0], result=result.type, **options)]
        pairs = effects.aliases or ((0, 0),)
        if is_view is not True and not any(each.alias for each in op.schema.results):
            paths = [None]
        else:
            paths = steps_of(op, [(position, operands[operand]) for position, operand in pairs])
        if not all(path and type(path[0]) is not steps.Step for path in paths):
            if any(each.alias for each in op.schema.results):
                raise Refusal("has no copying form; leave out remove-views")
            kept = emit.build(type(op), (), args, op.result_types)
            return [emit.call("aten.clone", value, result=value.type) for value in kept.results]
        return [self._copy_along(operands[operand], path or ()) for (_, operand), path in zip(pairs, paths)]

    def _copy_along(self, value: SSAValue, path: Sequence[steps.Step]) -> SSAValue:
        emit = self._emit
        for step in path:
            if isinstance(step, steps.ComplexPart):
                resolved = emit.call("aten.clone", value, result=value.type)
                pairs = emit.call(
                    "aten.view_as_real_copy", resolved, result=tensor_type((*step.shape, 2), step.dtype)
                )
                value = emit.call(
                    "aten.select_copy.int", pairs, -1, int(step.kind == "aten.imag"), result=step.type
                )
            elif isinstance(step, steps.Same):
                value = emit.call("aten.clone", value, result=step.type)
            else:
                twin = _copying(step.kind)
                assert twin is not None
                value = emit.call(twin.name, value, *step.args, result=step.type)
        return value

    def _restore_layouts(self, op: Operation) -> None:
        """Random numbers are dealt in memory order, and a custom kernel may assume its example's strides."""
        emit = self._emit
        for index, value in enumerate(operands_of(op)):
            geometry = self._layouts.geometry.get(value)
            if value not in emit.drifted or geometry is None or geometry.overlaps_itself:
                continue
            if not (geometry.is_contiguous and value in self._bases):
                options = {"dtype": info_of(value).dtype, "device": self._devices.get(value)}
                shape, strides = list(geometry.shape), list(geometry.strides)
                blank = emit.call("aten.empty_strided", shape, strides, result=value.type, **options)
                op.operands[index] = emit.update("aten.copy", blank, value)

    def _strided(self, op: AtenOp) -> SSAValue:
        """It addresses the storage of its operand, which a copy does not have."""
        emit, args, result = self._emit, op.args, op.results[0].type
        source = op.operands[0]
        kind = "aten.as_strided_scatter" if "src" in args else "aten.as_strided_copy"
        if source not in emit.drifted:
            return emit.build(op_class(kind), (), args, [result]).results[0]
        base, geometry = self._bases.get(source, source), self._layouts.geometry.get(source)
        if args["storage_offset"] is None and geometry is not None:
            args["storage_offset"] = geometry.offset
        is_offset_known = args["storage_offset"] is not None or not (
            source in self._shifted or base in emit.drifted
        )
        if not is_offset_known or ("src" in args and geometry is None):
            raise Refusal(_UNKNOWN_STRIDES)
        storage = args["self"] = base if base not in emit.drifted else self._storage_of(base, args)
        if "src" not in args:
            return emit.build(op_class(kind), (), args, [result]).results[0]
        assert geometry is not None
        written = emit.build(op_class(kind), (), args, [storage.type]).results[0]
        return emit.call("aten.as_strided_copy", written, *_strided_args(geometry), result=result)

    def _storage_of(self, base: SSAValue, args: dict[str, Any]) -> SSAValue:
        emit, geometry, dtype = self._emit, self._layouts.geometry.get(base), info_of(base).dtype
        wanted = (args["size"], args["stride"], args["storage_offset"])
        if geometry is None or not steps.is_constant(wanted) or not geometry.contains(Geometry(*wanted)):
            raise Refusal(_UNKNOWN_STRIDES)
        flat = tensor_type([geometry.end], dtype)
        blank = emit.call(
            "aten.full", [geometry.end], 0, dtype=dtype, device=self._devices.get(base), result=flat
        )
        return emit.call("aten.as_strided_scatter", blank, base, *_strided_args(geometry), result=flat)


_UNKNOWN_STRIDES = (
    "depends on strides that copies do not keep; take it of a contiguous tensor, or leave out remove-views"
)


def _shifts(step: steps.Step) -> bool:
    return step.args[2] is not None if isinstance(step, steps.Strided) else step.is_scatter


def _strided_args(geometry: Geometry) -> tuple[list[int], list[int], int]:
    return list(geometry.shape), list(geometry.strides), geometry.offset
