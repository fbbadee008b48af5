"""xDSL's parser, extended: op positions, declared ops, suggestions and limits."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from xdsl.dialects.builtin import IntegerType, LocationAttr, TensorType, UnregisteredOp
from xdsl.ir import Attribute, Operation, Region, SSAValue, TypeAttribute
from xdsl.parser import Parser
from xdsl.utils.lexer import Span

from ..core.diagnostics import remember_text_position
from ..core.errors import Diagnostic, ScopeIRError, SourceText
from ..core.limits import MAX_INTEGER_BITS, MAX_NESTING, MAX_NUMBER_LENGTH, MAX_RANK, MAX_SIZE
from ..core.xdsl_private import set_name_hint
from ..dialects.aten.ops import SchemaOp, suggest_op
from ..dialects.context import OWN_DIALECTS, PLUGIN_DIALECTS, STANDARD_DIALECTS, ProgramContext
from .foreign import ForeignSyntaxParser

_UNKNOWN_DIALECT = (
    "; declare it with aten.schema, or pass --allow-unregistered-dialect; "
    "for a dialect of your own, use --load-dialect-plugin or scopeir.register_dialect"
)
_SHAPE_LIMITS = f"a tensor may have at most {MAX_RANK} dimensions, each below 2**63"


class _ScopedValues(dict[str, tuple[SSAValue, ...]]):
    """xDSL copies the table at each region, which is quadratic. We drop the region's entries instead."""

    def copy(self) -> _ScopedValues:
        return self


class ProgramParser(ForeignSyntaxParser):
    def __init__(self, context: ProgramContext, source: SourceText) -> None:
        super().__init__(context, source)
        self.ssa_values = _ScopedValues()
        self._opaque_classes: dict[str, type[Operation]] = {}
        self._depth = 0
        self._first_uses: dict[str, Span] = {}

    def define(self, name: str, value: SSAValue) -> bool:
        """Bind a name on the fast path. False if that needs the parser: it is taken, or was used earlier."""
        if name in self.ssa_values or name in self.forward_ssa_references:
            return False
        self.ssa_values[name] = (value,)
        return True

    @contextmanager
    def _nested(self) -> Iterator[None]:
        self._depth += 1
        try:
            if self._depth > MAX_NESTING:
                self.raise_error(f"regions, attributes and locations may nest at most {MAX_NESTING} deep")
            yield
        finally:
            self._depth -= 1

    def parse_operation(self) -> Operation:
        start = self.pos
        try:
            op = super().parse_operation()
            if isinstance(op, SchemaOp):
                self.ctx.declared_ops[op.declared_class.name] = op.declared_class
        except ScopeIRError as error:
            fault = error.diagnostics[0]
            if fault.position is not None:
                raise
            raise ScopeIRError(Diagnostic(fault.message, self.source.position(start), fault.notes)) from None
        remember_text_position(op, self.source, start)
        return op

    def _get_op_by_name(self, name: str) -> type[Operation]:
        # The name's token has been consumed: in generic form, it was a string.
        content = self.source.content
        end = content.rfind(name, 0, self.pos) + len(name)
        return self.generic_op_class(name) if content.startswith('"', end) else self._known_op_class(name)

    def generic_op_class(self, name: str) -> type[Operation]:
        """Where unregistered ops are allowed, standard ones count as such: xDSL's differ from MLIR's."""
        if not (self.ctx.allow_unregistered and name.partition(".")[0] in STANDARD_DIALECTS):
            return self._known_op_class(name)
        if name not in self._opaque_classes:
            self._opaque_classes[name] = UnregisteredOp.with_name(name)
        return self._opaque_classes[name]

    def _known_op_class(self, name: str) -> type[Operation]:
        op_class = self.ctx.get_optional_op(name, dialect_stack=self._parser_state.dialect_stack)
        dialect = name.partition(".")[0]
        is_known_dialect = dialect != "builtin" and (dialect in OWN_DIALECTS or dialect in PLUGIN_DIALECTS)
        if op_class is not None and not (is_known_dialect and issubclass(op_class, UnregisteredOp)):
            return op_class
        others = [*self.ctx.declared_ops, *(op.name for op in self.ctx.loaded_ops)]
        hint = suggest_op(name, [other for other in others if other != name])
        if not is_known_dialect:
            hint = hint or _UNKNOWN_DIALECT
        self.raise_error(
            f"unknown op '{name[:200]}'{hint}", max(self.source.content.rfind(name, 0, self.pos), 0)
        )

    def _register_ssa_definition(self, name: str, values: Sequence[SSAValue], span: Span) -> None:
        super()._register_ssa_definition(name, values, span)
        for value in values:
            set_name_hint(value, None if name[0].isdigit() else name)

    def resolve_operand(self, operand: Any, type: Any) -> Any:
        if operand.operand_name not in self.ssa_values:
            self._first_uses.setdefault(operand.operand_name, operand.span)
        return super().resolve_operand(operand, type)

    def parse_optional_region(self, arguments: Sequence[Parser.Argument] | None = None) -> Region | None:
        outer_count = len(self.ssa_values)
        with self._nested():
            region = super().parse_optional_region(arguments)
        if self._depth == 0:
            self._refuse_undefined_values()
        while len(self.ssa_values) > outer_count:
            self.ssa_values.popitem()
        return region

    def _refuse_undefined_values(self) -> None:
        for name in self.forward_ssa_references:
            self.raise_error(f"use of the undefined value %{name}", self._first_uses.get(name))

    def parse_optional_attribute(self) -> Attribute | None:
        with self._nested():
            return super().parse_optional_attribute()

    def _parse_location(self) -> LocationAttr:
        with self._nested():
            return super()._parse_location()

    def parse_optional_type(self) -> TypeAttribute | None:
        start = self.pos
        with self._nested():
            parsed = super().parse_optional_type()
        if isinstance(parsed, TensorType):
            if len(parsed.shape) > MAX_RANK or max(parsed.get_shape(), default=0) > MAX_SIZE:
                self.raise_error(_SHAPE_LIMITS, start)
            return self.shared_type(parsed)
        return parsed

    def _parse_optional_shape_delimiter(self) -> str | None:
        # The rest of a shape is one token, which xDSL reads again after each dimension.
        if self._current_token.span.len > MAX_NUMBER_LENGTH:
            self.raise_error(_SHAPE_LIMITS)
        return super()._parse_optional_shape_delimiter()

    def _parse_optional_integer_or_float_type(self) -> TypeAttribute | None:
        start = self.pos
        parsed = super()._parse_optional_integer_or_float_type()
        if isinstance(parsed, IntegerType) and parsed.bitwidth > MAX_INTEGER_BITS:
            self.raise_error(f"an integer type may have at most {MAX_INTEGER_BITS} bits", start)
        return parsed
