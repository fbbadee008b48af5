"""Instances of the user's own classes, such as caches and configurations, whose attributes may hold state."""

from __future__ import annotations

import contextlib
import enum
import sys
import types
from collections.abc import Iterator, MutableMapping
from typing import Any

import torch
from torch import nn

from ....core.performance import Memo
from ..sources import user_path


class SlottedAttributes(MutableMapping[str, Any]):
    """What `vars` would give if the object had no `__slots__`: a live table of its attributes."""

    def __init__(self, owner: Any) -> None:
        self._owner = owner
        self._slots = _slots_of(type(owner))
        self._others: dict[str, Any] = vars(owner) if type(owner).__dictoffset__ else {}

    def __getitem__(self, name: str) -> Any:
        if name in self._slots:
            with contextlib.suppress(AttributeError):
                return self._slots[name].__get__(self._owner)
        return self._others[name]

    def __setitem__(self, name: str, value: Any) -> None:
        if name in self._slots:
            self._slots[name].__set__(self._owner, value)
        else:
            self._others[name] = value

    def __delitem__(self, name: str) -> None:
        if name in self._slots:
            self._slots[name].__delete__(self._owner)
        else:
            del self._others[name]

    def __iter__(self) -> Iterator[str]:
        return iter([name for name in (*self._slots, *self._others) if name in self])

    def __len__(self) -> int:
        return sum(1 for _ in self)


TABLES = (dict, SlottedAttributes)


def is_plain_object(value: Any) -> bool:
    kind = type(value)
    if kind is types.SimpleNamespace:
        return True
    return (
        _IS_USER_MODULE[kind.__module__]
        and not isinstance(value, nn.Module | torch.Tensor | type | enum.Enum)
        and (bool(_slots_of(kind)) or (kind.__dictoffset__ != 0 and type(vars(value)) is dict))
    )


def attributes_of(value: Any) -> MutableMapping[str, Any]:
    """Of a plain object."""
    return SlottedAttributes(value) if _slots_of(type(value)) else vars(value)


def _is_user_module(name: str) -> bool:
    file = getattr(sys.modules.get(name), "__file__", None)
    if file is None:  # A notebook's, or one built into Python or torch.
        return name.partition(".")[0] not in (*sys.stdlib_module_names, "torch")
    return user_path(file) is not None


def _slots_of(kind: type) -> dict[str, types.MemberDescriptorType]:
    return {
        name: member
        for base in kind.__mro__
        if "__slots__" in vars(base) and _IS_USER_MODULE[base.__module__]
        for name, member in vars(base).items()
        if isinstance(member, types.MemberDescriptorType)
    }


_IS_USER_MODULE = Memo(_is_user_module)
