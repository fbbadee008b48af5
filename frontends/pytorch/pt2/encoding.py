"""The plain values of a .pt2 file's JSON: enumerations, devices and tensor descriptions."""

from __future__ import annotations

import re
from collections.abc import Hashable
from typing import Any, TypeVar

from xdsl.ir import Attribute

from ....core.errors import ScopeIRError
from ....core.limits import MAX_RANK, is_size
from ....core.sizes import Size, kind_of_number
from ....dialects.model.placement import ObservedTensor
from ....dialects.types import tensor_type
from ..records.symbolic_sizes import parse_sympy_size

Kind = TypeVar("Kind")


class Malformed(ValueError):
    """The JSON is not what torch writes."""


class Named(str):
    """A constant that the IR holds as a string, with its type in schemas."""

    schema_type: str

    def __new__(cls, name: str, schema_type: str) -> Named:
        named = super().__new__(cls, name)
        named.schema_type = schema_type
        return named


def _enumeration(schema_type: str, names: str, first: int = 1) -> dict[int, Named]:
    return {code: Named(name, schema_type) for code, name in enumerate(names.split(), first)}


DTYPE_CODES = _enumeration(
    "ScalarType",
    "uint8 int8 int16 int32 int64 float16 float32 float64 complex32 complex64 complex128 bool bfloat16",
) | _enumeration(
    "ScalarType",
    "uint16 float8_e4m3fn float8_e5m2 float8_e4m3fnuz float8_e5m2fnuz float8_e8m0fnu uint32 uint64",
    first=28,
)
LAYOUT_CODES = _enumeration(
    "Layout", "sparse_coo sparse_csr sparse_csc sparse_bsr sparse_bsc _mkldnn strided"
)
MEMORY_FORMAT_CODES = _enumeration(
    "MemoryFormat", "contiguous_format channels_last channels_last_3d preserve_format"
)
_DEVICE_TYPE = re.compile(r"\w{1,64}", re.ASCII)
_CONSTANT_SIZE = re.compile(r"Integer\((\d{1,18})\)")


def checked(value: Any, kind: type[Kind]) -> Kind:
    if type(value) is not kind:
        raise Malformed(f"expected {kind.__name__}, found {type(value).__name__}")
    return value


def integer(value: Any) -> int:
    if not -(2**63) <= checked(value, int) < 2**64:
        raise Malformed("an integer does not fit in 64 bits")
    return value


def real(value: Any) -> float:
    """Infinities and NaN are stored as strings."""
    return float(
        value if value in ("Infinity", "-Infinity", "NaN") or type(value) is float else integer(value)
    )


def text(value: Any) -> str:
    """JSON can spell half of a surrogate pair, which no file can hold."""
    if not checked(value, str).isascii():
        value.encode()
    return value


def variant(union: Any) -> tuple[str, Any]:
    """The one key of a union, and its value."""
    ((key, value),) = union.items()
    return key, value


def decoded(codes: dict[int, Named], code: Any) -> Named:
    if checked(code, int) not in codes:
        raise Malformed(f"unknown {next(iter(codes.values())).schema_type} {code}")
    return codes[code]


def device(entry: Any) -> Named:
    if not _DEVICE_TYPE.fullmatch(entry["type"]):
        raise Malformed("a device has no proper name")
    index = entry.get("index")
    return Named(entry["type"] if index is None else f"{entry['type']}:{integer(index)}", "Device")


def _count(value: Any) -> int:
    if not is_size(value):
        raise Malformed("a size or stride is negative, too large or no integer")
    return value


def static_size(size: Any) -> int | None:
    if "as_int" in size:
        return _count(size["as_int"])
    constant = _CONSTANT_SIZE.fullmatch(size["as_expr"]["expr_str"])
    return None if constant is None else int(constant[1])


def dynamic_sizes(sizes: list[Any]) -> dict[int, Size]:
    dynamic = [dim for dim, size in enumerate(sizes) if static_size(size) is None]
    found = {dim: parse_sympy_size(sizes[dim]["as_expr"]["expr_str"]) for dim in dynamic}
    if any(kind_of_number(size) != "int" for size in found.values()):
        raise Malformed("a size is no integer")
    return found


def _example_size(size: Any) -> int | None:
    if (static := static_size(size)) is not None:
        return static
    hint = size["as_expr"].get("hint")
    return None if hint is None else _count(hint["as_int"])


def type_of_tensor(meta: Any, known: dict[Any, Attribute]) -> Attribute:
    """`known` remembers the types without dynamic sizes; a model has few."""
    key = (meta["dtype"], meta["layout"], *[size.get("as_int") for size in meta["sizes"]])
    if key not in known or None in key:
        known[key] = _type_of_tensor(meta)
    return known[key]


def _type_of_tensor(meta: Any) -> Attribute:
    if (layout := decoded(LAYOUT_CODES, meta["layout"])) != "strided":
        raise ScopeIRError(f"{layout} tensors are not supported; convert with to_dense() before exporting")
    if len(checked(meta["sizes"], list)) > MAX_RANK:
        raise ScopeIRError(f"a tensor has more than {MAX_RANK} dimensions")
    return tensor_type(
        [static_size(size) for size in meta["sizes"]], str(decoded(DTYPE_CODES, meta["dtype"]))
    )


def observed(meta: Any, name: str = "", storage: Hashable = None) -> ObservedTensor | None:
    """The tensor that export saw. None if its sizes depended on data."""
    shape, strides = ([_example_size(size) for size in meta[field]] for field in ("sizes", "strides"))
    if len(shape) != len(strides):
        raise Malformed("a tensor's sizes and strides differ in number")
    offset = _example_size(meta["storage_offset"])
    if None in shape or None in strides or offset is None:
        return None
    geometry: Any = tuple(shape), tuple(strides), offset
    return ObservedTensor(name, storage, *geometry, device=str(device(meta["device"])))
