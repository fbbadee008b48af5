"""Text to a checked module."""

import re

from xdsl.dialects.builtin import ModuleOp
from xdsl.utils.exceptions import ParseError

from ..core.errors import Diagnostic, ScopeIRError, SourceText, first_line
from ..core.performance import collector_paused
from ..dialects.context import ProgramContext
from ..dialects.structure import FORMAT_VERSION
from ..dialects.validity import check_module, newer_format
from .fast_path import FastParser
from .parser import ProgramParser

_VERSION = re.compile(r"model\.version\s*=\s*(\d{1,9})")
_ONLY_COMMENTS = re.compile(r"(?:\s++|//[^\n]*+)*+")


def read_module(source: SourceText, allow_unregistered: bool = False, use_fast_path: bool = True) -> ModuleOp:
    """The outer `builtin.module` may be left out. Every fault is a located ScopeIRError."""
    source = SourceText(source.name, _with_plain_newlines(source.content), source.first_line)
    if _ONLY_COMMENTS.fullmatch(source.content):
        return ModuleOp([])
    parser = None
    with collector_paused():
        try:
            parser_class = FastParser if use_fast_path else ProgramParser
            parser = parser_class(ProgramContext(None, allow_unregistered), source)
            module = parser.parse_module()
            check_module(module)
        except ScopeIRError as error:
            raise _blaming_a_newer_format(source) or error from None
        except ParseError as error:
            raise _located(source, error.span.start, _reworded(error.msg)) from None
        except Exception as error:  # xDSL's attribute parsers raise all kinds on malformed text.
            position = 0 if parser is None else parser.pos
            raise _located(source, position, f"cannot read this: {first_line(error)}") from None
    return module


def _with_plain_newlines(text: str) -> str:
    text = text.lstrip("\ufeff")
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def _reworded(message: str) -> str:
    if message == "Could not parse entire input!":
        return "expected an op here; is this MLIR text, and are its braces balanced?"
    if message.startswith("Unexpected character: "):
        if message[-1] == "\x1b":
            return "the text holds a terminal's colour codes; save it without them"
        return f"unexpected character {message[-1]!r} (U+{ord(message[-1]):04X}); retype it, or remove it"
    if message.endswith("{first_char}"):
        return "expected a name directly after this sign; a comment starts with //"
    if message.lower().startswith("operation has 0 results"):
        return "this op has no result to name; if it gives one, add its type, such as `: tensor<2xf32>`"
    if message.endswith(" in block definition"):
        return "expected an op or '}' here; is the file complete?"
    return message.strip()[:1].lower() + message.strip()[1:1000]


def _blaming_a_newer_format(source: SourceText) -> ScopeIRError | None:
    version = _VERSION.search(source.content, 0, 10_000)
    if version is None or int(version[1]) <= FORMAT_VERSION:
        return None
    return ScopeIRError(Diagnostic(str(newer_format(version[1])), source.position(version.start())))


def _located(source: SourceText, offset: int, message: str) -> ScopeIRError:
    return _blaming_a_newer_format(source) or ScopeIRError(Diagnostic(message, source.position(offset)))
