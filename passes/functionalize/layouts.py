"""The strides that values have in eager, as far as they follow from the declarations and the ops."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from xdsl.ir import Operation, SSAValue

from ...analysis.geometry import Geometry
from ...analysis.layout import STORAGE_COPIES, format_order
from ...core.dtypes import DTYPES
from ...core.strides import dense_strides
from ...dialects.aten.ops import AtenOp
from ...dialects.effects import Effects, meets_object
from ...dialects.model.placement import Placement
from ...dialects.types import info_of, tensor_info
from . import steps
from .steps import Step

_ALWAYS_CONTIGUOUS = {
    *("mm", "bmm", "addmm", "baddbmm", "matmul", "linear", "embedding", "softmax", "_softmax", "log_softmax"),
    *("layer_norm", "cumsum", "cumprod", "tril", "triu", "masked_fill", "repeat", "gather", "index_select"),
    *("new_empty", "new_zeros", "new_ones", "new_full", "reshape", "reshape_as", "flatten", "ravel"),
    *("contiguous", "empty", "zeros", "ones", "full", "arange", "linspace", "eye"),
    *("rand", "randn", "randint"),
}
_CONTIGUOUS_IF_OPERANDS_ARE = {"cat", "stack", "sum", "mean", "index_add", "scatter", "scatter_add", "where"}
_LIKE_FIRST = {
    *("clone", "_to_copy", "to", "type_as", "lift_fresh_copy", "fill", "index_put", "dropout", "empty_like"),
    *("zeros_like", "ones_like", "full_like", "rand_like", "randn_like"),
}
_MAY_HAVE_GAPS = {
    *STORAGE_COPIES,
    "empty_strided",
    "new_empty_strided",
    "nonzero_numpy",
    "istft",
    "linalg_lstsq",
}
# Tagged pointwise, but their kernels do not lay the result out like the first operand.
_IRREGULAR = {"masked_fill", "where", "ldexp", "rsub", "float_power", "mvlgamma"}
# Pointwise, but not tagged so.
_ELEMENTWISE = {
    *("abs", "absolute", "divide", "multiply", "subtract", "true_divide", "negative", "fix", "floor_divide"),
    *("arccos", "arccosh", "arcsin", "arcsinh", "arctan", "arctan2", "arctanh", "copysign", "heaviside"),
    *("eq", "ne", "lt", "le", "gt", "ge", "less", "less_equal", "greater", "greater_equal", "not_equal"),
    *("gcd", "lcm", "gelu", "hardswish", "mish", "relu6", "threshold", "xlogy", "_add_relu"),
    *("__and__", "__or__", "__xor__", "__lshift__", "__rshift__"),
}
_READS_STRIDES = {
    *("as_strided", "as_strided_", "as_strided_copy", "as_strided_scatter", "resize_", "resize_as_"),
    *("view_as_complex", "view_as_complex_copy", "sym_stride", "stride", "sym_storage_offset"),
    *("storage_offset", "is_contiguous", "sym_is_contiguous"),
}


def is_elementwise(name: str, tags: frozenset[str]) -> bool:
    return name != "masked_fill" and ("pointwise" in tags or name in _ELEMENTWISE)


def follows_first_operand(name: str, tags: frozenset[str]) -> bool:
    """Whether the result's dimensions lie in memory in the order of the first operand's, if that is as large."""
    return name in _LIKE_FIRST or (is_elementwise(name, tags) and name not in _IRREGULAR)


def sees_strides(op: Operation) -> bool:
    """The op sees its operand's exact strides and offset, or may keep the operand itself."""
    if not isinstance(op, AtenOp) or op.is_declared:
        return meets_object(op)
    if op.name in ("aten.view.dtype", "aten.view_copy.dtype"):
        return DTYPES[info_of(op.operands[0]).dtype].bytes != DTYPES[info_of(op.results[0]).dtype].bytes
    return op.schema.name in _READS_STRIDES


def depends_on_layout(op: Operation, effects: Effects) -> bool:
    """Random numbers are dealt in memory order, and a custom kernel may assume any layout."""
    if isinstance(op, AtenOp) and (effects.is_random or op.is_declared or op.stem == "native_group_norm"):
        return any(tensor_info(value.type) for value in op.operands)
    return sees_strides(op)


def static_shape(value: SSAValue) -> Any:
    info = tensor_info(value.type)
    return None if info is None or None in info.shape else info.shape


class Layouts:
    """Keyed by the values of the program as it was before the pass."""

    def __init__(self) -> None:
        self.geometry: dict[SSAValue, Geometry] = {}
        self.contiguous: set[SSAValue] = set()
        """Known for dynamic sizes too."""

    def set(self, value: SSAValue, geometry: Geometry | None, is_contiguous: bool = False) -> None:
        if geometry is not None:
            self.geometry[value] = geometry
        else:
            self.geometry.pop(value, None)
        if is_contiguous or (geometry is not None and geometry.is_contiguous):
            self.contiguous.add(value)
        else:
            self.contiguous.discard(value)

    def set_contiguous(self, value: SSAValue) -> None:
        self.contiguous.add(value)
        if (shape := static_shape(value)) is not None:
            self.geometry[value] = Geometry(shape, dense_strides(shape))

    def copy(self, value: SSAValue, source: SSAValue) -> None:
        self.set(value, self.geometry.get(source), source in self.contiguous)

    def declare(self, value: SSAValue, placement: Placement) -> None:
        shape = static_shape(value)
        geometry = None if shape is None else Geometry(shape, placement.strides_for(shape), placement.offset)
        self.set(value, geometry, placement.is_contiguous)

    def take_view(self, value: SSAValue, source: SSAValue, path: Sequence[Step] | None) -> None:
        geometry = self.geometry.get(source) if path and static_shape(value) is not None else None
        for step in path or ():
            geometry = None if geometry is None else step.geometry(geometry)
        keeps_order = path is not None and all(isinstance(step, steps.Same | steps.Reshape) for step in path)
        self.set(value, geometry, keeps_order and source in self.contiguous)

    def compute(self, op: AtenOp, operands: Sequence[SSAValue]) -> None:
        """The op's result has memory of its own."""
        if len(op.results) != 1 or op.is_declared or tensor_info(op.results[0].type) is None:
            return
        name, result = op.schema.name, op.results[0]
        memory_format = op.binding.given.get("memory_format")
        if name in STORAGE_COPIES:
            first = self.geometry.get(operands[0])
            if first is None or not first.overlaps_itself:
                self.copy(result, operands[0])
        elif memory_format in ("channels_last", "channels_last_3d"):
            if (shape := static_shape(result)) is not None:
                self.set(
                    result, Geometry(shape, dense_strides(shape, format_order(memory_format, len(shape))))
                )
        elif name in _ALWAYS_CONTIGUOUS or (memory_format == "contiguous_format" and name in _LIKE_FIRST):
            self.set_contiguous(result)
        elif follows_first_operand(name, op.schema.tags) or name in _CONTIGUOUS_IF_OPERANDS_ARE:
            tensors = [value for value in operands if tensor_info(value.type)]
            if self.contiguous.issuperset(tensors) or len(info_of(result).shape) < 2:
                self.set_contiguous(result)
            elif name not in _CONTIGUOUS_IF_OPERANDS_ARE:
                first = self.geometry.get(tensors[0])
                if first and first.shape == info_of(result).shape and not first.overlaps_itself:
                    order = sorted(range(len(first.shape)), key=lambda dim: -first.strides[dim])
                    self.set(result, Geometry(first.shape, dense_strides(first.shape, order)))

    def is_dense(self, value: SSAValue) -> bool:
        """For a value that is no view: whether it has no gaps."""
        if value in self.contiguous:
            return True
        if (geometry := self.geometry.get(value)) is not None:
            return geometry.is_dense
        op = value.owner
        if not isinstance(op, AtenOp) or op.is_declared:
            return False
        return op.schema.name not in _MAY_HAVE_GAPS and op.name != "aten.where"

    def aliases(self, op: AtenOp, source: SSAValue) -> bool | None:
        """Whether an op that may copy returns a view here, where no frontend observed it; None if unknown."""
        name, given = op.schema.name, op.binding.given
        geometry, shape = self.geometry.get(source), static_shape(op.results[0])
        is_contiguous = True if source in self.contiguous else None if geometry is None else False
        if name in ("reshape", "reshape_as", "flatten"):
            if geometry is not None and shape is not None:
                return geometry.viewed(shape) is not None
            return is_contiguous
        if name in ("contiguous", "ravel"):
            if given.get("memory_format") is None:
                return is_contiguous
            channels_last = format_order("channels_last", len(info_of(source).shape))
            return None if geometry is None else geometry.permuted(channels_last).is_contiguous
        if name in ("to", "type_as"):
            is_plain = given.get("memory_format") in (None, "preserve_format") and "layout" not in given
            return True if is_plain else None
        if name in ("resolve_conj", "conj_physical") and "complex" not in info_of(source).dtype:
            return True
        if name == "sum_to_size" and shape is not None and static_shape(source) is not None:
            return shape == static_shape(source)
        return True if name == "cartesian_prod" else None
