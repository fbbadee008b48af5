"""The parts of MLIR's syntax that other tools print and xDSL's parser lacks.

What xDSL would change or refuse is kept as text: constant tensors, affine maps, resources, and the attributes and
types of dialects that are not ours. Only the ops of xDSL's own dialects get its classes, which they need.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from xdsl.dialects.builtin import (
    AnyFloat,
    BytesAttr,
    ComplexType,
    DenseIntOrFPElementsAttr,
    DenseResourceAttr,
    FloatAttr,
    FusedLoc,
    IntAttr,
    LocationAttr,
    ModuleOp,
    ShapedType,
    StringAttr,
    TensorType,
    f64,
)
from xdsl.ir import Attribute
from xdsl.parser import Parser, ParserState
from xdsl.utils.lexer import Input
from xdsl.utils.mlir_lexer import MLIRTokenKind

from ..core.errors import SourceText
from ..core.provenance import file_location
from ..core.xdsl_private import unchecked_attribute
from ..dialects.context import OWN_DIALECTS, PLUGIN_DIALECTS, STANDARD_DIALECTS, ProgramContext
from .foreign_aliases import ALIAS, STRING, AliasTable
from .foreign_attributes import FILE_METADATA, FileRangeLoc, SpelledFloat, VerbatimAttr, VerbatimType
from .lexer import Lexer

MAX_SPLAT_ELEMENTS = 1 << 25
"""In all constants of xDSL's own ops together. xDSL stores each element of `dense<0>`."""

_NEED_XDSL_CLASSES = ("mge", *STANDARD_DIALECTS)
_VERBATIM_KEYWORDS = ("dense", "dense_resource", "affine_map", "affine_set")
_KEYWORDS_THAT_XDSL_LACKS = ("sparse", "distinct")
_TYPED_KEYWORDS = ("dense", "dense_resource", "sparse")

_BRACKET = re.compile(rf'(?:[^"<>-]++|{STRING}|->|-|>=(?= ?-?\d))*+([<>])').match
_OPENING = re.compile(r"(?:\[\d++\])?\s*+<").match
_STRING_OR_ALIAS = re.compile(rf"{STRING}|({ALIAS})", re.ASCII)
_METADATA = re.compile(rf'\{{-\#(?:[^"#]++|{STRING})*+\#-\}}').match
_DENSE = re.compile(
    r'dense\s*+<\s*+(?:"0x[0-9A-Fa-f]*+"|(?:[-+\dA-Fa-fx.,()\[\]\s]++|true|[ls])*+)\s*+>'
).fullmatch
_SPLAT = re.compile(r'\s*+<\s*+[^\["\s>][^\["]*+').fullmatch
_IS_INTEGER_HEX = re.compile(r"0[xX]").match


class ForeignSyntaxParser(Parser):
    """The base of our parser."""

    ctx: ProgramContext  # pyright: ignore[reportIncompatibleVariableOverride]

    def __init__(self, context: ProgramContext, source: SourceText) -> None:
        super().__init__(context, "", source.name)
        self.source = source
        self._parser_state = ParserState(Lexer(Input(source.content, source.name)))
        self._content = source.content
        self._table = AliasTable(self)
        self._metadata: list[str] = []
        self._xdsl_aliases: dict[str, Attribute] = {}
        self._types: dict[Attribute, Any] = {}
        self._float_elements: AnyFloat | None = None
        self._splat_elements = 0

    def seek(self, position: int) -> None:
        self._resume_from(position)

    def shared_type(self, parsed: Any) -> Any:
        """One object for equal types, so that caches can go by identity."""
        return self._types.setdefault(parsed, parsed)

    def parse_module(self, allow_implicit_module: bool = True) -> ModuleOp:
        start = self.pos
        self._table.read()
        self.seek(start)
        module = super().parse_module(allow_implicit_module)
        if self._metadata:
            module.attributes[FILE_METADATA] = VerbatimAttr("\n".join(self._metadata))
        return module

    def _parse_alias_def(self) -> None:
        end = self._table.run_ends.get(self.pos)
        if end is None:
            self.raise_error("expected an op, or the definition of an alias such as #name = ...")
        self.seek(end)

    def _parse_file_metadata_dictionary(self) -> None:
        section = _METADATA(self._content, self.pos)
        if section is None:
            self.raise_error("this section of resources has no closing '#-}'; is the file complete?")
        self._metadata.append(section[0])
        self.seek(section.end())

    def aliased_location(self, name: str) -> Any:
        alias = self._table.aliases.get(name)
        return alias.value if alias is not None and alias.is_location else None

    def _needs_xdsl_classes(self) -> bool:
        stack = self._parser_state.dialect_stack
        return bool(stack) and (stack[-1] in _NEED_XDSL_CLASSES or stack[-1] in PLUGIN_DIALECTS)

    @contextmanager
    def _as_in_an_op_of(self, dialect: str) -> Iterator[None]:
        self._parser_state.dialect_stack.append(dialect)
        try:
            yield
        finally:
            self._parser_state.dialect_stack.pop()

    def _parse_memref_attrs(self) -> Any:
        with self._as_in_an_op_of("memref"):  # xDSL tells a layout from a memory space by its class.
            return super()._parse_memref_attrs()

    def _parse_extended_type_or_attribute(self, attr_or_dialect_name: str, is_type: bool) -> Any:
        name = ("!" if is_type else "#") + attr_or_dialect_name
        has_body = self._current_token.kind is MLIRTokenKind.LESS
        if "." not in name and not has_body:
            return self._resolve_alias(name)
        dialect = attr_or_dialect_name.partition(".")[0]
        is_known = dialect in OWN_DIALECTS or (dialect in STANDARD_DIALECTS and self._needs_xdsl_classes())
        if is_known or self.ctx.has_plugin_for(dialect) or not self.ctx.allow_unregistered:
            return super()._parse_extended_type_or_attribute(attr_or_dialect_name, is_type)  # pyright: ignore
        text = name + self._take_bracketed() if has_body else name
        if is_type:
            return self.shared_type(VerbatimType(text))
        return VerbatimAttr(
            self._with_type(text) if self._current_token.kind is MLIRTokenKind.COLON else text
        )

    def _resolve_alias(self, name: str) -> Attribute:
        alias = self._table.aliases.get(name)
        if alias is None:
            self.raise_error(f"the alias '{name[:200]}' is not defined; is the file complete?")
        if name[0] == "!" or alias.is_location or not self._needs_xdsl_classes():
            return alias.value
        if name not in self._xdsl_aliases:
            following = self.pos
            self.seek(alias.start)
            self._xdsl_aliases[name] = self.parse_attribute()
            self.seek(following)
        return self._xdsl_aliases[name]

    def _closing_position(self, start: int) -> int:
        """The end of the `<...>` that follows `start`."""
        opening = _OPENING(self._content, start)
        if opening is None:
            self.raise_error("expected '<'", start)
        position, depth = opening.end(), 1
        while depth:
            bracket = _BRACKET(self._content, position)
            if bracket is None:
                self.raise_error("this '<' is never closed", opening.end() - 1)
            position, depth = bracket.end(), depth + (1 if bracket[1] == "<" else -1)
        return position

    def _take_bracketed(self, keyword: str = "") -> str:
        """From here to the end of the `<...>` after `keyword`, as text that needs no alias."""
        start = self.pos
        end = self._closing_position(start + len(keyword))
        text = self._content[start:end]
        if "#" in text or "!" in text:
            text = _STRING_OR_ALIAS.sub(self._expanded, text)
        self.seek(end)
        return text

    def _expanded(self, use: re.Match[str]) -> str:
        alias = self._table.aliases.get(use[1])
        if alias is None:
            return use[0]
        self._table.charge(alias.size)
        return alias.value.data if isinstance(alias.value, VerbatimAttr) else str(alias.value)

    def _with_type(self, text: str) -> str:
        self.parse_punctuation(":", " and a type")
        type_text = str(self.parse_type())
        self._table.charge(len(type_text))
        return f"{text} : {type_text}"

    def _parse_optional_builtin_parametrized_attr(self) -> Attribute | None:
        token = self._current_token
        keyword = token.text if token.kind is MLIRTokenKind.BARE_IDENT else ""
        if keyword in _KEYWORDS_THAT_XDSL_LACKS or (
            keyword in _VERBATIM_KEYWORDS and not self._needs_xdsl_classes()
        ):
            text = self._take_bracketed(keyword)
            if keyword == "dense" and '"' not in text and not _DENSE(text):
                self.raise_error("expected numbers, or a string of bytes, in dense<...>", token.span)
            return VerbatimAttr(self._with_type(text) if keyword in _TYPED_KEYWORDS else text)
        return super()._parse_optional_builtin_parametrized_attr()

    def _parse_builtin_dense_resource_attr(self) -> DenseResourceAttr:
        """xDSL's own keeps the keys of all files in one table, and renames those that it has seen before."""
        key = self._take_bracketed()[1:-1].strip()
        self.parse_punctuation(":", " and a type")
        shaped = self.parse_type()
        if not isinstance(shaped, ShapedType):
            self.raise_error("a dense_resource needs a tensor type")
        return DenseResourceAttr.from_params(key, shaped)

    def parse_dense_int_or_fp_elements_attr(self, type: Any) -> Any:
        """Reads the type first: among floats, a hexadecimal number is a bit pattern, as for infinity."""
        start, shaped = self.pos, type
        end = self._closing_position(start)
        self.seek(end)
        if shaped is None:
            self.parse_punctuation(":", " and a type")
            shaped = self._parse_dense_literal_type()
        following, count = self.pos, math.prod(shaped.get_shape())
        self._splat_elements += max(count - (end - start), 0)
        if self._splat_elements > MAX_SPLAT_ELEMENTS:
            self.raise_error(
                f"constants that repeat one value may have {MAX_SPLAT_ELEMENTS} elements in all; "
                "print the IR with --mlir-print-op-generic, and pass --allow-unregistered-dialect"
            )
        element = shaped.element_type
        element = element.element_type if isinstance(element, ComplexType) else element
        self._float_elements = element if isinstance(element, AnyFloat) else None
        # xDSL would convert the one value of a splat once for each element.
        is_splat = count > 1 and _SPLAT(self._content, start, end) is not None
        self.seek(start)
        try:
            parsed = super().parse_dense_int_or_fp_elements_attr(
                TensorType(shaped.element_type, [1]) if is_splat else shaped
            )
        finally:
            self._float_elements = None
        self.seek(following)
        return DenseIntOrFPElementsAttr(shaped, BytesAttr(parsed.data.data * count)) if is_splat else parsed

    def _parse_optional_bool_int_or_float(self) -> Any:
        element, found = self._float_elements, super()._parse_optional_bool_int_or_float()
        if found is None or element is None or not _IS_INTEGER_HEX(found[1].text):
            return found
        if int(found[0]).bit_length() > element.bitwidth:
            self.raise_error(f"this bit pattern is too wide for {element}", found[1])
        raw = int(found[0]).to_bytes(element.compile_time_size, "little")
        return next(iter(element.iter_unpack(raw))), found[1]

    def parse_optional_builtin_int_or_float_attr(self) -> Any:
        start, token = self.pos, self._current_token
        number = super().parse_optional_builtin_int_or_float_attr()
        if not isinstance(number, FloatAttr) or number.type == f64 or self._needs_xdsl_classes():
            return number
        if number.type.bitwidth == 32 and not _IS_INTEGER_HEX(token.text):
            return number
        literal = self._content[start : self._content.index(":", start)].strip()
        return unchecked_attribute(SpelledFloat, value=number.value, type=number.type, text=literal)

    def _parse_location(self) -> LocationAttr:
        token = self._current_token
        if token.kind is MLIRTokenKind.BARE_IDENT and token.text == "fused":
            return self._parse_fused_location()
        if token.kind is MLIRTokenKind.STRING_LIT:
            file = self.parse_str_literal()
            if self.parse_optional_punctuation(":"):
                return self._parse_file_position(file)
            self.seek(token.span.start)
        return super()._parse_location()

    def _parse_fused_location(self) -> LocationAttr:
        start = self.pos
        self.parse_keyword("fused")
        if self._current_token.kind is not MLIRTokenKind.LESS:
            self.seek(start)
            return super()._parse_location()
        metadata = VerbatimAttr(self._take_bracketed()[1:-1])
        return FusedLoc(
            tuple(self.parse_comma_separated_list(self.Delimiter.SQUARE, self._parse_location)), metadata
        )

    def _parse_file_position(self, file: str) -> LocationAttr:
        """`7`, `7:0`, `7:0 to :4` or `7:0 to 9:4`."""

        def number() -> int:
            return self.parse_integer(allow_boolean=False, allow_negative=False)

        line = number()
        column = number() if self.parse_optional_punctuation(":") else 0
        if not self.parse_optional_keyword("to"):
            return file_location(file, line, column)
        end_line = "" if self._current_token.kind is MLIRTokenKind.COLON else number()
        self.parse_punctuation(":")
        start = {"filename": StringAttr(file), "line": IntAttr(line), "column": IntAttr(column)}
        return unchecked_attribute(FileRangeLoc, **start, end=f"{end_line}:{number()}")
