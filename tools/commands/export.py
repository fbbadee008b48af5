"""Write a program for torch-mlir and IREE, for Model Explorer, or as a .pt2 file, with its names intact.

torch-mlir: the `torch` dialect, with the entry function `main`. model-explorer: the graph JSON.
"""

from __future__ import annotations

import argparse

from ...backends.table import TARGETS, target_for
from ..inputs import add_input_options, load_program

_OPTIONS = ("weights", "dispatch_map")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE")
    parser.add_argument("--to", choices=TARGETS, help="default: by the suffix of -o, or else torch-mlir")
    parser.add_argument("-o", "--output", required=True, metavar="FILE")
    parser.add_argument(
        "--weights",
        choices=("embedded", "parameters"),
        help="for torch-mlir: inside the text (default), or as IREE parameters in a .safetensors file beside it",
    )
    parser.add_argument(
        "--dispatch-map",
        metavar="FILE",
        help="for torch-mlir: also write, as JSON, the layers in each of IREE's dispatches (needs IREE)",
    )
    add_input_options(parser)


def run(options: argparse.Namespace) -> int:
    from ...api.exporting import export

    given = {name: value for name in _OPTIONS if (value := getattr(options, name)) is not None}
    to = options.to or target_for(options.output)
    for name in given.keys() - TARGETS[to].options:
        options.usage_error(f"--to {to} takes no --{name.replace('_', '-')}")
    program = load_program(options.file, options)
    export(program, options.output, to, **given)
    return 0
