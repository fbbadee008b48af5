"""The strides of values, which types do not hold, and the ops that can tell them."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from ..core.dtypes import DTYPES
from ..core.performance import Memo
from ..core.strides import dense_strides
from ..core.xdsl_private import nested_ops, operands_of, types_of
from ..dialects.aten import traits
from ..dialects.aten.ops import AtenOp
from ..dialects.aten.schema import Schema
from ..dialects.effects import ALIASES, aten_name, effects_of
from ..dialects.model.control_flow import RegionOp, yielded
from ..dialects.model.declarations import GetOp, ParamOp, params_of
from ..dialects.model.placement import CONTIGUOUS, Placement
from ..dialects.model.signature import read_signature
from ..dialects.structure import module_of
from ..dialects.types import info_of, is_tensor, scalar_kind, tensor_info
from .geometry import UNKNOWN_OFFSET, Geometry, memory_order
from .sizes import SizeAnalysis
from .views import Path, steps_of

_CHANNELS_LAST = ("channels_last", "channels_last_3d")
_DENSE = Memo(Geometry.dense)
_UNFIT = (LookupError, ValueError, TypeError, ArithmeticError)
"""From edited text, or from too large an expression."""


def format_order(memory_format: str, rank: int) -> tuple[int, ...]:
    """The dimensions from outermost to innermost."""
    return tuple(range(rank)) if memory_format == "contiguous_format" else (0, *range(2, rank), 1)


def _format_of(op: AtenOp) -> str | None:
    """The memory format that the op gives its result, unless it preserves its operand's."""
    memory_format = op.binding.constants.get("memory_format")
    return None if memory_format == "preserve_format" or op.stem in traits.READS_STRIDES else memory_format


def requested_format(op: Operation) -> str | None:
    """The channels-last format that the op gives its result, if any."""
    return found if isinstance(op, AtenOp) and (found := _format_of(op)) in _CHANNELS_LAST else None


def has_ambiguous_format(shape: Sequence[Any], meets_conv1d: bool = False) -> bool:
    """Sizes of 1 may let it be contiguous and channels-last at once; then their strides steer a convolution."""
    may_be_one = [size == 1 or type(size) is not int for size in shape]
    has_formats = len(shape) in (4, 5) or (meets_conv1d and len(shape) == 3)
    return has_formats and (may_be_one[1] or all(may_be_one[2:]))


def is_conv1d(op: Operation) -> bool:
    """torch runs it as a convolution of images, so sequences have a channels-last format too."""
    is_convolution = isinstance(op, AtenOp) and "conv" in aten_name(op)
    return is_convolution and len(op.binding.constants.get("stride", ())) == 1  # pyright: ignore


def reads_storage(op: Operation) -> bool:
    return aten_name(op) in traits.READS_STORAGE


def keeps_storage_layout(op: Operation) -> bool:
    return aten_name(op) in traits.STORAGE_COPIES and len(op.results) == 1


def reads_strides(op: Operation) -> bool:
    return reads_storage(op) or aten_name(op) in traits.READS_STRIDES


def value_depends_on_strides(op: Operation) -> bool:
    """Other strides give other values. Random ops draw in memory order."""
    return reads_strides(op) or (isinstance(op, AtenOp) and effects_of(op).is_random)


def draws_in_memory_order(op: Operation) -> bool:
    """The order of its first operand's dimensions decides which element gets which random number."""
    if not isinstance(op, AtenOp) or not effects_of(op).is_random:
        return False
    return op.stem not in traits.DRAWS_INSIDE and "attention" not in op.stem


def goes_by_format(op: Operation) -> bool:
    """It has a kernel for each memory format, or a custom one, which may count on the layout of its example."""
    return isinstance(op, AtenOp) and (op.is_declared or op.stem in traits.KERNEL_FOR_EACH_FORMAT)


def needs_contiguous(op: Operation) -> bool:
    name = aten_name(op)
    if (
        name == "max_pool3d_with_indices"
    ):  # Without a batch, it rejects what passes for a channels-last image.
        return len(info_of(op.operands[0]).shape) == 4
    return name in traits.NEEDS_CONTIGUOUS


def kernel_sees_strides(op: Operation) -> bool:
    return goes_by_format(op) or needs_contiguous(op)


def is_strict_view(op: Operation) -> bool:
    return aten_name(op) in traits.STRICT_VIEWS


def regroups_bytes(op: Operation) -> bool:
    """A view as elements of another size, which needs a fitting offset and a last dimension without gaps."""
    if not is_strict_view(op):
        return False
    return DTYPES[info_of(op.operands[0]).dtype].bytes != DTYPES[info_of(op.results[0]).dtype].bytes


def is_view_or_copy(op: Operation) -> bool:
    """Its result may or may not share memory with its operand."""
    return isinstance(op, AtenOp) and (ALIASES in op.attributes or not effects_of(op).is_alias_certain)


def copies_by_strides(op: Operation) -> bool:
    """Its operand's strides decide whether it copies."""
    name = aten_name(op)
    return name in traits.COPY_BY_STRIDES or (name == "to" and _format_of(op) is not None)  # pyright: ignore


def ignores_strides(op: Operation) -> bool:
    """Its results have the same strides whatever those of its operands."""
    name = aten_name(op)
    if not name or not isinstance(op, AtenOp) or (effects := effects_of(op)).writes:
        return False
    if name in traits.ALWAYS_CONTIGUOUS or (name in ("clone", "_to_copy", "contiguous") and _format_of(op)):
        return True
    is_new = not (effects.aliases or name in traits.MAY_HAVE_GAPS or name in traits.VIEW_OR_COPY)
    return is_new and all((info := tensor_info(r.type)) is None or len(info.shape) < 2 for r in op.results)


def layout_sources(function: FuncOp, observed: Callable[[Operation], Iterable[SSAValue]]) -> set[SSAValue]:
    """The values whose strides can reach one that some op observes, those included."""
    found: set[SSAValue] = set()
    for op in reversed(nested_ops(function)):
        found.update(observed(op))
        if isinstance(op, RegionOp):
            # A loop feeds what it yields back in, so all that a region computes counts, or none of it.
            members = (op, *nested_ops(op))
            if any(not found.isdisjoint((*member.results, *member.operands)) for member in members):
                found.update(value for member in members for value in operands_of(member))
                found.update(value for block in op.blocks for value in yielded(block))
        elif not found.isdisjoint(op.results) and not ignores_strides(op):
            found.update(filter(is_tensor, operands_of(op)))
    return found


def add_storage_sources(reader: Operation, found: set[Operation]) -> None:
    """The ops that hand a storage on to one that reads it. A copy in place of one of them would hide that storage."""
    op = reader.operands[0].owner
    while isinstance(op, AtenOp) and op not in found and op.name != "aten.contiguous":
        if not effects_of(op).aliases and not keeps_storage_layout(op):
            break
        found.add(op)
        op = op.operands[0].owner


def _computed(op: AtenOp, operands: Sequence[Geometry], shape: tuple[Any, ...]) -> Geometry:
    """Of a result that has memory of its own."""
    name, tags = aten_name(op), op.schema.tags
    if name and (memory_format := _format_of(op)) is not None:
        return Geometry.dense(shape, format_order(memory_format, len(shape)))
    if name in traits.ALWAYS_CONTIGUOUS or name in traits.COPY_BY_STRIDES or op.name == "aten.pow.Scalar":
        return Geometry.dense(shape)
    if name in traits.STORAGE_COPIES:
        first = operands[0]
        is_kept = first.is_dense or not (first.names or first.overlaps_itself)
        return first if is_kept else Geometry.unknown(shape)
    if follows_operands(op.schema):
        order = memory_order(operands[:1] if name in traits.LIKE_FIRST else operands, shape)
        return Geometry.unknown(shape)._replace(offset=0) if order is None else _like(operands, shape, order)
    if name in traits.CONTIGUOUS_IF_OPERANDS_ARE or (
        name and "core" in tags and name not in traits.IRREGULAR
    ):
        if len(shape) < 2 or all(_is_plainly_contiguous(operand, op) for operand in operands):
            return _like(operands, shape)
        if name in traits.IMAGE_OPS and len(shape) == 4:  # In either format, the pixels are evenly spaced.
            batch, channel, _, pixel = Geometry.unknown(shape).strides
            return Geometry(shape, (batch, channel, pixel * shape[3], pixel))
    return Geometry.unknown(shape)


def _like(
    operands: Sequence[Geometry], shape: tuple[Any, ...], order: Sequence[int] | None = None
) -> Geometry:
    """A dense result. Where sizes of 1 let it have both formats, it may take channels-last from an operand."""
    geometry = Geometry.dense(shape, order)
    if 1 not in shape[1:] or not 3 <= len(shape) <= 5:
        return geometry
    channels_last = Geometry.dense(shape, format_order("channels_last", len(shape)))
    has_both = geometry.is_contiguous and channels_last.is_contiguous
    return (
        channels_last if has_both and any(o.strides != dense_strides(o.shape) for o in operands) else geometry
    )


def follows_operands(schema: Schema) -> bool:
    """The result has no gaps, and its dimensions lie in memory as the operands' do; the first comes first."""
    name = schema.aten_name
    return name in traits.LIKE_FIRST or (
        traits.is_elementwise(schema) and name not in traits.REORDERED_ELEMENTWISE
    )


def _casts_expanded_operand(op: AtenOp, operands: Sequence[Geometry]) -> bool:
    """The CPU casts into a dense copy, which then has a say in the order of the result's dimensions."""
    if not any(0 in operand.strides for operand in operands) or not traits.is_elementwise(op.schema):
        return False
    dtypes = {info_of(value).dtype for value in filter(is_tensor, (*operands_of(op), *op.results))}
    return len(dtypes) > 1 and not effects_of(op).writes


def _is_plainly_contiguous(geometry: Geometry, reader: Operation) -> bool:
    if has_ambiguous_format(geometry.shape, is_conv1d(reader)):
        return geometry.strides == dense_strides(geometry.shape)
    return geometry.is_contiguous


def along(path: Path | None, source: Geometry, shape: Sequence[Any]) -> Geometry:
    """Of the view that these steps take."""
    geometry = source if path else None
    for step in path or ():
        geometry = geometry and step.geometry(geometry)
    return geometry._replace(shape=tuple(shape)) if geometry else Geometry.unknown(shape)


class Layouts:
    """The geometry that each tensor is sure to have. Works on demand, so it also answers for new ops."""

    def __init__(
        self,
        function: FuncOp,
        sizes: SizeAnalysis,
        is_unsure: Callable[[SSAValue], object] | None = None,
        captured_devices: Mapping[SSAValue, str] | None = None,
    ) -> None:
        """`is_unsure` names values whose strides writes decide. With `captured_devices`, it answers for the
        captured call alone."""
        self.sizes, self._is_unsure, self._devices = sizes, is_unsure, captured_devices
        self._params, self._top = params_of(module_of(function)), module_of(function).body.block
        self._known: dict[SSAValue, Geometry] = {}
        self._by_call: dict[tuple[Any, ...], list[Geometry | None]] = {}
        for value, declared in zip(function.args, read_signature(function).inputs):
            if is_tensor(value):
                self.define(value, self._placed(value, declared.placement))

    def of(self, value: SSAValue) -> Geometry:
        known = self._known
        if (geometry := known.get(value)) is not None:
            return geometry
        pending = [value]  # A stack of our own: a chain of ops may be longer than Python's.
        while pending:
            top = pending.pop()
            if top in known:
                continue
            if isinstance(op := top.owner, AtenOp):
                needs_operands = op.stem not in traits.ALWAYS_CONTIGUOUS or op.is_declared
                sources = list(filter(is_tensor, operands_of(op))) if needs_operands else []
                found = [geometry for geometry in map(known.get, sources) if geometry is not None]
                if len(found) < len(sources):
                    pending += top, *sources
                else:
                    self._derive(op, tuple(found))
            elif isinstance(op, GetOp):
                self.define(top, self._placed(top, self._placement_of(op)))
            else:
                self.define(top, Geometry.unknown(self.sizes.shape(top)))
        return known[value]

    def order_of(self, value: SSAValue) -> tuple[int, ...] | None:
        """Of the dimensions of a new tensor like this one, from outermost to innermost; None if not known."""
        geometry = self.of(value)
        return memory_order([geometry], geometry.shape)

    def has_format(self, value: SSAValue, memory_format: str) -> bool:
        geometry = self.of(value)
        return geometry.permuted(format_order(memory_format, len(geometry.shape))).is_contiguous

    def define(self, value: SSAValue, geometry: Geometry) -> None:
        is_unsure = self._is_unsure is not None and self._is_unsure(value)
        self._known[value] = Geometry.unknown(geometry.shape) if is_unsure else geometry

    def _placement_of(self, read: GetOp) -> Placement:
        if (symbol := read.symbol) not in self._params:  # A pass has declared it since, after the others.
            for op in reversed(self._top.ops):
                if isinstance(op, ParamOp):
                    if op.symbol in self._params:
                        break
                    self._params[op.symbol] = op
        return self._params[self._params[symbol].tied_to or symbol].placement

    def _placed(self, value: SSAValue, placement: Placement) -> Geometry:
        shape = self.sizes.shape(value)
        if self._devices is not None and placement is CONTIGUOUS:
            return _DENSE[shape]
        if self._devices is not None:
            return Geometry(shape, placement.strides_for(shape), placement.offset)
        if placement.strides is not None:  # A call may close its gaps.
            return Geometry.unknown(shape)
        return Geometry(shape, placement.strides_for(shape), UNKNOWN_OFFSET)

    def _derive(self, op: AtenOp, sources: tuple[Geometry, ...]) -> None:
        sizes = self.sizes
        operands = operands_of(op)
        others = operands if len(sources) < len(operands) else ()
        numbers = tuple([sizes.number(value) for value in others if scalar_kind(value.type) == "int"])
        shapes = tuple([sizes.shape(result) if is_tensor(result) else None for result in op.results])
        is_view = self.is_view(op)
        ends = () if is_view is False else (operands[0], op.results[0])
        key = op.binding, is_view, sources, numbers, shapes, *map(tensor_info, types_of(ends))
        if (geometries := self._by_call.get(key)) is None:
            try:
                geometries = self._results(op, is_view, sources, shapes)
            except _UNFIT:
                geometries = [shape if shape is None else Geometry.unknown(shape) for shape in shapes]
            self._by_call[key] = geometries
        for result, geometry in zip(op.results, geometries):
            if geometry is not None:
                is_unsure = _casts_expanded_operand(op, sources) and not geometry.is_contiguous
                self.define(result, Geometry.unknown(geometry.shape) if is_unsure else geometry)

    def _results(
        self, op: AtenOp, is_view: bool | None, sources: Sequence[Geometry], shapes: Sequence[Any]
    ) -> list[Geometry | None]:
        operands, effects = operands_of(op), effects_of(op)
        pairs = [
            (result, operands[operand]) for result, operand in effects.aliases if shapes[result] is not None
        ]
        if is_view is not False and copies_by_strides(op):
            pairs = [(0, operands[0])]
        views = dict(pairs) if is_view else ()
        found = [
            None if shape is None or index in views else _computed(op, sources, shape)
            for index, shape in enumerate(shapes)
        ]
        if is_view is False or not pairs:
            return found
        is_write = effects.writes and not effects.rebinds
        paths = [None] * len(pairs) if is_write else steps_of(op, pairs, self.sizes)
        for (index, source), path in zip(pairs, paths):
            shape, parent, copy = shapes[index], self.of(source), found[index]
            is_same = is_write and info_of(source) == info_of(op.results[index])
            view = parent if is_same else along(path, parent, shape)
            if is_view or copy is None:
                found[index] = view
            elif op.stem in ("contiguous", "ravel") or view.strides == copy.strides:
                found[index] = copy._replace(offset=0 if parent.offset == 0 else UNKNOWN_OFFSET)
            else:
                found[index] = Geometry.unknown(shape)
        return found

    def is_view(self, op: AtenOp) -> bool | None:
        """Whether the op's results share memory with its operands; None if that may differ between calls."""
        effects = effects_of(op)
        if effects.is_alias_certain and (self._devices is not None or ALIASES not in op.attributes):
            return bool(effects.aliases)
        name, source, result = aten_name(op), op.operands[0], op.results[0]
        if copies_by_strides(op) and name != "to":
            copies = self.copy_condition(op)
            return None if copies is None or (truth := self.sizes.facts.decide(copies)) is None else not truth
        if effects.is_alias_certain:
            return None if copies_by_strides(op) else bool(effects.aliases)
        if name in ("to", "type_as") and not copies_by_strides(op):
            if "layout" in op.binding.given and op.binding.given["layout"] != "strided":
                return None
            if self._devices is not None:
                return self._devices.get(source) == self._devices.get(result)
            return None if "device" in op.binding.given or len(op.operands) > 1 else True
        if name in ("resolve_conj", "conj_physical") and "complex" not in info_of(source).dtype:
            return True
        if name == "sum_to_size":
            return (self.sizes.same_shape(source, result) and info_of(result).shape != ()) or (
                None if None in info_of(source).shape else False
            )
        return True if name == "cartesian_prod" else None

    def copy_condition(self, op: AtenOp) -> Any:
        """For `reshape`, `contiguous` and the like: when it copies, as a condition on sizes. None if not known."""
        source, shape = self.of(op.operands[0]), self.sizes.shape(op.results[0])
        is_reshape = op.stem in ("reshape", "reshape_as", "flatten")
        if not is_reshape:
            source = source.permuted(format_order(_format_of(op) or "contiguous_format", len(source.shape)))
        if source.viewed(shape) is not None if is_reshape else source.is_contiguous:
            return False
        if not source.has_known_strides:
            return None
        if not source._replace(offset=0).names:
            return True
        if is_reshape:
            return source.needs_copy(shape)
        # Cut each element in two: the tensor is contiguous just if all the halves are evenly spaced.
        halves = source.in_bytes(2)
        return halves.needs_copy([math.prod(halves.shape)])

    def fills_memory(self, value: SSAValue) -> bool:
        """For a value that is no view: whether it has no gaps."""
        if (geometry := self.of(value)).has_known_strides or geometry.is_contiguous:
            return geometry.is_dense
        name = aten_name(value.owner) if isinstance(value.owner, Operation) else ""
        return bool(name) and name not in traits.MAY_HAVE_GAPS and value.owner.name != "aten.where"  # pyright: ignore
