"""Rank layers by what a lossy pass, applied to each alone, does to the output."""

from __future__ import annotations

import argparse

from ..inputs import add_input_options, program_and_call
from ..results import add_table_options, show_result


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE")
    parser.add_argument(
        "-p", "--pass", "--passes", dest="passes", required=True, help="such as 'convert-dtype{to=bf16}'"
    )
    parser.add_argument(
        "--metric", default="relative", help="relative (the default), max, cosine, kl or top1"
    )
    parser.add_argument("--budget", type=float, help="find the layers to skip, to keep the error below this")
    add_input_options(parser)
    add_table_options(parser)


def run(options: argparse.Namespace) -> int:
    from ...reports.sensitivity import sensitivity

    program, args, kwargs = program_and_call(options.file, options)
    result = sensitivity(
        program,
        args,
        options.passes,
        kwargs,
        metric=options.metric,
        budget=options.budget,
        depth=options.depth,
    )
    show_result(options, result.table(options.top), result.to_dict())
    return 0
