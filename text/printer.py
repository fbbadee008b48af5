"""A module to text: xDSL's printer, with locations always shown, SSA names from layer names, and a fast path."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

from xdsl.dialects.builtin import (
    ArrayAttr,
    BytesAttr,
    DenseIntOrFPElementsAttr,
    FileLineColLoc,
    ModuleOp,
    NameLoc,
    NoneAttr,
    StringAttr,
    TensorType,
    UnknownLoc,
    UnregisteredOp,
)
from xdsl.ir import Attribute, Block, Operation, OpResult, SSAValue
from xdsl.printer import Printer

from ..core.errors import ScopeIRError
from ..core.limits import MAX_NESTING
from ..core.names import NAME, claim_name, generated_name, name_of, ssa_name, stem_of
from ..core.performance import collector_paused
from ..core.provenance import origins, scope_of
from ..core.xdsl_private import block_ops, operands_of, types_of
from ..dialects.aten.binding import Binding
from ..dialects.aten.constants import quoted
from ..dialects.aten.ops import AtenOp
from ..dialects.model.declarations import GetOp, ParamOp, ScopeOp
from ..dialects.syntax import PlainOp, name_last
from .foreign_attributes import FILE_METADATA, file_metadata_text

_KIND = "op_name__"
RESULT_NAMES = "model.result_names"
"""Optional: a string for each result that has a name apart from its op's."""


def print_module(module: ModuleOp, generic: bool = False, use_fast_path: bool = True) -> str:
    with collector_paused():
        printer = ProgramPrinter(generic, use_fast_path)
        printer.print_op(module)
        return printer.text() + "\n" + file_metadata_text(module)


def _wanted_names(op: Operation) -> list[str]:
    """SSA names follow from the op alone, so that a change to one layer leaves the other lines as they are."""
    count = len(op.results)
    name = op.symbol if type(op) is GetOp else name_of(op)
    if name is None and not origins(op.location):
        return [result.name_hint or ssa_name(stem_of(op)) for result in op.results]
    base = ssa_name(generated_name(op) if name is None else name)
    names = [base] if count == 1 else [f"{base}.{index}" for index in range(count)]
    own = op.attributes.get(RESULT_NAMES)
    if own is not None and isinstance(own, ArrayAttr) and len(own) == count:
        names = [ssa_name(a.data) if isinstance(a, StringAttr) and a.data else b for a, b in zip(own, names)]
    return names


def _repeated_element(dense: DenseIntOrFPElementsAttr[Any]) -> DenseIntOrFPElementsAttr[Any] | None:
    data, element_type = dense.data.data, dense.get_element_type()
    first = data[: element_type.compile_time_size]
    is_splat = len(data) > len(first) and data == first * len(dense)
    return DenseIntOrFPElementsAttr(TensorType(element_type, [1]), BytesAttr(first)) if is_splat else None


class ProgramPrinter(Printer):
    def __init__(self, generic: bool = False, use_fast_path: bool = True) -> None:
        self._parts: list[str] = []
        stream: Any = SimpleNamespace(write=self._parts.append)
        super().__init__(stream, print_generic_format=generic, print_debuginfo=True)
        self._use_fast_path = use_fast_path
        self._attribute_depth = 0
        # Keyed by identity; each entry holds its attribute, so that the key cannot be reused.
        self._texts: dict[int, tuple[str, Attribute]] = {}
        self._names: dict[int, str] = {}
        self._attribute_texts: dict[tuple[object, ...], str] = {}
        self._property_texts: dict[Binding, str] = {}
        self._foreign_forms: dict[tuple[Any, ...], tuple[str, str, str, str, Operation]] = {}

    def text(self) -> str:
        return "".join(self._parts)

    def print_string_literal(self, string: str) -> None:
        self.print_string(quoted(string))

    def print_attribute(self, attribute: Attribute) -> None:
        if self.printing_location:
            super().print_attribute(attribute)
        elif type(attribute) is UnknownLoc and self._parts[-1:] == [" "] and self._parts[-2][-1:] != "=":
            self._parts.pop()  # xDSL has written the space before an op's or an argument's location.
        else:
            self.print_string(self._text_of(attribute))

    def _captured(self, print_part: Any, *args: Any) -> str:
        start = len(self._parts)
        print_part(*args)
        text = "".join(self._parts[start:])
        del self._parts[start:]
        return text

    def _text_of(self, attribute: Attribute) -> str:
        known = self._texts.get(id(attribute))
        if known is None:
            known = self._texts[id(attribute)] = self._captured(self._print_afresh, attribute), attribute
        return known[0]

    def _print_afresh(self, attribute: Attribute) -> None:
        self._attribute_depth += 1
        if self._attribute_depth + self._indent > MAX_NESTING:
            raise ScopeIRError(
                f"the text could not be read again: its attributes would nest more than {MAX_NESTING} deep; "
                "flatten the model's inputs and outputs"
            )
        if (
            type(attribute) is DenseIntOrFPElementsAttr
            and (element := _repeated_element(attribute)) is not None
        ):
            element.print_without_type(self)  # xDSL would unpack every element.
            self.print_string(f" : {attribute.type}")
        else:
            super().print_attribute(attribute)
        self._attribute_depth -= 1

    def _location_text(self, location: Attribute) -> str:
        if type(location) is UnknownLoc:
            return ""
        if type(location) is NameLoc and id(location) not in self._texts:
            child = location.location
            if type(child) in (FileLineColLoc, NoneAttr):
                inner = "" if type(child) is NoneAttr else self._text_of(child)[3:]
                text = f"loc({quoted(location.desc.data)}{inner})"
                self._texts[id(location)] = text, location
                return " " + text
        return " " + self._text_of(location)

    def _claim(self, value: SSAValue, wanted: str) -> str:
        name = self._names[id(value)] = claim_name(wanted, self._ssa_names[-1])
        return name

    def _name_of(self, value: SSAValue) -> str:
        name = self._names.get(id(value))
        if name is not None:
            return name
        if not isinstance(value, OpResult):
            return self._claim(value, value.name_hint or "arg")
        for result, wanted in zip(value.op.results, _wanted_names(value.op)):
            self._claim(result, wanted)
        return self._names[id(value)]

    def print_ssa_value(self, value: SSAValue) -> str:
        name = self._name_of(value)
        self.print_string(f"%{name}")
        return name

    def print_op_attributes(self, attributes: Any, **options: Any) -> bool:
        return super().print_op_attributes(self._ordered(attributes), **options)

    def _ordered(self, attributes: Any) -> Any:
        if FILE_METADATA in attributes:
            attributes = {name: value for name, value in attributes.items() if name != FILE_METADATA}
        return name_last(attributes) if self.print_generic_format else attributes

    def print_block(
        self, block: Block, print_block_args: bool = True, print_block_terminator: bool = True
    ) -> None:
        if not (self._use_fast_path and print_block_terminator):
            super().print_block(block, print_block_args, print_block_terminator)
            return
        if print_block_args:
            self._print_new_line()
            self.print_block_name(block)
            if block.args:
                with self.in_parens():
                    self.print_list(block.args, self.print_block_argument)
            self.print_string(":")
        with self.indented():
            line_start = "\n" + " " * (self._indent * self.indent_num_spaces)
            write_line = self._generic_line if self.print_generic_format else self._custom_line
            for op in block_ops(block):
                line = None if op.regions else self._foreign_line(op)
                if line is None and isinstance(op, PlainOp) and not op.regions:
                    line = write_line(op)
                if line is None:
                    self._print_new_line()
                    self.print_op(op)
                else:
                    self._parts.append(line_start + line + self._location_text(op.location))

    def _results_text(self, op: Operation) -> str:
        return f"%{', %'.join([self._name_of(result) for result in op.results])} = " if op.results else ""

    def _types_text(self, values: tuple[SSAValue, ...]) -> str:
        return ", ".join([self._text_of(value.type) for value in values])

    def _attributes_text(self, op: PlainOp) -> str:
        if op.property_names:
            return (
                self._captured(op.print_attributes, self) if op.attributes or len(op.properties) > 2 else ""
            )
        name = name_of(op)
        entries = [] if name is None else [f"{NAME} = {quoted(name)}"]
        if len(op.attributes) > len(entries):
            others = {key: value for key, value in op.attributes.items() if key != NAME or name is None}
            key = (*others, *map(self._text_of, others.values()))
            if key not in self._attribute_texts:
                self._attribute_texts[key] = self._captured(self.print_attr_dict, name_last(others))[1:-1]
            entries.insert(0, self._attribute_texts[key])
        return f" {{{', '.join(entries)}}}" if entries else ""

    def _symbol_text(self, name: str) -> str:
        return (
            f"@{name}" if name.isascii() and name.replace(".", "_0").isidentifier() and name[0] != "." else ""
        )

    def _custom_line(self, op: PlainOp) -> str | None:
        if isinstance(op, AtenOp):
            results = self._results_text(op)
            arguments = op.binding.text_format % tuple([self._name_of(value) for value in operands_of(op)])
            types = " : " + self._types_text(op.results) if results else ""
            return f"{results}{op.name}({arguments}){self._attributes_text(op)}{types}"
        if type(op) is ScopeOp:
            return f"model.scope {quoted(op.path)} = {quoted(op.class_name)}{self._attributes_text(op)}"
        if isinstance(op, GetOp | ParamOp) and (symbol := self._symbol_text(op.symbol)):
            value_type = self._text_of(op.type if isinstance(op, ParamOp) else op.results[0].type)
            return f"{self._results_text(op)}{op.name} {symbol}{self._attributes_text(op)} : {value_type}"
        return None

    def _generic_line(self, op: PlainOp) -> str | None:
        if not isinstance(op, AtenOp):
            return None
        binding, operands = op.binding, operands_of(op)
        properties = self._property_texts.get(binding)
        if properties is None:
            properties = self._property_texts[binding] = self._captured(
                self._print_op_properties, binding.properties
            )
        results = self._results_text(op)
        names = ", ".join([f"%{self._name_of(value)}" for value in operands])
        outputs = (
            self._types_text(op.results) if len(op.results) == 1 else f"({self._types_text(op.results)})"
        )
        signature = f"({self._types_text(operands)}) -> {outputs}"
        return f'{results}"{op.name}"({names}){properties}{self._attributes_text(op)} : {signature}'

    def _foreign_line(self, op: Operation) -> str | None:
        """Of an unregistered op. The text around its names is made once for equal ops."""
        if type(op).__base__ is not UnregisteredOp or op.successors:
            return None
        attributes, properties = op.attributes, op.properties
        operands, results = operands_of(op), tuple(op.results)
        key = (id(attributes[_KIND]), len(operands), *map(id, types_of(operands + results)))
        if properties:
            key += (*properties, *map(id, properties.values()))
        name = attributes.get(NAME)
        if len(attributes) > 1:
            key += (None, *attributes, *[id(value) for value in attributes.values() if value is not name])
        if name is not None and type(name) is not StringAttr:
            return None
        head, middle, tail, stem, _ = self._foreign_forms.get(key) or self._learn_foreign(op, key)
        if name is not None:
            middle = f"{middle}{quoted(name.data)}}}"

        known = self._names
        if len(results) == 1 and len(attributes) == 1 and id(result := results[0]) not in known:
            scope = scope_of(op)
            if scope is None:
                wanted = result.name_hint or ssa_name(stem)
            else:
                wanted = ssa_name(f"{scope}.{stem}" if scope else stem)
            defined = f"%{self._claim(result, wanted)} = "
        else:
            defined = self._results_text(op)
        names = ", %".join([known.get(id(value)) or self._name_of(value) for value in operands])
        return f"{defined}{head}{names}{middle}{tail}"

    def _learn_foreign(self, op: Operation, key: tuple[Any, ...]) -> tuple[str, str, str, str, Operation]:
        kind: Any = op.attributes[_KIND]
        head = f"{quoted(kind.data)}({'%' if op.operands else ''}"
        others = {name: value for name, value in op.attributes.items() if name not in (_KIND, NAME)}
        entries = self._captured(self.print_op_attributes, others)
        if NAME in op.attributes:
            entries = f"{entries[:-1]}, {NAME} = " if others else f" {{{NAME} = "
        middle = ")" + self._captured(self._print_op_properties, op.properties) + entries
        tail = " : " + self._captured(self.print_function_type, op.operand_types, op.result_types)
        form = self._foreign_forms[key] = head, middle, tail, stem_of(op), op
        return form
