"""How the `torch` dialect spells types, enumerations and locations."""

from __future__ import annotations

import re
import struct
from math import isfinite

from xdsl.ir import Attribute, Operation

from ...core.dtypes import DTYPES
from ...core.names import name_of
from ...core.provenance import origin_of
from ...dialects.aten.constants import constant_text, quoted
from ...dialects.types import TensorInfo, scalar_kind, tensor_info
from ..values import SCALAR_DTYPES

INT, FLOAT, BOOL = "!torch.int", "!torch.float", "!torch.bool"

# The numbers of torch's enumeration ScalarType. A dtype that is not here cannot be exported.
SCALAR_TYPE_CODES = {
    **{"uint8": 0, "int8": 1, "int16": 2, "int32": 3, "int64": 4, "float16": 5, "float32": 6, "float64": 7},
    **{"complex32": 8, "complex64": 9, "complex128": 10, "bool": 11, "bfloat16": 15},
    **{"float8_e5m2": 23, "float8_e4m3fn": 24, "float8_e5m2fnuz": 25, "float8_e4m3fnuz": 26},
}

_IS_BARE = re.compile(r"[A-Za-z_][\w$.]*", re.ASCII).fullmatch


def _signed(dtype: str) -> str:
    return ("s" if dtype.startswith("int") else "") + DTYPES[dtype].mlir


def value_tensor_type(info: TensorInfo) -> str:
    sizes = ",".join(["?" if size is None else str(size) for size in info.shape])
    return f"!torch.vtensor<[{sizes}],{_signed(info.dtype)}>"


def builtin_tensor_type(info: TensorInfo, keeps_sign: bool) -> str:
    """A literal tells signed integers from unsigned ones; IREE's globals do not."""
    element = _signed(info.dtype) if keeps_sign else DTYPES[info.dtype].mlir.removeprefix("u")
    return f"tensor<{''.join([f'{size}x' for size in info.shape])}{element}>"


def torch_type(value_type: Attribute) -> str | None:
    """None for a type that the dialect cannot hold."""
    if (info := tensor_info(value_type)) is not None:
        return value_tensor_type(info) if info.dtype in SCALAR_TYPE_CODES else None
    kind = scalar_kind(value_type)
    return f"!torch.{kind}" if kind in SCALAR_DTYPES else None


def float_literal(value: float) -> str:
    return constant_text(value) if isfinite(value) else f"0x{struct.pack('>d', value).hex().upper()}"


def identifier(name: str) -> str:
    """A resource key, or a symbol without its `@`."""
    return name if _IS_BARE(name) else quoted(name)


def name_location(name: str) -> str:
    return f"loc({quoted(name)})"


def op_location(op: Operation, with_source: bool) -> str:
    """The op's unique name, around its source line."""
    name, origin = quoted(name_of(op) or ""), origin_of(op)
    if with_source and origin is not None and origin.file is not None:
        return f"loc({name}({quoted(origin.file)}:{origin.line}:0))"
    return f"loc({name})"
