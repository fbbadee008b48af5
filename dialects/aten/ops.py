"""The op class behind every operator call: ATen overloads, `sym` arithmetic and custom ops."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any, ClassVar, Self
from weakref import WeakValueDictionary

from xdsl.dialects.builtin import ArrayAttr, LocationAttr, StringAttr
from xdsl.ir import Attribute, Dialect, Operation, OpTraits, SSAValue
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import EffectInstance, MemoryEffect, MemoryEffectKind
from xdsl.utils.exceptions import VerifyException

from ...core.errors import ScopeIRError, did_you_mean
from ...core.xdsl_private import UNKNOWN_LOCATION, new_op, operands_of
from ..syntax import (
    PlainOp,
    parse_arguments,
    parse_optional_defined_value,
    parse_result_types,
    print_arguments,
    print_result_types,
)
from ..types import ELEMENT_TYPES, PACKED
from .binding import Binding, bind, bind_properties
from .call_effects import call_effects
from .constants import ComplexAttr, NoneValueAttr, OperandAttr, from_attribute, to_attribute
from .schema import Schema, parse_schema
from .table import overloads_of, table_rows, table_schema
from .type_check import type_mismatch


class _EffectsFromTable(MemoryEffect):
    """Lets xDSL's own passes remove dead ops. Each result counts as an allocation, so its CSE merges none."""

    @classmethod
    def get_effects(cls, op: Operation) -> set[EffectInstance] | None:
        if not isinstance(op, AtenOp) or not call_effects(op, op.binding, op.is_declared).is_pure:
            return None
        allocations = {EffectInstance(MemoryEffectKind.ALLOC, result) for result in op.results}
        return {EffectInstance(MemoryEffectKind.READ), *allocations}


class AtenOp(PlainOp):
    """A call of one operator overload. `op.name` is its kind, and `op.args` its arguments by name."""

    traits = OpTraits(lambda: (_EffectsFromTable(),))
    schema: ClassVar[Schema]
    stem: ClassVar[str]
    is_declared: ClassVar[bool]
    """The schema is not in the table, so it travels in the module."""
    _binding: Binding | None = None

    @property
    def binding(self) -> Binding:
        binding = self._binding
        if binding is None or self.properties != binding.properties:
            binding = self._binding = bind_properties(self.schema, self.properties)
            self.properties = binding.properties.copy()
        return binding

    @property
    def args(self) -> dict[str, Any]:
        """A new dict of every argument, defaults too: SSA values, Python constants and lists of them.

        A dtype, device, layout or memory format is a string, such as "float32" or "channels_last".
        """
        return self.binding.arguments(operands_of(self))

    @classmethod
    def from_binding(
        cls,
        binding: Binding,
        operands: Sequence[SSAValue],
        result_types: Sequence[Attribute],
        location: LocationAttr = UNKNOWN_LOCATION,
    ) -> Self:
        op = new_op(cls, operands, result_types, binding.properties.copy(), {}, location)
        op._binding = binding
        return op

    @classmethod
    def from_call(
        cls, args: Sequence[Any], kwargs: Mapping[str, Any], result_types: Sequence[Attribute]
    ) -> Self:
        return cls.from_binding(*bind(cls.schema, args, kwargs), result_types)

    def verify_(self) -> None:
        try:
            binding = self.binding
        except ScopeIRError as error:
            raise VerifyException(error.diagnostics[0].message) from None
        self.check_counts(len(binding.operand_arguments), None)
        if (problem := type_mismatch(binding, self.operand_types, self.result_types)) is not None:
            raise VerifyException(f"'{self.name}' {problem}")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        args, kwargs = parse_arguments(parser, lambda: parse_optional_defined_value(parser))
        attributes = parser.parse_optional_attr_dict()
        op = cls.from_call(args, kwargs, parse_result_types(parser))
        op.attributes = attributes
        return op

    def print(self, printer: Printer) -> None:
        marks = ("\0",) * len(self.operands)
        print_arguments(printer, (self.binding.text_format % marks).replace("%\0", "\0"), self.operands)
        self.print_attributes(printer)
        print_result_types(printer, self)


def _new_class(schema: Schema, is_declared: bool) -> type[AtenOp]:
    fields = {
        "name": schema.kind,
        "schema": schema,
        "stem": schema.name,
        "aten_name": "" if is_declared else schema.aten_name,
        "is_declared": is_declared,
    }
    return type(schema.kind, (AtenOp,), fields)


@cache
def _table_class(schema: Schema) -> type[AtenOp]:
    return _new_class(schema, is_declared=False)


_DECLARED: WeakValueDictionary[tuple[str, tuple[str, ...]], type[AtenOp]] = WeakValueDictionary()


def find_op_class(kind: str) -> type[AtenOp] | None:
    schema = table_schema(kind)
    return None if schema is None else _table_class(schema)


@cache
def op_class(kind: str) -> type[AtenOp]:
    """The class of an op in the table, such as `aten.add.Tensor`."""
    if (found := find_op_class(kind)) is None:
        raise ScopeIRError(f"unknown op '{kind}'{suggest_op(kind)}")
    return found


def op_class_for_schema(text: str, tags: tuple[str, ...] = ()) -> type[AtenOp]:
    """The table's class if it has exactly this schema; otherwise one that the module will declare."""
    known = find_op_class(text.partition("(")[0].replace("::", "."))
    if known is not None and known.schema.text == text:
        return known
    declared = _DECLARED.get((text, tags))
    if declared is None:
        schema = parse_schema(text, tags)
        if schema.namespace in ("builtin", "func", "model", "bind", "sym") or schema.kind == SchemaOp.name:
            raise ScopeIRError(
                f"the name of the op '{schema.kind}' is reserved; register it in another namespace"
            )
        declared = _DECLARED[text, tags] = _new_class(schema, is_declared=True)
    return declared


def suggest_op(kind: str, others: Iterable[str] = ()) -> str:
    if overloads := overloads_of(".".join(kind.split(".")[:2])):
        kinds = [schema.kind for schema in overloads]
        return (did_you_mean(kind, kinds) or ";") + f" Its overloads are {', '.join(kinds)}"
    return did_you_mean(kind, [*table_rows(), *others])


def create_op(kind: str, /, *args: Any, results: Sequence[Attribute], **kwargs: Any) -> AtenOp:
    """A new op, not yet in any block: `create_op("aten.add.Tensor", x, 1, alpha=2, results=[x.type])`."""
    return op_class(kind).from_call(args, kwargs, results)


class SchemaOp(PlainOp):
    """`aten.schema "mylib::op(Tensor x) -> Tensor"` declares an op that the table lacks."""

    name = "aten.schema"
    is_structural = True
    property_names = ("tags",)

    @classmethod
    def declare(cls, schema: Schema) -> Self:
        properties = {"schema": to_attribute(schema.text)}
        if schema.tags:
            properties["tags"] = to_attribute(sorted(schema.tags))
        return new_op(cls, (), (), properties, {})

    @property
    def declared_class(self) -> type[AtenOp]:
        tags = from_attribute(self.required("tags", ArrayAttr)) if "tags" in self.properties else ()
        return op_class_for_schema(self.text_property("schema"), tuple(map(str, tags)))

    def verify_(self) -> None:
        self.check_counts(0, 0)
        self.text_property("schema")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        schema = StringAttr(parser.parse_str_literal())
        properties, attributes = cls.parse_attributes(parser)
        return new_op(cls, (), (), {"schema": schema, **properties}, attributes)

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        printer.print_string_literal(self.text_property("schema"))
        self.print_attributes(printer)


# The operators are not listed: the context makes each one's class on first use.
ATEN = Dialect(
    "aten",
    [SchemaOp],
    [
        OperandAttr,
        NoneValueAttr,
        ComplexAttr,
        type(PACKED),
        *(type(element) for element in ELEMENT_TYPES.values() if element.name.startswith("aten.")),
    ],
)
