"""List the modules that were added, removed or changed between two programs."""

from __future__ import annotations

import argparse

from ..inputs import add_input_options, load_program
from ..results import add_json_option, show_result


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", metavar="FILE", nargs=2)
    parser.add_argument("--weights", action="store_true", help="compare the weights' values too")
    add_input_options(parser)
    add_json_option(parser)


def run(options: argparse.Namespace) -> int:
    from ...reports.diff import diff

    first, second = (load_program(path, options) for path in options.files)
    result = diff(first, second, weights=options.weights)
    show_result(options, result, result.to_dict())
    return int(bool(result))
