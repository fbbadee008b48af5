"""Python constants as attributes, and as they are spelled in an op's argument list."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from typing import Any

from xdsl.dialects.builtin import ArrayAttr, FloatAttr, IntegerAttr, IntegerType, NoneType, StringAttr, f64
from xdsl.ir import Attribute, ParametrizedAttribute
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import Parser

from ...core.errors import ScopeIRError
from ...core.limits import MAX_NESTING
from ...core.performance import Memo
from ...core.xdsl_private import string_attribute
from ..types import BOOL, ELEMENT_TYPES, INT, dtype_name


@irdl_attr_definition
class OperandAttr(ParametrizedAttribute):
    """Stands where an op's next operand goes."""

    name = "aten.operand"


@irdl_attr_definition
class NoneValueAttr(ParametrizedAttribute):
    name = "aten.none"


@irdl_attr_definition
class ComplexAttr(ParametrizedAttribute):
    name = "aten.complex"

    real: FloatAttr
    imaginary: FloatAttr


OPERAND = OperandAttr()
_NONE = NoneValueAttr()
_BOOLS = {False: IntegerAttr(0, BOOL), True: IntegerAttr(1, BOOL)}
_INTEGERS = Memo[int, Attribute](
    lambda value: IntegerAttr(value, INT if value < 2**63 else ELEMENT_TYPES["uint64"])  # pyright: ignore
)
_KEYWORDS = {"none": None, "None": None, "true": True, "True": True, "false": False, "False": False}
_TYPED_NUMBER = re.compile(r"-?\d[\w.+-]*+\s*+:").match
"""As MLIR writes it: `0.5 : f16`, or the bit pattern `0xFF800000 : f32`."""
_NEEDS_ESCAPE = r'["\\\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]'  # Slow to compile, and seldom needed.


def to_attribute(value: Any) -> Attribute:
    """None, a bool, a number, a string, an attribute, or a list of these."""
    if value is None:
        return _NONE
    if isinstance(value, bool):
        return _BOOLS[value]
    if isinstance(value, int):
        if not -(2**63) <= value < 2**64:
            raise ScopeIRError("an integer constant does not fit in 64 bits")
        return _INTEGERS[value]
    if isinstance(value, float):
        return FloatAttr(value, f64)
    if isinstance(value, complex):
        return ComplexAttr(FloatAttr(value.real, f64), FloatAttr(value.imag, f64))
    if isinstance(value, str):
        return string_attribute(value)
    if isinstance(value, list | tuple):
        return ArrayAttr([to_attribute(item) for item in value])
    if isinstance(value, Attribute):
        return value
    raise ScopeIRError(f"a constant of type {type(value).__name__} cannot be stored in the IR")


def from_attribute(attribute: Attribute) -> Any:
    """The inverse of `to_attribute`. Lists come back as tuples, and element types as dtype names."""
    if isinstance(attribute, IntegerAttr):
        is_bool = isinstance(attribute.type, IntegerType) and attribute.type.bitwidth == 1
        return bool(attribute.value.data) if is_bool else attribute.value.data
    if isinstance(attribute, OperandAttr):
        return OPERAND
    if isinstance(attribute, ArrayAttr):
        return tuple(from_attribute(item) for item in attribute.data)
    if isinstance(attribute, FloatAttr):
        return attribute.value.data
    if isinstance(attribute, StringAttr):
        return attribute.data
    if isinstance(attribute, NoneValueAttr | NoneType):
        return None
    if isinstance(attribute, ComplexAttr):
        return complex(attribute.real.value.data, attribute.imaginary.value.data)
    if (dtype := dtype_name(attribute)) is not None:
        return dtype
    raise ScopeIRError(f"the attribute {str(attribute)[:80]} is not a constant that an op can take")


def quoted(text: str) -> str:
    """An MLIR string literal. Non-ASCII letters stay readable."""
    if text.isprintable() and '"' not in text and "\\" not in text:
        return f'"{text}"'

    def escape(match: re.Match[str]) -> str:
        if match[0] == "\\":
            return "\\\\"
        return "".join(f"\\{byte:02X}" for byte in match[0].encode("utf-8", "replace"))

    return f'"{re.sub(_NEEDS_ESCAPE, escape, text)}"'


def _float_text(value: float) -> str:
    text = repr(value)
    return text.replace("e", ".0e") if math.isfinite(value) and "." not in text else text


def constant_text(value: Any) -> str:
    """The spelling in an argument list; an operand becomes a NUL character for the caller to fill."""
    if value is OPERAND:
        return "\0"
    if value is None or isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return _float_text(value)
    if isinstance(value, complex):
        return f"complex[{_float_text(value.real)}, {_float_text(value.imag)}]"
    if isinstance(value, str):
        return quoted(value)
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(constant_text, value))}]"
    return str(value)


def _parse_optional_number(parser: Parser) -> int | float | None:
    sign = -1 if parser.parse_optional_punctuation("-") else 1
    for keyword in ("inf", "nan"):
        if parser.parse_optional_keyword(keyword):
            return sign * float(keyword)
    number = parser.parse_optional_number()
    if number is None and sign < 0:
        parser.raise_error("expected a number after '-'")
    return None if number is None else sign * number


def _parse_complex(parser: Parser) -> complex:
    def part() -> float:
        return float(parser.expect(lambda: _parse_optional_number(parser), "expected a number"))

    with parser.in_square_brackets():
        real = part()
        parser.parse_punctuation(",")
        return complex(real, part())


def parse_value(parser: Parser, parse_optional_operand: Callable[[], Any], depth: int = 0) -> Any:
    """One argument: an operand, a constant or a list of them."""
    if (operand := parse_optional_operand()) is not None:
        return operand
    if depth > MAX_NESTING:
        parser.raise_error(f"lists nest more than {MAX_NESTING} deep")
    items = parser.parse_optional_comma_separated_list(
        parser.Delimiter.SQUARE, lambda: parse_value(parser, parse_optional_operand, depth + 1)
    )
    if items is not None:
        return items
    if _TYPED_NUMBER(parser.lexer.input.content, parser.pos):
        return from_attribute(parser.parse_attribute())
    if (number := _parse_optional_number(parser)) is not None:
        return number
    if (text := parser.parse_optional_str_literal()) is not None:
        return text
    for keyword, value in _KEYWORDS.items():
        if parser.parse_optional_keyword(keyword):
            return value
    start = parser.pos
    if parser.lexer.input.content.startswith("complex[", start):
        parser.parse_keyword("complex")
        return _parse_complex(parser)
    element = parser.parse_optional_type()
    if element is None or (dtype := dtype_name(element)) is None:
        wanted = "a %value, a number, a string, true, false, none, a dtype such as f32, or a [list]"
        parser.raise_error(f"expected an argument: {wanted}", start)
    return dtype
