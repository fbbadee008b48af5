"""A pass's options are the fields of its dataclass. This sets them from the words of a pipeline string.

A field may be a bool, an int, a float, a str or a Literal, or a tuple or list of those. A dict takes the options
that have no field of their own, as in `fix-sizes{batch=1 seq=128}`.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterable, Mapping, Sequence
from types import UnionType
from typing import Any, Literal, TypeAlias, Union, get_args, get_origin, get_type_hints

from xdsl.passes import ModulePass

from ...core.errors import ScopeIRError, did_you_mean, first_line

Options: TypeAlias = dict[str, list[str] | None]
"""The words after each `name=`; None for a name alone."""

_TRUTH = {"true": True, "1": True, "false": False, "0": False}
_DESCRIPTIONS = {bool: "true or false", int: "an integer", float: "a number", str: "one word"}
_CONTAINERS = {list: list, set: set, frozenset: frozenset} | dict.fromkeys(
    (tuple, Sequence, Collection, Iterable), tuple
)


def option_types(pass_class: type[ModulePass]) -> dict[str, Any]:
    """The options that a pipeline string can set, by their spelling there."""
    hints = get_type_hints(pass_class)
    fields = {
        field.name: _settable(hints[field.name]) for field in dataclasses.fields(pass_class) if field.init
    }
    return {name.replace("_", "-"): hint for name, hint in fields.items() if hint is not None}


def _settable(hint: Any) -> Any:
    """The type that words can give: of a union, a list if there is one."""
    if get_origin(hint) in (Union, UnionType):
        members = [settable for member in get_args(hint) if (settable := _settable(member))]
        return max(members, key=lambda member: get_origin(member) in _CONTAINERS, default=None)
    if hint in (tuple, list):
        return tuple[str, ...] if hint is tuple else list[str]
    item = _item_type(hint)
    return hint if item in _DESCRIPTIONS or get_origin(item) is Literal else None


def _is_table(hint: Any) -> bool:
    return get_origin(hint) in (dict, Mapping)


def _item_type(hint: Any) -> Any:
    if get_args(hint) and (_is_table(hint) or get_origin(hint) in _CONTAINERS):
        return get_args(hint)[_is_table(hint)]
    return hint


def configured(pass_class: type[ModulePass], options: Options) -> ModulePass:
    types = option_types(pass_class) if options else {}
    table = next((option for option, hint in types.items() if _is_table(hint)), None)
    values: dict[str, Any] = {}
    for spelled, words in options.items():
        option, subject = spelled.replace("_", "-"), f"the option '{spelled}' of '{pass_class.name}'"
        if option in types and option != table:
            values[option.replace("-", "_")] = _converted(words, types[option], subject)
        elif table is not None:
            entries = values.setdefault(table.replace("-", "_"), {})
            entries[spelled] = _converted(words, _item_type(types[table]), subject)
        else:
            known = f"; its options are {', '.join(types)}" if types else "; it takes none"
            raise ScopeIRError(
                f"the pass '{pass_class.name}' has no option '{spelled}'{did_you_mean(option, types) or known}"
            )
    for field in dataclasses.fields(pass_class):
        is_required = field.init and field.default is field.default_factory is dataclasses.MISSING
        if is_required and field.name not in values:
            option = field.name.replace("_", "-")
            if hint := option_types(pass_class).get(option):
                raise ScopeIRError(
                    f"the pass '{pass_class.name}' needs the option '{option}': {_described(hint)}"
                )
    try:
        return pass_class(**values)
    except (TypeError, ValueError) as error:
        raise ScopeIRError(f"cannot set up the pass '{pass_class.name}': {first_line(error)}") from None


def _converted(words: list[str] | None, hint: Any, subject: str) -> Any:
    item = _item_type(hint)
    choices = _TRUTH if item is bool else {str(choice).lower(): choice for choice in get_args(item)}
    if words is None:
        words = ["true"] if item is bool else []
    elif len(words) == 1 and get_origin(hint) in _CONTAINERS:  # As in mlir-opt, a whole list may be quoted.
        words = [word.strip() for word in words[0].split(",")]
    try:
        values = [choices[word.lower()] if choices else item(word) for word in words]
        if container := _CONTAINERS.get(get_origin(hint)):
            return container(values)
        (value,) = values
        return value
    except (ValueError, KeyError):
        raise ScopeIRError(f"{subject} takes {_described(hint)}") from None


def _described(hint: Any) -> str:
    item = _item_type(hint)
    return _DESCRIPTIONS.get(item) or " or ".join(str(choice).lower() for choice in get_args(item))
