"""What opt-tool shows of a program between passes."""

from __future__ import annotations

import argparse
import os
import re
import sys
from collections.abc import Sequence
from contextlib import suppress

from xdsl.passes import ModulePass

from ..core.document import Document
from ..core.errors import ScopeIRError, did_you_mean
from ..core.files import write_text
from ..dialects.structure import computing_ops
from ..passes.infrastructure.manager import pass_name, resolve_passes
from ..text.linked_weights import document_text
from ..text.printer import print_module
from .running import write_output, write_view


class Dumps:
    """An observer of the pass manager. A pipeline such as `core-aten` can be named, and so can its steps."""

    def __init__(self, document: Document, passes: Sequence[ModulePass], options: argparse.Namespace) -> None:
        self._document, self._options = document, options
        self._steps: list[str] = []
        starts: list[tuple[int, str]] = []
        ends: list[tuple[int, str]] = []
        for named in passes:
            starts.append((len(self._steps), named.name))
            self._steps += map(pass_name, resolve_passes(named))
            ends.append((len(self._steps) - 1, named.name))
        after_all = options.print_ir_after_all or (
            options.print_ir_after_change and not options.print_ir_after
        )
        self._before = self._chosen(starts, options.print_ir_before, options.print_ir_before_all)
        self._after = self._chosen(ends, options.print_ir_after, after_all)
        self._index = 0
        self._latest = self._text() if options.print_ir_after_change else None
        self._dump_before()

    def _chosen(self, places: list[tuple[int, str]], lists: list[str], is_all: bool) -> dict[int, str]:
        places = [*enumerate(self._steps), *places]
        wanted, known = {name for text in lists for name in text.split(",")}, {name for _, name in places}
        for name in wanted - known:
            raise ScopeIRError(f"the pass '{name}' is not in the pipeline{did_you_mean(name, known)}")
        return (
            dict(enumerate(self._steps))
            if is_all
            else {index: name for index, name in places if name in wanted}
        )

    def __call__(self, name: str, _seconds: float) -> None:
        if self._options.pass_statistics:
            print(f"{len(computing_ops(self._document.module)):10,} ops after {name}", file=sys.stderr)
        earlier, self._latest = self._latest, self._latest and self._text()
        if self._index in self._after and (earlier is None or earlier != self._latest):
            text = self._latest or self._text()
            if earlier is not None and self._options.print_short:
                from ..text.short import short_changes

                text = short_changes(earlier, text)  # pyright: ignore[reportArgumentType]
            self._dump(f"After {self._after[self._index]}", text)
        self._index += 1
        self._dump_before()

    def failed(self) -> None:
        if self._options.print_ir_after_failure and self._index < len(self._steps):
            # It may be invalid, which only the generic form can show.
            self._dump(
                f"After {self._steps[self._index]} Failed", print_module(self._document.module, True, False)
            )

    def _dump_before(self) -> None:
        if self._index in self._before:
            self._dump(f"Before {self._before[self._index]}", self._text())

    def _text(self) -> str:
        if not self._options.print_short:
            return document_text(self._document, self._options.print_op_generic)
        from ..text.short import short_view

        return short_view(self._document)

    def _dump(self, moment: str, text: str) -> None:
        heading = f"// -----// IR Dump {moment} //----- //\n"
        if folder := self._options.print_ir_tree_dir:
            with suppress(OSError):  # The write says what is wrong.
                os.makedirs(folder, exist_ok=True)
            stem = re.sub(r"[^\w-]", "_", moment.lower())
            write_text(os.path.join(folder, f"{self._index:03}_{stem}.mlir"), heading + text)
        elif type(text) is str:
            write_output(f"{heading}{text}\n", to_stderr=True)
        else:
            write_output(heading, to_stderr=True)
            write_view(text, to_stderr=True)  # pyright: ignore[reportArgumentType]
