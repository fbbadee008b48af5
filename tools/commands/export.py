"""Write a program for another tool, with its names intact.

onnx: an ONNX model. torch-mlir: the `torch` dialect, with the entry function `main`. iree: that, compiled for
this CPU as a .vmfb file. model-explorer: the graph JSON. pt2: a torch.export archive.
"""

from __future__ import annotations

import argparse

from ...backends.table import TARGETS, target_for
from ...core.errors import file_error
from ..inputs import add_input_options, load_program
from ..plugins import import_plugin

_OPTIONS = {name for target in TARGETS.values() for name in target.options}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE")
    parser.add_argument("--to", choices=TARGETS, help="default: by the suffix of -o, or else torch-mlir")
    parser.add_argument("-o", "--output", required=True, metavar="FILE")
    parser.add_argument("--opset", type=int, metavar="N", help="for onnx: from 18 to 23 (default: 20)")
    parser.add_argument(
        "--external-data",
        action=argparse.BooleanOptionalAction,
        help="for onnx: put the weights in OUTPUT.data (default: only past 2 GB)",
    )
    parser.add_argument(
        "--translations",
        metavar="FILE.py",
        help="for onnx: a Python file whose dict TRANSLATIONS has a function for each op of your own",
    )
    parser.add_argument(
        "--flag",
        dest="flags",
        action="append",
        metavar="FLAG",
        help="for iree: --flag=FLAG goes to iree-compile",
    )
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

    given = {name: value for name in _OPTIONS if (value := getattr(options, name, None)) is not None}
    to = options.to or target_for(options.output)
    for name in given.keys() - TARGETS[to].options:
        options.usage_error(f"--to {to} takes no --{name.replace('_', '-').replace('flags', 'flag')}")
    if options.translations:
        given["translations"] = getattr(import_plugin(options.translations), "TRANSLATIONS", None)
        if given["translations"] is None:
            raise file_error(options.translations, "it defines no TRANSLATIONS", "add {op: function, ...}")
    program = load_program(options.file, options)
    export(program, options.output, to, **given)
    return 0
