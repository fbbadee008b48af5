"""Run a program on inputs from a file, or on seeded random ones."""

from __future__ import annotations

import argparse

from ..inputs import add_input_options, program_and_call
from ..running import write_output


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE")
    parser.add_argument("-o", "--output", metavar="FILE", help="an .npz or .safetensors file for the outputs")
    add_input_options(parser)


def run(options: argparse.Namespace) -> int:
    from ...api.running import named_outputs
    from ...runtime.tensor_files import write_tensors

    program, args, kwargs = program_and_call(options.file, options)
    outputs = named_outputs(program, args, kwargs)
    if options.output:
        write_tensors(options.output, outputs)
    else:
        write_output("".join(f"{name}: {value}\n" for name, value in outputs.items()))
    return 0
