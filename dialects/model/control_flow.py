"""Control flow as regions. A region has one block, ends in `model.yield`, and may use outer values."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar, Self

from xdsl.dialects.builtin import IntegerAttr, TensorType
from xdsl.ir import Attribute, Block, OpTraits, Region, SSAValue
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import IsTerminator
from xdsl.utils.exceptions import VerifyException

from ...core.xdsl_private import new_op, operands_of, types_of
from ..aten.constants import from_attribute
from ..syntax import (
    PlainOp,
    parse_defined_value,
    parse_optional_defined_value,
    parse_result_types,
    print_result_types,
)
from ..types import dtype_name, scalar_kind, tensor_info


class YieldOp(PlainOp):
    name = "model.yield"
    traits = OpTraits(lambda: (IsTerminator(),))
    is_structural = True

    @classmethod
    def of(cls, values: Sequence[SSAValue]) -> Self:
        return new_op(cls, values, (), {}, {})

    def verify_(self) -> None:
        self.check_counts(None, 0)
        if not isinstance(self.parent_op(), RegionOp) or self.next_op is not None:
            raise VerifyException("'model.yield' must be the last op in a region of a control-flow op")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        values = []
        if (first := parse_optional_defined_value(parser)) is not None:
            values.append(first)
            while parser.parse_optional_punctuation(","):
                values.append(parse_defined_value(parser))
        return cls.of(values)

    def print(self, printer: Printer) -> None:
        if self.operands:
            printer.print_string(" ")
            printer.print_list(self.operands, printer.print_operand)


def yielded(block: Block) -> tuple[SSAValue, ...]:
    """What a region or a function gives back."""
    assert block.last_op is not None
    return operands_of(block.last_op)


def types_agree(first: Attribute, second: Attribute) -> bool:
    """Equal, up to sizes that one of the two leaves dynamic."""
    a, b = tensor_info(first), tensor_info(second)
    if a is None or b is None:
        return first == second
    sizes_agree = all(x is None or y is None or x == y for x, y in zip(a.shape, b.shape))
    return a.dtype == b.dtype and len(a.shape) == len(b.shape) and sizes_agree


class RegionOp(PlainOp):
    """`model.op(%operands) {attributes} : result types { region } keyword { region }`."""

    second_region_keyword: ClassVar[str | None] = None

    @classmethod
    def around(
        cls,
        operands: Sequence[SSAValue],
        result_types: Sequence[Attribute],
        blocks: Sequence[Block],
        **properties: Attribute,
    ) -> Self:
        regions = [Region(block) for block in blocks]
        return cls.create(
            operands=operands, result_types=result_types, properties=properties, regions=regions
        )

    @property
    def blocks(self) -> list[Block]:
        return [region.block for region in self.regions]

    def verify_(self) -> None:
        self.check_counts(None, None, regions=2 if self.second_region_keyword else 1)
        for region in self.regions:
            if len(region.blocks) != 1 or not isinstance(region.block.last_op, YieldOp):
                raise VerifyException(
                    f"each region of '{self.name}' must be one block that ends in model.yield"
                )
        self.verify_values()

    def verify_values(self) -> None:
        raise NotImplementedError

    def check_types(self, what: str, found: Sequence[Attribute], expected: Sequence[Attribute]) -> None:
        if len(found) != len(expected) or not all(map(types_agree, found, expected)):
            shown = [", ".join(map(str, types)) for types in (expected, found)]
            raise VerifyException(f"the {what} of '{self.name}' must be ({shown[0]}), found ({shown[1]})")

    def check_predicate(self, values: Sequence[SSAValue]) -> None:
        info = tensor_info(values[0].type) if len(values) == 1 else None
        is_single = info is not None and all(size in (1, None) for size in info.shape)
        if not is_single and (len(values) != 1 or scalar_kind(values[0].type) != "bool"):
            raise VerifyException(
                f"the condition of '{self.name}' must be one i1, or a tensor of one element"
            )

    def rows_of(self, types: Sequence[Attribute]) -> list[Attribute]:
        """The types of the slices along the first dimension."""
        rows: list[Attribute] = []
        for stacked in types:
            if not isinstance(stacked, TensorType) or not stacked.get_shape():
                raise VerifyException(f"'{self.name}' needs tensors with a first dimension, found {stacked}")
            rows.append(TensorType(stacked.element_type, stacked.get_shape()[1:]))
        return rows

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        operands = parser.parse_comma_separated_list(
            parser.Delimiter.PAREN, lambda: parse_defined_value(parser)
        )
        properties, attributes = {}, {}
        if parser.parse_optional_keyword("attributes"):
            properties, attributes = cls.parse_attributes(parser)
        op = cls.create(operands=operands, result_types=parse_result_types(parser), properties=properties)
        op.attributes = attributes
        op.add_region(parser.parse_region())
        if cls.second_region_keyword:
            parser.parse_keyword(cls.second_region_keyword)
            op.add_region(parser.parse_region())
        return op

    def print(self, printer: Printer) -> None:
        printer.print_operands(self.operands)
        if self.attributes or not self.properties.keys().isdisjoint(self.property_names):
            printer.print_string(" attributes")
            self.print_attributes(printer)
        print_result_types(printer, self)
        for region, lead in zip(self.regions, (" ", f" {self.second_region_keyword} ")):
            printer.print_string(lead)
            printer.print_region(region)


class CondOp(RegionOp):
    """Runs the first region if the operand is true, else the second."""

    name = "model.cond"
    second_region_keyword = "else"

    def verify_values(self) -> None:
        self.check_predicate(self.operands)
        for block in self.blocks:
            self.check_types("region arguments", block.arg_types, ())
            self.check_types("yielded values", types_of(yielded(block)), self.result_types)


class WhileLoopOp(RegionOp):
    """Carries the operands through the second region for as long as the first yields true."""

    name = "model.while_loop"
    second_region_keyword = "do"

    def verify_values(self) -> None:
        condition, body = self.blocks
        self.check_types("operands", self.operand_types, self.result_types)
        for block in self.blocks:
            self.check_types("region arguments", block.arg_types, self.result_types)
        self.check_predicate(yielded(condition))
        self.check_types("yielded values", types_of(yielded(body)), self.result_types)


class ScanOp(RegionOp):
    """Carries the first `carried` operands through the rows of the others.

    The region takes the carried values and one row of each, and yields the next carried values and one row of
    each further result.
    """

    name = "model.scan"
    property_names = ("carried",)

    @property
    def carried(self) -> int:
        return self.required("carried", IntegerAttr).value.data

    def verify_values(self) -> None:
        count, (body,) = self.carried, self.blocks
        if not 0 <= count < len(self.operands):
            raise VerifyException(f"'{self.name}' needs at least one operand to take rows from")
        state = self.operand_types[:count]
        self.check_types("carried results", self.result_types[:count], state)
        self.check_types(
            "region arguments", body.arg_types, [*state, *self.rows_of(self.operand_types[count:])]
        )
        self.check_types(
            "yielded values", types_of(yielded(body)), [*state, *self.rows_of(self.result_types[count:])]
        )


class MapOp(ScanOp):
    """A scan that carries nothing."""

    name = "model.map"
    property_names = ()

    @property
    def carried(self) -> int:
        return 0


class AutocastOp(RegionOp):
    """Runs its region under `torch.autocast`. Inside, result types are those after the implicit casts."""

    name = "model.autocast"
    property_names = ("device_type", "dtype", "enabled")

    @property
    def settings(self) -> tuple[str, str, bool]:
        dtype = dtype_name(self.required("dtype", Attribute))
        if dtype is None:
            raise VerifyException("the dtype of 'model.autocast' must be an element type, such as bf16")
        return (
            self.text_property("device_type"),
            dtype,
            bool(from_attribute(self.required("enabled", IntegerAttr))),
        )

    def verify_values(self) -> None:
        _ = self.settings
        self.check_types("operands", self.operand_types, ())
        self.check_types("region arguments", self.blocks[0].arg_types, ())
        self.check_types("yielded values", types_of(yielded(self.blocks[0])), self.result_types)
