"""Measure the time of each op, and roll it up by module beside the FLOPs."""

from __future__ import annotations

import argparse

from ...backends.table import BACKENDS
from ...reports.progress import progress_bar
from ..inputs import add_input_options, program_and_call
from ..results import add_table_options, show_table


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE")
    add_input_options(parser)
    parser.add_argument(
        "--repeats",
        type=int,
        default=5,
        metavar="N",
        help="each op's time is the best of N runs (default: 5)",
    )
    parser.add_argument("--backend", choices=BACKENDS, default="torch", help="default: torch")
    parser.add_argument("--trace", metavar="OUT.json", help="write a Chrome trace, which Perfetto opens")
    add_table_options(parser)


def run(options: argparse.Namespace) -> int:
    from ...reports.profile import profile

    program, args, kwargs = program_and_call(options.file, options)
    with progress_bar("timing"):
        result = profile(program, args, kwargs, repeats=options.repeats, backend=options.backend)
    if options.trace:
        result.save_trace(options.trace)
    show_table(options, result)
    return 0
