"""Tells a fault from a difference that a right pass makes, by moving work from one layer to the next."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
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
_MOST_NOISE = FULL_PRECISION / 10
_LEAST_COSINE = 0.5
_ABOVE_ROUNDING = 1 / 3
"""Rounding alone takes up less than this share of a layer's tolerance."""


class _Effect(NamedTuple):
    """The greatest error among the next checked values that are computed from a value."""

    relative: float
    excess: float


_UNKNOWN = _Effect(math.inf, math.inf)


def without_effect(
    function: Operation, checks: Sequence[Check], only_reordered: bool = False
) -> dict[SSAValue, _Effect]:
    """The values that differ, although what is computed from them agrees as well as all before them did.

    In half precision nothing agrees that well, so there it is enough that it agrees far better than they do.
    """
    noise_before, noise = {}, _NOISE
    for check in checks:
        noise_before.setdefault(check.value, noise)
        if check.excess <= 1:
            noise = max(noise, min(2 * check.error.relative, _MOST_NOISE))
    results = {check.value for check in checks if check.side is RESULTS}

    def is_gone(check: Check, effect: _Effect) -> bool:
        if check.excess <= 1 or check.value in results:
            return False
        if check.is_reordered:
            return effect.excess <= 1
        is_half = check.error.tolerance > FULL_PRECISION and math.isfinite(check.error.relative)
        allowed = check.error.relative / 2 if is_half else noise_before[check.value]
        return not only_reordered and effect.relative <= allowed

    return _effects_past(function, checks, is_gone)


def made_up_for(
    function: Operation, suspects: Mapping[SSAValue, _Effect], isolated: Sequence[Check]
) -> set[SSAValue]:
    """Those of `suspects` that a later layer makes up for, so that it differs more when given the same inputs.

    The others are faults that happen to do no harm, such as a scaled weight before a normalisation.
    """
    effects = _effects_past(function, isolated, lambda check, _: check.value in suspects)

    def may_be_fault(check: Check, effect: _Effect) -> bool:
        is_same_tensor = check.is_passed_on and check.error.cosine > _LEAST_COSINE
        return is_same_tensor or (effect.relative > _MOST_NOISE and not check.is_reordered)

    def is_made_up_for(value: SSAValue) -> bool:
        alone = effects.get(value, _UNKNOWN)
        return alone.excess > _ABOVE_ROUNDING and alone.relative > 2 * suspects[value].relative

    faults = {
        check.value
        for check in isolated
        if check.value and check.value in suspects and may_be_fault(check, suspects[check.value])
    }
    return {value for value in suspects if value not in faults or is_made_up_for(value)}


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
