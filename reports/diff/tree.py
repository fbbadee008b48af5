"""A program as a tree of modules, each with its own ops as lines that compare equal across programs."""

from __future__ import annotations

import dataclasses
import re
from bisect import bisect_left
from collections.abc import Sequence
from typing import Any, NamedTuple

from xdsl.ir import Operation, SSAValue

from ...core.document import Document
from ...core.dtypes import DTYPES
from ...core.layers import Layer, LayerTree
from ...core.names import NAME, kind_of
from ...core.provenance import common_prefix, scope_of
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


@dataclasses.dataclass(eq=False)
class ModuleLines(Layer):
    lines: list[str] = dataclasses.field(default_factory=list)
    """Its state and its own ops, without paths, names or source lines."""
    wiring: dict[str, None] = dataclasses.field(default_factory=dict)
    """Which of its children and own ops feed which."""
    weights: dict[str, Weight] = dataclasses.field(default_factory=dict)
    parameters: list[Weight] = dataclasses.field(default_factory=list)


class _Place(NamedTuple):
    """Where a value is computed. An input of the program has no scope."""

    position: int
    scope: str | None
    name: str


class ModuleTree:
    def __init__(self, document: Document, needs_weights: bool, ignores_dtypes: bool) -> None:
        self._ignores_dtypes = ignores_dtypes
        self._modules = LayerTree(ModuleLines, scopes_of(document.module))
        self.root = self._modules.root
        self._params = params_of(document.module)
        self._texts: dict[int, str] = {}
        self._own_names = {
            (name.rpartition(".")[0], param.tied_to): name for name, param in self._params.items()
        }
        stored = required_weights(document, allow_missing=not needs_weights)
        for name, param in self._params.items():
            if param.kind != "constant" or "lifted_" not in name:
                module = self._modules.owner(name, param.kind == "constant")
                key = module.name_of(name)
                module.lines.append(f"{param.kind} {key} : {self._text(param.type)}")
                if name in stored:
                    module.weights[key] = stored[name]
                    module.parameters += [stored[name]] if param.kind == "parameter" else []
        function = entry_function(document.module)
        self.root.lines.append(f"inputs ({', '.join(map(self._text, function.function_type.inputs))})")
        self._places: dict[SSAValue, _Place] = {
            value: _Place(index - len(function.args), None, f"input{index}")
            for index, value in enumerate(function.args)
        }
        self._counts: dict[str, int] = {}
        self._cast_from: dict[SSAValue, SSAValue] = {}
        end = function.get_return_op()
        for position, op in enumerate(nested_ops(function), 1):
            if ignores_dtypes and _is_float_cast(op):
                self._cast_from[op.results[0]] = self._operands(op)[0]
            elif is_computing(op):
                self._add(op, position)
            elif op is end:
                self._note_wiring(self._operands(op), "", "the output", is_output=True)
            elif (
                isinstance(op, GetOp)
                and op.symbol in stored
                and "lifted_" in op.symbol
                and op.results[0].first_use
            ):
                users = self._modules[scope_of(op.results[0].first_use.operation) or ""].weights
                users[f"constant {len(users)}"] = stored[op.symbol]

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
        scope, values = scope_of(op) or "", self._operands(op)
        operands = self._operand_names(values, scope)
        if isinstance(op, AtenOp):
            arguments = self._plain(op.binding.text_format) % operands
        else:
            arguments = ", ".join(
                [*(f"%{name}" for name in operands), *(f"{k} = {v}" for k, v in op.properties.items())]
            )
        attributes = "".join(
            [f" {k} = {v}" for k, v in op.attributes.items() if k not in _IGNORED_ATTRIBUTES]
        )
        types = ", ".join([self._text(result.type) for result in op.results])
        self._modules[scope].lines.append(f"{kind_of(op)}({arguments}){attributes} : {types}")
        count = self._counts[scope] = self._counts.get(scope, -1) + 1
        self._note_wiring(values, scope, f"%{count}")
        for index, result in enumerate(op.results):
            self._places[result] = _Place(position, scope, f"{count}#{index}" if index else str(count))

    def _note_wiring(
        self, values: Sequence[SSAValue], scope: str, own_name: str, is_output: bool = False
    ) -> None:
        """Each value that goes from one module to another is noted in the module that contains both."""
        for index, place in enumerate(map(self._places.get, values)):
            _, home, number = place or (0, scope, "")
            if home != scope or is_output:
                parent = common_prefix((scope, home or ""))
                target = _child_on_way(parent, scope) or f"operand {index} of {own_name}"
                source = _child_on_way(parent, home or "") or f"%{number}"
                self._modules[parent].wiring[f"{target} takes {source}"] = None

    def _state_name(self, symbol: str, scope: str) -> str:
        """Relative to the module, under the module's own name for it if it is tied."""
        if "lifted_" in symbol:
            return "constant"
        return self._own_names.get((scope, symbol), symbol).removeprefix(f"{scope}.")

    def _operand_names(self, values: Sequence[SSAValue], scope: str) -> tuple[str, ...]:
        """A value from another module is known only by its age among the op's others, so a new layer changes none."""
        places = list(map(self._places.get, values))
        ages = sorted({place.position for place in places if place and place.scope != scope})
        names = []
        for value, place in zip(values, places):
            if place is None:
                owner = value.owner
                names.append(self._state_name(owner.symbol, scope) if isinstance(owner, GetOp) else "in")
            elif place.scope == scope:
                names.append(place.name)
            else:
                names.append(f"in{bisect_left(ages, place.position)}")
        return tuple(names)


def _child_on_way(parent: str, path: str) -> str:
    """The name of the child of `parent` that holds `path`; empty for the parent itself."""
    return path[len(parent) :].lstrip(".").partition(".")[0]


def _is_float_cast(op: Operation) -> bool:
    if not isinstance(op, AtenOp) or op.schema.aten_name not in traits.CASTS:
        return False
    return all(DTYPES[info_of(value).dtype].is_float for value in (op.operands[0], op.results[0]))
