"""Finds passes by name. Ours are the modules of `passes/`: `name-scopes` lives in `name_scopes.py`.

There it is a function of that name, which takes an editor or the module; or else a ModulePass.
Other packages add theirs through the entry point group `scopeir.passes`.
"""

from __future__ import annotations

import pkgutil
from functools import cache
from importlib import import_module
from inspect import isfunction
from pathlib import Path
from typing import Any

from xdsl.passes import ModulePass

from ...core.errors import ScopeIRError, did_you_mean, first_line
from ...core.performance import Memo
from .function_pass import is_pass_function, pass_from_function, pass_from_module_function

ENTRY_POINT_GROUP = "scopeir.passes"
PLUGIN_PASSES: dict[str, type[ModulePass]] = {}
"""Those of the plugins that the running command has loaded."""


def passes_in(namespace: dict[str, Any]) -> dict[str, type[ModulePass]]:
    """The passes that a module defines itself."""
    home = namespace.get("__name__")
    found = [
        _as_pass(value) for value in namespace.values() if not isfunction(value) or value.__module__ == home
    ]
    return {item.name: item for item in found if item is not None and isinstance(vars(item).get("name"), str)}


def _as_pass(value: Any) -> type[ModulePass] | None:
    if is_pass_function(value):
        return _FUNCTION_PASSES[value]
    return value if isinstance(value, type) and issubclass(value, ModulePass) else None


_FUNCTION_PASSES = Memo(pass_from_function, 200)


@cache
def _own_module_names() -> list[str]:
    return [module.name for module in pkgutil.iter_modules([str(Path(__file__).parent.parent)])]


@cache
def _own_pass(module_name: str) -> type[ModulePass] | None:
    namespace = vars(import_module(f"..{module_name}", __package__))
    found = passes_in(namespace).get(module_name.replace("_", "-"))
    if found is None and isfunction(function := namespace.get(module_name)):
        return pass_from_module_function(function)
    return found


def own_pass(name: str, **options: Any) -> ModulePass:
    pass_class = _own_pass(name.replace("-", "_"))
    assert pass_class is not None
    return pass_class(**options)


def own_passes() -> dict[str, type[ModulePass]]:
    return {found.name: found for name in _own_module_names() if (found := _own_pass(name))}


def _entry_points() -> dict[str, Any]:
    from importlib.metadata import entry_points

    return {entry.name: entry for entry in entry_points(group=ENTRY_POINT_GROUP)}


def _load_entry_point(entry: Any) -> type[ModulePass]:
    try:
        loaded = entry.load()
    except Exception as error:
        raise ScopeIRError(
            f"cannot load the pass '{entry.name}' from {entry.value}: {first_line(error)}"
        ) from error
    if (found := _as_pass(loaded)) is None:
        raise ScopeIRError(
            f"the entry point '{entry.name}' ({entry.value}) must be a ModulePass class, or a function of an editor"
        )
    return found


def find_pass(name: str) -> type[ModulePass] | None:
    if found := PLUGIN_PASSES.get(name) or PLUGIN_PASSES.get(name.replace("_", "-")):
        return found
    module_name = name.replace("-", "_")
    if module_name in _own_module_names() and (found := _own_pass(module_name)) and found.name == name:
        return found
    entry = _entry_points().get(name)
    return None if entry is None else _load_entry_point(entry)


def unknown_pass(name: str) -> ScopeIRError:
    hint = did_you_mean(name, [*PLUGIN_PASSES, *own_passes(), *_entry_points()])
    return ScopeIRError(f"unknown pass '{name[:100]}'{hint or '; `opt-tool --list-passes` lists them'}")


def all_passes() -> dict[str, type[ModulePass]]:
    installed = {name: _load_entry_point(entry) for name, entry in _entry_points().items()}
    return dict(sorted((installed | own_passes() | PLUGIN_PASSES).items()))
