"""What opt-tool does with its options."""

from __future__ import annotations

import argparse
import inspect
import io
import os
import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from xdsl.passes import ModulePass

from ..core.document import Document
from ..core.errors import ScopeIRError, SourceText, file_error
from ..core.files import decode_text, protection_of, read_bytes, unprotect, write_text
from ..dialects.context import dialect_names
from ..frontends.file_kinds import HEAD_BYTES, file_kind
from ..frontends.loading import STDIN, load_document, text_document
from ..passes.infrastructure.options import option_types
from ..passes.infrastructure.pipeline import parse_pipeline
from ..passes.infrastructure.registry import all_passes
from ..text.linked_weights import document_text, look_beside, piped_text, use_checkpoint
from ..text.printer import print_module
from ..text.reader import read_module
from ..text.saving import check_text_output, save_document
from .inputs import script_options
from .opt_options import SPLIT_MARKER
from .running import report, write_output, write_view


class OptDriver:
    def __init__(self, options: argparse.Namespace) -> None:
        self._options = options
        self._passes = [step for text in options.pipelines for step in parse_pipeline(text)]
        self._seconds: list[tuple[str, float]] = []

    def run(self) -> int:
        options = self._options
        if options.list_passes:
            write_output("".join(map(_listing, all_passes().values())))
            return 0
        if options.show_dialects:
            write_output(f"Available Dialects: {','.join(dialect_names())}\n")
            return 0
        if options.dump_pass_pipeline:
            write_output(f"builtin.module({','.join(options.pipelines)})\n", to_stderr=True)
        name = STDIN if options.input == "-" else options.input
        source = read_bytes(sys.stdin.buffer) if options.input == "-" else options.input
        if options.split_input_file or options.verify_diagnostics:
            status = self._run_parts(read_bytes(source), name)
        else:
            status = self._run_whole(source, name)
        if options.timing:
            rows = [*self._seconds, ("total", sum(seconds for _, seconds in self._seconds))]
            lines = [f"{seconds * 1000:10.1f} ms  {step}" for step, seconds in rows]
            print("CPU time", *lines, sep="\n", file=sys.stderr)
        return status

    def _run_whole(self, source: str | bytes, name: str) -> int:
        options = self._options
        with self._timed("read"):
            document = load_document(
                source, name, script_options(options), options.allow_unregistered_dialect
            )
            if options.weights:
                use_checkpoint(document, options.weights)
            elif name == STDIN and options.output != "-":
                look_beside(document, options.output)
        self._transform(document)
        with self._timed("write"):
            if options.output != "-":
                self._save(document, name)
            if options.print_short:
                from ..text.short import short_view

                write_view(short_view(document))
            elif options.output == "-":
                max_digits = 0 if sys.stdout.isatty() else options.elide_resource_strings_if_larger
                write_output(piped_text(document, options.print_op_generic, max_digits))
        return 0

    def _save(self, document: Document, name: str) -> None:
        path = self._options.output
        if name != STDIN and os.path.realpath(name) == os.path.realpath(path):
            unprotect(name)
        if document.weights.source and not protection_of(name):  # An edit in place, perhaps through a pipe.
            unprotect(document.weights.source.name)
        save_document(document, path, self._options.print_op_generic)

    def _run_parts(self, data: bytes, name: str) -> int:
        """For tests: every part is tried, whatever happened to the others, and no weights are written."""
        from .expected_diagnostics import mismatches

        options, marker = self._options, self._options.split_input_file
        if file_kind(data[:HEAD_BYTES], name) != "text":
            raise file_error(name, "--split-input-file and --verify-diagnostics need a file of text")
        content = io.StringIO(decode_text(data, name), newline=None).read()
        texts, first_line, status = [], 1, 0
        for part in re.split(rf"(?m)^[ \t]*{re.escape(marker)}[ \t]*$", content) if marker else [content]:
            source = SourceText(name, part, first_line)
            first_line += part.count("\n")
            faults = ()
            try:
                texts.append(self._run_part(source))
            except ScopeIRError as error:
                faults = error.diagnostics
                texts.append("")
            if options.verify_diagnostics:
                faults = mismatches(source, faults, options.verify_diagnostics == "only-expected")
            if faults:
                report("opt-tool", ScopeIRError(faults))
                status = 1
        text = f"{options.output_split_marker or SPLIT_MARKER}\n".join(texts)
        if options.output == "-":
            write_output(text)
        elif status == 0:
            check_text_output(options.output)
            write_text(options.output, text)
        return status

    def _run_part(self, source: SourceText) -> str:
        document = text_document(source, self._options.allow_unregistered_dialect)
        self._transform(document)
        if self._options.print_short:
            from ..text.short import short_view

            return f"{short_view(document)}\n"
        return document_text(document, self._options.print_op_generic)

    def _transform(self, document: Document) -> None:
        if self._passes:
            self._run_passes(document)
        if self._options.verify_roundtrip:
            generic = print_module(document.module, generic=True)
            for text in (print_module(document.module), generic):
                again = read_module(SourceText("<output>", text), self._options.allow_unregistered_dialect)
                if print_module(again, generic=True) != generic:
                    raise ScopeIRError(
                        "the output does not read back as it was printed; check its ops' syntax"
                    )

    def _run_passes(self, document: Document) -> None:
        from ..passes.infrastructure.manager import AfterPass, run_passes

        options, dumps = self._options, None
        observers: list[AfterPass] = []
        if options.timing:
            observers.append(lambda name, seconds: self._seconds.append((name, seconds)))
        if options.pass_statistics or any(value for key, value in vars(options).items() if "print_ir" in key):
            from .opt_dumps import Dumps

            observers.append(dumps := Dumps(document, self._passes, options))
        if options.check_numerics:
            from .check_numerics import numerics_observer

            observers.append(numerics_observer(document, options))
        try:
            run_passes(document, self._passes, observers)
        except ScopeIRError:
            if dumps is not None:
                dumps.failed()
            raise

    @contextmanager
    def _timed(self, step: str) -> Iterator[None]:
        start = time.process_time()
        yield
        self._seconds.append((step, time.process_time() - start))


def _listing(pass_class: type[ModulePass]) -> str:
    summary = inspect.cleandoc(vars(pass_class).get("__doc__") or "").partition("\n")[0]
    options = ", ".join(option_types(pass_class))
    return f"{pass_class.name:23} {summary}\n" + (f"{'':26}options: {options}\n" if options else "")
