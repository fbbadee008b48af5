"""What differs between two short views of a program, layer by layer."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from ...core.line_diff import changed_positions
from ...core.numbered import fold_names
from .lines import INDENT, Names, names_inside, op_line
from .tree import Item, LayerTree
from .view import ShortView


class _Line(NamedTuple):
    text: str
    unnamed: str
    """Without the names of values, which shift when ops come and go."""


def short_changes(before: ShortView, after: ShortView) -> ShortView:
    """The ops that were removed and added, once for all layers with the same change. Empty if there are none."""
    old, new = _lines_by_layer(before.tree), _lines_by_layer(after.tree)
    lines = list(_changes(old, new, "unnamed")) or _changes(old, new, "text")
    return ShortView.of(lines, after.tree)


def _changes(old: dict[str, list[_Line]], new: dict[str, list[_Line]], field: str) -> Iterator[str]:
    changes: dict[tuple[tuple[str, str], ...], tuple[list[str], list[str]]] = {}
    for path in old | new:
        sides = {"-": old.get(path, []), "+": new.get(path, [])}
        compared = [[getattr(line, field) for line in lines] for lines in sides.values()]
        if changed := [(sign, sides[sign][index]) for sign, index in changed_positions(*compared)]:
            texts = [f"{sign} {line.text}" for sign, line in changed]
            key = tuple((sign, line.unnamed) for sign, line in changed)
            changes.setdefault(key, ([], texts))[0].append(path)
    for paths, texts in changes.values():
        yield from (f"{path or '(root)'}:" for path in fold_names(paths))
        yield from texts


def _lines_by_layer(tree: LayerTree) -> dict[str, list[_Line]]:
    lines: dict[str, list[_Line]] = defaultdict(list)
    nameless: Names = defaultdict(str)

    def visit(item: Item, outer: Names, path: str, indent: str) -> None:
        names = names_inside(item, outer)
        for child in item.children:
            if child.role == "layer":
                visit(child, names, f"{path}.{child.name}".lstrip("."), "")
                continue
            text, unnamed = (indent + op_line(child, known, tree.types) for known in (names, nameless))
            lines[path].append(_Line(text, unnamed))
            for region in child.children:
                visit(region, names, path, indent + INDENT)

    for function in tree.functions:
        path = "" if function is tree.functions[0] else function.name
        inputs = f"inputs ({', '.join(tree.types[value] for value in function.parameters)})"
        lines[path].append(_Line(inputs, inputs))
        visit(function, {}, path, "")
    return lines
