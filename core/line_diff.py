"""Which lines two lists do not have in common."""

from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher

MAX_ALIGNED = 2000
"""Aligning takes quadratic time, so longer lists go in pieces."""


def changed_positions(old: Sequence[str], new: Sequence[str]) -> Iterator[tuple[str, int]]:
    """In order, "-" with the index of each line that only `old` has, and "+" for `new`."""
    pieces = max(len(old), len(new)) // MAX_ALIGNED + 1 if old != new else 0
    for piece in range(pieces):
        (a, a_end), (b, b_end) = (
            [len(side) * n // pieces for n in (piece, piece + 1)] for side in (old, new)
        )
        matcher = SequenceMatcher(None, old[a:a_end], new[b:b_end], autojunk=False)
        for tag, *bounds in matcher.get_opcodes():
            if tag != "equal":
                yield from (("-", a + index) for index in range(*bounds[:2]))
                yield from (("+", b + index) for index in range(*bounds[2:]))
