"""Which modules two programs do not have in common. Runs nothing, and imports no torch."""

from __future__ import annotations

import dataclasses
import hashlib
from collections.abc import Callable, Iterator
from difflib import SequenceMatcher
from itertools import zip_longest
from typing import Any

from ...api.program import document_of
from ...core.line_diff import MAX_ALIGNED, changed_positions
from ...core.numbered import fold_names
from ...core.performance import collector_paused
from ...core.weights import Weight
from ...dialects.functions import inlined
from ..subjects import ProgramLike, as_program
from ..tables import TOP, Report, at_depth, shown_scope
from .tree import ModuleLines, ModuleTree

_ROUNDING = {"bfloat16": 2**-7, "float16": 2**-10, "float32": 2**-23, "float64": 2**-52}


@dataclasses.dataclass(frozen=True)
class Diff(Report):
    """The result of `diff`, true if there is any difference. Of an added or removed tree, only the top is listed."""

    added: list[str]
    removed: list[str]
    changed: list[str]
    """Modules whose own ops or state differ, by their path in the second program."""
    renumbered: dict[str, str]
    """Members of a list of layers that an insertion or a removal has moved, from the old path to the new."""
    details: dict[str, list[str]]
    """What differs in each changed module."""

    def __bool__(self) -> bool:
        return bool(self.added or self.removed or self.changed)

    def table(self, depth: int | None = None, top: int = TOP) -> str:
        """One entry for all modules with the same change, the `top` most widespread first."""
        alike: dict[tuple[str, ...], dict[str, None]] = {}
        for path in self.changed:
            shown = at_depth(path, depth)
            details = tuple(self.details[path]) if shown == path else ("in the modules inside",)
            alike.setdefault(details, {})[shown] = None
        lines = [f"added    {paths}" for paths in fold_names(self.added)]
        lines += [f"removed  {paths}" for paths in fold_names(self.removed)]
        for details, paths in sorted(alike.items(), key=lambda entry: -len(entry[1]))[: top or None]:
            lines += _cut([f"changed  {shown_scope(run)}" for run in fold_names(paths)], top, "")
            lines += _cut([f"    {line}" for line in details], top, "    ")
        if top and len(alike) > top:
            lines.append(f"... and {len(alike) - top:,} more changes; --top 0 shows all")
        for run in fold_names(self.renumbered):
            new_run = " … ".join(self.renumbered.get(old, old) for old in run.split(" … "))
            lines.append(f"moved    {run} to {new_run}")
        return "\n".join(lines) or "no difference"


def _cut(lines: list[str], top: int, indent: str) -> list[str]:
    return [*lines[:top], f"{indent}... and {len(lines) - top:,} more"] if 0 < top < len(lines) else lines


def diff(a: ProgramLike, b: ProgramLike, *, weights: bool = False, ignore_dtypes: bool = False) -> Diff:
    """Compare each module's ops, their arguments, shapes and dtypes, and its state; with `weights`, the values too.

    With `ignore_dtypes`, neither float dtypes nor casts count, and weights may differ by their rounding.
    """
    with collector_paused():
        documents = (inlined(document_of(as_program(source))) for source in (a, b))
        first, second = (ModuleTree(document, weights, ignore_dtypes).root for document in documents)
    result = Diff([], [], [], {}, {})
    _compare(first, second, result, (_are_close if ignore_dtypes else _are_equal) if weights else None)
    return result


def _compare(
    first: ModuleLines, second: ModuleLines, result: Diff, are_same: Callable[[Weight, Weight], bool] | None
) -> None:
    details = _changed_lines(first.lines, second.lines)
    for key, weight in first.weights.items():
        other = second.weights.get(key)
        if are_same and other is not None and weight.shape == other.shape and not are_same(weight, other):
            details.append(f"the values of {key} differ")
    olds, news = ({child.name: child for child in module.children} for module in (first, second))
    # An added or removed child rewires its neighbours, which is no further news.
    if not details and olds.keys() == news.keys():
        details += _changed_lines(list(first.wiring), list(second.wiring))
    if details:
        result.changed.append(second.path)
        result.details[second.path] = details
    for old, new in _paired_children(olds, news):
        if old is not None and new is not None:
            if old.name != new.name:
                result.renumbered[old.path] = new.path
            _compare(old, new, result, are_same)
        elif old is not None:
            result.removed.append(old.path)
        elif new is not None:
            result.added.append(new.path)


def _changed_lines(first: list[str], second: list[str]) -> list[str]:
    sides = {"-": first, "+": second}
    return [f"{sign} {sides[sign][index]}" for sign, index in changed_positions(first, second)]


def _paired_children(
    first: dict[str, ModuleLines], second: dict[str, ModuleLines]
) -> Iterator[tuple[ModuleLines | None, ModuleLines | None]]:
    """By name, except in a numbered list whose length has changed."""
    names = first | second
    if len(first) == len(second) or not all(map(str.isdigit, names)) or len(names) > MAX_ALIGNED:
        yield from ((first.get(name), second.get(name)) for name in names)
        return
    old, new = ([side[name] for name in sorted(side, key=lambda n: (len(n), n))] for side in (first, second))
    # Layers of one kind differ only in their weights, if those are the same model's. Merging and folding ops
    # makes the first layer unlike the others, and then the parameters alone must tell.
    for describe in (_ops_and_weights, _parameters, _op_kinds):
        marks = [[_fingerprint(child, describe) for child in side] for side in (old, new)]
        is_telling = describe is not _parameters or all(map(all, marks))
        if is_telling and len(set(marks[0]) & set(marks[1])) >= min(map(len, map(set, marks))):
            break
    for _, a, b, c, d in SequenceMatcher(None, marks[0], marks[1], autojunk=False).get_opcodes():
        yield from zip_longest(old[a:b], new[c:d])


def _sample(weight: Weight) -> bytes:
    return weight.to_numpy().flat[:64].tobytes()


def _op_kinds(module: ModuleLines) -> list[bytes]:
    return [line.partition("(")[0].encode(errors="replace") for line in module.lines]


def _ops_and_weights(module: ModuleLines) -> list[bytes]:
    ops = [line.partition(" : ")[0].encode(errors="replace") for line in module.lines]
    return [*ops, *map(_sample, module.weights.values())]


def _parameters(module: ModuleLines) -> list[bytes]:
    return list(map(_sample, module.parameters))


def _fingerprint(module: ModuleLines, describe: Callable[[ModuleLines], list[bytes]]) -> bytes:
    """Empty if there is nothing to describe."""
    parts = [*describe(module), *filter(None, (_fingerprint(child, describe) for child in module.children))]
    return hashlib.sha256(b"\n".join(parts)).digest() if parts else b""


def _are_equal(first: Weight, second: Weight) -> bool:
    return first == second or (
        first.dtype == second.dtype and first.to_numpy().tobytes() == second.to_numpy().tobytes()
    )


def _are_close(first: Weight, second: Weight) -> bool:
    """Equal but for rounding to the coarser of their dtypes."""
    import numpy as np

    def numbers(weight: Weight) -> Any:
        array = weight.to_numpy()
        return (array.view("u2").astype("u4") << 16).view("f4") if weight.dtype == "bfloat16" else array

    errors = [_ROUNDING.get(weight.dtype) for weight in (first, second)]
    if first.dtype == second.dtype or None in errors:
        return _are_equal(first, second)
    return np.allclose(numbers(first), numbers(second), max(filter(None, errors)), 2**-24, equal_nan=True)
