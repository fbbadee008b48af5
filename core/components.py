"""The connected components of a graph."""

from collections.abc import Iterable
from typing import TypeVar

Item = TypeVar("Item")


def connected(items: Iterable[Item], pairs: Iterable[tuple[Item, Item]]) -> list[list[Item]]:
    """The items in their order, grouped so that the two of each pair are together. A pair may name others too."""
    parents: dict[Item, Item] = {}

    def root(item: Item) -> Item:
        while (parent := parents.get(item, item)) != item:
            parents[item] = item = parents.get(parent, parent)
        return item

    for first, second in pairs:
        parents[root(first)] = root(second)
    groups: dict[Item, list[Item]] = {}
    for item in items:
        groups.setdefault(root(item), []).append(item)
    return list(groups.values())
