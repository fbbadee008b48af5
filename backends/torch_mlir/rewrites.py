"""Replaces the ops that torch-mlir lacks, or lowers badly, by ones that it has. Needs no torch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import accumulate
from math import isfinite
from typing import Any, TypeAlias

from xdsl.ir import Attribute, Operation, SSAValue

from ...core.rewriter import Sweep
from ...core.xdsl_private import erase_op
from ...dialects.aten.ops import AtenOp, create_op
from ...dialects.aten.schema import Schema
from ...dialects.types import BOOL, INT, info_of, scalar_kind, tensor_info, tensor_type
from .scalars import argument_kinds, scalar_op
from .spelling import SCALAR_DTYPES
from .support import registered_kinds

Replacement: TypeAlias = "Sequence[SSAValue] | None"
"""The values that take over an op's results; None leaves the op as it is."""

_RULES: dict[str, Callable[[Rewriter, AtenOp], Replacement]] = {}
_CATEGORIES = ("bool", "int", "float", "complex")
_DEFAULT_DTYPES = {"bool": "bool", "int": "int64", "float": "float32", "complex": "complex64"}
_SCALAR_OVERLOADS = {
    **{f"aten.{name}.Tensor": f"aten.{name}.Scalar" for name in ("add", "sub", "mul", "div")},
    "aten.div.Tensor_mode": "aten.div.Scalar_mode",
}
_TENSOR_OPS_FOR_SYM = {
    **{name: f"aten.{name}.Tensor" for name in ("eq", "ne", "lt", "le", "gt", "ge", "add", "sub", "mul")},
    **{name: f"aten.{name}" for name in ("abs", "neg", "floor", "ceil", "round", "sqrt", "log2")},
    **{name: f"aten.bitwise_{name}.Tensor" for name in ("and", "or", "xor")},
    **{"lshift": "aten.bitwise_left_shift.Tensor", "rshift": "aten.bitwise_right_shift.Tensor"},
    **{"max": "aten.maximum", "min": "aten.minimum", "pow": "aten.pow.Tensor_Tensor"},
    **{"mod": "aten.remainder.Tensor", "floordiv": "aten.floor_divide", "select": "aten.where.self"},
    "not": "aten.logical_not",
}


def has_rule(schema: Schema) -> bool:
    return schema.kind in _RULES or schema.namespace == "sym"


def rewrite_for_torch_mlir(root: Operation) -> None:
    rewriter = Rewriter()
    for op in rewriter.walk(root):
        if isinstance(op, AtenOp) and (values := rewriter.rewritten(op)) is not None:
            rewriter.replace(op, values)


class Rewriter(Sweep):
    def rewritten(self, op: AtenOp) -> Replacement:
        if op.schema.namespace == "sym":
            return _arithmetic(self, op)
        if (rule := _RULES.get(op.name)) is not None and (values := rule(self, op)) is not None:
            return values
        return _without_numbers(self, op) if _takes_number_for_tensor(op) else None

    def call(self, kind: str, result: Attribute, /, *args: Any, **kwargs: Any) -> SSAValue:
        """Insert an op with one result. Its own rule applies."""
        op = create_op(kind, *args, results=[result], **kwargs)
        values = self.rewritten(op)
        if values is None:
            return self.insert(op).results[0]
        erase_op(op)
        return values[0]

    def size(self, tensor: SSAValue, dim: int) -> int | SSAValue:
        size = info_of(tensor).shape[dim]
        return self.call("aten.size.int", INT, tensor, dim) if size is None else size

    def sym(self, name: str, left: Any, right: Any) -> Any:
        if type(left) is int and type(right) is int:
            return {"add": left + right, "mul": left * right}[name]
        return self.call(f"sym.{name}", INT, left, right)

    def as_tensor(self, number: Any, dtype: str) -> SSAValue:
        return self.call("aten.full", tensor_type((), dtype), [], number, dtype=dtype)

    def cast(self, tensor: SSAValue, dtype: str) -> SSAValue:
        info = info_of(tensor)
        if info.dtype == dtype:
            return tensor
        return self.call("aten.to.dtype", tensor_type(info.shape, dtype), tensor, dtype)


def _rule(names: str) -> Callable[[Callable[[Rewriter, AtenOp], Replacement]], None]:
    return lambda function: _RULES.update({f"aten.{name}": function for name in names.split()})


def _is_number(value: Any) -> bool:
    if isinstance(value, SSAValue):
        return scalar_kind(value.type) is not None
    return isinstance(value, bool | int | float | complex)


def _takes_number_for_tensor(op: AtenOp) -> bool:
    if "numbers" not in op.schema.tags or op.name not in registered_kinds():
        return False
    by_name = op.schema.by_name
    return any(by_name[name].base == "Tensor" and _is_number(value) for name, value in op.args.items())


def _category(dtype: str) -> str:
    return next((name for name in _CATEGORIES if name in dtype), "int")


def _number_as_tensor(rewriter: Rewriter, number: Any, beside: Sequence[Any]) -> SSAValue:
    """A tensor that promotes as the number does: only if it is of a higher category."""
    kind = scalar_kind(number.type) if isinstance(number, SSAValue) else type(number).__name__
    assert kind is not None
    dtypes = [info_of(each).dtype for each in beside if isinstance(each, SSAValue) and tensor_info(each.type)]
    fitting = [dtype for dtype in dtypes if _CATEGORIES.index(_category(dtype)) >= _CATEGORIES.index(kind)]
    return rewriter.as_tensor(number, fitting[0] if fitting else _DEFAULT_DTYPES[kind])


def _without_numbers(rewriter: Rewriter, op: AtenOp) -> Replacement:
    args = op.args
    if op.name in _SCALAR_OVERLOADS and not _is_number(args["self"]):
        return [rewriter.call(_SCALAR_OVERLOADS[op.name], op.results[0].type, **args)]
    for name, value in args.items():
        if op.schema.by_name[name].base == "Tensor" and _is_number(value):
            args[name] = _number_as_tensor(rewriter, value, op.operands)
    return rewriter.insert(create_op(op.name, results=op.result_types, **args)).results


def _arithmetic(rewriter: Rewriter, op: AtenOp) -> Replacement:
    """What the dialect cannot compute on numbers is computed on tensors without dimensions."""
    args, kinds, result = list(op.args.values()), argument_kinds(op), scalar_kind(op.results[0].type)
    if op.stem in ("int", "float", "floor", "ceil", "trunc", "round", "constant"):
        if kinds == [result] and isinstance(args[0], SSAValue):
            return args
        if op.stem == "constant":
            return None
    if scalar_op(op) is not None or result not in SCALAR_DTYPES or "complex" in kinds:
        return None
    is_real = "float" in kinds or result == "float"
    dtype = "float64" if is_real else "int64" if "int" in kinds or result == "int" else "bool"
    dtypes = ["bool", dtype, dtype] if op.stem == "select" else [dtype] * len(args)
    tensors = [rewriter.as_tensor(*pair) for pair in zip(args, dtypes)]
    value = tensors[0]
    if op.stem == "truediv" or op.stem in _TENSOR_OPS_FOR_SYM:
        value_type = tensor_type((), "bool" if result == "bool" else dtype)
        value = rewriter.call(_TENSOR_OPS_FOR_SYM.get(op.stem, "aten.div.Tensor"), value_type, *tensors)
    return [rewriter.call("aten.item", op.results[0].type, rewriter.cast(value, SCALAR_DTYPES[result]))]


@_rule("_assert_tensor_metadata sym_constrain_range sym_constrain_range_for_size")
def _hint(rewriter: Rewriter, op: AtenOp) -> Replacement:
    return []


@_rule("_assert_async.msg _assert_async")
def _assert_async(rewriter: Rewriter, op: AtenOp) -> Replacement:
    holds = rewriter.call("aten.item", BOOL, rewriter.cast(op.operands[0], "bool"))
    rewriter.insert(create_op("aten._assert_scalar", holds, op.args.get("assert_msg", ""), results=[]))
    return []


@_rule("_assert_scalar")
def _assert_scalar(rewriter: Rewriter, op: AtenOp) -> Replacement:
    return [] if op.args["self"] is True else None


@_rule("sym_size.int")
def _size(rewriter: Rewriter, op: AtenOp) -> Replacement:
    return [rewriter.call("aten.size.int", INT, **op.args)]


@_rule("sym_numel numel")
def _numel(rewriter: Rewriter, op: AtenOp) -> Replacement:
    count: Any = 1
    for dim in range(len(info_of(op.operands[0]).shape)):
        count = rewriter.sym("mul", count, rewriter.size(op.operands[0], dim))
    return [count if isinstance(count, SSAValue) else rewriter.call("sym.constant", INT, count)]


@_rule("_local_scalar_dense item")
def _item(rewriter: Rewriter, op: AtenOp) -> Replacement:
    (tensor,), result = op.operands, op.results[0].type
    dtype = SCALAR_DTYPES.get(scalar_kind(result) or "")
    if dtype is None or (op.name == "aten.item" and info_of(tensor).dtype == dtype):
        return None
    return [rewriter.call("aten.item", result, rewriter.cast(tensor, dtype))]


@_rule("_to_copy to.device to.other to.dtype_layout type_as")
def _conversion(rewriter: Rewriter, op: AtenOp) -> Replacement:
    """Values have no device and no layout there, so only the dtype is left to convert."""
    return [rewriter.cast(op.operands[0], info_of(op.results[0]).dtype)]


@_rule("alias clone lift_fresh_copy lift_fresh detach contiguous")
def _identity(rewriter: Rewriter, op: AtenOp) -> Replacement:
    return op.operands if op.operands[0].type == op.results[0].type else None


@_rule("full full_like scalar_tensor zeros ones")
def _filled(rewriter: Rewriter, op: AtenOp) -> Replacement:
    """All become `full`, with its dtype stated and a value of that dtype."""
    args, (shape, dtype) = op.args, info_of(op.results[0])
    value = args.get("fill_value", args.get("s", int(op.stem == "ones")))
    if type(value) in (bool, int, float) and (
        dtype == "bool" or _category(dtype) == "float" or isfinite(value)
    ):
        value = {"bool": bool, "int": int}.get(_category(dtype), float)(value)
    if op.stem == "full_like":
        args["size"] = [rewriter.size(args["self"], dim) for dim in range(len(shape))]
    full = create_op("aten.full", args.get("size", []), value, dtype=dtype, results=op.result_types)
    return rewriter.insert(full).results


@_rule("squeeze.dims")
def _squeeze(rewriter: Rewriter, op: AtenOp) -> Replacement:
    value = op.operands[0]
    shape, dtype = info_of(value)
    sizes = list(shape)
    for dim in sorted({dim % len(shape) for dim in op.args["dim"]} if shape else (), reverse=True):
        if sizes[dim] == 1:
            del sizes[dim]
            value = rewriter.call("aten.squeeze.dim", tensor_type(sizes, dtype), value, dim)
    return [value] if value.type == op.results[0].type else None


@_rule("bitwise_or.Scalar bitwise_xor.Scalar")
def _bitwise(rewriter: Rewriter, op: AtenOp) -> Replacement:
    other = _number_as_tensor(rewriter, op.args["other"], op.operands)
    return [rewriter.call(f"aten.{op.stem}.Tensor", op.results[0].type, op.operands[0], other)]


@_rule("split_with_sizes split.sizes split.Tensor chunk")
def _split(rewriter: Rewriter, op: AtenOp) -> Replacement:
    tensor, dim = op.operands[0], op.args["dim"]
    if op.name in ("aten.split_with_sizes", "aten.split.sizes"):
        sizes = list(op.args.values())[1]
    else:
        sizes = [info_of(result).shape[dim] for result in op.results]
    if None in sizes:
        step = op.args.get("split_size")
        if step is None:
            padded = rewriter.sym("add", rewriter.size(tensor, dim), op.args["chunks"] - 1)
            step = rewriter.call("sym.floordiv", INT, padded, op.args["chunks"])
        sizes = [step] * len(sizes)
    bounds = list(accumulate(sizes, lambda start, size: rewriter.sym("add", start, size), initial=0))
    return [
        rewriter.call("aten.slice.Tensor", result.type, tensor, dim, start, end)
        for result, start, end in zip(op.results, bounds, bounds[1:])
    ]


@_rule("unbind.int")
def _unbind(rewriter: Rewriter, op: AtenOp) -> Replacement:
    tensor, dim = op.args.values()
    return [rewriter.call("aten.select.int", each.type, tensor, dim, i) for i, each in enumerate(op.results)]


@_rule("_native_batch_norm_legit_no_training")
def _batch_norm(rewriter: Rewriter, op: AtenOp) -> Replacement:
    normalized = rewriter.call(
        "aten.batch_norm", op.results[0].type, **op.args, training=False, cudnn_enabled=False
    )
    unused = [(result.type, info_of(result)) for result in op.results[1:]]
    return [normalized, *(rewriter.call("aten.zeros", t, info.shape, dtype=info.dtype) for t, info in unused)]
