"""Ops as single lines, for reports that show them one by one."""

from typing import Any

from xdsl.ir import Attribute, Operation, Region

from ..dialects.syntax import PlainOp
from .printer import ProgramPrinter


class LinePrinter(ProgramPrinter):
    """Asked for a function's ops in order, it gives them the SSA names that the whole text has."""

    def line(self, op: Operation) -> str:
        """The op with its location, and `{...}` for each region."""
        line = self._custom_line(op) if isinstance(op, PlainOp) and not op.regions else None
        return self._captured(self.print_op, op) if line is None else line + self._location_text(op.location)

    def type_text(self, value_type: Attribute) -> str:
        return self._text_of(value_type)

    def print_region(self, region: Region, *_: Any, **__: Any) -> None:
        self.print_string("{...}")
