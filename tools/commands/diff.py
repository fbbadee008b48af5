"""List the modules that were added, removed or changed between two programs."""

from __future__ import annotations

import argparse

from ..inputs import add_input_options, load_program
from ..results import add_table_options, show_table


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", metavar="FILE", nargs=2)
    parser.add_argument("--weights", action="store_true", help="compare the weights' values too")
    parser.add_argument("--ignore-dtypes", action="store_true", help="float dtypes and casts are no change")
    add_input_options(parser)
    add_table_options(parser)


def run(options: argparse.Namespace) -> int:
    from ...reports.diff import diff

    first, second = (load_program(path, options) for path in options.files)
    result = diff(first, second, weights=options.weights, ignore_dtypes=options.ignore_dtypes)
    show_table(options, result)
    return int(bool(result))
