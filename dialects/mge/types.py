"""The quantized element types, such as `!mge.qint8<0.1>`, and conversions between types and specs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

from xdsl.dialects.builtin import FloatData, IntAttr, TensorType
from xdsl.ir import Attribute, ParametrizedAttribute, SSAValue, TypeAttribute
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from ...core.performance import Memo
from ..aten.constants import constant_text
from ..types import info_of, tensor_info, tensor_type
from .schema import check_spec
from .specs import PLAIN_DTYPES, DType, Ints, InvalidOperator, Spec, quantized, shortest_float32


@dataclass(frozen=True, init=False)
class QuantizedType(ParametrizedAttribute, TypeAttribute):
    scale: FloatData
    zero_point: IntAttr

    @property
    def dtype(self) -> DType:
        return DType(self.name.removeprefix("mge."), self.scale.data, self.zero_point.data)

    @property
    def dtype_name(self) -> str:
        """Outside this dialect, and in the weights file, the value is just its integers."""
        return self.dtype.storage

    @classmethod
    def parse_parameters(cls, parser: AttrParser) -> Sequence[Attribute]:
        start = parser.pos
        with parser.in_angle_brackets():
            scale = parser.parse_number()
            zero_point = parser.parse_integer() if parser.parse_optional_punctuation(",") else 0
        try:
            dtype = quantized(cls.name.removeprefix("mge."), scale, zero_point)
        except InvalidOperator as error:
            parser.raise_error(str(error), start)
        return FloatData(dtype.scale), IntAttr(dtype.zero_point)

    def print_parameters(self, printer: Printer) -> None:
        zero_point = f", {self.zero_point.data}" if self.zero_point.data else ""
        printer.print_string(f"<{constant_text(shortest_float32(self.scale.data))}{zero_point}>")


@irdl_attr_definition
class QInt8Type(QuantizedType):
    name = "mge.qint8"


@irdl_attr_definition
class QUInt8Type(QuantizedType):
    name = "mge.quint8"


@irdl_attr_definition
class QInt32Type(QuantizedType):
    name = "mge.qint32"


QUANTIZED_TYPES = {"qint8": QInt8Type, "quint8": QUInt8Type, "qint32": QInt32Type}


def _make_type(spec: Spec) -> TensorType:
    name, scale, zero_point = spec.dtype
    if name not in QUANTIZED_TYPES:
        return tensor_type(spec.shape, name)
    return TensorType(QUANTIZED_TYPES[name](FloatData(scale), IntAttr(zero_point)), spec.shape)


_TYPES = Memo(_make_type)


def type_of(spec: Spec) -> TensorType:
    return _TYPES[spec]


def is_quantized(value_type: Attribute) -> bool:
    return isinstance(value_type, TensorType) and isinstance(value_type.element_type, QuantizedType)


def shape_of(value: SSAValue) -> Ints:
    """Of a value that an `mge` op reads or gives, whose sizes are therefore fixed."""
    return cast(Ints, info_of(value).shape)


def dtype_of(value: SSAValue) -> DType:
    element = getattr(value.type, "element_type", None)
    return element.dtype if isinstance(element, QuantizedType) else DType(info_of(value).dtype)


def spec_of(value: SSAValue) -> Spec:
    """Raises InvalidOperator for a type that MegEngine lacks."""
    info = tensor_info(value.type)
    if info is None or None in info.shape or info.dtype not in PLAIN_DTYPES:
        raise InvalidOperator(
            f"it needs tensors of fixed shape with one of MegEngine's dtypes, not {value.type}"
        )
    spec = Spec(shape_of(value), dtype_of(value))
    check_spec(spec)
    return spec
