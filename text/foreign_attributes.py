"""Attributes of other tools that xDSL has no faithful class for."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NoReturn

from xdsl.dialects.builtin import FileLineColLoc, FloatAttr, ModuleOp
from xdsl.ir import BuiltinAttribute, Data, TypeAttribute
from xdsl.printer import Printer

FILE_METADATA = "model.file_metadata"
"""On a module: the `{-# ... #-}` section of its file, which holds the resources. It prints after the module."""


@dataclass(frozen=True, init=False)
class VerbatimAttr(Data[str], BuiltinAttribute):
    """An attribute as the file spelled it, with its aliases expanded."""

    name = "model.verbatim"

    @classmethod
    def parse_parameter(cls, parser: Any) -> NoReturn:
        raise TypeError("a verbatim attribute has no syntax of its own")

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(self.data, indent=0)

    def print_builtin(self, printer: Printer) -> None:
        self.print_parameter(printer)


@dataclass(frozen=True, init=False)
class VerbatimType(VerbatimAttr, TypeAttribute):
    name = "model.verbatim_type"


def file_metadata_text(module: ModuleOp) -> str:
    metadata = module.attributes.get(FILE_METADATA)
    return f"\n{metadata.data}\n" if isinstance(metadata, VerbatimAttr) else ""


class _AllowsSubclass:
    def __init_subclass__(cls) -> None:
        """Takes the place of the hook with which xDSL makes its attribute classes final."""


@dataclass(frozen=True, init=False)
class FileRangeLoc(_AllowsSubclass, FileLineColLoc):  # pyright: ignore[reportGeneralTypeIssues]
    """`"net.py":7:0 to 9:4`. To all but the printer, it is its start."""

    end: str

    def print_builtin(self, printer: Printer) -> None:
        with printer.in_location():
            super().print_builtin(printer)
            printer.print_string(f" to {self.end}")


@dataclass(frozen=True, init=False, eq=False)
class SpelledFloat(_AllowsSubclass, FloatAttr):  # pyright: ignore[reportGeneralTypeIssues]
    """xDSL changes some floats when it prints them: NaNs, and those of types that Python lacks."""

    text: str

    def print_builtin(self, printer: Printer) -> None:
        printer.print_string(f"{self.text} : {self.type}")
