"""Show what is in a model file: its modules, tensors, ops and costs, as text, JSON or an HTML page."""

from __future__ import annotations

import argparse
import json
import sys
from pathlib import Path
from typing import Any

from ...core.files import write_text
from ...core.performance import collector_paused
from ..results import whole_number
from ..running import write_output

_STYLES_BY_SUFFIX = {".json": "json", ".html": "html", ".htm": "html"}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a TorchScript, .pt2, .mge or .mlir file")
    parser.add_argument(
        "--style", choices=("text", "json", "html"), help="default: as the suffix of OUT says, else text"
    )
    parser.add_argument("--title", metavar="T", help="default: the file's name")
    parser.add_argument(
        "--depth", type=whole_number, metavar="N", help="the levels of modules that the text shows"
    )
    parser.add_argument(
        "--size",
        type=_size,
        action="append",
        default=[],
        metavar="NAME=N",
        help="give the costs for this dynamic size (default: the example's); may be repeated",
    )
    parser.add_argument("-o", "--output", metavar="OUT", help="default: standard output")


def _size(text: str) -> tuple[str, int]:
    name, equals, number = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"expected NAME=N, such as batch=8, got {text!r}")
    return name, whole_number(number)


def run(options: argparse.Namespace) -> int:
    from ...reports.dump import model_info

    output = None if options.output in (None, "-") else Path(options.output)
    style = options.style or _STYLES_BY_SUFFIX.get(output.suffix.lower() if output else "", "text")
    if options.depth is not None and style != "text":
        options.usage_error("--depth applies to --style=text only")
    with collector_paused():
        info = model_info(options.file, title=options.title, sizes=dict(options.size))
        if output is not None:
            write_text(output, _rendered(info, style, options.depth))
        elif style == "text" and sys.stdout.isatty():
            from ...reports.dump.terminal import print_text

            print_text(info, options.depth)
        else:
            write_output(_rendered(info, style, options.depth))
    return 0


def _rendered(info: dict[str, Any], style: str, depth: int | None) -> str:
    if style == "html":
        from ...reports.dump.page import render_html

        return render_html(info)
    if style == "text":
        from ...reports.dump.terminal import render_text

        return render_text(info, depth)
    return json.dumps(info) + "\n"
