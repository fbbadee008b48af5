from math import prod

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import BlockArgument, Operation, OpResult, SSAValue

from ..analysis.layout import add_storage_sources, reads_storage
from ..analysis.manager import Analyses, take_analyses
from ..core.strides import extent
from ..core.xdsl_private import nested_ops
from ..dialects.aten import traits
from ..dialects.aten.ops import AtenOp
from ..dialects.effects import aten_name, effects_of
from ..dialects.model.declarations import GetOp, params_of
from ..dialects.model.placement import CONTIGUOUS
from ..dialects.model.signature import read_signature
from ..dialects.structure import entry_function, module_of
from ..dialects.types import info_of
from ..rewriting.builder import Builder
from .functionalize import functionalize

STRIDED_KINDS = frozenset(("aten.as_strided", "aten.as_strided_scatter"))
_VIEWS_AT_SAME_OFFSET = traits.PERMUTES | {"view", "expand", "squeeze", "unsqueeze", "alias", "unfold"}
_VIEWS = _VIEWS_AT_SAME_OFFSET | traits.SPLITS | {"slice", "select", "diagonal", "as_strided"}
_KEEP_WHOLE_STORAGE = traits.STORAGE_COPIES | {"contiguous", "permute"}


def lower_as_strided(module: ModuleOp, context: Context | None = None) -> None:
    """Turns `as_strided` and `as_strided_scatter` into indexing, for back ends whose tensors have no strides.

    It functionalizes first. An op stays unless the memory that it addresses is certainly a contiguous tensor
    of the program.
    """
    if not any(op.name in STRIDED_KINDS for op in nested_ops(module)):
        return
    functionalize(module, context=context)
    function = entry_function(module)
    analyses = take_analyses(context, function)
    bases, devices, builder = _Bases(analyses), analyses.devices, Builder()
    found: dict[AtenOp, SSAValue] = {}
    exposed: set[Operation] = set()
    for op in reversed(nested_ops(function)):  # Backwards, so that no base has been replaced yet.
        if not isinstance(op, AtenOp) or not reads_storage(op):
            continue
        if op.name in STRIDED_KINDS and op not in exposed and (base := bases.base_of(op)) is not None:
            found[op] = base
        else:
            add_storage_sources(op, exposed)
    for op, base in found.items():
        builder.move_to(op)
        builder.replace(op, [_indexed(builder, op, base, devices.get(base))])


class _Bases:
    def __init__(self, analyses: Analyses) -> None:
        function, self._layouts = analyses.function, analyses.layouts
        self._params = params_of(module_of(function))
        self._inputs = dict(zip(function.args, read_signature(function).inputs))

    def base_of(self, op: AtenOp) -> SSAValue | None:
        """The contiguous tensor at whose first element the op's offset starts."""
        args, value = op.args, op.operands[0]
        shape, has_offset = info_of(value).shape, args["storage_offset"] is not None
        is_static = all(type(number) is int for number in (*args["size"], *args["stride"], *shape))
        if not has_offset and is_static and self._layouts.of(value).is_contiguous:  # noqa: SIM102
            if extent(args["size"], args["stride"]) <= prod(size or 0 for size in shape):
                return value
        views = (_VIEWS if has_offset else _VIEWS_AT_SAME_OFFSET) if op.stem == "as_strided" else ()
        while isinstance(value, OpResult) and isinstance(value.op, AtenOp) and value.op.stem in views:
            value = value.op.operands[0]
        is_usable = (
            self._layouts.of(value).is_contiguous and info_of(value).dtype == info_of(op.operands[0]).dtype
        )
        return value if is_usable and self._owns_its_memory(value) else None

    def _owns_its_memory(self, value: SSAValue) -> bool:
        # These give a new tensor, or all of their operand's memory, or a copy of that.
        while isinstance(value, OpResult) and aten_name(value.op) in _KEEP_WHOLE_STORAGE:
            value = value.op.operands[0]
        if isinstance(value, BlockArgument):
            return value in self._inputs and self._inputs[value].placement == CONTIGUOUS
        assert isinstance(value, OpResult)
        if isinstance(value.op, GetOp):
            return (
                self._params[self._params[value.op.symbol].tied_to or value.op.symbol].placement == CONTIGUOUS
            )
        return not effects_of(value.op).aliases


def _indexed(builder: Builder, op: AtenOp, base: SSAValue, device: str | None) -> SSAValue:
    args, flat = op.args, builder.reshape(base, [-1])
    positions = builder.full([], args["storage_offset"] or 0, "int64", device)
    for dim, (size, stride) in enumerate(zip(args["size"], args["stride"])):
        steps = builder.pointwise("aten.mul.Scalar", builder.arange(size, device=device), stride)
        column = builder.shaped("aten.unsqueeze", [*args["size"][:dim], 1], positions, dim)
        positions = builder.pointwise("aten.add.Tensor", column, steps)
    if op.stem == "as_strided":
        return builder.call("aten.index.Tensor", flat, [positions], result=op.results[0].type)
    written = builder.call("aten.index_put", flat, [positions], args["src"], result=flat.type)
    return builder.reshape(written, builder.shape(base))
