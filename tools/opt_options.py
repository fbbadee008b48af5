"""The command line of opt-tool, with mlir-opt's spellings."""

from __future__ import annotations

import argparse
import re
import shlex
from collections.abc import Sequence
from typing import Any

from .. import __version__
from ..core.errors import did_you_mean
from ..core.limits import MAX_TEXT_BYTES
from .inputs import add_input_options
from .plugins import add_plugin_options

SPLIT_MARKER = "// -----"
_SWITCHES = {
    "--list-passes": "list the passes with their options, and exit",
    "--show-dialects": "list the dialects that can be read, and exit",
    "--print-short": "show the short view by layer, in dumps too; -o still writes MLIR",
    "--print-op-generic": "print the generic form, which MLIR's own tools read",
    "--print-ir-before-all": "dump the IR to standard error before each pass",
    "--print-ir-after-all": "dump the IR after each pass",
    "--print-ir-after-change": "dump it only after a change; with --print-short, only the lines that changed",
    "--print-ir-after-failure": "dump what a pass that fails has left",
    "--dump-pass-pipeline": "print the passes that will run",
    "--timing": "print the CPU time of each step",
    "--pass-statistics": "print the number of ops after each pass",
    "--allow-unregistered-dialect": "accept unknown ops, types and attributes, in generic form",
    "--verify-roundtrip": "fail unless the output reads back as it was printed",
    "--check-numerics": "run the program after each pass, and name the first pass and layer that change its result",
}
_LIST: dict[str, Any] = {"action": "append", "default": []}
_VALUED: dict[str, dict[str, Any]] = {
    "--print-ir-before": {**_LIST, "metavar": "PASS,...", "help": "dump the IR before these passes"},
    "--print-ir-after": {**_LIST, "metavar": "PASS,...", "help": "dump the IR after these passes"},
    "--print-ir-tree-dir": {"metavar": "FOLDER", "help": "write each dump to a file of its own there"},
    "--split-input-file": {
        "metavar": "[=MARKER]",
        "help": f"treat the parts between `{SPLIT_MARKER}` lines as separate inputs",
    },
    "--output-split-marker": {"metavar": "[=MARKER]", "help": "the line between the outputs of those parts"},
    "--verify-diagnostics": {
        "choices": ("all", "only-expected"),
        "metavar": "[=only-expected]",
        "help": "fail unless the errors are those of the `// expected-error {{...}}` comments",
    },
    "--weights": {
        "metavar": "FILE",
        "help": "a .safetensors checkpoint to use in place of the saved weights",
    },
    "--elide-resource-strings-if-larger": {
        "type": int,
        "default": MAX_TEXT_BYTES,
        "metavar": "DIGITS",
        "help": "leave out the weights that passes have made, which follow piped text, if they are longer",
    },
    "--tolerance": {"type": float, "help": "for --check-numerics, as for `scopeir compare`"},
}
_WITHOUT_VALUE = {
    "--split-input-file": SPLIT_MARKER,
    "--output-split-marker": SPLIT_MARKER,
    "--verify-diagnostics": "all",
}
# They make no difference here: the IR is always checked and prints in one way, and in one thread.
_IGNORED = re.compile(
    r"--(?:verify-each|color|no-implicit-module|disable-threading|use-nameloc-as-prefix|pretty-debuginfo"
    r"|print-(?:debuginfo|local-scope|assume-verified|unique-ssa-ids|value-users|ir-module-scope)"
    r"|print-(?:op|stacktrace)-on-diagnostic|disable-diagnostic-notes"
    r"|(?P<takes_value>(?:timing|pass-statistics)-display|diagnostic-verbosity-level|[\w-]+-if-larger))"
)


class _Parser(argparse.ArgumentParser):
    flags: frozenset[str] = frozenset()

    def add_argument(self, *names: Any, **settings: Any) -> argparse.Action:
        self.flags |= set(names)
        return super().add_argument(*names, **settings)

    def convert_arg_line_to_args(self, arg_line: str) -> list[str]:
        return _respelled(shlex.split(arg_line.lstrip("\ufeff")), self.flags)


def option_parser() -> _Parser:
    parser = _Parser(
        prog="opt-tool",
        description="Run passes on a program: our text, a .pt2, a TorchScript or a .mge file. "
        "TorchScript and --check-numerics run it on inputs.",
        epilog="As with mlir-opt, --NAME runs the pass NAME, one dash will do for two, a flag may start with "
        "--mlir-, a switch takes =true and =false, and @FILE reads flags from a file.",
        allow_abbrev=False,
        fromfile_prefix_chars="@",
    )
    parser.add_argument("input", nargs="?", default="-", help="the file to read (default: standard input)")
    parser.add_argument(
        "-o", "--output", default="-", help="the file to write, with its weights (default: standard output)"
    )
    parser.add_argument(
        *("-p", "--pass", "--passes", "--pass-pipeline"),
        dest="pipelines",
        metavar="NAME{option=value},...",
        help="passes to run; may be repeated",
        **_LIST,
    )
    add_plugin_options(parser)
    add_input_options(parser)
    for flag, text in _SWITCHES.items():
        parser.add_argument(flag, action="store_true", help=text)
    for flag, settings in _VALUED.items():
        parser.add_argument(flag, **settings)
    parser.add_argument("--pass-flag", dest="pipelines", type=_PassFlag, help=argparse.SUPPRESS, **_LIST)
    parser.add_argument("--version", action="version", version=f"opt-tool {__version__}")
    return parser


class _PassFlag(str):
    """`--NAME=OPTIONS` as `NAME{OPTIONS}`. Only once the plugins are loaded is it known whether NAME is a pass."""


def parse_options(argv: Sequence[str]) -> argparse.Namespace:
    parser = option_parser()
    return parser.parse_args(_respelled(argv, parser.flags))


def _respelled(argv: Sequence[str], known: frozenset[str]) -> list[str]:
    """mlir-opt's spellings, as argparse wants them."""
    words: list[str] = []
    for word in (rest := iter(argv)):
        flag, has_value, value = word.partition("=")
        if not re.fullmatch(r"--?[a-z][\w-]{2,}|--[op]", flag) or words[-1:] == ["-o"]:
            words.append(word)
            continue
        flag = "--" + flag.lstrip("-").removeprefix("mlir-")
        if flag in _SWITCHES and value.lower() in ("false", "0"):
            words = [earlier for earlier in words if earlier != flag]
        elif flag in _SWITCHES and value.lower() in ("true", "1"):
            words.append(flag)
        elif flag in _WITHOUT_VALUE and value.lower() in ("", "true", "1", "false", "0"):
            words += [f"{flag}={_WITHOUT_VALUE[flag]}"] * (value.lower() not in ("false", "0"))
        elif flag in known or len(flag) == 3:
            words.append(flag[len(flag) == 3 :] + has_value + value)
        elif not (ignored := _IGNORED.fullmatch(flag)):
            words.append(f"--pass-flag={flag[2:]}" + (value and f"{{{value}}}"))
        elif ignored["takes_value"] and not has_value:
            next(rest, None)
    return words


def check_pass_flags(options: argparse.Namespace) -> None:
    from ..passes.infrastructure.registry import all_passes, find_pass

    for name in (text.partition("{")[0] for text in options.pipelines if isinstance(text, _PassFlag)):
        if find_pass(name) is None:
            parser = option_parser()
            known = [*parser.flags, *(f"--{name}" for name in all_passes())]
            parser.error(f"unknown option --{name}{did_you_mean(f'--{name}', known)}")
