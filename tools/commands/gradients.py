"""Show where gradients vanish, explode or go NaN, in a program captured with gradients=True."""

from __future__ import annotations

import argparse

from ...reports.progress import progress_bar
from ..inputs import add_input_options, program_and_call
from ..results import add_table_options, show_table


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE")
    parser.add_argument(
        "--factor",
        type=float,
        default=1e4,
        help="how far the gradient's norm may fall or rise (default: 1e4)",
    )
    add_input_options(parser)
    add_table_options(parser)


def run(options: argparse.Namespace) -> int:
    from ...reports.gradients import gradient_flow

    program, args, kwargs = program_and_call(options.file, options)
    with progress_bar("running"):
        flow = gradient_flow(program, args, kwargs, factor=options.factor)
    show_table(options, flow)
    return int({flow.first_nonfinite, flow.vanishes_at, flow.explodes_at} != {None})
