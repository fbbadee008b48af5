"""Reads an op that fills one line, as our printer writes it, with one regular expression.

Each distinct argument list, attribute, type and location goes to xDSL's parser once and is then reused. A line
that does not match, or has any fault, is left untouched for that parser, which alone reports errors.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

from xdsl.dialects.builtin import LocationAttr, UnregisteredOp
from xdsl.ir import Attribute, Block, Operation

from ..core.diagnostics import remember_text_position
from ..core.dtypes import DTYPES
from ..core.limits import MAX_RANK
from ..core.names import NAME
from ..core.provenance import file_location, name_location
from ..core.xdsl_private import (
    UNKNOWN_LOCATION,
    erase_op,
    insert_op,
    new_op,
    set_name_hint,
    string_attribute,
    types_of,
)
from ..dialects.aten.binding import Slot, bind, bind_properties
from ..dialects.aten.ops import AtenOp, SchemaOp
from ..dialects.model.declarations import GetOp, ParamOp, ScopeOp, symbol
from ..dialects.syntax import parse_arguments
from ..dialects.types import tensor_type
from .parser import ProgramParser

_GAP = r"(?:\s++|//[^\n]*+)*+"
_SSA = r"(?:[A-Za-z_$.-][\w$.-]*+|\d++)"
_TEXT = r'[^"\\\n\v\f]*+'
_SYMBOL = rf'@(?:[A-Za-z_][\w$.]*+|"{_TEXT}")'
_ENTRIES = rf'(?:[^"{{}}\n/]++|"{_TEXT}")*+'
_LINE = re.compile(
    rf"""{_GAP}(?P<start>)
    (?:(?P<results>%{_SSA}(?:,\ %{_SSA})*+)\ =\ )?
    (?:(?P<call>[A-Za-z_][\w.]*+)\((?P<arguments>(?:[^"()\n/\#]++|"[^"%\\\n]*+")*+)\)
      |model\.(?P<state>get|param)\ (?P<symbol>{_SYMBOL})
      |model\.scope\ "(?P<path>{_TEXT})"\ =\ "(?P<class>{_TEXT})"
      |"(?P<generic>[\w.]++)"\((?P<operands>(?:%{_SSA}(?:,\ %{_SSA})*+)?)\)(?:\ (?P<properties><\{{{_ENTRIES}\}}>))?)
    (?:\ (?:\{{model\.name\ =\ "(?P<name>{_TEXT})"\}}|(?P<attributes>\{{{_ENTRIES}\}})))?
    (?:\ :\ (?P<types>(?:[^\t-\r\ "/]++|"{_TEXT}"|(?<=[,)>])\ (?!loc\b))++))?
    (?:\ (?P<location>loc\([^\n]*\)))?
    [ \t\r]*+\n(?={_GAP}(?:[%"}}^]|(?!loc\b)[A-Za-z_]))""",
    re.ASCII | re.VERBOSE,
)
_SPLIT_AT_OPERANDS = re.compile(rf"%({_SSA})", re.ASCII).split
_ENDS_IN_NAME = re.compile(rf'(\{{[^"]*), model\.name = "({_TEXT})"\}}').fullmatch
_PLAIN_TENSOR = re.compile(
    rf"tensor<((?:(?:[1-9]\d{{0,17}}|\?)x){{0,{MAX_RANK}}})([a-z]\w*)>", re.ASCII
).fullmatch
_PLAIN_LOCATION = re.compile(
    rf'loc\((?:"({_TEXT})"(\())?"({_TEXT})":(\d{{1,9}}):(\d{{1,9}})(?(2)\))\)|loc\("({_TEXT})"\)', re.ASCII
).fullmatch
_PLAIN_DECLARATION = re.compile(
    rf'<\{{(?:param = (?P<param>{_SYMBOL})|path = "(?P<path>{_TEXT})", class = "(?P<class>{_TEXT})"'
    rf'|sym_name = "(?P<name>{_TEXT})", type = (?P<type>tensor<\w++>))\}}>',
    re.ASCII,
).fullmatch
_DTYPE_NAMES = {dtype.mlir: dtype.name for dtype in DTYPES.values()}


class _LeftToParser(Exception):
    pass


class FastParser(ProgramParser):
    def _parse_block_body(self, block: Block) -> None:
        while True:
            self.seek(self._lines.read_into(block, self.pos))
            if (op := self.parse_optional_operation()) is None:
                return
            if isinstance(op, SchemaOp):
                self._lines.forget_ops()
            insert_op(op, block)

    @cached_property
    def _lines(self) -> LineReader:
        return LineReader(self)


class LineReader:
    def __init__(self, parser: ProgramParser) -> None:
        self._parser = parser
        self._calls: dict[Any, Any] = {}
        self._generic_ops: dict[Any, Any] = {}
        self._types: dict[str, Any] = {}
        self._function_types: dict[str, Any] = {}
        self._attributes: dict[str, dict[str, Attribute]] = {}
        self._locations: dict[str, LocationAttr] = {}
        self._tried_until = 0

    def forget_ops(self) -> None:
        self._calls.clear()
        self._generic_ops.clear()

    def read_into(self, block: Block, position: int) -> int:
        """Append ops from `position` on; returns where the parser must take over."""
        source = self._parser.source
        content = source.content
        if position < self._tried_until:  # A match reads the whole line, so each op on it must not try again.
            return position
        self._tried_until = content.find("\n", position) % (len(content) + 1)
        while (line := _LINE.match(content, position)) is not None:
            try:
                op = self._read(line)
            except Exception:  # The parser reads the line again, and says what is wrong with it.
                break
            remember_text_position(op, source, line.start("start"))
            insert_op(op, block)
            position = line.end()
        return position

    def _read(self, line: re.Match[str]) -> Operation:
        results, call, generic, name, entries, location_text = line.group(
            "results", "call", "generic", "name", "attributes", "location"
        )
        attributes: dict[str, Attribute] = {}
        if name is not None:
            attributes[NAME] = string_attribute(name)
        elif entries is not None:
            attributes = self._read_attributes(line, entries)
        location = UNKNOWN_LOCATION
        if location_text is not None:
            location = self._locations.get(location_text) or self._read_location(line, location_text)

        if call is not None:
            op = self._read_call(line, call)
        elif generic is not None:
            op = self._read_generic(line, generic)
        else:
            op = self._read_declaration(line, attributes)
        if attributes:
            op.attributes = attributes | op.attributes
        op.location = location
        if results is not None:
            self._name_results(op, results[1:].split(", %"))
        return op

    def _name_results(self, op: Operation, names: list[str]) -> None:
        parser = self._parser
        defined = 0
        if len(names) == len(op.results):
            for name, value in zip(names, op.results):
                if not parser.define(name, value):
                    break
                defined += 1
                if not name[0].isdigit():
                    set_name_hint(value, name)
        if defined != len(names):
            for _ in range(defined):
                parser.ssa_values.popitem()
            erase_op(op)
            raise _LeftToParser

    def _parse_part(self, start: int, end: int, parse: Callable[[], Any]) -> Any:
        """Run the parser on a part of the line; it must take exactly that part."""
        parser = self._parser
        parser.seek(start)
        parsed = parse()
        following = parser.pos
        parser.seek(end)
        if parser.pos != following:
            raise _LeftToParser
        return parsed

    def _read_call(self, line: re.Match[str], kind: str) -> Operation:
        pieces = _SPLIT_AT_OPERANDS(line["arguments"])
        key = (kind, *pieces[::2])
        op_class, binding, order = self._calls.get(key) or self._learn_call(line, key)
        values, names = self._parser.ssa_values, pieces[1::2]
        operands = [values[names[position]][0] for position in order]
        return op_class.from_binding(binding, operands, self._read_types(line))

    def _learn_call(self, line: re.Match[str], key: tuple[str, ...]) -> Any:
        parser = self._parser
        op_class = parser.ctx.operator_class(key[0])
        if op_class is None:
            raise _LeftToParser
        slots = map(Slot, range(len(key)))

        def parse_slot() -> Slot | None:
            return None if parser.parse_optional_unresolved_operand() is None else next(slots)

        start, end = line.span("arguments")
        args, kwargs = self._parse_part(start - 1, end + 1, lambda: parse_arguments(parser, parse_slot))
        binding, ordered = bind(op_class.schema, args, kwargs)
        known = self._calls[key] = op_class, binding, [slot.position for slot in ordered]
        return known

    def _read_generic(self, line: re.Match[str], kind: str) -> Operation:
        parser = self._parser
        properties_text, names, types = line.group("properties", "operands", "types")
        key = (kind, properties_text)
        op_class, binding, properties, attributes = self._generic_ops.get(key) or self._learn_generic(
            line, key
        )
        function_type = self._function_types.get(types)
        if function_type is None:
            parsed = self._parse_part(*line.span("types"), parser.parse_function_type)
            function_type = self._function_types[types] = list(parsed.inputs), parsed.outputs.data
        values = parser.ssa_values
        operands = [values[name][0] for name in names[1:].split(", %")] if names else []
        if types_of(operands) != function_type[0]:
            raise _LeftToParser
        if binding is not None:
            return op_class.from_binding(binding, operands, function_type[1])
        return new_op(op_class, operands, function_type[1], properties.copy(), attributes.copy())

    def _learn_generic(self, line: re.Match[str], key: tuple[str, str | None]) -> Any:
        parser = self._parser
        op_class = parser.generic_op_class(key[0])
        if not issubclass(op_class, AtenOp | GetOp | ParamOp | ScopeOp | UnregisteredOp):
            raise _LeftToParser
        properties = {} if key[1] is None else self._read_properties(line)
        attributes = op_class.create().attributes if issubclass(op_class, UnregisteredOp) else {}
        binding = bind_properties(op_class.schema, properties) if issubclass(op_class, AtenOp) else None
        known = self._generic_ops[key] = op_class, binding, properties, attributes
        return known

    def _read_properties(self, line: re.Match[str]) -> dict[str, Attribute]:
        """Each declaration has properties of its own, so the plain ones are not worth the parser's time."""
        plain = _PLAIN_DECLARATION(line["properties"])
        if plain is None:
            return self._parse_part(*line.span("properties"), self._parser.parse_optional_properties_dict)
        if plain["param"] is not None:
            return {"param": symbol(plain["param"][1:].strip('"'))}
        if plain["path"] is not None:
            return {"path": string_attribute(plain["path"]), "class": string_attribute(plain["class"])}
        start = line.start("properties")
        (value_type,) = self._types.get(plain["type"]) or self._learn_types(
            plain["type"], start + plain.start("type")
        )
        return {"sym_name": string_attribute(plain["name"]), "type": value_type}

    def _read_declaration(self, line: re.Match[str], attributes: dict[str, Attribute]) -> Operation:
        if line["state"] is None:
            if line["types"] is not None:
                raise _LeftToParser
            return ScopeOp.declare(line["path"], line["class"])
        name = line["symbol"][1:].strip('"')
        (value_type,) = self._read_types(line)
        if line["state"] == "get":
            return GetOp.read(name, value_type)
        op = ParamOp.declare(name, value_type)
        op.properties |= {key: attributes.pop(key) for key in ParamOp.property_names if key in attributes}
        return op

    def _read_types(self, line: re.Match[str]) -> Any:
        text = line["types"]
        return () if text is None else self._types.get(text) or self._learn_types(text, line.start("types"))

    def _learn_types(self, text: str, start: int) -> list[Any]:
        parser = self._parser
        plain = _PLAIN_TENSOR(text)
        if plain is not None and plain[2] in _DTYPE_NAMES:
            shape = [None if size == "?" else int(size) for size in plain[1].split("x")[:-1]]
            types = [parser.shared_type(tensor_type(shape, _DTYPE_NAMES[plain[2]]))]
        else:
            parse = partial(parser.parse_comma_separated_list, parser.Delimiter.NONE, parser.parse_type)
            types = self._parse_part(start, start + len(text), parse)
        self._types[text] = types
        return types

    def _read_attributes(self, line: re.Match[str], text: str) -> dict[str, Attribute]:
        named = _ENDS_IN_NAME(text)
        key = text if named is None else named[1]
        known = self._attributes.get(key)
        if known is None:
            known = self._parse_part(*line.span("attributes"), self._parser.parse_optional_attr_dict)
            self._attributes[key] = known
        return known.copy() if named is None else known | {NAME: string_attribute(named[2])}

    def _read_location(self, line: re.Match[str], text: str) -> LocationAttr:
        if text[4] == "#" and (aliased := self._parser.aliased_location(text[4:-1])) is not None:
            return aliased
        plain = _PLAIN_LOCATION(text)
        if plain is None:
            location = self._parse_part(*line.span("location"), self._parser.parse_optional_location)
        elif plain[6] is not None:
            location = name_location(plain[6])
        else:
            location = file_location(plain[3], int(plain[4]), int(plain[5]))
            location = location if plain[1] is None else name_location(plain[1], location)
        self._locations[text] = location
        return location
