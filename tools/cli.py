"""`scopeir`: one subcommand for each module of `commands/`. Only the one that is asked for is imported."""

from __future__ import annotations

import argparse
import pkgutil
import sys
from collections.abc import Sequence
from importlib import import_module

from .. import __version__
from . import commands
from .plugins import add_plugin_options, plugins_loaded
from .running import run_command


def _run(argv: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="scopeir",
        description="Import, run, inspect, debug and export models, by layer name. To run passes, see opt-tool.",
    )
    parser.add_argument("--version", action="version", version=f"scopeir {__version__}")
    add_plugin_options(parser, "first_plugins")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    modules = {module.name.rstrip("_"): module.name for module in pkgutil.iter_modules(commands.__path__)}
    for name in [argv[0]] if argv and argv[0] in modules else modules:
        command = import_module(f"{commands.__name__}.{modules[name]}")
        text = command.__doc__ or ""
        subparser = subparsers.add_parser(
            name, help=text.partition("\n")[0], description=text, allow_abbrev=False
        )
        command.configure(subparser)
        add_plugin_options(subparser)
        subparser.set_defaults(run=command.run, usage_error=subparser.error)
    options = parser.parse_args(argv)
    with plugins_loaded(options.first_plugins + options.plugins):
        return options.run(options)


def main(argv: Sequence[str] | None = None) -> int:
    return run_command("scopeir", lambda: _run(sys.argv[1:] if argv is None else argv))
