"""Print a program nested by layer, with repeated layers folded into one."""

from __future__ import annotations

import argparse

from ..inputs import add_input_options, load_program
from ..results import whole_number
from ..running import write_view


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE")
    parser.add_argument("--scope", metavar="GLOB", help="only these layers, such as model.layers.3")
    parser.add_argument("--depth", type=whole_number, metavar="N", help="the levels of layers to show")
    parser.add_argument("--sources", action="store_true", help="give each op's source line")
    add_input_options(parser)


def run(options: argparse.Namespace) -> int:
    program = load_program(options.file, options)
    write_view(program.show(options.scope, options.depth, sources=options.sources))
    return 0
