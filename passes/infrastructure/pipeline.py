"""Pipeline strings in mlir-opt's syntax, such as `functionalize,decompose{keep=aten.linear,aten.conv2d}`.

xDSL's own parser of these cannot read a dotted word, which every op and scope name is.
"""

from __future__ import annotations

import re
from typing import ClassVar

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ...core.errors import Diagnostic, Position, ScopeIRError
from ...core.limits import MAX_PIPELINE_LENGTH
from .options import Options, configured
from .registry import find_pass, unknown_pass

_STRING = r'"(?:[^"\\]|\\.)*+"' + "|'[^']*+'"
_WORD = rf"""(?:{_STRING}|[^\s,"'={{}}]++)"""
_ITEM = rf"""(?:{_WORD}|\{{(?:[\s,]|{_WORD})*+\}})"""
_OPTION = re.compile(
    rf"[\s,]*+({_WORD})(?:\s*+=(?:\s*+({_ITEM}(?!\s*+=)(?:\s*+,\s*+{_ITEM}(?!\s*+=))*+))?()|)"
)
_NAME = re.compile(r"\s*+([\w.-]++)\s*+([({]?)")
_OPTIONS_END = re.compile(r"[\s,]*+\}")
_ENDS = re.compile(r"((?:\s*+\))*+)\s*+(,|\Z|)")
_ANCHORS = ("builtin.module", "func.func", "any")


class Pipeline(ModulePass):
    """A pass that stands for other passes, in order. The pass manager checks after each of them."""

    name: ClassVar[str]

    def steps(self) -> list[ModulePass]:
        raise NotImplementedError

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for step in self.steps():
            step.apply(ctx, op)


def parse_pipeline(text: str) -> list[ModulePass]:
    """Nesting, as in `builtin.module(func.func(cse))`, changes nothing: each pass runs on the whole program."""
    if len(text) > MAX_PIPELINE_LENGTH:
        raise ScopeIRError(f"a pipeline may have at most {MAX_PIPELINE_LENGTH} characters")
    passes, position, depth = [], 0, 0
    while position < len(text):
        if name := _NAME.match(text, position):
            position = name.end()
            if name[2] == "(":
                if name[1] not in _ANCHORS:
                    message = f"passes can nest in {', '.join(_ANCHORS)}; options go in braces: NAME{{option=value}}"
                    raise _syntax_error(text, name.start(1), message)
                depth += 1
                continue
            options, position = _parse_options(text, position) if name[2] else ({}, position)
            if (pass_class := find_pass(name[1])) is None:
                raise unknown_pass(name[1])
            passes.append(configured(pass_class, options))
        ends = _ENDS.match(text, position)
        assert ends is not None
        depth -= ends[1].count(")")
        if depth < 0 or not (ends[2] or ends.end() == len(text)):
            message = "expected a pass: NAME or NAME{option=value}, with commas between"
            raise _syntax_error(text, position, message)
        position = ends.end()
    if depth:
        raise _syntax_error(text, position, "expected ')'")
    return passes


def _syntax_error(text: str, offset: int, message: str) -> ScopeIRError:
    return ScopeIRError(Diagnostic(message, Position("<pipeline>", 1, offset + 1, text.replace("\n", " "))))


def _parse_options(text: str, position: int) -> tuple[Options, int]:
    """Up to the closing brace. An option that is given again gains the further words."""
    options: Options = {}
    while not (end := _OPTIONS_END.match(text, position)):
        if not (option := _OPTION.match(text, position)):
            message = "expected a pass's option or '}'; write NAME=VALUE, with spaces between options"
            raise _syntax_error(text, position, message)
        name, words = _unquoted(option[1]), list(map(_unquoted, re.findall(_WORD, option[2] or "")))
        options[name] = None if option[3] is None else (options.get(name) or []) + words
        position = option.end()
    return options, end.end()


def _unquoted(word: str) -> str:
    if word[0] == '"':
        return re.sub(r"\\(.)", r"\1", word[1:-1])
    return word[1:-1] if word[0] == "'" else word
