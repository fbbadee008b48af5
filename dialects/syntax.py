"""Pieces of custom syntax that several ops share, and the base of the hand-written ops."""

from __future__ import annotations

import re
from abc import ABCMeta
from collections.abc import Sequence
from typing import Any, ClassVar, TypeVar

from xdsl.dialects.builtin import StringAttr
from xdsl.ir import Attribute, Operation, OpTraits, SSAValue
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from ..core.errors import did_you_mean
from ..core.names import NAME
from ..core.xdsl_private import operands_of, successor_count
from .aten.constants import constant_text, parse_value

AttributeT = TypeVar("AttributeT", bound=Attribute)

_KEYWORD_ARGUMENT = re.compile(r"[A-Za-z_]\w*+(?:\s|//[^\n]*+)*+=")


class _PlainMeta(ABCMeta):
    """Passes ask `isinstance` of every op, and an abstract class answers that in Python."""

    __instancecheck__ = type.__instancecheck__


class PlainOp(Operation, metaclass=_PlainMeta):
    """An op without IRDL, whose checks cost ten times ours. Custom syntax shows properties as attributes."""

    traits: ClassVar[OpTraits] = OpTraits(lambda: ())
    is_structural: ClassVar[bool] = False
    """A declaration, a read or a terminator: it computes nothing, and needs no scope or name."""
    property_names: ClassVar[tuple[str, ...]] = ()
    """The properties that the custom syntax shows among the attributes."""

    # By identity, as xDSL's, but not in Python.
    __hash__, __eq__ = object.__hash__, object.__eq__  # pyright: ignore[reportAssignmentType]

    def required(self, name: str, attribute_class: type[AttributeT]) -> AttributeT:
        value = self.properties.get(name)
        if not isinstance(value, attribute_class):
            raise VerifyException(f"'{self.name}' needs the property '{name}' ({attribute_class.__name__})")
        return value

    def text_property(self, name: str) -> str:
        value = self.properties.get(name)
        return value.data if type(value) is StringAttr else self.required(name, StringAttr).data

    def check_counts(self, operands: int | None, results: int | None, regions: int = 0) -> None:
        for what, expected, found in (
            ("operands", operands, len(operands_of(self))),
            ("results", results, len(self.results)),
            ("regions", regions, len(self.regions)),
            ("successors", 0, successor_count(self)),
        ):
            if expected is not None and found != expected:
                raise VerifyException(f"'{self.name}' needs {expected} {what}, found {found}")

    @classmethod
    def parse_attributes(cls, parser: Parser) -> tuple[dict[str, Attribute], dict[str, Attribute]]:
        """The properties and the other attributes of an optional `{...}`."""
        attributes = parser.parse_optional_attr_dict()
        return {name: attributes.pop(name) for name in cls.property_names if name in attributes}, attributes

    def print_attributes(self, printer: Printer) -> None:
        shown = {name: self.properties[name] for name in self.property_names if name in self.properties}
        printer.print_op_attributes(shown | name_last(self.attributes))


def name_last(attributes: dict[str, Attribute]) -> dict[str, Attribute]:
    """One order, however the attributes were added, and the one that the reader's fast path expects."""
    return dict(sorted(attributes.items(), key=lambda entry: (entry[0] == NAME, entry[0])))


def parse_optional_defined_value(parser: Parser) -> SSAValue | None:
    """An operand whose type is not written, so that it must already be defined."""
    operand = parser.parse_optional_unresolved_operand()
    if operand is None:
        return None
    values = parser.ssa_values.get(operand.operand_name)
    if values is None:
        recent = [f"%{name}" for name in list(parser.ssa_values)[-2000:]]
        hint = did_you_mean(operand.span.text, recent)
        parser.raise_error(f"use of {operand.span.text} before its definition{hint}", operand.span)
    if operand.index >= len(values):
        parser.raise_error(f"{operand.span.text} has only {len(values)} results", operand.span)
    return values[operand.index]


def parse_defined_value(parser: Parser) -> SSAValue:
    return parser.expect(lambda: parse_optional_defined_value(parser), "expected a %value")


def parse_arguments(parser: Parser, parse_optional_operand: Any) -> tuple[list[Any], dict[str, Any]]:
    """`(a, b, name = c)`."""
    args: list[Any] = []
    kwargs: dict[str, Any] = {}

    def parse_argument() -> None:
        start = parser.pos
        if not _KEYWORD_ARGUMENT.match(parser.lexer.input.content, start):
            if kwargs:
                parser.raise_error("a positional argument cannot follow a named one; write name = value")
            args.append(parse_value(parser, parse_optional_operand))
            return
        name = parser.parse_identifier()
        parser.parse_punctuation("=")
        if name in kwargs:
            parser.raise_error(f"the argument '{name}' is given twice", start)
        kwargs[name] = parse_value(parser, parse_optional_operand)

    parser.parse_comma_separated_list(parser.Delimiter.PAREN, parse_argument, " in the argument list")
    return args, kwargs


def print_arguments(printer: Printer, text: str, operands: Sequence[SSAValue]) -> None:
    """Print an argument list in which a NUL character stands for each operand."""
    first, *rest = text.split("\0")
    printer.print_string(f"({first}")
    for operand, following in zip(operands, rest):
        printer.print_operand(operand)
        printer.print_string(following)
    printer.print_string(")")


def print_values(printer: Printer, values: Sequence[Any], operands: Sequence[SSAValue]) -> None:
    print_arguments(printer, constant_text(tuple(values))[1:-1], operands)


def parse_result_types(parser: Parser) -> list[Attribute]:
    """`: type, type`, or nothing for an op without results."""
    if parser.parse_optional_punctuation(":") is None:
        return []
    return list(parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_type))


def print_result_types(printer: Printer, op: Operation) -> None:
    if op.results:
        printer.print_string(" : ")
        printer.print_list(op.result_types, printer.print_attribute)
