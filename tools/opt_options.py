"""The command line of opt-tool, with mlir-opt's spellings."""

from __future__ import annotations

import argparse
import re
from collections.abc import Sequence

from .. import __version__

_FLAGS = {
    "--list-passes": "list the passes with their options, and exit",
    "--print-ir-after-all": "print the IR to standard error after each pass",
    "--timing": "print the CPU time of each step to standard error",
    "--print-op-generic": "print the generic form, which MLIR's own tools read",
    "--allow-unregistered-dialect": "accept unknown ops, types and attributes, in generic form",
    "--split-input-file": "treat the parts between `// -----` lines as separate inputs",
    "--verify-diagnostics": "fail unless the errors are those of the `// expected-error {{...}}` comments",
    "--check-numerics": "run the program after each pass, and name the first pass and layer that change its result",
}
_MLIR_SPELLINGS = ("--print-ir-after-all", "--timing", "--print-op-generic")
# Locations are always printed, in line, and the IR is always checked.
_IMPLIED = ("--mlir-print-debuginfo", "--mlir-print-local-scope", "--mlir-disable-threading", "--verify-each")


def option_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="opt-tool",
        description="Run passes on a program: our text, a .pt2, a TorchScript or a .mge file.",
        epilog="As with mlir-opt, --NAME runs the pass NAME, and one dash will do for two.",
        allow_abbrev=False,
    )
    parser.add_argument("input", nargs="?", default="-", help="the file to read (default: standard input)")
    parser.add_argument(
        "-o", "--output", default="-", help="the file to write, with its weights (default: standard output)"
    )
    parser.add_argument(
        *("--pass", "-p", "--passes", "--pass-pipeline"),
        dest="pipelines",
        action="append",
        default=[],
        metavar="NAME{option=value},...",
        help="passes to run; may be repeated",
    )
    for flag, text in _FLAGS.items():
        spellings = [f"--mlir-{flag[2:]}"] if flag in _MLIR_SPELLINGS else []
        parser.add_argument(flag, *spellings, action="store_true", help=text)
    parser.add_argument(*_IMPLIED, dest="implied", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument(
        "--load-pass-plugin",
        action="append",
        default=[],
        metavar="FILE.py",
        help="run this file, and offer the passes that it defines",
    )
    parser.add_argument(
        "--weights", metavar="FILE", help="a .safetensors checkpoint to use in place of the saved weights"
    )
    parser.add_argument(
        "--inputs",
        metavar="FILE",
        help="an .npz or .safetensors file of inputs, for TorchScript and --check-numerics",
    )
    parser.add_argument(
        "--input",
        dest="shapes",
        action="append",
        default=[],
        metavar="NAME:1x3x64x64:f32",
        help="a random input of this shape instead",
    )
    parser.add_argument("--tolerance", type=float, help="for --check-numerics, as for `scopeir compare`")
    parser.add_argument("--version", action="version", version=f"opt-tool {__version__}")
    return parser


def parse_options(argv: Sequence[str]) -> argparse.Namespace:
    parser = option_parser()
    known = set(parser._option_string_actions)
    spelled = []
    for word in argv:
        flag, has_value, value = word.partition("=")
        if re.fullmatch(r"--?[a-z][\w-]{2,}", flag) and (spelled[-1:] != ["-o"]):
            flag = "--" + flag.lstrip("-")
            word = flag + has_value + value if flag in known else _as_pass(parser, flag, value, known)
        spelled.append(word)
    return parser.parse_args(spelled)


def _as_pass(parser: argparse.ArgumentParser, flag: str, options: str, known: set[str]) -> str:
    from ..core.errors import did_you_mean
    from ..passes.infrastructure.registry import PassRegistry, own_passes

    if PassRegistry().find_optional(flag[2:]) is None:
        parser.error(
            f"unknown option {flag}{did_you_mean(flag, [*known, *(f'--{name}' for name in own_passes())])}"
        )
    return f"--pass={flag[2:]}{{{options}}}"
