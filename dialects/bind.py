"""The `bind` dialect: opaque objects, such as torchbind instances, and calls of their methods."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

from xdsl.dialects.builtin import ArrayAttr, StringAttr
from xdsl.ir import Attribute, Dialect, ParametrizedAttribute, SSAValue, TypeAttribute
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from ..core.xdsl_private import new_op, operands_of
from .aten.binding import count_operands, fill_operands
from .aten.constants import OPERAND, from_attribute, to_attribute
from .syntax import (
    PlainOp,
    parse_arguments,
    parse_defined_value,
    parse_optional_defined_value,
    parse_result_types,
    print_result_types,
    print_values,
)


@irdl_attr_definition
class ObjectType(ParametrizedAttribute, TypeAttribute):
    name = "bind.object"

    class_name: StringAttr


def object_type(class_name: str) -> ObjectType:
    return ObjectType(StringAttr(class_name))


class CallOp(PlainOp):
    """`bind.call %object "method"(arguments)`. A list or tuple result is flattened."""

    name = "bind.call"

    @classmethod
    def from_call(
        cls, receiver: SSAValue, method: str, args: Sequence[Any], result_types: Sequence[Attribute]
    ) -> Self:
        operands = [receiver]

        def template(value: Any) -> Any:
            if isinstance(value, SSAValue):
                operands.append(value)
                return OPERAND
            return [template(item) for item in value] if isinstance(value, list | tuple) else value

        properties = {"method": to_attribute(method), "args": to_attribute(template(args))}
        return new_op(cls, operands, result_types, properties, {})

    @property
    def stem(self) -> str:
        return self.text_property("method")

    @property
    def _template(self) -> tuple[Any, ...]:
        return from_attribute(self.required("args", ArrayAttr))

    def arguments(self, operands: Sequence[Any]) -> list[Any]:
        """The arguments after the receiver, given a stand-in for each of the op's operands."""
        return fill_operands(self._template, iter(operands[1:]))

    def verify_(self) -> None:
        self.text_property("method")
        self.check_counts(1 + count_operands(self._template), None)
        if not isinstance(self.operands[0].type, ObjectType):
            raise VerifyException(f"'bind.call' needs a !bind.object, got {self.operands[0].type}")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        receiver = parse_defined_value(parser)
        method = parser.parse_str_literal()
        args, kwargs = parse_arguments(parser, lambda: parse_optional_defined_value(parser))
        if kwargs:
            parser.raise_error("a method takes positional arguments only")
        attributes = parser.parse_optional_attr_dict()
        op = cls.from_call(receiver, method, args, parse_result_types(parser))
        op.attributes = attributes
        return op

    def print(self, printer: Printer) -> None:
        receiver, *operands = operands_of(self)
        printer.print_string(" ")
        printer.print_operand(receiver)
        printer.print_string(" ")
        printer.print_string_literal(self.stem)
        print_values(printer, self._template, operands)
        self.print_attributes(printer)
        print_result_types(printer, self)


BIND = Dialect("bind", [CallOp], [ObjectType])
