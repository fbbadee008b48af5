"""The nesting of inputs and outputs, from the JSON that torch's pytree writes. No class is imported."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from ....core.errors import ScopeIRError
from ....core.limits import MAX_NESTING
from ....dialects.model.trees import LEAF, Tree
from .encoding import Malformed, checked, integer, text

_PROTOCOL = 1
_SEQUENCES = {
    "builtins.tuple": "tuple",
    "torch.Size": "tuple",
    "builtins.list": "list",
    "torch.fx.immutable_collections.immutable_list": "list",
}
_MAPPINGS = {
    "builtins.dict": "dict",
    "collections.defaultdict": "dict",
    "collections.OrderedDict": "ordered_dict",
    "torch.fx.immutable_collections.immutable_dict": "dict",
}


def read_tree(serialized: str, namedtuples: Mapping[str, Any]) -> Tree:
    protocol, root = json.loads(serialized)
    if protocol != _PROTOCOL:
        raise Malformed("the nesting of the inputs or outputs is in an unknown format")
    return _tree(root, namedtuples, 0)


def _tree(node: Any, namedtuples: Mapping[str, Any], depth: int) -> Tree:
    if node["type"] is None:
        return LEAF
    if depth > MAX_NESTING // 4 + 2:
        raise ScopeIRError(f"the inputs or outputs nest more than {MAX_NESTING // 4} deep; flatten them")
    items = tuple(_tree(child, namedtuples, depth + 1) for child in checked(node["children_spec"], list))
    name, context = text(node["type"]), node["context"]
    if name in _SEQUENCES:
        return Tree(_SEQUENCES[name], items=items)
    if name == "collections.namedtuple":
        keys = _keys(namedtuples[context]["field_names"], len(items))
        return Tree("namedtuple", items=items, keys=keys, class_name=text(context))
    if name in _MAPPINGS:
        keys = context["dict_context"] if name.endswith("defaultdict") else json.loads(context)
        return Tree(_MAPPINGS[name], items=items, keys=_keys(keys, len(items)))
    return _registered(name, context, items)


def _key(key: Any, depth: int = 0) -> Any:
    if type(key) is list and depth < 4:
        return tuple(_key(item, depth + 1) for item in key)
    if key is None or type(key) in (bool, float):
        return key
    return integer(key) if type(key) is int else text(key)


def _keys(keys: Any, count: int) -> tuple[Any, ...]:
    found = tuple(map(_key, checked(keys, list)))
    if not len(found) == len(set(found)) == count:
        raise Malformed("a dict does not have one key for each item")
    return found


def _registered(name: str, stored: Any, items: tuple[Tree, ...]) -> Tree:
    """A class that stores its context in its own way comes back as a dict or a tuple."""
    try:
        context, context_text = json.loads(stored), text(stored)
    except (TypeError, ValueError):
        context, context_text = stored, ""
    # A registered dataclass has the context [names with values, names that are None].
    for names in (context, context[0] if type(context) is list and context else None):
        if type(names) is list and len(names) == len(items) and all(type(key) is str for key in names):
            keys = _keys(names, len(items))
            return Tree("registered", None, items, keys, name, None if names is context else context_text)
    return Tree("registered", None, items, None, name, context_text)
