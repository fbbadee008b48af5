"""TorchScript's operators on lists, dicts, strings and types, which torch cannot run on Python's own."""

from __future__ import annotations

import collections
import operator
import re
from collections.abc import Callable
from typing import Any

import torch


def _in_place(method: str) -> Callable[..., Any]:
    def change(container: Any, *args: Any) -> Any:
        getattr(container, method)(*args)
        return container

    return change


def _text(value: Any) -> str:
    return "<tensor>" if isinstance(value, torch.Tensor) else str(value)


def _format(template: str, *values: Any) -> str:
    remaining = iter(values)
    return re.sub(r"\{\}", lambda _: _text(next(remaining, "")), template)


def _is(first: Any, second: Any) -> bool:
    return first is second or (isinstance(first, bool) and first == second and isinstance(second, bool))


# For operands of any type.
ALWAYS: dict[str, Callable[..., Any]] = {
    "aten::__is__": _is,
    "aten::__isnot__": lambda first, second: not _is(first, second),
    "aten::format": _format,
    "aten::str": _text,
    "aten::percentFormat": lambda template, *values: f"{template} % {tuple(map(_text, values))}",
    "aten::is_scripting": lambda: True,
    "aten::wait": lambda value: value,
    "aten::_unwrap_optional": lambda value: value,
    "prim::unchecked_unwrap_optional": lambda value: value,
    "prim::unchecked_cast": lambda value: value,
    "prim::Uninitialized": lambda: None,
    "prim::ListConstruct": lambda *items: list(items),
    "prim::DictConstruct": lambda *items: dict(zip(items[::2], items[1::2])),
    "prim::TupleIndex": operator.getitem,
    "prim::EnumValue": operator.attrgetter("value"),
    "prim::EnumName": operator.attrgetter("name"),
    "aten::dict": lambda *source: dict(*source),
    **dict.fromkeys(("aten::warn", "prim::Print", "aten::set_grad_enabled"), lambda *_: None),
}

# Where the first operand is a list or a dict, and the operator is not one of the dispatcher's.
ON_CONTAINERS: dict[str, Callable[..., Any]] = {
    **{
        f"aten::{name}": _in_place(name)
        for name in ("append", "extend", "insert", "reverse", "clear", "remove", "update")
    },
    **{f"aten::{name}": getattr(operator, name) for name in ("add", "mul", "eq", "ne")},
    **{
        f"aten::{name}": lambda mapping, name=name: list(getattr(mapping, name)())
        for name in ("keys", "values", "items")
    },
    **{
        f"aten::{name}": lambda container, *args, name=name: getattr(container, name)(*args)
        for name in ("pop", "popitem", "get", "setdefault", "index", "count", "copy")
    },
    "aten::len": len,
    "aten::list": list,
    "aten::sorted": sorted,
    "aten::sort": lambda items, reverse=False: items.sort(reverse=reverse),
    "aten::add_": _in_place("extend"),
    "aten::mul_": _in_place("__imul__"),
    "aten::slice": lambda items, start=None, end=None, step=1: items[start:end:step],
    "aten::__getitem__": operator.getitem,
    "aten::__contains__": operator.contains,
    "aten::_set_item": _in_place("__setitem__"),
    "aten::Delete": operator.delitem,
}

_CLASSES: dict[str, Any] = {
    "Tensor": torch.Tensor,
    "int": int,
    "float": float,
    "bool": bool,
    "str": str,
    "Scalar": (int, float),
    "NoneType": type(None),
    "Device": torch.device,
    "list": list,
    "tuple": tuple,
}


def split_types(text: str) -> list[str]:
    """The items of `int[], (int, int)`."""
    items, depth = [""], 0
    for char in text:
        depth += (char in "([") - (char in ")]")
        if char == "," and depth == 0:
            items.append("")
        else:
            items[-1] += char
    return [item.strip() for item in items if item.strip()]


def has_type(value: Any, spelled: str) -> bool:
    """For a type as a graph prints it. Raises KeyError for one that is not known."""
    if spelled.endswith("?"):
        return value is None or has_type(value, spelled[:-1])
    if spelled.endswith("[]"):
        return isinstance(value, list) and all(has_type(item, spelled[:-2]) for item in value)
    if spelled.startswith("("):
        parts = split_types(spelled[1:-1])
        return isinstance(value, tuple) and len(value) == len(parts) and all(map(has_type, value, parts))
    if spelled.startswith("Dict("):
        keys, items = split_types(spelled[5:-1])
        return isinstance(value, dict) and all(
            has_type(k, keys) and has_type(v, items) for k, v in value.items()
        )
    return isinstance(value, _CLASSES[spelled]) and (spelled == "bool" or not isinstance(value, bool))


def tuple_maker(spelled: str) -> Callable[[Any], tuple[Any, ...]]:
    """Makes tuples of a type such as `NamedTuple(low : Tensor, high : Tensor)`."""
    if not spelled.startswith("NamedTuple("):
        return tuple
    fields = [field.partition(" ")[0] for field in split_types(spelled[11:-1])]
    return collections.namedtuple("Outputs", fields, rename=True)._make  # pyright: ignore
