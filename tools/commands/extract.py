"""Cut one module out of a program, as a program of its own."""

from __future__ import annotations

import argparse
from pathlib import Path

from ...reports.progress import progress_bar
from ..inputs import add_input_options, load_program, program_and_call
from ..results import add_json_option, show_result


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE")
    parser.add_argument(
        "--scope",
        required=True,
        action="append",
        metavar="PATH",
        help="a layer such as model.layers.3, a glob, or a function such as @part_0; may be repeated",
    )
    parser.add_argument(
        "--call",
        type=int,
        default=0,
        metavar="N",
        help="which call of a repeated module, from 0 (default: 0)",
    )
    parser.add_argument(
        "-o", "--output", metavar="OUT", help="the text to write, with its weights (default: print the text)"
    )
    parser.add_argument(
        "--with-test",
        action="store_true",
        help="run the whole program, and write the module's inputs and expected outputs beside OUT",
    )
    add_input_options(parser)
    add_json_option(parser)


def run(options: argparse.Namespace) -> int:
    is_printed = options.output in (None, "-")
    if options.with_test and is_printed:
        options.usage_error("--with-test needs -o")
    from ...reports.extraction import extract, extract_test

    tensors = {}
    if options.with_test:
        program, args, kwargs = program_and_call(options.file, options)
        with progress_bar("recording"):
            part, tensors["inputs"], tensors["expected"] = extract_test(
                program, options.scope, args, kwargs, call=options.call
            )
    else:
        part = extract(load_program(options.file, options), options.scope, options.call)
    summary = {"scope": ",".join(options.scope), "call": options.call, "ops": len(part.nodes())}
    if is_printed:
        show_result(options, str(part).rstrip("\n"), summary | {"text": str(part)})
        return 0

    part.save(options.output)
    files = {role: str(Path(options.output).with_suffix(f".{role}.safetensors")) for role in tensors}
    text = f"wrote {summary['ops']} ops to {options.output}"
    if files:
        from ...runtime.tensor_files import write_tensors

        for role, path in files.items():
            write_tensors(path, tensors[role])
        text += f"\ntest it with: scopeir run {options.output} --inputs {files['inputs']} --expect {files['expected']}"
    show_result(options, text, summary | {"program": options.output, **files})
    return 0
