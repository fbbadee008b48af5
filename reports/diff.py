"""Which modules two programs do not have in common. Runs nothing, and imports no torch."""

from __future__ import annotations

import dataclasses
import hashlib
from collections.abc import Callable, Iterator
from difflib import SequenceMatcher
from itertools import zip_longest
from typing import Any

from xdsl.ir import Operation, OpResult, SSAValue

from ..api.program import document_of
from ..core.document import Document
from ..core.names import NAME, kind_of
from ..core.performance import collector_paused
from ..core.provenance import common_prefix, enclosing_calls, scope_of
from ..core.weights import Weight
from ..core.xdsl_private import nested_ops, operands_of
from ..dialects.aten.ops import AtenOp
from ..dialects.effects import ALIASES
from ..dialects.model.declarations import GetOp, params_of, scopes_of
from ..dialects.model.state import required_weights
from ..dialects.structure import entry_function, is_computing
from .subjects import ProgramLike, as_program
from .tables import shown_scope

_IGNORED_ATTRIBUTES = (NAME, ALIASES, "model.result_names")
_MAX_ALIGNED = 2000


@dataclasses.dataclass(frozen=True)
class Diff:
    """The result of `diff`, true if there is any difference. Of an added or removed tree, only the top is listed."""

    added: list[str]
    removed: list[str]
    changed: list[str]
    """Modules whose own ops or state differ, by their path in the second program."""
    renumbered: dict[str, str]
    """Members of a list of layers that an insertion or a removal has moved, from the old path to the new."""
    details: dict[str, list[str]]
    """What differs in each changed module."""

    def __bool__(self) -> bool:
        return bool(self.added or self.removed or self.changed)

    def to_dict(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    def __str__(self) -> str:
        lines = [f"added    {path}" for path in self.added] + [f"removed  {path}" for path in self.removed]
        for path in self.changed:
            lines += [f"changed  {shown_scope(path)}", *(f"    {line}" for line in self.details[path])]
        lines += [f"moved    {old} to {new}" for old, new in self.renumbered.items()]
        return "\n".join(lines) or "no difference"


@dataclasses.dataclass
class _Module:
    path: str
    lines: list[str] = dataclasses.field(default_factory=list)
    """Its state and its own ops, without paths, names or source lines."""
    wiring: dict[str, None] = dataclasses.field(default_factory=dict)
    """Which of its children and own ops feed which."""
    weights: dict[str, Weight] = dataclasses.field(default_factory=dict)
    parameters: list[Weight] = dataclasses.field(default_factory=list)
    children: dict[str, _Module] = dataclasses.field(default_factory=dict)


def diff(a: ProgramLike, b: ProgramLike, *, weights: bool = False) -> Diff:
    """Compare each module's ops, their arguments, shapes and dtypes, and its state; with `weights`, the values too."""
    with collector_paused():
        first, second = (_ModuleTree(document_of(as_program(each)), weights).root for each in (a, b))
    result = Diff([], [], [], {}, {})
    _compare(first, second, result, weights)
    return result


class _ModuleTree:
    def __init__(self, document: Document, needs_weights: bool) -> None:
        self.root = _Module("")
        self._modules = {"": self.root}
        self._params = params_of(document.module)
        self._texts: dict[int, str] = {}
        self._own_names = {
            (name.rpartition(".")[0], each.tied_to): name for name, each in self._params.items()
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
        self.root.lines.append(f"inputs ({', '.join(self._text(each.type) for each in function.args)})")
        self._places: dict[SSAValue, tuple[int, str | None, str]] = {
            value: (index - len(function.args), None, f"input{index}")
            for index, value in enumerate(function.args)
        }
        self._counts: dict[str, int] = {}
        for position, op in enumerate(nested_ops(function), 1):
            if is_computing(op):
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
        return next((each for each in reversed(enclosing_calls(path)) if each in self._modules), "")

    def _module(self, path: str) -> _Module:
        if path not in self._modules:
            parent = self._module(([""] + enclosing_calls(path))[-2])
            self._modules[path] = parent.children[path.removeprefix(f"{parent.path}.")] = _Module(path)
        return self._modules[path]

    def _text(self, attribute: Any) -> str:
        if id(attribute) not in self._texts:
            self._texts[id(attribute)] = str(attribute)
        return self._texts[id(attribute)]

    def _add(self, op: Operation, position: int) -> None:
        scope = scope_of(op) or ""
        operands = self._operand_names(op, scope)
        if isinstance(op, AtenOp):
            arguments = op.binding.text_format % operands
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
        for index, value in enumerate(operands_of(op)):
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
        places = [self._places.get(value, (0, None, "")) for value in operands_of(op)]
        ages = {
            age: rank
            for rank, age in enumerate(sorted({age for age, home, _ in places if home != scope and age}))
        }
        names = []
        for value, (age, home, number) in zip(operands_of(op), places):
            if isinstance(value, OpResult) and isinstance(value.op, GetOp):
                names.append(
                    "constant" if "lifted_" in value.op.symbol else self._state_name(value.op.symbol, scope)
                )
            else:
                names.append(number if home == scope else f"in{ages.get(age, '')}")
        return tuple(names)


def _compare(first: _Module, second: _Module, result: Diff, by_value: bool) -> None:
    details = list(_changed_lines(first.lines, second.lines))
    for key, weight in first.weights.items() if by_value else ():
        other = second.weights.get(key)
        if other is not None and weight.shape == other.shape and not _have_same_values(weight, other):
            details.append(f"the values of {key} differ")
    # An added or removed child rewires its neighbours, which is no further news.
    if not details and first.children.keys() == second.children.keys():
        details += _changed_lines(list(first.wiring), list(second.wiring))
    if details:
        result.changed.append(second.path)
        result.details[second.path] = details
    for old, new in _paired_children(first, second):
        if old is not None and new is not None:
            if old.path.rpartition(".")[2] != new.path.rpartition(".")[2]:
                result.renumbered[old.path] = new.path
            _compare(old, new, result, by_value)
        elif old is not None:
            result.removed.append(old.path)
        elif new is not None:
            result.added.append(new.path)


def _changed_lines(first: list[str], second: list[str]) -> Iterator[str]:
    if first == second:
        return
    if len(first) + len(second) > _MAX_ALIGNED:
        changes = [
            (first[index : index + 1], second[index : index + 1])
            for index in range(max(len(first), len(second)))
        ]
    else:
        changes = [
            (first[a:b], second[c:d])
            for _, a, b, c, d in SequenceMatcher(None, first, second, False).get_opcodes()
        ]
    for old, new in changes:
        if old != new:
            yield from (*(f"- {line}" for line in old), *(f"+ {line}" for line in new))


def _paired_children(first: _Module, second: _Module) -> Iterator[tuple[_Module | None, _Module | None]]:
    """By name, except in a numbered list whose length has changed."""
    names = {**first.children, **second.children}
    if (
        len(first.children) == len(second.children)
        or not all(map(str.isdigit, names))
        or len(names) > _MAX_ALIGNED
    ):
        yield from ((first.children.get(name), second.children.get(name)) for name in names)
        return
    old, new = (
        [each.children[name] for name in sorted(each.children, key=lambda n: (len(n), n))]
        for each in (first, second)
    )
    # Layers of one kind differ only in their weights, if those are the same model's. Merging and folding ops
    # makes the first layer unlike the others, and then the parameters alone must tell.
    for describe in (_ops_and_weights, _parameters, _op_kinds):
        marks = [[_fingerprint(each, describe) for each in side] for side in (old, new)]
        is_telling = describe is not _parameters or all(map(all, marks))
        if is_telling and len(set(marks[0]) & set(marks[1])) >= min(map(len, map(set, marks))):
            break
    for _, a, b, c, d in SequenceMatcher(None, marks[0], marks[1], autojunk=False).get_opcodes():
        yield from zip_longest(old[a:b], new[c:d])


def _sample(weight: Weight) -> bytes:
    return weight.to_numpy().flat[:64].tobytes()


def _op_kinds(module: _Module) -> list[bytes]:
    return [line.partition("(")[0].encode(errors="replace") for line in module.lines]


def _ops_and_weights(module: _Module) -> list[bytes]:
    ops = [line.partition(" : ")[0].encode(errors="replace") for line in module.lines]
    return [*ops, *map(_sample, module.weights.values())]


def _parameters(module: _Module) -> list[bytes]:
    return list(map(_sample, module.parameters))


def _fingerprint(module: _Module, describe: Callable[[_Module], list[bytes]]) -> bytes:
    """Empty if there is nothing to describe."""
    parts = [
        *describe(module),
        *filter(None, (_fingerprint(each, describe) for each in module.children.values())),
    ]
    return hashlib.sha256(b"\n".join(parts)).digest() if parts else b""


def _have_same_values(first: Weight, second: Weight) -> bool:
    return first == second or (
        first.dtype == second.dtype and first.to_numpy().tobytes() == second.to_numpy().tobytes()
    )
