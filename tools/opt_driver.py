"""What opt-tool does with its options."""

from __future__ import annotations

import argparse
import inspect
import os
import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from xdsl.passes import ModulePass

from ..core.document import Document
from ..core.errors import ScopeIRError, SourceText, file_error, first_line, warn
from ..core.files import decode_text, protect, protection_of, read_bytes, unprotect, write_text
from ..frontends.file_kinds import HEAD_BYTES, file_kind
from ..frontends.loading import STDIN, load_document, text_document
from ..passes.infrastructure.options import option_types
from ..passes.infrastructure.pipeline import parse_pipeline
from ..passes.infrastructure.registry import PassRegistry, passes_in
from ..text.files import check_text_output, document_text, save_document, tie_to_source, use_checkpoint
from ..text.printer import print_module
from .running import report, write_output

_SPLIT_MARKER = re.compile(r"^[ \t]*// -----[ \t\r]*$", re.MULTILINE)


class OptDriver:
    def __init__(self, options: argparse.Namespace) -> None:
        self._options = options
        self._registry = PassRegistry(
            each for path in options.load_pass_plugin for each in _plugin_passes(path)
        )
        self._seconds: list[tuple[str, float]] = []

    def run(self) -> int:
        options = self._options
        if options.list_passes:
            write_output("".join(_listing(each) for each in self._registry.all().values()))
            return 0
        self._passes = [each for text in options.pipelines for each in parse_pipeline(text, self._registry)]
        name = STDIN if options.input == "-" else options.input
        source = sys.stdin.buffer.read() if options.input == "-" else options.input
        if options.split_input_file or options.verify_diagnostics:
            status = self._run_parts(read_bytes(source), name)
        else:
            status = self._run_whole(source, name)
        if options.timing:
            rows = [*self._seconds, ("total", sum(seconds for _, seconds in self._seconds))]
            print(
                "CPU time",
                *(f"{seconds * 1000:10.1f} ms  {step}" for step, seconds in rows),
                sep="\n",
                file=sys.stderr,
            )
        return status

    def _run_whole(self, source: str | bytes, name: str) -> int:
        options = self._options
        with self._timed("read"):
            examples = None
            if options.inputs or options.shapes:
                from .inputs import example_inputs

                examples = example_inputs(options.inputs, options.shapes)
            args, names = (None, None) if examples is None else (tuple(examples.values()), list(examples))
            document = load_document(source, name, args, None, names, options.allow_unregistered_dialect)
            if options.weights:
                use_checkpoint(document, options.weights)
        self._transform(document)
        with self._timed("write"):
            if options.output != "-":
                if name != STDIN and os.path.realpath(name) == os.path.realpath(options.output):
                    unprotect(name)
                if document.weights.source and not protection_of(name):
                    unprotect(document.weights.source.name)  # An edit in place, perhaps through a pipe.
                save_document(document, options.output, options.print_op_generic)
            else:
                if document.weights.source and (document.weights.has_added or document.weights.has_replaced):
                    warn("the passes made new weights, which only -o writes")
                tie_to_source(document)
                write_output(document_text(document, options.print_op_generic))
        return 0

    def _run_parts(self, data: bytes, name: str) -> int:
        """For tests: every part is tried, whatever happened to the others, and no weights are written."""
        from .expected_diagnostics import mismatches

        options = self._options
        if file_kind(data[:HEAD_BYTES], name) != "text":
            raise file_error(name, "--split-input-file and --verify-diagnostics need a file of text")
        content = decode_text(data, name)
        texts, first_line_number, status = [], 1, 0
        for part in _SPLIT_MARKER.split(content) if options.split_input_file else [content]:
            source = SourceText(name, part, first_line_number)
            first_line_number += part.count("\n")
            faults, text = (), ""
            try:
                document = text_document(source, options.allow_unregistered_dialect)
                self._transform(document)
                text = print_module(document.module, options.print_op_generic)
            except ScopeIRError as error:
                faults = error.diagnostics
            texts.append(text)
            if faults := mismatches(source, faults) if options.verify_diagnostics else faults:
                report("opt-tool", ScopeIRError(faults))
                status = 1
        if options.output == "-":
            write_output("// -----\n".join(texts))
        elif status == 0:
            check_text_output(options.output)
            write_text(options.output, "// -----\n".join(texts))
        return status

    def _transform(self, document: Document) -> None:
        if not self._passes:
            return
        from ..passes.infrastructure.manager import AfterPass, run_passes

        options = self._options
        observers: list[AfterPass] = [lambda name, seconds: self._seconds.append((name, seconds))]

        def print_after(name: str, _seconds: float) -> None:
            text = print_module(document.module, options.print_op_generic)
            write_output(f"// -----// IR Dump After {name} //----- //\n{text}\n", to_stderr=True)

        if options.print_ir_after_all:
            observers.append(print_after)
        if options.check_numerics:
            from .check_numerics import numerics_observer

            observers.append(numerics_observer(document, options))
        run_passes(document, self._passes, observers)

    @contextmanager
    def _timed(self, step: str) -> Iterator[None]:
        start = time.process_time()
        yield
        self._seconds.append((step, time.process_time() - start))


def _plugin_passes(path: str) -> list[type[ModulePass]]:
    import runpy

    try:
        return list(passes_in(runpy.run_path(protect(path))).values())
    except Exception as error:
        raise file_error(
            path, f"cannot load the plugin: {type(error).__name__}: {first_line(error)}"
        ) from error


def _listing(pass_class: type[ModulePass]) -> str:
    summary = inspect.cleandoc(vars(pass_class).get("__doc__") or "").partition("\n")[0]
    options = ", ".join(option_types(pass_class))
    return f"{pass_class.name:24}{summary}\n" + (f"{'':26}options: {options}\n" if options else "")
