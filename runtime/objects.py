"""The torchbind objects of a program. Each module gets its own copies, so running it changes nobody else's."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any

import torch

from ..core.document import Document
from ..core.errors import ScopeIRError, did_you_mean
from ..dialects.bind import ObjectType
from ..dialects.model.declarations import params_of
from .torch_private import pytree, script_class_name


def copied(value: Any) -> Any:
    """A copy by the class's `def_pickle`; the object itself if it has none, or one that loses state."""
    try:
        duplicate = copy.deepcopy(value)
        if hasattr(value, "__obj_flatten__"):
            (ours, our_nesting), (theirs, nesting) = (
                pytree.tree_flatten(item.__obj_flatten__()) for item in (duplicate, value)
            )
            if our_nesting != nesting or not all(map(_is_same_field, ours, theirs)):
                return value
    except (RuntimeError, TypeError):
        return value
    return duplicate


def _is_same_field(first: Any, second: Any) -> bool:
    if isinstance(first, torch.Tensor) and isinstance(second, torch.Tensor):
        return first.shape == second.shape and bool(((first == second) | (first != first)).all())
    return not isinstance(first, int | float | str | None) or repr(first) == repr(second)


def module_objects(document: Document, given: Mapping[str, object] | None) -> dict[str, object]:
    """By name: the objects that were given, as they are, and a copy of each other one that the program holds."""
    declared = {
        name: (param.tied_to or name, param.type.class_name.data)
        for name, param in params_of(document.module).items()
        if isinstance(param.type, ObjectType)
    }
    objects: dict[str, object] = {}
    for name, value in (given or {}).items():
        if name not in declared:
            hint = did_you_mean(str(name), declared) or f"; it has {list(declared) or 'none'}"
            raise ScopeIRError(f"the program has no object {name!r}{hint}")
        original, class_name = declared[name]
        if (found := script_class_name(value)) != class_name:
            raise ScopeIRError(
                f"the object '{name}' must be a {class_name}, got a {found or type(value).__name__}"
            )
        if objects.setdefault(original, value) is not value:
            raise ScopeIRError(
                f"'{name}' and '{original}' are one object in the program; pass only one of them"
            )
    for name, value in document.weights.objects.items():
        if name in declared and declared[name][0] not in objects:
            objects[declared[name][0]] = copied(value)
    return {name: objects[original] for name, (original, _) in declared.items() if original in objects}
