"""The types of values: builtin tensors without strides, and Python scalars."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

from xdsl.dialects import builtin
from xdsl.dialects.builtin import DYNAMIC_INDEX, ArrayAttr, IntAttr, NoneAttr, TensorType
from xdsl.ir import Attribute, ParametrizedAttribute, SSAValue, TypeAttribute
from xdsl.irdl import ParamAttrDef

from ..core.dtypes import DTYPES
from ..core.errors import ScopeIRError, did_you_mean
from ..core.limits import MAX_RANK, MAX_SIZE
from ..core.performance import Memo
from ..core.xdsl_private import unchecked_attribute

INT = builtin.i64
FLOAT = builtin.f64
BOOL = builtin.i1
COMPLEX = builtin.ComplexType(builtin.f64)
NONE = builtin.NoneType()
"""The type of a tensor result that the op leaves undefined."""

_SCALAR_KINDS: dict[Attribute, str] = {INT: "int", FLOAT: "float", BOOL: "bool", COMPLEX: "complex"}
_NO_ENCODING = NoneAttr()


class _PlainAtenType(ParametrizedAttribute, TypeAttribute):
    """Has no parameters. Defining all of these through IRDL would add a twentieth to the start-up time."""

    @classmethod
    def get_irdl_definition(cls) -> ParamAttrDef:
        return ParamAttrDef(cls.name, [])


class _PackedType(_PlainAtenType):
    name = "aten.packed"


PACKED = _PackedType()
"""Quantized weights in the layout of a kernel. Unlike an object, such a value never changes."""


def _element_type(spelling: str) -> Attribute:
    if spelling.startswith("!"):
        return type(spelling[6:], (_PlainAtenType,), {"name": spelling[1:]})()
    if spelling.startswith("complex"):
        return builtin.ComplexType(getattr(builtin, spelling[8:-1]))
    if spelling.startswith("ui"):
        return builtin.IntegerType(int(spelling[2:]), builtin.Signedness.UNSIGNED)
    return getattr(builtin, spelling)


ELEMENT_TYPES: dict[str, Attribute] = {name: _element_type(dtype.mlir) for name, dtype in DTYPES.items()}
_DTYPE_NAMES = {element: name for name, element in ELEMENT_TYPES.items()}


def dtype_name(element: Attribute) -> str | None:
    """torch's name for an element type. A type with parameters may supply its own `dtype_name`."""
    return _DTYPE_NAMES.get(element) or getattr(element, "dtype_name", None)


class TensorInfo(NamedTuple):
    shape: tuple[int | None, ...]
    """None stands for a dynamic size."""
    dtype: str


def tensor_type(shape: Iterable[int | None], dtype: str | Attribute) -> TensorType:
    """Such as `tensor_type([None, 8], "float32")` for `tensor<?x8xf32>`. The dtype may be an element type."""
    if not isinstance(dtype, str):
        dtype = dtype_name(dtype) or str(dtype)
    return _TENSOR_TYPES[tuple(shape), dtype]


def _make_tensor_type(key: tuple[tuple[int | None, ...], str]) -> TensorType:
    shape, dtype = tuple(None if size == DYNAMIC_INDEX else size for size in key[0]), key[1]
    if dtype not in ELEMENT_TYPES:
        raise ScopeIRError(f"unknown dtype {dtype!r}{did_you_mean(str(dtype), ELEMENT_TYPES)}")
    if len(shape) > MAX_RANK:
        raise ScopeIRError(f"a tensor may have at most {MAX_RANK} dimensions, and this one has {len(shape)}")
    for size in shape:
        if size is not None and not 0 <= size <= MAX_SIZE:
            raise ScopeIRError(f"a tensor cannot have the size {size}; sizes are from 0 to 2**63 - 1")
    sizes = ArrayAttr([IntAttr(DYNAMIC_INDEX if size is None else size) for size in shape])
    fields = {"shape": sizes, "element_type": ELEMENT_TYPES[dtype], "encoding": _NO_ENCODING}
    return unchecked_attribute(TensorType, **fields, _info=TensorInfo(shape, dtype))


_TENSOR_TYPES = Memo(_make_tensor_type)


def tensor_info(value_type: Attribute) -> TensorInfo | None:
    """The shape and dtype of a tensor type that torch can hold; None for any other type."""
    cache: Any = value_type.__dict__
    info = cache.get("_info")
    if info is None and isinstance(value_type, TensorType) and (dtype := dtype_name(value_type.element_type)):
        shape = tuple(None if size == DYNAMIC_INDEX else size for size in value_type.get_shape())
        info = cache["_info"] = TensorInfo(shape, dtype)
    return info


def is_tensor(value: SSAValue) -> bool:
    return tensor_info(value.type) is not None


def info_of(value: SSAValue) -> TensorInfo:
    """The shape and dtype of a value that is known to be a tensor."""
    info = tensor_info(value.type)
    if info is None:
        raise ScopeIRError(f"expected a tensor, found a value of type {value.type}")
    return info


def scalar_kind(value_type: Attribute) -> str | None:
    """`int`, `float`, `bool` or `complex`; None for any other type."""
    return None if isinstance(value_type, TensorType) else _SCALAR_KINDS.get(value_type)
