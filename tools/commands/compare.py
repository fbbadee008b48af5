"""Find the first layer at which two programs compute different values.

With one file and --backend, compares that back end with torch.
"""

from __future__ import annotations

import argparse

from ...backends.table import BACKENDS
from ...reports.progress import progress_bar
from ..inputs import add_input_options, load_program, program_and_call
from ..results import add_table_options, show_table


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("reference", metavar="A", help="the reference")
    parser.add_argument("candidate", metavar="B", nargs="?", help="the candidate")
    add_input_options(parser)
    parser.add_argument(
        "--tolerance",
        type=float,
        help="of the largest error over the largest magnitude (default: 1e-4 for float32)",
    )
    parser.add_argument(
        "--backend",
        choices=BACKENDS,
        default="torch",
        help="what runs the candidate (default: torch)",
    )
    add_table_options(parser)


def run(options: argparse.Namespace) -> int:
    if options.candidate is None and options.backend == "torch":
        options.usage_error("give two files, or one with --backend")
    from ...reports.compare import compare

    reference, args, kwargs = program_and_call(options.reference, options)
    candidate = load_program(options.candidate, options) if options.candidate else reference
    with progress_bar("comparing"):
        result = compare(
            reference, candidate, args, kwargs, tolerance=options.tolerance, backend=options.backend
        )
    show_table(options, result)
    return int(result.first_divergence is not None or not result.outputs_match)
