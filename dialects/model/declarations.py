"""The ops that declare a model's modules and state, and read that state."""

from __future__ import annotations

from typing import Self

from xdsl.dialects.builtin import ArrayAttr, ModuleOp, StringAttr, SymbolRefAttr
from xdsl.ir import Attribute, OpTraits, TypeAttribute
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import Pure
from xdsl.utils.exceptions import VerifyException

from ...core.xdsl_private import block_ops, new_op, string_attribute, unchecked_attribute
from ..syntax import PlainOp
from ..types import tensor_info
from .placement import CONTIGUOUS, FIELDS, Placement

PARAM_KINDS = ("parameter", "buffer", "transient", "constant")
"""`transient` is a non-persistent buffer; `constant` is a tensor attribute, a literal or an object."""

_NOT_NESTED = ArrayAttr[StringAttr](())


def symbol(name: str) -> SymbolRefAttr:
    return unchecked_attribute(
        SymbolRefAttr, root_reference=string_attribute(name), nested_references=_NOT_NESTED
    )


class ScopeOp(PlainOp):
    """`model.scope "block.conv" = "torch.nn.Conv2d"`: a module's path and class."""

    name = "model.scope"
    is_structural = True

    @classmethod
    def declare(cls, path: str, class_name: str) -> Self:
        return new_op(
            cls, (), (), {"path": string_attribute(path), "class": string_attribute(class_name)}, {}
        )

    @property
    def path(self) -> str:
        return self.text_property("path")

    @property
    def class_name(self) -> str:
        return self.text_property("class")

    def verify_(self) -> None:
        self.check_counts(0, 0)
        self.text_property("path")
        self.text_property("class")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        path = parser.parse_str_literal()
        parser.parse_punctuation("=")
        op = cls.declare(path, parser.parse_str_literal())
        op.attributes = parser.parse_optional_attr_dict()
        return op

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        printer.print_string_literal(self.path)
        printer.print_string(" = ")
        printer.print_string_literal(self.class_name)
        self.print_attributes(printer)


class ParamOp(PlainOp):
    """`model.param @fc.weight : tensor<...>`: one piece of state, under its state_dict name."""

    name = "model.param"
    is_structural = True
    property_names = ("kind", "tied_to", *FIELDS)

    @classmethod
    def declare(
        cls,
        name: str,
        value_type: Attribute,
        kind: str = "parameter",
        placement: Placement = CONTIGUOUS,
        tied_to: str | None = None,
    ) -> Self:
        properties: dict[str, Attribute] = {"sym_name": string_attribute(name), "type": value_type}
        if kind != "parameter":
            properties["kind"] = string_attribute(kind)
        if tied_to is not None:
            properties["tied_to"] = symbol(tied_to)
        return new_op(cls, (), (), properties | placement.to_attributes(), {})

    @property
    def symbol(self) -> str:
        return self.text_property("sym_name")

    @property
    def type(self) -> Attribute:
        return self.required("type", TypeAttribute)

    @property
    def kind(self) -> str:
        return self.text_property("kind") if "kind" in self.properties else "parameter"

    @property
    def tied_to(self) -> str | None:
        """The parameter of which this is another name. That one has the placement, and is not tied itself."""
        if "tied_to" not in self.properties:
            return None
        return self.required("tied_to", SymbolRefAttr).root_reference.data

    @property
    def placement(self) -> Placement:
        if self.properties.keys().isdisjoint(FIELDS):
            return CONTIGUOUS
        info = tensor_info(self.type)
        return Placement.from_attributes(self.properties, len(info.shape) if info else 0)

    @placement.setter
    def placement(self, placement: Placement) -> None:
        kept = {name: value for name, value in self.properties.items() if name not in FIELDS}
        self.properties = kept | placement.to_attributes()

    def verify_(self) -> None:
        self.check_counts(0, 0)
        info = tensor_info(self.type)
        if info is not None and None in info.shape:
            raise VerifyException(f"the parameter @{self.symbol} cannot have a dynamic size")
        if len(self.properties) > 2:
            if self.kind not in PARAM_KINDS:
                raise VerifyException(f"the kind of @{self.symbol} must be one of {', '.join(PARAM_KINDS)}")
            _ = self.tied_to, self.placement

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        name = parser.parse_symbol_name()
        properties, attributes = cls.parse_attributes(parser)
        parser.parse_punctuation(":")
        return new_op(cls, (), (), {"sym_name": name, "type": parser.parse_type(), **properties}, attributes)

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        printer.print_symbol_name(self.symbol)
        self.print_attributes(printer)
        printer.print_string(" : ")
        printer.print_attribute(self.type)


class GetOp(PlainOp):
    """`%w = model.get @fc.weight : tensor<...>`: the parameter itself, not a copy."""

    name = "model.get"
    traits = OpTraits(lambda: (Pure(),))
    is_structural = True

    @classmethod
    def read(cls, name: str, value_type: Attribute) -> Self:
        return new_op(cls, (), (value_type,), {"param": symbol(name)}, {})

    @property
    def symbol(self) -> str:
        return self.required("param", SymbolRefAttr).root_reference.data

    def verify_against(self, param: ParamOp | None) -> None:
        self.check_counts(0, 1)
        if param is None:
            raise VerifyException(f"undefined symbol @{self.symbol}: no model.param declares it")
        declared, read = param.type, self.results[0].type
        if declared is not read and declared != read:
            raise VerifyException(f"@{self.symbol} is declared as {declared}, but read as {read}")

    def verify_(self) -> None:
        module = self.parent_op()
        while module is not None and not isinstance(module, ModuleOp):
            module = module.parent_op()
        self.verify_against(None if module is None else params_of(module).get(self.symbol))

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        name = parser.parse_symbol_name().data
        attributes = parser.parse_optional_attr_dict()
        parser.parse_punctuation(":")
        op = cls.read(name, parser.parse_type())
        op.attributes = attributes
        return op

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        printer.print_symbol_name(self.symbol)
        self.print_attributes(printer)
        printer.print_string(" : ")
        printer.print_attribute(self.results[0].type)


def params_of(module: ModuleOp) -> dict[str, ParamOp]:
    return {op.symbol: op for op in block_ops(module.body.block) if type(op) is ParamOp}


def scopes_of(module: ModuleOp) -> dict[str, str]:
    """The scope table: each module's class by its path."""
    return {op.path: op.class_name for op in block_ops(module.body.block) if type(op) is ScopeOp}
