"""How the debugging commands show their progress and their result."""

from __future__ import annotations

import argparse
import json
from typing import Any

from ..core.errors import printable
from ..reports.tables import TOP
from .running import write_output


def add_json_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def add_table_options(parser: argparse.ArgumentParser) -> None:
    """For an answer that is ranked by layer."""
    parser.add_argument(
        "--top",
        type=whole_number,
        default=TOP,
        metavar="N",
        help=f"the rows to show; 0 for all (default: {TOP})",
    )
    parser.add_argument("--depth", type=whole_number, metavar="N", help="the levels of modules to tell apart")
    add_json_option(parser)


def whole_number(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"expected a whole number, 0 or more, got {text!r}")
    return int(text)


def show_table(options: argparse.Namespace, result: Any) -> None:
    show_result(options, result.table(options.depth, options.top), result.to_dict())


def show_result(options: argparse.Namespace, text: object, data: Any) -> None:
    write_output((json.dumps(data, indent=2) if options.json else printable(str(text))) + "\n")
