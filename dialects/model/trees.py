"""The nesting of a model's inputs and outputs around the function's flat arguments and results."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr, StringAttr, UnitAttr
from xdsl.ir import Attribute
from xdsl.utils.exceptions import VerifyException

from ...core.provenance import join_path
from ..aten.constants import from_attribute, to_attribute

CONSTANT_KINDS = ("constant", "dtype", "device")
CONTAINER_KINDS = (
    "tuple",
    "list",
    "dict",
    "ordered_dict",
    "namedtuple",
    "dataclass",
    "registered",
    "cache",
    "object",
)
UPDATED_KINDS = ("dict", "ordered_dict", "list")


@dataclass(frozen=True)
class Tree:
    kind: str = "leaf"
    """`leaf` takes the next flat value; `unset` is a parameter that cannot be passed; or a kind above."""
    value: Any = None
    """A constant; for a leaf, how many of its leading dimensions are dropped where they are 1; for an output
    of one of the UPDATED_KINDS, the parameter whose container it is."""
    items: tuple[Tree, ...] = ()
    keys: tuple[Any, ...] | None = None
    class_name: str | None = None
    context: str | None = None
    """For a class registered with torch's pytree: its context as JSON, where that is not just the keys.
    For a `cache`, whose items are its layers: their sliding windows, and the parameter that it updates."""

    @property
    def leaf_count(self) -> int:
        return 1 if self.kind == "leaf" else sum(item.leaf_count for item in self.items)

    def leaf_names(self, prefix: str) -> list[str]:
        """A name for each flat value, such as `batch.mask` or `pair.0`."""
        if self.kind == "leaf":
            return [prefix]
        keys = range(len(self.items)) if self.keys is None else self.keys
        return [
            name for key, item in zip(keys, self.items) for name in item.leaf_names(join_path(prefix, key))
        ]

    def to_entries(self) -> dict[str, Attribute]:
        if self.kind == "leaf":
            return {"squeeze": to_attribute(self.value)} if self.value else {}
        if self.kind not in CONTAINER_KINDS:
            return {self.kind: UnitAttr() if self.kind == "unset" else to_attribute(self.value)}
        details = {
            "class": self.class_name,
            "keys": self.keys,
            "context": self.context,
            "updates": self.value,
        }
        entries = {name: to_attribute(value) for name, value in details.items() if value is not None}
        return entries | {self.kind: ArrayAttr([item.to_attribute() for item in self.items])}

    def to_attribute(self) -> Attribute:
        return UnitAttr() if self == LEAF else DictionaryAttr(self.to_entries())

    @staticmethod
    def from_attribute(attribute: Attribute) -> Tree:
        if isinstance(attribute, UnitAttr):
            return LEAF
        if not isinstance(attribute, DictionaryAttr):
            raise VerifyException(
                "a tree of values is `unit` or a dictionary, such as {tuple = [unit, unit]}"
            )
        entries = attribute.data
        kind = next(
            (kind for kind in (*CONTAINER_KINDS, *CONSTANT_KINDS, "unset") if kind in entries), "leaf"
        )
        if kind == "leaf" and "squeeze" in entries:
            count = from_attribute(entries["squeeze"])
            if type(count) is not int or count < 0:
                raise VerifyException("'squeeze' in a tree of values is a count of dimensions")
            return Tree(kind, count or None)
        if kind not in CONTAINER_KINDS:
            return Tree(kind, from_attribute(entries[kind]) if kind in CONSTANT_KINDS else None)
        items, keys = entries[kind], entries.get("keys")
        needs_keys = keys is not None or kind not in ("tuple", "list", "registered", "cache")
        if not isinstance(items, ArrayAttr) or (
            needs_keys and not (isinstance(keys, ArrayAttr) and len(keys) == len(items))
        ):
            raise VerifyException(f"a {kind} in a tree of values needs a list of items, and a key for each")
        class_name, context, updates = (
            text.data if isinstance(text := entries.get(name), StringAttr) else None
            for name in ("class", "context", "updates")
        )
        children = tuple(Tree.from_attribute(item) for item in items.data)
        return Tree(
            kind, updates, children, None if keys is None else from_attribute(keys), class_name, context
        )


LEAF = Tree()
