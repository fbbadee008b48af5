"""A program as a tree of modules, each with its own ops as lines that compare equal across programs."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Sequence
from typing import Any

from xdsl.ir import Operation, OpResult, SSAValue

from ...core.document import Document
from ...core.dtypes import DTYPES
from ...core.names import NAME, kind_of
from ...core.provenance import common_prefix, enclosing_calls, scope_of
from ...core.weights import Weight
from ...core.xdsl_private import nested_ops, operands_of
from ...dialects.aten import traits
from ...dialects.aten.ops import AtenOp
from ...dialects.effects import ALIASES
from ...dialects.model.declarations import GetOp, params_of, scopes_of
from ...dialects.model.state import required_weights
from ...dialects.structure import entry_function, is_computing
from ...dialects.types import info_of

_IGNORED_ATTRIBUTES = (NAME, ALIASES, "model.result_names")
# The float dtypes, and their lowest and highest numbers, which masks are made of.
_FLOAT_SPELLINGS = re.compile(
    r"(?:(?<=x)|\b)(?:b?f16|f32|f64)\b|\b(?:65504\.0|3\.(?:3895|4028)[0-9]+e\+38|1\.7976[0-9]+e\+308)\b"
)


@dataclasses.dataclass
class ModuleLines:
    path: str
    lines: list[str] = dataclasses.field(default_factory=list)
    """Its state and its own ops, without paths, names or source lines."""
    wiring: dict[str, None] = dataclasses.field(default_factory=dict)
    """Which of its children and own ops feed which."""
    weights: dict[str, Weight] = dataclasses.field(default_factory=dict)
    parameters: list[Weight] = dataclasses.field(default_factory=list)
    children: dict[str, ModuleLines] = dataclasses.field(default_factory=dict)


class ModuleTree:
    def __init__(self, document: Document, needs_weights: bool, ignores_dtypes: bool) -> None:
        self._ignores_dtypes = ignores_dtypes
        self.root = ModuleLines("")
        self._modules = {"": self.root}
        self._params = params_of(document.module)
        self._texts: dict[int, str] = {}
        self._own_names = {
            (name.rpartition(".")[0], param.tied_to): name for name, param in self._params.items()
        }
        for path in scopes_of(document.module):
            self._module(path)
        stored = required_weights(document, allow_missing=not needs_weights)
        for name, param in self._params.items():
            if param.kind != "constant" or "lifted_" not in name:
                owner, _, key = name.rpartition(".")
                module = self._module(owner if param.kind != "constant" else self._nearest_module(owner))
                key = name.removeprefix(f"{module.path}.")
                module.lines.append(f"{param.kind} {key} : {self._text(param.type)}")
                if name in stored:
                    module.weights[key] = stored[name]
                    module.parameters += [stored[name]] if param.kind == "parameter" else []
        function = entry_function(document.module)
        self.root.lines.append(f"inputs ({', '.join(map(self._text, function.function_type.inputs))})")
        self._places: dict[SSAValue, tuple[int, str | None, str]] = {
            value: (index - len(function.args), None, f"input{index}")
            for index, value in enumerate(function.args)
        }
        self._counts: dict[str, int] = {}
        self._cast_from: dict[SSAValue, SSAValue] = {}
        for position, op in enumerate(nested_ops(function), 1):
            if ignores_dtypes and _is_float_cast(op):
                self._cast_from[op.results[0]] = self._operands(op)[0]
            elif is_computing(op):
                self._add(op, position)
            elif op is function.get_return_op():
                self._note_wiring(op, "", "the output")
            elif (
                isinstance(op, GetOp)
                and op.symbol in stored
                and "lifted_" in op.symbol
                and op.results[0].first_use
            ):
                users = self._module(scope_of(op.results[0].first_use.operation) or "").weights
                users[f"constant {len(users)}"] = stored[op.symbol]

    def _nearest_module(self, path: str) -> str:
        return next((outer for outer in reversed(enclosing_calls(path)) if outer in self._modules), "")

    def _module(self, path: str) -> ModuleLines:
        if path not in self._modules:
            parent = self._module(([""] + enclosing_calls(path))[-2])
            self._modules[path] = parent.children[path.removeprefix(f"{parent.path}.")] = ModuleLines(path)
        return self._modules[path]

    def _text(self, attribute: Any) -> str:
        if id(attribute) not in self._texts:
            self._texts[id(attribute)] = self._plain(str(attribute))
        return self._texts[id(attribute)]

    def _plain(self, text: str) -> str:
        return _FLOAT_SPELLINGS.sub("float", text) if self._ignores_dtypes else text

    def _operands(self, op: Operation) -> Sequence[SSAValue]:
        operands = operands_of(op)
        return [self._cast_from.get(value, value) for value in operands] if self._cast_from else operands

    def _add(self, op: Operation, position: int) -> None:
        scope = scope_of(op) or ""
        operands = self._operand_names(op, scope)
        if isinstance(op, AtenOp):
            arguments = self._plain(op.binding.text_format) % operands
        else:
            arguments = ", ".join(
                [*(f"%{name}" for name in operands), *(f"{k} = {v}" for k, v in op.properties.items())]
            )
        attributes = "".join(f" {k} = {v}" for k, v in op.attributes.items() if k not in _IGNORED_ATTRIBUTES)
        types = ", ".join(self._text(result.type) for result in op.results)
        self._module(scope).lines.append(f"{kind_of(op)}({arguments}){attributes} : {types}")
        count = self._counts[scope] = self._counts.get(scope, -1) + 1
        self._note_wiring(op, scope, f"%{count}")
        for index, result in enumerate(op.results):
            self._places[result] = (position, scope, f"{count}" + (f"#{index}" if index else ""))

    def _note_wiring(self, op: Operation, scope: str, own_name: str) -> None:
        """Each value that goes from one module to another is noted in the module that contains both."""
        for index, value in enumerate(self._operands(op)):
            _, home, number = self._places.get(value, (0, scope, ""))
            if home != scope or not is_computing(op):
                parent = common_prefix((scope, home or ""))

                def member(path: str, own: str, parent: str = parent) -> str:
                    return own if path == parent else path[len(parent) :].lstrip(".").partition(".")[0]

                target = member(scope, f"operand {index} of {own_name}")
                self._module(parent).wiring[f"{target} takes {member(home or '', f'%{number}')}"] = None

    def _state_name(self, symbol: str, scope: str) -> str:
        """Relative to the module, under the module's own name for it if it is tied."""
        return self._own_names.get((scope, symbol), symbol).removeprefix(f"{scope}.")

    def _operand_names(self, op: Operation, scope: str) -> tuple[str, ...]:
        """A value from another module is known only by its age among the op's others, so a new layer changes none."""
        places = [self._places.get(value, (0, None, "")) for value in self._operands(op)]
        ages = {
            age: rank
            for rank, age in enumerate(sorted({age for age, home, _ in places if home != scope and age}))
        }
        names = []
        for value, (age, home, number) in zip(self._operands(op), places):
            if isinstance(value, OpResult) and isinstance(value.op, GetOp):
                names.append(
                    "constant" if "lifted_" in value.op.symbol else self._state_name(value.op.symbol, scope)
                )
            else:
                names.append(number if home == scope else f"in{ages.get(age, '')}")
        return tuple(names)


def _is_float_cast(op: Operation) -> bool:
    if not isinstance(op, AtenOp) or traits.aten_name(op.schema) not in (*traits.CONVERSIONS, "_to_copy"):
        return False
    return all(DTYPES[info_of(value).dtype].is_float for value in (op.operands[0], op.results[0]))
