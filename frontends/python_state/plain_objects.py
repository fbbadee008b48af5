"""Places other than containers that hold Python state: the attributes of the user's objects, and variables."""

from __future__ import annotations

import argparse
import dis
import enum
import functools
import inspect
import queue
import sys
import types
from collections import ChainMap, UserDict, UserList
from collections.abc import Iterator, MutableMapping
from typing import Any

from ...core.performance import Memo
from ..sources import is_project_file, user_path


class Variables(MutableMapping[str, Any]):
    """A live table of some slots, cells, globals or class attributes."""

    def __init__(self, places: dict[str, tuple[Any, str]]) -> None:
        """Each place is a dict and a key, or an object and an attribute."""
        self._places = places

    def __getitem__(self, name: str) -> Any:
        owner, key = self._places[name]
        if isinstance(owner, dict | type):
            return (owner if isinstance(owner, dict) else vars(owner))[key]
        try:
            return object.__getattribute__(owner, key)
        except (AttributeError, ValueError):  # Not assigned yet.
            raise KeyError(name) from None

    def __setitem__(self, name: str, value: Any) -> None:
        owner, key = self._places[name]
        if isinstance(owner, dict):
            owner[key] = value
        elif isinstance(owner, type):
            type.__setattr__(owner, key, value)
        else:
            object.__setattr__(owner, key, value)  # Even if the class is frozen.

    def __delitem__(self, name: str) -> None:
        owner, key = self._places[name]
        (dict.__delitem__ if isinstance(owner, dict) else delattr)(owner, key)

    def __iter__(self) -> Iterator[str]:
        return iter([name for name in self._places if name in self])

    def __len__(self) -> int:
        return sum(1 for _ in self)


TABLES = (dict, Variables)
_STANDARD_HOLDERS = {types.SimpleNamespace, argparse.Namespace, UserDict, UserList, ChainMap}
_STANDARD_HOLDERS |= {queue.Queue, queue.LifoQueue, queue.PriorityQueue}


def is_module(value: Any) -> bool:
    """Of PyTorch or of MegEngine."""
    return hasattr(type(value), "named_modules")


def is_plain_object(value: Any) -> bool:
    """An instance of one of the user's classes, such as a cache or a configuration."""
    kind = type(value)
    if kind in _STANDARD_HOLDERS:
        return True
    return (
        _IS_USER_MODULE[kind.__module__]
        and not (
            is_module(value) or hasattr(kind, "__torch_function__") or isinstance(value, type | enum.Enum)
        )
        and (bool(_slots_of(kind)) or (kind.__dictoffset__ != 0 and type(vars(value)) is dict))
    )


def is_library_object(value: Any) -> bool:
    """Of a plain object."""
    return type(value) not in _STANDARD_HOLDERS and not _IS_PROJECT_MODULE[type(value).__module__]


def attributes_of(value: Any) -> MutableMapping[str, Any]:
    """Of a plain object."""
    if not (slots := _slots_of(type(value))):
        return vars(value)
    others = vars(value) if type(value).__dictoffset__ else {}
    return Variables({name: (value, name) for name in (*slots, *others)})


def reached_by(code: Any) -> Iterator[tuple[str, Any]]:
    """What a function or a class can reach without being given it. Installed libraries are not searched."""
    if isinstance(code, type):
        for base in code.__mro__:
            if _IS_PROJECT_MODULE[base.__module__]:
                names = [name for name in vars(base) if name == "__call__" or not name.startswith("__")]
                yield base.__name__, Variables({name: (base, name) for name in names})
    elif isinstance(code, functools.partial):
        yield from (("", code.func), ("args", code.args), ("", code.keywords))
    elif isinstance(code, types.MethodType):
        yield from (("", code.__func__), ("", code.__self__))
    elif isinstance(code, staticmethod | classmethod | property):
        yield "", code.fget if isinstance(code, property) else code.__func__
    elif is_project_file(code.__code__.co_filename):
        cells = {
            name: (cell, "cell_contents")
            for name, cell in zip(code.__code__.co_freevars, code.__closure__ or ())
        }
        global_names, attributes = _NAMES[code.__code__]
        variables = Variables({name: (code.__globals__, name) for name in global_names} | cells)
        yield "", variables
        yield from ((code.__name__, held) for held in (vars(code), code.__defaults__, code.__kwdefaults__))
        for name, value in variables.items():
            if inspect.ismodule(value) and _IS_PROJECT_MODULE[value.__name__]:
                yield name, Variables({attribute: (vars(value), attribute) for attribute in attributes})
    elif hasattr(code, "__wrapped__"):
        yield "", code.__wrapped__


CODE = (type, types.FunctionType, types.MethodType, functools.partial, staticmethod, classmethod, property)


def _names_in(code: types.CodeType) -> tuple[list[str], list[str]]:
    """The globals that it mentions, and all names."""
    names = [step.argval for step in dis.get_instructions(code) if step.opname.endswith("_GLOBAL")]
    attributes = list(code.co_names)
    for inner in filter(inspect.iscode, code.co_consts):
        names += _NAMES[inner][0]
        attributes += _NAMES[inner][1]
    return names, attributes


def global_names(function: types.FunctionType) -> list[str]:
    return _NAMES[function.__code__][0]


def _file_of(module: str) -> str | None:
    """Empty for a notebook, None for a module that is built into Python or torch."""
    is_built_in = module.partition(".")[0] in (*sys.stdlib_module_names, "torch")
    return getattr(sys.modules.get(module), "__file__", None) or (None if is_built_in else "")


def _slots_of(kind: type) -> list[str]:
    return [
        name
        for base in kind.__mro__
        if "__slots__" in vars(base) and _IS_USER_MODULE[base.__module__]
        for name, member in vars(base).items()
        if isinstance(member, types.MemberDescriptorType)
    ]


_NAMES = Memo(_names_in)
_IS_USER_MODULE = Memo[str, bool](
    lambda name: (file := _file_of(name)) is not None and user_path(file) is not None
)
_IS_PROJECT_MODULE = Memo[str, bool](
    lambda name: (file := _file_of(name)) is not None and is_project_file(file)
)
