"""Tells a fault from a difference that a right pass makes, by moving work from one layer to the next."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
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
_LEAST_COSINE = 0.5


class _Effect(NamedTuple):
    """The greatest error among the next checked values that are computed from a value."""

    relative: float
    excess: float


_UNKNOWN = _Effect(math.inf, math.inf)


def without_effect(
    function: Operation, checks: Sequence[Check], only_reordered: bool = False
) -> set[SSAValue]:
    """The values that differ, although what is computed from them agrees as well as all before them did."""
    noise_before, noise = {}, _NOISE
    for check in checks:
        noise_before.setdefault(check.value, noise)
        if check.excess <= 1:
            noise = max(noise, min(2 * check.error.relative, FULL_PRECISION / 10))
    results = {check.value for check in checks if check.side is RESULTS}

    def is_gone(check: Check, effect: _Effect) -> bool:
        if check.excess <= 1 or check.value in results:
            return False
        if check.is_reordered:
            return effect.excess <= 1
        return not only_reordered and effect.relative <= noise_before[check.value]

    return set(_effects_past(function, checks, is_gone))


def made_up_for(function: Operation, values: set[SSAValue], isolated: Sequence[Check]) -> set[SSAValue]:
    """Those of `values` that a later layer makes up for, so that it differs too when given the same inputs.

    The others are faults that happen to do no harm, such as a scaled weight before a normalisation.
    """
    effects = _effects_past(function, isolated, lambda check, _: check.value in values)
    faults = {check.value for check in isolated if check.is_passed_on and check.error.cosine > _LEAST_COSINE}
    return {value for value in values if value not in faults or effects.get(value, _UNKNOWN).excess > 1}


def _effects_past(
    function: Operation, checks: Sequence[Check], looks_past: Callable[[Check, _Effect], bool]
) -> dict[SSAValue, _Effect]:
    """Walks from the outputs back, and gives the effect of each checked value that it looked past."""
    worst = {check.value: check for check in sorted(checks, key=lambda check: check.excess)}
    effects: dict[SSAValue, _Effect] = {}
    passed: dict[SSAValue, _Effect] = {}

    def effect_through(value: SSAValue) -> _Effect | None:
        effect, check = effects.get(value), worst.get(value)
        if check and effect and looks_past(check, effect):
            passed[value] = effect
        elif check:
            effect = _Effect(check.error.relative, check.excess)
        info = tensor_info(value.type)
        # Equal integers, as from an argmax, say nothing about the numbers behind them.
        return _UNKNOWN if effect and info and not DTYPES[info.dtype].is_float else effect

    for op in reversed(nested_ops(function)):
        found = list(filter(None, map(effect_through, op.results)))
        is_yield = not is_computing(op) and op.parent_op() is not function
        if op.regions or is_yield or (not found and is_computing(op) and effects_of(op).writes):
            found = [_UNKNOWN]
        for operand in operands_of(op) if found else ():
            relative, excess = zip(*found, effects.get(operand, found[0]))
            effects[operand] = _Effect(max(relative), max(excess))
    return passed
