"""The connected components of a graph."""

from collections.abc import Iterable
from typing import Generic, TypeVar

Item = TypeVar("Item")


class DisjointSets(Generic[Item]):
    """Each item is alone until it is joined to another."""

    def __init__(self, start: "DisjointSets[Item] | None" = None) -> None:
        self._parents: dict[Item, Item] = {} if start is None else start._parents.copy()

    def representative(self, item: Item) -> Item:
        parents = self._parents
        while item in parents:
            parent = parents[item]
            parents[item] = item = parents.get(parent, parent)
        return item

    def join(self, first: Item, second: Item) -> None:
        """The representative of `second` stands for both."""
        first, second = self.representative(first), self.representative(second)
        if first != second:
            self._parents[first] = second


def connected(items: Iterable[Item], pairs: Iterable[tuple[Item, Item]]) -> list[list[Item]]:
    """The items in their order, grouped so that the two of each pair are together. A pair may name others too."""
    sets, groups = DisjointSets[Item](), dict[Item, list[Item]]()
    for first, second in pairs:
        sets.join(first, second)
    for item in items:
        groups.setdefault(sets.representative(item), []).append(item)
    return list(groups.values())
