"""The user's own Python, for both commands: passes, xDSL dialects and libraries of torch operators."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib import import_module, util
from pathlib import Path
from types import ModuleType

from ..core.errors import Diagnostic, Position, ScopeIRError, file_error, first_line, last_line_in
from ..core.files import protect


def add_plugin_options(parser: argparse.ArgumentParser, dest: str = "plugins") -> None:
    parser.add_argument(
        *("--load-pass-plugin", "--load-dialect-plugin", "--import"),
        dest=dest,
        action="append",
        default=[],
        metavar="FILE.py",
        help="import this file, module or shared library, with its passes, xDSL dialects and torch operators",
    )


@contextmanager
def plugins_loaded(names: Iterable[str]) -> Iterator[None]:
    if not (namespaces := [vars(module) for name in names if (module := import_plugin(name))]):
        yield
        return
    from xdsl.ir import Dialect
    from xdsl.passes import ModulePass

    from ..dialects.context import PLUGIN_DIALECTS, register_dialect
    from ..passes.infrastructure.pipeline import Pipeline
    from ..passes.infrastructure.registry import PLUGIN_PASSES, passes_in

    earlier = [(table, dict(table)) for table in (PLUGIN_DIALECTS, PLUGIN_PASSES)]
    try:
        for namespace in namespaces:
            PLUGIN_PASSES.update(passes_in(namespace))
            for variable, value in namespace.items():
                if isinstance(value, Dialect):
                    register_dialect(value)
                elif isinstance(value, ModulePass) and not variable.startswith("_"):  # Such as a `Replace`.
                    name = variable.replace("_", "-")
                    members = {"name": name, "steps": lambda _, step=value: [step], "__doc__": value.__doc__}
                    PLUGIN_PASSES[name] = type(variable, (Pipeline,), members)
        yield
    finally:
        for table, entries in earlier:
            table.clear()
            table.update(entries)  # pyright: ignore


def import_plugin(name: str) -> ModuleType | None:
    is_file = name.endswith((".py", ".so", ".dylib", ".dll")) or os.sep in name
    if is_file and not os.path.isfile(protect(name)):
        raise file_error(name, "cannot load the plugin: no such file")
    try:
        if not is_file:
            sys.path.append(os.getcwd())
            return import_module(name)
        if name.endswith(".py"):
            return _imported_file(Path(name).resolve())
        import_module("torch").ops.load_library(name)
        return None
    except ScopeIRError:
        raise
    except Exception as error:
        message = f"cannot load the plugin: {type(error).__name__}: {first_line(error)}"
        line = last_line_in(error, lambda namespace: namespace.get("__file__") == os.path.realpath(name))
        raise ScopeIRError(Diagnostic(message, Position(name, line.line if line else 0))) from error


def _imported_file(path: Path) -> ModuleType:
    """Once, and under its own name, so that the plugins beside it import the same classes."""
    sys.path.insert(0, str(path.parent))
    name = path.stem
    while name in sys.modules:
        if Path(getattr(sys.modules[name], "__file__", None) or "").resolve() == path:
            return sys.modules[name]
        name += "_"
    spec = util.spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module
