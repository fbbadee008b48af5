"""Sees through the ops that only rearrange elements, so that two spellings of one rearrangement compare equal."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any

from xdsl.ir import SSAValue

from ...analysis.manager import Analyses
from ...analysis.views import permutation_of
from ...core.limits import MAX_SIZE
from ...core.sizes import exact_quotient
from ...core.xdsl_private import operands_of
from ...dialects.aten import traits
from ...dialects.aten.ops import AtenOp
from ...dialects.effects import aten_name, effects_of
from ...dialects.types import info_of, tensor_info

_KEEP_ORDER = traits.RESHAPES | traits.COPIES | traits.CASTS | traits.DROPOUTS
_ALIASES = {"alias", "detach", "detach_", "data", "lift_fresh", "contiguous"}
_REARRANGES = _KEEP_ORDER | _ALIASES | traits.EXPANDS | traits.PERMUTES
_LONGEST_CHAIN = 32

Runs = list[tuple[Any, Any]]
"""Sizes and strides that list the elements in order, as positions in the order of the source."""


def may_rearrange(op: Any) -> bool:
    """Also true of a real cast."""
    if (stem := getattr(op, "stem", "")) == "slice":
        return _is_whole_slice(op)
    if stem not in _REARRANGES or not aten_name(op) or op.name == "aten.view.dtype":
        return False
    return len(op.results) == 1 and (op.stem not in traits.DROPOUTS or effects_of(op).is_pure)


def _is_whole_slice(op: AtenOp) -> bool:
    args = op.binding.constants
    if op.name != "aten.slice.Tensor" or args["start"] not in (None, 0) or args["step"] != 1:
        return False
    shape = info_of(op.results[0]).shape
    return args["end"] in (None, MAX_SIZE) or (None not in shape and shape == info_of(op.operands[0]).shape)


class Rearrangements:
    """Of one function. A literal pattern, which has nothing but such ops, sees through none."""

    def __init__(self, analyses: Analyses, is_literal: bool) -> None:
        self._analyses = analyses
        self._is_literal = is_literal

    def shape(self, value: SSAValue) -> tuple[Any, ...]:
        shape = info_of(value).shape
        return self._analyses.sizes.shape(value) if None in shape else shape

    def number(self, value: Any) -> Any:
        return self._analyses.sizes.number(value) if isinstance(value, SSAValue) else value

    def source(self, op: Any, through_casts: bool) -> SSAValue | None:
        """The operand that the op only rearranges, if it does."""
        if self._is_literal or not may_rearrange(op):
            return None
        source, result = operands_of(op)[0], op.results[0]
        if op.stem in traits.CASTS and not through_casts:
            devices = self._analyses.devices if "device" in op.binding.given or len(op.operands) > 1 else {}
            if info_of(source).dtype != info_of(result).dtype or devices.get(source) != devices.get(result):
                return None
        return source if tensor_info(source.type) else None

    def chain(self, value: SSAValue, through_casts: bool = False) -> list[SSAValue]:
        """The value, the one that it rearranges, and so on, as far as they are computed in one block."""
        chain, block = [value], value.owner.parent
        while (op := chain[-1].owner).parent is block and len(chain) < _LONGEST_CHAIN:
            if (source := self.source(op, through_casts)) is None:
                break
            chain.append(source)
        return chain

    def order(self, chain: Sequence[SSAValue]) -> tuple[Any, ...]:
        """In which order the first value lists the elements of the last; empty for the same order."""
        if len(chain) == 1:
            return ()
        steps: list[Any] = []
        runs: Runs | None = None
        for value, source in zip(reversed(chain[:-1]), reversed(chain)):
            op: Any = value.owner
            if op.stem not in traits.PERMUTES and op.stem not in traits.EXPANDS:
                continue
            before, after, dims = self.shape(source), self.shape(value), permutation_of(op)
            whole = [(prod(before), 1)]
            groups = _by_dimension(whole if runs is None else runs, before)
            if groups is None:  # No strides describe this, so a new stretch starts.
                steps.append(tuple(runs or ()))
                groups = _by_dimension(whole, before)
            if groups is None:  # It has no elements.
                return ()
            if dims is not None:
                groups = [groups[dim] for dim in dims]
            else:
                added = len(after) - len(before)
                pairs = zip([[]] * added + groups, (1,) * added + before, after)
                groups = [group if old == new else [(new, 0)] for group, old, new in pairs]
            runs = _merged([run for group in groups for run in group])
        is_in_order = not runs or (len(runs) == 1 and runs[0][1] == 1)
        return tuple(steps) if is_in_order else (*steps, tuple(runs or ()))


def _by_dimension(runs: Runs, shape: Sequence[Any]) -> list[Runs] | None:
    remaining, groups = [run for run in runs if run[0] != 1], []
    for left in reversed(shape):
        group: Runs = []
        while left != 1:
            if not remaining or left == 0:
                return None
            size, stride = remaining.pop()
            if (quotient := exact_quotient(left, size)) is not None:
                group.insert(0, (size, stride))
                left = quotient
            elif (quotient := exact_quotient(size, left)) is not None:
                group.insert(0, (left, stride))
                remaining.append((quotient, stride * left))
                left = 1
            else:
                return None
        groups.insert(0, group)
    return groups


def _merged(runs: Runs) -> Runs:
    merged: Runs = []
    for size, stride in runs:
        if merged and merged[-1][1] == size * stride:
            merged[-1] = (merged[-1][0] * size, stride)
        elif size != 1:
            merged.append((size, stride))
    return merged
