"""One op class for each schema: `%y = mge.Convolution(%x, %w, stride = [2, 2]) : tensor<1x8x4x4xf32>`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar, Self

from xdsl.dialects.builtin import StringAttr
from xdsl.ir import Attribute, OpTraits, SSAValue
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import Pure
from xdsl.utils.exceptions import VerifyException

from ...core.xdsl_private import new_op
from ..aten.constants import constant_text, from_attribute, to_attribute
from ..syntax import (
    PlainOp,
    parse_arguments,
    parse_optional_defined_value,
    parse_result_types,
    print_arguments,
    print_result_types,
)
from . import network_operators, tensor_operators  # noqa: F401  (they fill SCHEMAS)
from .schema import SCHEMAS, Params, Schema
from .specs import InvalidOperator, require
from .types import spec_of, type_of

STEM = "mge.stem"
"""An attribute: what MegEngine calls the operator, where that is not its type or mode."""


class MgeOp(PlainOp):
    traits = OpTraits(lambda: (Pure(),))
    schema: ClassVar[Schema]

    @classmethod
    def from_params(
        cls, operands: Sequence[SSAValue], params: Params, result_types: Sequence[Attribute]
    ) -> Self:
        defaults = cls.schema.defaults
        given = {key: value for key, value in params.items() if key not in defaults or defaults[key] != value}
        return new_op(
            cls, operands, result_types, {key: to_attribute(value) for key, value in given.items()}, {}
        )

    @property
    def params(self) -> Params:
        """Every parameter, defaults too. Lists are tuples."""
        return self.schema.defaults | {key: from_attribute(value) for key, value in self.properties.items()}

    @property
    def stem(self) -> str:
        stem = self.attributes.get(STEM)
        if stem is None and self.schema.name.startswith("Elemwise"):
            stem = self.properties.get("mode")
        return stem.data if isinstance(stem, StringAttr) else self.schema.name

    def verify_(self) -> None:
        self.check_counts(None, None)
        try:
            results = list(map(spec_of, self.results))
            require(results, "it needs a result type")
            inferred = self.schema.infer(list(map(spec_of, self.operands)), self.params, results[0].dtype)
            if inferred != results:
                raise InvalidOperator(f"it gives {', '.join(str(type_of(spec)) for spec in inferred[:10])}")
        except InvalidOperator as error:
            raise VerifyException(f"invalid '{self.name}': {error}") from None

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        start = parser.pos
        operands, params = parse_arguments(parser, lambda: parse_optional_defined_value(parser))
        items = [
            item for value in params.values() for item in (value if isinstance(value, list) else [value])
        ]
        if not all(isinstance(operand, SSAValue) for operand in operands) or any(
            isinstance(item, SSAValue) for item in items
        ):
            parser.raise_error("write the operands first, and then the constants as name = value", start)
        attributes = parser.parse_optional_attr_dict()
        params = {key: tuple(value) if isinstance(value, list) else value for key, value in params.items()}
        op = cls.from_params(operands, params, parse_result_types(parser))
        op.attributes = attributes
        return op

    def print(self, printer: Printer) -> None:
        params = self.params
        shown = [
            f"{key} = {constant_text(params[key])}" for key in self.schema.kinds if key in self.properties
        ]
        print_arguments(printer, ", ".join(["\0"] * len(self.operands) + shown), self.operands)
        self.print_attributes(printer)
        print_result_types(printer, self)


OP_CLASSES: dict[str, type[MgeOp]] = {
    name: type(
        f"{name}Op",
        (MgeOp,),
        {"name": f"mge.{name}", "schema": schema, "is_structural": name == "ImmutableTensor"},
    )
    for name, schema in SCHEMAS.items()
}
