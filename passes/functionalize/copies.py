"""`remove-views`: every view becomes its copying form. The function must be free of writes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from xdsl.ir import Block, SSAValue

from ...analysis import view_steps as steps
from ...analysis.geometry import Geometry, memory_order
from ...analysis.layout import draws_in_memory_order, has_ambiguous_format, kernel_sees_strides, reads_strides
from ...analysis.manager import Analyses
from ...analysis.views import Path, steps_of
from ...core.sizes import names_in
from ...core.xdsl_private import operands_of
from ...dialects.aten import traits
from ...dialects.aten.ops import AtenOp, find_op_class
from ...dialects.effects import ALIASES, aten_name, effects_of
from ...dialects.model.declarations import GetOp
from ...dialects.types import info_of, is_tensor, tensor_type
from .emitter import FAULTS, Emitter, Refusal, located
from .tracker import sees_strides

_STRIDED = {"aten.as_strided", "aten.as_strided_copy", "aten.as_strided_scatter", "aten._reshape_alias"}
_UNKNOWN_STRIDES = (
    "depends on strides that copies do not keep; take it of a contiguous tensor, or leave out remove-views"
)


def _copying(kind: str) -> type[AtenOp] | None:
    namespace, name, *overload = kind.split(".")
    if namespace != "aten" or name == "narrow":
        return None
    found = find_op_class(".".join([namespace, f"{name.removeprefix('unsafe_')}_copy", *overload]))
    return found if found is not None and "view_copy" in found.schema.tags else None


class ViewRemoval:
    def __init__(self, analyses: Analyses) -> None:
        self._function, self._devices, self._sizes = analyses.function, analyses.devices, analyses.sizes
        self._emit = Emitter(analyses)
        self._layouts = analyses.captured_layouts
        self._bases: dict[SSAValue, SSAValue] = {}
        """For a former view, the value whose memory it shared."""
        self._reordered: set[SSAValue] = set()
        """The values whose elements may lie in another order than in eager."""

    def run(self) -> None:
        self._visit(self._function.body.block)
        self._emit.drop_unused()

    def _visit(self, block: Block) -> None:
        emit = self._emit
        for op in emit.visit(block):
            if isinstance(op, AtenOp):
                try:
                    emit.note(self._rewrite(op))
                except FAULTS as fault:
                    raise located(op, fault) from None
            elif not isinstance(op, GetOp):
                for inner in (inner for region in op.regions for inner in region.blocks):
                    with emit.numbers.region():
                        emit.drifted.update(inner.args)
                        emit.note(inner.args)
                        self._visit(inner)
                emit.drifted.update(op.results)
                emit.note(op.results)

    def _rewrite(self, op: AtenOp) -> Sequence[SSAValue]:
        """Returns the op's results, or those that take their place."""
        operands, emit, effects = operands_of(op), self._emit, effects_of(op)
        geometries = {result: self._layouts.of(result) for result in op.results if is_tensor(result)}
        is_view = self._layouts.is_view(op)
        pairs = [(index, operands[operand]) for index, operand in effects.aliases]
        paths = steps_of(op, pairs, self._sizes) if is_view and len(geometries) == len(op.results) else []
        values: Sequence[SSAValue] | None = None
        if op.name in _STRIDED:
            values = [self._strided(op)]
        elif reads_strides(op) and operands[0] in emit.drifted:
            raise Refusal(_UNKNOWN_STRIDES)
        elif aten_name(op) and (pairs or any(result.alias for result in op.schema.results)):
            values = self._copies(op, is_view, pairs)
        elif effects.is_random or not aten_name(op) or kernel_sees_strides(op):
            self._restore_layouts(op, draws_in_memory_order(op))
        if values is None:
            if not emit.drifted.isdisjoint(operands):
                emit.drifted.update(geometries)
                op.attributes.pop(ALIASES, None)
            if not (self._reordered.isdisjoint(operands) or op.stem in traits.ALWAYS_CONTIGUOUS):
                self._reordered.update(geometries)
            return op.results
        if op.name != "aten.as_strided_scatter" or operands[0] in emit.drifted:
            emit.drifted.update(values)
        else:
            emit.drifted.difference_update(values)
        for (index, source), path in zip(pairs, paths):
            if path and all(step.moves_only for step in path):
                self._bases[values[index]] = self._bases.get(source, source)
        for (old, geometry), new in zip(geometries.items(), values):
            self._layouts.define(new, geometry)
            self._sizes.define(new, geometry.shape)
            if not geometry.is_contiguous or has_ambiguous_format(geometry.shape) or new not in self._bases:
                self._reordered.add(new)
            if old in self._devices:
                self._devices[new] = self._devices[old]
        emit.replace(op, values)
        return values

    def _copies(
        self, op: AtenOp, is_view: bool | None, pairs: list[tuple[int, SSAValue]]
    ) -> Sequence[SSAValue]:
        emit, name, source, args, result = self._emit, op.stem, op.operands[0], op.args, op.results[0]
        if (twin := _copying(op.name)) is not None:
            if source in emit.drifted and source not in self._bases and sees_strides(op):
                args["self"] = emit.compact(source)
            return emit.build(twin, results=op.result_types, **args)
        options: dict[str, Any] = {"memory_format": args.get("memory_format")}
        if name in traits.RESOLVERS:
            return [emit.call("aten.clone", source, result=result.type, **options)]
        if name in traits.CONVERSIONS:
            if (device := self._devices.get(result, "cpu")) != self._devices.get(source, "cpu"):
                options["device"] = device
            options |= {"dtype": info_of(result).dtype, "layout": args.get("layout")}
            return [emit.call("aten._to_copy", source, result=result.type, **options)]
        pairs, is_declared_view = pairs or [(0, source)], any(item.alias for item in op.schema.results)
        paths = steps_of(op, pairs, self._sizes) if is_view or is_declared_view else [None]
        if all(path and type(path[0]) is not steps.Step for path in paths):
            return [self._copy_along(value, path or []) for (_, value), path in zip(pairs, paths)]
        if is_declared_view:
            raise Refusal("has no copying form; leave out remove-views")
        return [emit.call("aten.clone", value, result=value.type) for value in emit.again(op)]

    def _copy_along(self, value: SSAValue, path: Path) -> SSAValue:
        emit = self._emit
        for step in path:
            result = tensor_type(*step.info)
            if isinstance(step, steps.ComplexPart):
                resolved, pair_type = emit.call("aten.clone", value, result=value.type), (*step.info.shape, 2)
                pairs = emit.call(
                    "aten.view_as_real_copy", resolved, result=tensor_type(pair_type, step.info.dtype)
                )
                value = emit.call(
                    "aten.select_copy.int", pairs, -1, int(step.kind == "aten.imag"), result=result
                )
            elif isinstance(step, steps.Same):
                value = emit.call("aten.clone", value, memory_format="contiguous_format", result=result)
            else:
                value = emit.call(_copying(step.kind) or step.kind, value, *step.args, result=result)
        return value

    def _restore_layouts(self, op: AtenOp, is_needed: bool) -> None:
        """Random numbers are dealt in memory order, and a custom kernel may assume its example's strides."""
        emit = self._emit
        for index, value in enumerate(operands_of(op)):
            if value not in self._reordered:
                continue
            geometry, options = self._layouts.of(value), {"device": self._devices.get(value)}
            if not geometry.is_dense and (geometry.names or geometry.overlaps_itself):
                order = memory_order([geometry], geometry.shape)
                if order is None and is_needed:
                    raise Refusal(_UNKNOWN_STRIDES)
                geometry = Geometry.dense(geometry.shape, order)
            dtype = info_of(value).dtype
            blank = emit.call("aten.empty_strided", *geometry[:2], dtype=dtype, result=value.type, **options)
            op.operands[index] = emit.update("aten.copy", blank, value)

    def _strided(self, op: AtenOp) -> SSAValue:
        """It addresses the storage of its operand, which a copy does not have."""
        emit, args, result, source = self._emit, op.args, op.results[0].type, op.operands[0]
        kind = "aten.as_strided_scatter" if "src" in args else "aten.as_strided_copy"
        if source not in emit.drifted:
            return emit.call(kind, result=result, **args)
        base, geometry = self._bases.get(source, source), self._layouts.of(source)
        unknown = {name for name in geometry.names if name[0] == "?"}
        if args.get("storage_offset") is None:
            is_at_start = geometry.offset == self._layouts.of(base).offset and base not in emit.drifted
            if not is_at_start and unknown & names_in(geometry.offset):
                raise Refusal(_UNKNOWN_STRIDES)
            args["storage_offset"] = None if is_at_start else geometry.offset
        if "src" in args and unknown:
            raise Refusal(_UNKNOWN_STRIDES)
        storage = args["self"] = base if base not in emit.drifted else self._storage_of(base, args)
        if "src" not in args:
            return emit.call(kind, *args.values(), result=result)
        written = emit.call(kind, *args.values(), result=storage.type)
        return emit.call("aten.as_strided_copy", written, *geometry, result=result)

    def _storage_of(self, base: SSAValue, args: dict[str, Any]) -> SSAValue:
        geometry, wanted = self._layouts.of(base), (args["size"], args["stride"], args["storage_offset"])
        if geometry.names or not steps.is_constant(wanted) or not geometry.contains(Geometry(*wanted)):
            raise Refusal(_UNKNOWN_STRIDES)
        blank = self._emit.full([geometry.end], 0, info_of(base).dtype, self._devices.get(base))
        return self._emit.call("aten.as_strided_scatter", blank, base, *geometry, result=blank.type)
