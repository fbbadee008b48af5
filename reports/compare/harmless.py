"""Tells a difference that has no effect, because a pass has moved work between layers, from a fault."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from xdsl.ir import Operation, SSAValue

from ...core.dtypes import DTYPES
from ...core.xdsl_private import nested_ops, operands_of
from ...dialects.effects import effects_of
from ...dialects.structure import is_computing
from ...dialects.types import tensor_info
from .checks import RESULTS, Check
from .errors import FULL_PRECISION

_NOISE = 2e-6
"""The relative error of a few float32 ops."""


class _Effect(NamedTuple):
    """The greatest error among the next checked values that are computed from a value."""

    relative: float
    excess: float


_UNKNOWN = _Effect(math.inf, math.inf)


def harmless_values(
    function: Operation, checks: Sequence[Check], only_reordered: bool = False
) -> set[SSAValue]:
    """The values that differ, although what is computed from them agrees as well as all before them did."""
    worst: dict[SSAValue, tuple[Check, float]] = {}
    noise = _NOISE
    for check in checks:
        if check.value and (check.value not in worst or check.excess >= worst[check.value][0].excess):
            worst[check.value] = check, noise
        if check.excess <= 1:
            noise = max(noise, min(2 * check.error.relative, FULL_PRECISION / 10))
    results = {check.value for check in checks if check.side is RESULTS}
    effects: dict[SSAValue, _Effect] = {}
    harmless: set[SSAValue] = set()

    def effect_through(value: SSAValue) -> _Effect | None:
        effect = effects.get(value)
        if value in worst:
            check, noise = worst[value]
            is_gone = effect is not None and (
                effect.excess <= 1 if check.is_reordered else effect.relative <= noise and not only_reordered
            )
            if check.excess > 1 and is_gone and value not in results:
                harmless.add(value)
            else:
                effect = _Effect(check.error.relative, check.excess)
        info = tensor_info(value.type)
        # Equal integers, as from an argmax, say nothing about the numbers behind them.
        return _UNKNOWN if effect and info and not DTYPES[info.dtype].is_float else effect

    for op in reversed(nested_ops(function)):
        found = list(filter(None, map(effect_through, op.results)))
        if op.regions or (effects_of(op).writes if is_computing(op) else op.parent_op() is not function):
            found = found if found and not op.regions else [_UNKNOWN]
        for operand in operands_of(op) if found else ():
            relative, excess = zip(*found, effects.get(operand, found[0]))
            effects[operand] = _Effect(max(relative), max(excess))
    return harmless
