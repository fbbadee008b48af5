"""Python values taken apart into a Tree and flat leaves, and put together again."""

from __future__ import annotations

import collections
import dataclasses
import json
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from ..core.errors import ScopeIRError
from ..core.limits import MAX_NESTING
from ..core.performance import Memo
from ..dialects.model.trees import LEAF, UPDATED_KINDS, Tree
from .caches import build_cache, is_key_value_cache, is_other_cache, open_cache
from .torch_private import pytree, script_class_name
from .values import TORCH_DTYPES, plain_constant, torch_device

_SEEN_CLASSES: dict[str, type] = {}  # Not weak, so that torch.compile can read it.
_PLAIN_KINDS = {tuple: "tuple", list: "list", dict: "dict", collections.OrderedDict: "ordered_dict"}
# A dict in its place would unpack to its keys. `rename` replaces every key that is no identifier.
_STAND_IN_TUPLES = Memo[tuple[str, ...], Any](
    lambda keys: collections.namedtuple("Outputs", keys, rename=True), 100
)
_ITEMS_ARE_ATTRIBUTES = '"attributes"'
_CONSTANTS = (bool, int, float, complex, str, type(None))


def class_name_of(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"


def _remembered(cls: type) -> str:
    _SEEN_CLASSES[class_name_of(cls)] = cls
    return class_name_of(cls)


def constant_tree(value: Any) -> Tree | None:
    if isinstance(value, torch.dtype | torch.device):
        return Tree(type(value).__name__, plain_constant(value))
    plain: Any = next((kind for kind in _CONSTANTS if isinstance(value, kind)), None)
    if plain is None:
        return None
    return Tree("constant", value if value is None or isinstance(value, str) else plain(value))


def open_container(value: Any) -> tuple[Tree, list[Any]] | None:
    """A container's own node, without items, and its children; None for anything else."""
    cls = type(value)
    if pytree.is_namedtuple_instance(value):
        return Tree("namedtuple", keys=value._fields, class_name=_remembered(cls)), list(value)
    if cls in (tuple, list, torch.Size):
        return Tree(_PLAIN_KINDS.get(cls, "tuple")), list(value)
    if cls in (dict, collections.OrderedDict, collections.defaultdict):
        return Tree(_PLAIN_KINDS.get(cls, "dict"), keys=_keys(value)), list(value.values())
    if is_key_value_cache(value):
        return open_cache(value)
    if is_other_cache(cls):
        return Tree("object", keys=tuple(vars(value)), class_name=_remembered(cls)), list(
            vars(value).values()
        )
    if cls in pytree.SUPPORTED_NODES:
        children, context = pytree.SUPPORTED_NODES[cls].flatten_fn(value)
        return registered_node(cls, context, len(children)), list(children)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        names = tuple(field.name for field in dataclasses.fields(value))
        return Tree("dataclass", keys=names, class_name=_remembered(cls)), [
            getattr(value, name) for name in names
        ]
    if isinstance(value, dict | collections.UserDict):
        attributes = {name for name in getattr(value, "__dict__", ()) if name != "data" and name[:1] != "_"}
        if attributes <= value.keys():
            context = _ITEMS_ARE_ATTRIBUTES if attributes else None
            return Tree("dict", None, (), _keys(value), _remembered(cls), context), list(value.values())
    return None


def _keys(keys: Any) -> tuple[Any, ...]:
    for key in keys:
        if not isinstance(key, (*_CONSTANTS, tuple)):
            raise ScopeIRError(f"a dict's keys must be strings or numbers, not {type(key).__name__}")
    return tuple(keys)


def registered_node(cls: type, context: Any, count: int) -> Tree:
    """The node of a class that is registered with torch's pytree."""
    fields = getattr(cls, "__match_args__", None) if context is None else None
    # A registered dataclass has the context [names with values, names that are None].
    names = next(
        (
            tuple(candidate)
            for candidate in (
                context,
                context[0] if isinstance(context, list | tuple) and context else None,
                fields,
            )
            if isinstance(candidate, list | tuple)
            and len(candidate) == count
            and all(isinstance(key, str) for key in candidate)
        ),
        None,
    )
    try:
        text = None if names is not None and context == list(names) else json.dumps(context)
    except TypeError:
        return Tree("registered", keys=names, class_name=class_name_of(cls), context="")
    return Tree("registered", keys=names, class_name=_remembered(cls), context=text)


def take_apart(value: Any, leaves: list[Any], where: str, depth: int = 0) -> Tree:
    """Appends the tensors, symbolic numbers and script objects in `value` to `leaves`."""
    if isinstance(value, torch.Tensor | torch.SymInt | torch.SymFloat | torch.SymBool):
        leaves.append(value)
        return LEAF
    if (constant := constant_tree(value)) is not None:
        return constant
    if depth > MAX_NESTING // 4:
        raise ScopeIRError(f"{where} nests more than {MAX_NESTING // 4} deep; flatten it")
    if (opened := open_container(value)) is not None:
        node, children = opened
        keys = range(len(children)) if node.keys is None else node.keys
        items = [take_apart(child, leaves, f"{where}.{key}", depth + 1) for key, child in zip(keys, children)]
        return dataclasses.replace(node, items=tuple(items))
    if script_class_name(value) is not None:
        leaves.append(value)
        return LEAF
    advice = "call the model with use_cache=False, or " if "Cache" in type(value).__name__ else ""
    raise ScopeIRError(
        f"{where} is a {type(value).__name__}, which a program cannot take or return; {advice}use tensors, numbers, "
        "tuples, lists, dicts or dataclasses, or register the class with torch.utils._pytree.register_pytree_node"
    )


def collect_leaves(tree: Tree, value: Any, leaves: list[Any], where: str) -> None:
    """Appends the leaves of an input, which must have the captured nesting and the captured constants.

    Those of an empty cache are None.
    """
    if tree.kind == "leaf":
        leaves.append(value)
    elif tree.kind == "unset":
        raise ScopeIRError(f"the input '{where}' was not given at capture; leave it out, or capture with it")
    elif tree.kind in ("constant", "dtype", "device"):
        found = constant_tree(value)
        if found is None or repr(found.value) != repr(tree.value):
            shown = f"a {type(value).__name__}" if found is None else repr(value)
            raise ScopeIRError(
                f"the input '{where}' was {tree.value!r} at capture and is fixed in the program, got {shown}; "
                "capture again with this value"
            )
    elif tree.kind == "cache" and (value is None or (is_key_value_cache(value) and not open_cache(value)[1])):
        leaves += [None] * tree.leaf_count
    else:
        for key, item, child in zip(
            tree.keys or range(len(tree.items)), tree.items, _children(tree, value, where)
        ):
            collect_leaves(item, child, leaves, f"{where}.{key}")


def _children(tree: Tree, value: Any, where: str) -> list[Any]:
    opened = open_container(value)
    if opened is None and isinstance(value, Mapping):
        opened = open_container(dict(value))
    if opened is not None:
        node, children = opened
        if tree.keys is not None and node.keys is not None:
            if set(tree.keys) == set(node.keys):
                by_key = dict(zip(node.keys, children))
                return [by_key[key] for key in tree.keys]
        elif len(children) == len(tree.items) and not isinstance(value, Mapping):
            return children
    wanted = f"{len(tree.items)} items" if tree.keys is None else f"the keys {list(tree.keys)}"
    found = "" if opened is None else f" with {list(opened[0].keys) if opened[0].keys else len(opened[1])}"
    raise ScopeIRError(
        f"the input '{where}' must be a {tree.class_name or tree.kind} with {wanted}, "
        f"got a {type(value).__name__}{found}"
    )


def put_together(
    tree: Tree, leaves: Iterator[Any], given: Mapping[str, Any] = {}, traced_as: str | None = None
) -> Any:
    """`given` has the inputs by name, of which the model may update some; see also `build_cache`."""
    if tree.kind == "leaf":
        leaf = next(leaves)
        return leaf.squeeze(tuple(range(tree.value))) if tree.value and leaf is not None else leaf
    if tree.kind == "dtype":
        return TORCH_DTYPES.get(tree.value, tree.value)
    if tree.kind == "device":
        return torch_device(str(tree.value))
    if tree.kind in ("constant", "unset"):
        return tree.value
    items = [put_together(item, leaves, given, traced_as and "") for item in tree.items]
    if tree.value is not None and tree.kind in UPDATED_KINDS and hasattr(given.get(tree.value), "clear"):
        (container := given[tree.value]).clear()
        if tree.keys is None:
            container.extend(items)
        else:
            container.update(zip(tree.keys, items))
        return container
    if tree.kind == "list":
        return items
    if tree.class_name is not None or tree.kind == "namedtuple":
        built = build_cache(tree, items, given, traced_as) if tree.kind == "cache" else _instance(tree, items)
        if built is not None:
            return built
    if tree.keys is None:
        return tuple(items)
    return (collections.OrderedDict if tree.kind == "ordered_dict" else dict)(zip(tree.keys, items))


def _loaded_class(name: str) -> type | None:
    """A class that this process already has. A name from a file never causes an import."""
    found = _SEEN_CLASSES.get(name) or pytree.SERIALIZED_TYPE_TO_PYTHON_TYPE.get(name)
    if found is None:
        found = next(
            (cls for cls in pytree.SUPPORTED_NODES if isinstance(cls, type) and class_name_of(cls) == name),
            None,
        )
    if found is None:
        module, _, attribute = name.rpartition(".")
        found = getattr(sys.modules.get(module), "__dict__", {}).get(attribute)
    if not isinstance(found, type):
        return None
    _SEEN_CLASSES[name] = found
    return found


def _instance(tree: Tree, items: list[Any]) -> Any:
    cls: Any = _loaded_class(tree.class_name or "")
    if tree.kind == "namedtuple":
        if cls is None or not issubclass(cls, tuple) or getattr(cls, "_fields", None) != tree.keys:
            cls = _STAND_IN_TUPLES[tuple(map(str, tree.keys or ()))]
        return tuple.__new__(cls, items)
    if cls is None:
        return None
    entries = dict(zip(tree.keys or (), items))
    if tree.kind == "dict":
        return _dict_instance(cls, entries, tree.context == _ITEMS_ARE_ATTRIBUTES)
    if tree.kind == "object":
        if not is_other_cache(cls):
            return None
        instance = object.__new__(cls)  # pyright: ignore[reportArgumentType]
        vars(instance).update(entries)
        return instance
    if tree.kind == "dataclass":
        if (
            not dataclasses.is_dataclass(cls)
            or tuple(field.name for field in dataclasses.fields(cls)) != tree.keys
        ):
            return None
        instance = object.__new__(cls)  # pyright: ignore[reportArgumentType]  # Its __init__ ran at capture.
        for key, item in entries.items():
            object.__setattr__(instance, key, item)
        return instance
    if cls not in pytree.SUPPORTED_NODES or tree.context == "":
        return None
    context = list(tree.keys or ()) if tree.context is None else json.loads(tree.context)
    return pytree.SUPPORTED_NODES[cls].unflatten_fn(items, context)


def _dict_instance(cls: Any, entries: dict[Any, Any], are_attributes: bool) -> Any:
    """None of the class's own code runs."""
    if issubclass(cls, collections.UserDict):
        instance = object.__new__(cls)  # pyright: ignore[reportArgumentType]
        vars(instance)["data"] = entries
        return instance
    if not issubclass(cls, dict):
        return None
    instance: Any = dict.__new__(cls)
    base: Any = collections.OrderedDict if issubclass(cls, collections.OrderedDict) else dict
    for key, item in entries.items():
        base.__setitem__(instance, key, item)
    if are_attributes:
        vars(instance).update(entries)
    return instance
