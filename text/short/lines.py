"""The lines of the short view, with repeated layers folded."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import groupby

from xdsl.ir import SSAValue

from ...core.layer_globs import LayerGlobs
from ...core.numbered import starred, steps_between
from .spelling import fill
from .tree import Item, LayerTree, as_variable

Names = Mapping[SSAValue, str]
INDENT = "  "
_MAX_LISTED = 6
_WIDTH = 100


def names_inside(item: Item, outer: Names) -> dict[SSAValue, str]:
    """An input keeps its name, with `^` before it if the item has a value of that name too."""
    taken, names = set(item.names.values()), dict(item.names)
    for value in item.inputs:
        name = outer.get(value, "?")
        while name in taken:
            name = f"^{name}"
        names[value] = name
        taken.add(name)
    return names


def _listed(texts: Sequence[str]) -> str:
    if len(texts) <= _MAX_LISTED:
        return ", ".join(texts)
    return ", ".join([*texts[: _MAX_LISTED - 1], f"{len(texts) - _MAX_LISTED + 1} more"])


def _line(target: str, call: str, types: Sequence[str], *notes: str) -> str:
    counted = [(text, len(list(group))) for text, group in groupby(types)]
    shown = _listed([text if count == 1 else f"{count} x {text}" for text, count in counted])
    note = "; ".join(filter(None, notes))
    line = f"{target} = {call}" if target else call
    line = f"{line}: {shown}" if shown else line
    return f"{line}  # {note}" if note else line


def _folded_list(entries: Sequence[str]) -> list[str]:
    """Entries that differ only in their numbers, as the first and the last of each kind."""
    kinds: dict[str, list[str]] = {}
    for entry in entries:
        name, colon, entry_type = entry.partition(": ")
        kinds.setdefault(re.sub("[0-9]+", "0", name) + colon + entry_type, []).append(entry)
    return [
        text
        for alike in kinds.values()
        for text in (alike if len(alike) < 4 else [f"{alike[0]} … {alike[-1]}"])
    ]


def op_line(op: Item, names: Names, types: Mapping[SSAValue, str], target: str = "", note: str = "") -> str:
    arguments = fill(op.arguments, [names[value] for value in op.operands])
    if op.callee in ("return", "yield") and not op.outputs:
        return f"{op.callee} {arguments}"
    if op.outputs and not target:
        target = names[op.outputs[0]].removesuffix("[0]")
    return _line(target, f"{op.callee}({arguments})", [types[value] for value in op.outputs], note, op.note)


class Lines:
    def __init__(self, tree: LayerTree, depth: int | None) -> None:
        self._tree = tree
        self._depth = -1 if depth is None else depth
        self._shown: dict[tuple[int, int], Item] = {}

    def of_program(self) -> Iterator[str]:
        for function in self._tree.functions:
            yield from _wrapped(f"{function.name}(", self._parameters(function), ")", "")
            if self._depth:
                yield from self._body(function.children, names_inside(function, {}), INDENT, self._depth - 1)

    def of_layers(self, wanted: LayerGlobs) -> Iterator[str]:
        for function in self._tree.functions:
            yield from self._selected(function, {}, wanted, "")

    def _selected(self, item: Item, outer: Names, wanted: LayerGlobs, prefix: str) -> Iterator[str]:
        names = names_inside(item, outer)
        for is_wanted, run in groupby(
            item.children, lambda child: child.role == "layer" and child.scope in wanted
        ):
            if is_wanted:
                yield from self._body(list(run), names, "", self._depth, prefix)
                continue
            for child in run:
                if child.children:
                    inner = f"{prefix}{child.name}." if child.role == "layer" else prefix
                    yield from self._selected(child, names, wanted, inner)

    def _parameters(self, item: Item) -> list[str]:
        return [f"{item.names[value]}: {self._tree.types[value]}" for value in item.parameters]

    def _body(
        self, items: Sequence[Item], names: Names, indent: str, depth: int, prefix: str = ""
    ) -> Iterator[str]:
        """`depth` more levels of layers are opened; all if it is negative."""
        start = 0
        while start < len(items):
            item, count = items[start], _repeats(items, start, names)
            if item.role == "layer":
                yield from self._layers(items[start : start + count], names, indent, depth, prefix)
            elif item.callee == "return" and len(item.operands) > _MAX_LISTED:
                returned = op_line(item, names, {}).removeprefix("return ").split(", ")
                yield from _wrapped("return (", returned, ")", indent)
            else:
                yield indent + op_line(item, names, self._tree.types)
                for region in item.children:
                    parameters = ", ".join(self._parameters(region))
                    heading = f"{region.name}({parameters})" if parameters else region.name
                    yield f"{indent}{INDENT}{heading}:"
                    yield from self._body(
                        region.children, names_inside(region, names), indent + 2 * INDENT, depth
                    )
            start += count

    def _layers(
        self, run: Sequence[Item], names: Names, indent: str, depth: int, prefix: str
    ) -> Iterator[str]:
        first, types = run[0], self._tree.types
        labels = [prefix + layer.name for layer in (first, run[-1])]
        target = " … ".join(dict.fromkeys(map(as_variable, labels)))
        inside, given = _folded_inputs(run, names)
        count = f"{len(run)} layers" if len(run) > 1 else ""
        only = first.children[0]
        if len(first.children) == 1 and only.role == "op" and not only.children:
            note = "; ".join(filter(None, (first.callee, count)))
            yield indent + op_line(only, given, types, target, note)
            return
        shown = self._shown.setdefault((first.key, max(depth, -1)), first) if depth else first
        is_known = shown is not first
        like = f"same ops as {shown.scope}" if is_known else ""
        call = f"{first.callee or 'layer'}({_listed(list(given.values()))})"
        yield indent + _line(target, call, [types[value] for value in first.outputs], count, like)
        if depth and not is_known:
            yield from self._body(first.children, names_inside(first, inside), indent + INDENT, depth - 1)
            if len(first.outputs) == 1 and first.outputs != first.children[-1].outputs:
                yield f"{indent}{INDENT}return {first.names[first.outputs[0]]}"


def _wrapped(opening: str, entries: Sequence[str], closing: str, indent: str) -> Iterator[str]:
    line = f"{indent}{opening}{', '.join(entries)}{closing}"
    if len(line) <= _WIDTH:
        yield line
        return
    yield indent + opening
    yield from (f"{indent}{2 * INDENT}{entry}," for entry in _folded_list(entries))
    yield indent + closing


def _repeats(items: Sequence[Item], start: int, names: Names) -> int:
    """How many layers from `start` on compute the same, are numbered in a row and are wired alike."""
    count, pattern = 1, None
    while items[start].role == "layer" and start + count < len(items):
        link = _link(items[start + count - 1], items[start + count], names)
        if link is None or link != (pattern := pattern or link):
            break
        count += 1
    return count


def _link(before: Item, after: Item, names: Names) -> list[Hashable] | None:
    """How the name and each input of one layer follow from those of the one before, if they do."""
    steps = steps_between(before.name, after.name) if before.key == after.key else None
    if steps is None or sum(map(abs, steps)) != 1:
        return None
    outputs = {value: index for index, value in enumerate(before.outputs)}
    link: list[Hashable] = [
        outputs[new] if new in outputs else steps_between(names[old], names[new])
        for old, new in zip(before.inputs, after.inputs)
    ]
    return None if None in link else [steps, *link]


def _folded_inputs(run: Sequence[Item], names: Names) -> tuple[Names, Names]:
    """What the inputs of a run of layers are called inside it, and in its heading."""
    first, second, last = run[0], run[min(1, len(run) - 1)], run[-1]
    inside, given, outputs = {}, {}, set(first.outputs)
    for value, following, final in zip(first.inputs, second.inputs, last.inputs):
        inside[value] = given[value] = names[value]
        if following in outputs:
            inside[value] = "previous" if len(outputs) == 1 else f"previous.{first.names[following]}"
            given[value] = f"{inside[value]} or {names[value]}"
        elif following is not value:
            inside[value] = starred(names[value], names[following])
            given[value] = f"{names[value]} … {names[final]}"
    return inside, given
