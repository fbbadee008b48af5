"""Pipeline strings, such as `functionalize{remove-views=true},decompose{keep=aten.linear,aten.conv2d}`.

xDSL's own parser of these cannot read a dotted word, which every op and scope name is.
"""

from __future__ import annotations

import dataclasses
import re
from types import NoneType, UnionType
from typing import Any, ClassVar, Union, get_args, get_origin, get_type_hints

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ...core.errors import Diagnostic, Position, ScopeIRError, did_you_mean, first_line
from ...core.limits import MAX_PIPELINE_LENGTH
from .registry import PassRegistry

_STRING = r'"(?:[^"\\]|\\.)*+"'
_ANCHOR = re.compile(r"\s*+builtin\.module\((.*)\)\s*", re.DOTALL)
_PASS = re.compile(rf'\s*+([\w.-]++)\s*+(?:\{{((?:[^{{}}"]|{_STRING})*+)\}})?\s*+(?:,|\Z)')
_VALUE = rf'(?:{_STRING}|[^\s,"=]++)'
_OPTION = re.compile(rf"[\s,]*+([\w-]++)(?:\s*+=\s*+((?:{_VALUE}(?:,\s*+{_VALUE}(?!\s*+=))*+)?))?[\s,]*+")


class Pipeline(ModulePass):
    """A pass that stands for other passes, in order. The pass manager checks after each of them."""

    name: ClassVar[str]

    def steps(self) -> list[ModulePass]:
        raise NotImplementedError

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for step in self.steps():
            step.apply(ctx, op)


def parse_pipeline(text: str, registry: PassRegistry | None = None) -> list[ModulePass]:
    """mlir-opt's `builtin.module(...)` around the list is accepted too."""
    if len(text) > MAX_PIPELINE_LENGTH:
        raise ScopeIRError(f"a pipeline may have at most {MAX_PIPELINE_LENGTH} characters")
    registry = registry or PassRegistry()
    anchored = _ANCHOR.fullmatch(text)
    position, end = anchored.span(1) if anchored else (0, len(text))
    passes = []
    while text[position:end].strip():
        step = _PASS.match(text, position, end)
        if step is None:
            raise _syntax_error(
                text, position, "expected a pass: NAME or NAME{option=value}, with commas between"
            )
        passes.append(_configured(registry.find(step[1]), _parse_options(text, *step.span(2))))
        position = step.end()
    return passes


def _syntax_error(text: str, offset: int, message: str) -> ScopeIRError:
    return ScopeIRError(Diagnostic(message, Position("<pipeline>", 1, offset + 1, text.replace("\n", " "))))


def _parse_options(text: str, position: int, end: int) -> dict[str, list[str] | None]:
    options: dict[str, list[str] | None] = {}
    while text[position:end].strip():
        option = _OPTION.match(text, position, end)
        if option is None:
            raise _syntax_error(text, position, "expected an option: NAME=VALUE, with spaces between options")
        words = None if option[2] is None else re.findall(_VALUE, option[2])
        options[option[1]] = words and [re.sub(r"\\(.)", r"\1", w[1:-1]) if w[0] == '"' else w for w in words]
        position = option.end()
    return options


def option_types(pass_class: type[ModulePass]) -> dict[str, Any]:
    """The options that a pipeline string can set, by their spelling there."""
    hints = get_type_hints(pass_class)
    fields = {field.name: hints[field.name] for field in dataclasses.fields(pass_class) if field.init}
    return {name.replace("_", "-"): hint for name, hint in fields.items() if _item_type(hint) is not None}


def _without_none(hint: Any) -> Any:
    if get_origin(hint) in (Union, UnionType):
        return next(member for member in get_args(hint) if member is not NoneType)
    return hint


def _item_type(hint: Any) -> type | None:
    hint = _without_none(hint)
    item = get_args(hint)[0] if get_origin(hint) in (tuple, list) else hint
    return item if item in (bool, int, float, str) else None


def _configured(pass_class: type[ModulePass], options: dict[str, list[str] | None]) -> ModulePass:
    types = option_types(pass_class) if options else {}
    values = {}
    for spelled, words in options.items():
        option = spelled.replace("_", "-")
        if option not in types:
            known = f"; its options are {', '.join(types)}" if types else "; it takes none"
            raise ScopeIRError(
                f"the pass '{pass_class.name}' has no option '{spelled}'{did_you_mean(option, types) or known}"
            )
        try:
            values[option.replace("-", "_")] = _converted(words, types[option])
        except (ValueError, KeyError):
            wanted = {bool: "true or false", int: "an integer", float: "a number"}.get(
                _item_type(types[option])
            )
            raise ScopeIRError(
                f"the option '{option}' of '{pass_class.name}' takes {wanted or 'one word'}"
            ) from None
    try:
        return pass_class(**values)
    except TypeError as error:
        raise ScopeIRError(f"cannot set up the pass '{pass_class.name}': {first_line(error)}") from None


def _converted(words: list[str] | None, hint: Any) -> Any:
    item = _item_type(hint)
    assert item is not None
    if words is None:
        words = ["true"] if item is bool else []
    truth = {"true": True, "1": True, "false": False, "0": False}
    values = [truth[word.lower()] if item is bool else item(word) for word in words]
    if (container := get_origin(_without_none(hint))) is not None:
        return container(values)
    (value,) = values
    return value
