"""Names that differ only in their numbers, such as `layers.0.mlp` and `layers.1.mlp`."""

import re
from collections.abc import Iterable, Sequence
from itertools import pairwise

_NUMBER = re.compile(r"([0-9]{1,18})")


def split_numbers(name: str) -> tuple[tuple[str, ...], tuple[int, ...]]:
    """The text around a name's numbers, and the numbers."""
    parts = _NUMBER.split(name)
    return tuple(parts[::2]), tuple(map(int, parts[1::2]))


def steps_between(first: str, second: str) -> tuple[int, ...] | None:
    """How far each number moves from one name to the next; None if they differ in anything else."""
    (text, numbers), (other_text, other_numbers) = split_numbers(first), split_numbers(second)
    return tuple(b - a for a, b in zip(numbers, other_numbers)) if text == other_text else None


def starred(first: str, second: str) -> str:
    """`layers.*.mlp`, for two names that differ only in their numbers."""
    return "".join(a if a == b else "*" for a, b in zip(_NUMBER.split(first), _NUMBER.split(second)))


def fold_names(names: Iterable[str]) -> list[str]:
    """The names, with each run of consecutive ones as `layers.0.mlp … layers.31.mlp`."""
    runs: list[list[str]] = []
    expected: dict[tuple[tuple[str, ...], tuple[int, ...]], list[list[str]]] = {}
    for name in sorted(names, key=split_numbers):
        text, numbers = split_numbers(name)
        waiting = expected.pop((text, numbers), [])
        run = next((run for run in waiting if _is_even([*run[-2:], name])), None)
        if run is None:
            runs.append(run := [])
        run.append(name)
        for index, number in enumerate(numbers):
            expected.setdefault((text, (*numbers[:index], number + 1, *numbers[index + 1 :])), []).append(run)
    return [run[0] if len(run) == 1 else f"{run[0]} … {run[-1]}" for run in runs]


def _is_even(names: Sequence[str]) -> bool:
    steps = {steps_between(*pair) for pair in pairwise(names)}
    return len(steps) == 1 and sum(map(abs, steps.pop() or ())) == 1
