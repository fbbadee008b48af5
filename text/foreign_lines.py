"""Prints an unregistered op that has no regions as one line. The text around its names is made once for equal ops."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from xdsl.dialects.builtin import StringAttr, UnregisteredOp
from xdsl.ir import Operation

from ..core.names import NAME, ssa_name, stem_of
from ..core.provenance import scope_of
from ..core.xdsl_private import operands_of, types_of
from ..dialects.aten.constants import quoted

if TYPE_CHECKING:
    from .printer import ProgramPrinter

_KIND = "op_name__"


class ForeignLineWriter:
    def __init__(self, printer: ProgramPrinter) -> None:
        self._printer = printer
        # Keyed by identity; each entry holds its op, so that the key cannot be reused.
        self._forms: dict[tuple[Any, ...], tuple[str, str, str, str, Operation]] = {}

    def line(self, op: Operation) -> str | None:
        """Without the location. None for an op that needs xDSL's printer."""
        if type(op).__base__ is not UnregisteredOp or op.successors:
            return None
        printer, attributes, properties = self._printer, op.attributes, op.properties
        operands, results = operands_of(op), tuple(op.results)
        key = (id(attributes[_KIND]), len(operands), *map(id, types_of(operands + results)))
        if properties:
            key += (*properties, *map(id, properties.values()))
        name = attributes.get(NAME)
        if len(attributes) > 1:
            key += (None, *attributes, *[id(value) for value in attributes.values() if value is not name])
        if name is not None and type(name) is not StringAttr:
            return None
        head, middle, tail, stem, _ = self._forms.get(key) or self._learn(op, key)
        if name is not None:
            middle = f"{middle}{quoted(name.data)}}}"

        known = printer._names
        if len(results) == 1 and len(attributes) == 1 and id(result := results[0]) not in known:
            scope = scope_of(op)
            if scope is None:
                wanted = result.name_hint or ssa_name(stem)
            else:
                wanted = ssa_name(f"{scope}.{stem}" if scope else stem)
            defined = f"%{printer._claim(result, wanted)} = "
        else:
            defined = printer._results_text(op)
        names = ", %".join([known.get(id(value)) or printer._name_of(value) for value in operands])
        return f"{defined}{head}{names}{middle}{tail}"

    def _learn(self, op: Operation, key: tuple[Any, ...]) -> tuple[str, str, str, str, Operation]:
        printer = self._printer
        kind: Any = op.attributes[_KIND]
        head = f"{quoted(kind.data)}({'%' if op.operands else ''}"
        others = {name: value for name, value in op.attributes.items() if name not in (_KIND, NAME)}
        entries = printer._captured(printer.print_op_attributes, others)
        if NAME in op.attributes:
            entries = f"{entries[:-1]}, {NAME} = " if others else f" {{{NAME} = "
        middle = ")" + printer._captured(printer._print_op_properties, op.properties) + entries
        tail = " : " + printer._captured(printer.print_function_type, op.operand_types, op.result_types)
        form = self._forms[key] = head, middle, tail, stem_of(op), op
        return form
