"""The builder that applies the rules of `rewrites`, and turns Python numbers into tensors where it must."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from xdsl.ir import Operation, SSAValue

from ...analysis.dtypes import category
from ...core.sizes import compute
from ...core.xdsl_private import erase_op
from ...dialects.aten.ops import AtenOp
from ...dialects.types import INT, info_of, scalar_kind, tensor_info, tensor_type
from ...rewriting.builder import Builder
from ..values import SCALAR_DTYPES
from .scalars import argument_kinds, scalar_op
from .support import registered_kinds
from .terms import Term

Replacement: TypeAlias = "Sequence[SSAValue] | Term | None"
"""The values that take over an op's results. A term is cast to the result's dtype; None leaves the op as it is."""

Rule: TypeAlias = "Callable[[Legalizer, AtenOp], Replacement]"

RULES: dict[str, Rule] = {}
BYTE_DTYPES = ("int8", "uint8")
_UNTAGGED_ARITHMETIC = {
    *("floor_divide", "rsub", "max", "min", "cumsum", "cumprod", "sort", "topk", "copy"),
    *("mm", "bmm", "matmul", "max_pool2d", "max_pool2d_with_indices"),
}
_WRAP_NUMBERS = {
    *("eq", "ne", "lt", "le", "gt", "ge", "clamp", "clamp_min", "clamp_max"),
    *("div", "floor_divide", "remainder", "fmod"),
}
"""Beside bytes, eager makes a byte of an integer first, and for these that shows in the result."""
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
    **{"not": "aten.logical_not", "truediv": "aten.div.Tensor"},
}


class Legalizer(Builder):
    """The rules apply to new ops too, though none to the ops that it makes itself."""

    def __init__(self) -> None:
        super().__init__()
        self._active: list[Rule] = []

    def add(self, op: Operation) -> Sequence[SSAValue]:
        if not isinstance(op, AtenOp) or (values := self.legalized(op)) is None:
            return super().add(op)
        erase_op(op)
        return values

    def legalized(self, op: AtenOp) -> Sequence[SSAValue] | None:
        if op.schema.namespace == "sym":
            return _arithmetic(self, op)
        if op.results and all(map(_is_empty, op.results)) and op.name != "aten.full":
            return [self.zeros_for(result) for result in op.results]  # Many lowerings crash on these.
        if _computes_on_bytes(op):
            return _widened(self, op)
        if (apply := RULES.get(op.name)) is not None and apply not in self._active:
            self._active.append(apply)
            values = apply(self, op)
            self._active.pop()
            if values is not None:
                return [values.to(info_of(op.results[0]).dtype).value] if isinstance(values, Term) else values
        return _without_numbers(self, op) if _takes_number_for_tensor(op) else None

    def sym(self, name: str, left: Any, right: Any) -> Any:
        if type(left) is int and type(right) is int:
            return compute(name, left, right)
        return self.call(f"sym.{name}", left, right, result=INT)

    def zeros_for(self, tensor: SSAValue) -> SSAValue:
        """Of its type, which has static sizes."""
        shape, dtype = info_of(tensor)
        return self.full([size or 0 for size in shape], 0, dtype)


def legalizes(names: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update({f"aten.{name}": function for name in names.split()})
        return function

    return register


def _is_empty(value: SSAValue) -> bool:
    info = tensor_info(value.type)
    return info is not None and 0 in info.shape and None not in info.shape


def _is_bytes(value: Any) -> bool:
    info = tensor_info(value.type) if isinstance(value, SSAValue) else None
    return info is not None and info.dtype in BYTE_DTYPES


def _computes_on_bytes(op: AtenOp) -> bool:
    if not any(map(_is_bytes, op.operands)) or op.stem in ("clone", "to", "_to_copy"):
        return False
    is_arithmetic = op.stem in _UNTAGGED_ARITHMETIC or not {"pointwise", "reduction"}.isdisjoint(
        op.schema.tags
    )
    return is_arithmetic and op.args.get("dtype") not in BYTE_DTYPES


def _is_int(value: Any) -> bool:
    return type(value) is int or (isinstance(value, SSAValue) and scalar_kind(value.type) == "int")


def _wrapped(builder: Legalizer, number: Any, low: int) -> Any:
    return builder.sym("add", builder.sym("mod", builder.sym("sub", number, low), 256), low)


def _widened(builder: Legalizer, op: AtenOp) -> Sequence[SSAValue]:
    """Many lowerings take unsigned bytes for signed ones, or fail on both. int16 promotes as they do."""
    args = {
        name: builder.cast(value, "int16") if _is_bytes(value) else value for name, value in op.args.items()
    }
    if op.stem in _WRAP_NUMBERS and _is_bytes(op.operands[0]):
        low = -128 if info_of(op.operands[0]).dtype == "int8" else 0
        if info_of(op.results[0]).dtype in ("bool", *BYTE_DTYPES):
            args |= {name: _wrapped(builder, value, low) for name, value in args.items() if _is_int(value)}
    types = [
        tensor_type(info_of(value).shape, "int16") if _is_bytes(value) else value.type for value in op.results
    ]
    wide = builder.build(op.name, results=types, **args)
    return [builder.cast(new, info_of(old).dtype) for old, new in zip(op.results, wide)]


def _is_number(value: Any) -> bool:
    if isinstance(value, SSAValue):
        return scalar_kind(value.type) is not None
    return isinstance(value, bool | int | float | complex)


def _takes_number_for_tensor(op: AtenOp) -> bool:
    if "numbers" not in op.schema.tags or op.name not in registered_kinds():
        return False
    by_name = op.schema.by_name
    return any(by_name[name].base == "Tensor" and _is_number(value) for name, value in op.args.items())


def number_as_tensor(builder: Legalizer, number: Any, beside: Sequence[Any]) -> SSAValue:
    """A tensor that promotes as the number does: only if it is of a higher category."""
    kind = scalar_kind(number.type) if isinstance(number, SSAValue) else type(number).__name__
    assert kind is not None
    dtypes = [
        info_of(value).dtype for value in beside if isinstance(value, SSAValue) and tensor_info(value.type)
    ]
    fitting = [dtype for dtype in dtypes if category(dtype) >= category(kind)]
    return builder.full([], number, fitting[0] if fitting else _DEFAULT_DTYPES[kind])


def _without_numbers(builder: Legalizer, op: AtenOp) -> Sequence[SSAValue]:
    args = op.args
    if op.name in _SCALAR_OVERLOADS and not _is_number(args["self"]):
        return [builder.call(_SCALAR_OVERLOADS[op.name], **args, result=op.results[0].type)]
    for name, value in args.items():
        if op.schema.by_name[name].base == "Tensor" and _is_number(value):
            args[name] = number_as_tensor(builder, value, op.operands)
    return builder.again(op, **args)


def _arithmetic(builder: Legalizer, op: AtenOp) -> Sequence[SSAValue] | None:
    """What the dialect cannot compute on numbers is computed on tensors without dimensions."""
    args, kinds, result = list(op.args.values()), argument_kinds(op), scalar_kind(op.results[0].type)
    if op.stem in ("int", "float", "floor", "ceil", "trunc", "round", "constant"):
        if kinds == [result] and isinstance(args[0], SSAValue):
            return args
        if op.stem == "constant":
            return None
    if op.stem == "mod" and kinds == ["int", "int"]:  # The dialect's remainder has the sign of the dividend.
        multiple = builder.sym("mul", builder.call("sym.floordiv", *args, result=INT), args[1])
        return [builder.call("sym.sub", args[0], multiple, result=INT)]
    if scalar_op(op) is not None or result not in SCALAR_DTYPES or "complex" in kinds:
        return None
    is_real = "float" in kinds or result == "float"
    dtype = "float64" if is_real else "int64" if "int" in kinds or result == "int" else "bool"
    dtypes = ["bool", dtype, dtype] if op.stem == "select" else [dtype] * len(args)
    tensors = [builder.full([], *pair) for pair in zip(args, dtypes)]
    value = tensors[0]
    if op.stem in _TENSOR_OPS_FOR_SYM:
        value_type = tensor_type((), "bool" if result == "bool" else dtype)
        value = builder.call(_TENSOR_OPS_FOR_SYM[op.stem], *tensors, result=value_type)
    return [builder.call("aten.item", builder.cast(value, SCALAR_DTYPES[result]), result=op.results[0].type)]
