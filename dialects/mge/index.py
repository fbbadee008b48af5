"""The `index` of the indexing operators: NumPy's notation, in which `*` stands for the next tensor operand.

`":, 1:3, ::-1, 0, *"` has one item for each leading axis.
"""

import re
from collections.abc import Sequence
from typing import TypeAlias

from .specs import Ints, InvalidOperator, Spec, broadcast_shapes, require

Item: TypeAlias = "int | slice | None"
"""None is a tensor operand."""

WHOLE = slice(None)
_NUMBER = "-?[0-9]{1,10}"
_ITEM = re.compile(rf"({_NUMBER})|({_NUMBER})?:({_NUMBER})?(?::({_NUMBER})?)?|\*")


def parse_index(text: str) -> list[Item]:
    return [_parse_item(item.strip()) for item in text.split(",")]


def _parse_item(text: str) -> Item:
    match = _ITEM.fullmatch(text)
    if match is None:
        raise InvalidOperator(f"{text[:40]!r} in the index is not a number, a slice or '*'")
    number, *bounds = (None if group is None else int(group) for group in match.groups())
    require(bounds[2] != 0, "the step of a slice cannot be 0")
    return slice(*bounds) if ":" in text else number


def format_index(items: Sequence[Item]) -> str:
    needed = max((axis for axis, item in enumerate(items) if item != WHOLE), default=0) + 1
    return ", ".join(map(_format_item, items[:needed])) or ":"


def _format_item(item: Item) -> str:
    if not isinstance(item, slice):
        return "*" if item is None else str(item)
    bounds = ("" if bound is None else str(bound) for bound in (item.start, item.stop, item.step))
    return ":".join(bounds) if item.step is not None else ":".join(bounds)[:-1]


def indexed_shape(x: Spec, index: str, operands: Sequence[Spec], *, is_advanced: bool) -> Ints:
    """The shape of `x[index]`; empty for a single element. Plain indexing takes only scalar operands."""
    items = parse_index(index)
    require(len(items) <= x.rank, f"the index has {len(items)} items, but the tensor has rank {x.rank}")
    require(items.count(None) == len(operands), "the index needs one operand for each '*'")
    require(all(operand.dtype.is_integer for operand in operands), "index tensors must hold integers")
    kept: list[int] = []
    picked: list[int] = []
    for axis, size in enumerate(x.shape):
        item = items[axis] if axis < len(items) else WHOLE
        if isinstance(item, slice):
            kept.append(len(range(*item.indices(size))))
            continue
        require(item is None or -size <= item < size, f"index {item} is out of range for size {size}")
        require(item is None or not is_advanced, "an advanced index has only slices and '*'")
        picked.append(axis)
    if not is_advanced:
        require(all(operand.shape == (1,) for operand in operands), "each index must be one number")
        return tuple(kept)
    require(operands, "an advanced index needs an index tensor")
    place = picked[0] if picked[-1] - picked[0] == len(picked) - 1 else 0
    return (*kept[:place], *broadcast_shapes(*(operand.shape for operand in operands)), *kept[place:])
