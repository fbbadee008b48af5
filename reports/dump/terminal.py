"""The report as text: a summary and a tree-table of modules."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.text import Text

from ...core.errors import printable
from ...core.figures import format_bytes
from .summary import FIGURES, figure_keys, figure_text, headline_figures, notes, subtitle

Line: TypeAlias = "list[tuple[str, str]]"
"""Pieces of text, each with its rich style."""

_SCREEN_ROWS = 80
_MAX_PLAIN_LABEL = 100
_MIN_LABEL = 24
_BOOKKEEPING = frozenset({"training", "_is_full_backward_hook"})


class _Row(NamedTuple):
    label: Line
    figures: Sequence[str]


def render_text(info: dict[str, Any], depth: int | None) -> str:
    """Plain text, with every level of the tree unless `depth` says otherwise."""
    return "".join("".join(text for text, _ in line).rstrip() + "\n" for line in _lines(info, depth, None))


def print_text(info: dict[str, Any], depth: int | None) -> None:
    """Styled text that fits the terminal, with as many levels as stay readable by default."""
    console = Console()
    fitting = _fitting_depth(info["modules"]) if depth is None else None
    lines = list(_lines(info, depth if fitting is None else fitting, console.width))
    if fitting is not None:
        lines.append([(f"The tree is cut at depth {fitting}; --depth shows more.", "dim")])
    for line in lines:
        console.print(Text.assemble(*line), soft_wrap=True)


def _lines(info: dict[str, Any], depth: int | None, width: int | None) -> Iterator[Line]:
    yield [(_clean(info["title"]), "bold"), (f"  {subtitle(info)}", "dim")]
    yield _facts("Summary", (f"{label} {figure}" for label, figure, _ in headline_figures(info)))
    yield _facts("Tensor memory", _sizes(info["tensor_memory"]))
    if info["size_by_kind"]:
        yield _facts("Size by kind", _sizes(info["size_by_kind"]))
    if graph := info["graph"]:
        for role in ("inputs", "outputs"):
            values = (": ".join(filter(None, (value["name"], value["type"]))) for value in graph[role])
            yield _facts(role.capitalize(), values)
        counts = info["modules"][0]["total"]["op_counts"]
        yield _facts("Op counts", (f"{kind} {count:,}" for kind, count in counts.items()))
    for label, key in (("Archive members", "members"), ("Code files", "code")):
        if info[key]:
            yield _facts(label, [f"{len(info[key]):,}"])
    if info["extra_files"]:
        yield _facts("Extra files", _sizes({file["name"]: file["size"] for file in info["extra_files"]}))
    yield []
    keys = figure_keys(info)
    header = _Row([("Module", "bold")], [FIGURES[key][0] for key in keys])
    yield from _table([header, *_tree_rows(info["modules"], keys, depth)], width)
    if caveats := notes(info):
        yield []
        yield from ([("Note: ", "yellow"), (_clean(note), "")] for note in caveats)


def _clean(text: str) -> str:
    return text if text.isprintable() else printable(text).replace("\n", "\\n")


def _sizes(sizes: dict[str, int]) -> Iterator[str]:
    return (f"{name} {format_bytes(size)}" for name, size in sizes.items())


def _facts(label: str, facts: Iterable[str], limit: int = 8) -> Line:
    listed = list(facts)
    rest = [f"and {len(listed) - limit:,} more"] if len(listed) > limit else []
    return [(f"{label:<17}", "cyan"), (_clean(", ".join(listed[:limit] + rest)) or "none", "")]


def _leaves(module: dict[str, Any]) -> list[tuple[str, str, dict[str, int]]]:
    """The rows under a module that are not modules: name, description and figures."""
    leaves = []
    for tensor in module["tensors"]:
        kind = None if tensor["kind"] == "parameter" else tensor["kind"]
        tie = tensor["tied_to"] and f"tied to {tensor['tied_to']}"
        text = " ".join(
            filter(None, (f"{tensor['dtype']}{tensor['shape']}", kind, tensor["quantization"], tie))
        )
        leaves.append((tensor["name"], text, {"tensor_bytes": tensor["bytes"]}))
    attributes = (item for item in module["attributes"] if item["name"] not in _BOOKKEEPING)
    return leaves + [(item["name"], f"= {item['value']}", {}) for item in attributes]


def _fitting_depth(modules: list[dict[str, Any]]) -> int | None:
    """The greatest depth, at least 1, at which the tree stays short; None if all of it does."""
    depths: list[int] = []
    rows: Counter[int] = Counter()
    for module in modules:
        depths.append(0 if module["parent"] is None else depths[module["parent"]] + 1)
        rows.update({depths[-1]: 1, depths[-1] + 1: len(_leaves(module))})
    totals = itertools.accumulate(rows[level] for level in range(len(rows)))
    cuts = (
        level - 1 for level, total in enumerate(totals) if total > _SCREEN_ROWS and rows[level] and level > 1
    )
    return next(cuts, None)


def _tree_rows(modules: list[dict[str, Any]], keys: list[str], depth: int | None) -> Iterator[_Row]:
    def figures(values: dict[str, int]) -> list[str]:
        return [figure_text(values, key) if values.get(key) else "" for key in keys]

    last_child = {module["parent"]: index for index, module in enumerate(modules)}
    below: dict[int, tuple[int, str]] = {}  # the depth and the guide lines of a module's children
    for index, module in enumerate(modules):
        parent, class_name = module["parent"], _clean((module["class"] or "").rpartition(".")[2])
        if parent is None:
            level, guides, label = 0, "", [(class_name or "(root)", "bold")]
        elif parent in below:
            level, guides = below[parent]
            branch, trunk = ("└─ ", "   ") if last_child[parent] == index else ("├─ ", "│  ")
            label = [(guides + branch, "dim"), (_clean(module["name"]), ""), (f"  {class_name}", "cyan")]
            guides += trunk
        else:
            continue
        yield _Row(label, figures(module["total"]))
        if depth is None or level < depth:
            below[index] = (level + 1, guides)
            guides += "│  " if index in last_child else "   "
            for name, text, values in _leaves(module):
                yield _Row([(guides + _clean(f"{name} {text}"), "dim")], figures(values))


def _table(rows: list[_Row], width: int | None) -> Iterator[Line]:
    """Aligned here, because rich's Table takes about a millisecond a cell."""
    widths = [2 + max(map(len, column)) for column in zip(*(row.figures for row in rows))]
    longest = max(sum(cell_len(text) for text, _ in row.label) for row in rows)
    label_width = min(longest, _MAX_PLAIN_LABEL if width is None else max(_MIN_LABEL, width - sum(widths)))
    for row in rows:
        line, room = [], label_width
        for text, style in row.label:
            if width is not None and cell_len(text) > room:
                text = set_cell_size(text, room - 1) + "…" if room else ""
            line.append((text, style))
            room -= cell_len(text)
        figures = "".join(figure.rjust(size) for figure, size in zip(row.figures, widths))
        yield [*line, (" " * room + figures, row.label[0][1] if len(row.label) == 1 else "")]
