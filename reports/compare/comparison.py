"""Compares two runs at every module boundary, and finds the layer to blame."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import torch
from torch import nn
from xdsl.ir import Operation

from ...api.program import aten_document
from ...core.errors import ScopeIRError
from ...core.provenance import enclosing_calls, origins, scope_of_call
from ...frontends.pytorch.example_call import FunctionModule
from ..subjects import Arguments, Keywords, ProgramLike, as_program, call_for
from ..tables import json_ready, shown_scope, table
from .boundaries import Side
from .errors import INCOMPARABLE, SAME, Error, error_between, matched_errors
from .observations import Follower, IreeRun, Observation, ProgramRun, called_paths, run_model

_ADDED_NOISE_DB = 6.0
"""A layer adds error if its noise is more than twice what it was given."""
_OUTPUTS = Side("", True)


@dataclasses.dataclass(frozen=True)
class LayerComparison:
    """The outputs of one call of a module."""

    scope: str
    call: str
    """The scope with `@N` on a module's later calls."""
    status: Literal["same", "adds", "contains", "inherits"]
    """Within the tolerance; it adds error; a module inside it does; or it only passes on the error of its inputs."""
    max_error: float
    relative_error: float
    """`max_error` over the reference's largest magnitude."""
    cosine: float
    sqnr: float
    """In dB; infinite for equal values."""


@dataclasses.dataclass(frozen=True)
class Comparison:
    """The result of `compare`. `str()` gives a table."""

    first_divergence: str | None
    """The path of the first module that adds error, "" for the root's own ops; None if all is within the tolerance."""
    outputs_match: bool
    """Whether the final outputs, and whatever both programs write, are within the tolerance."""
    layers: tuple[LayerComparison, ...]
    """In the order in which the calls end, so the root comes last."""

    def to_dict(self) -> dict[str, Any]:
        return json_ready(dataclasses.asdict(self))

    def __str__(self) -> str:
        rows = [
            [
                shown_scope(each.call),
                each.status,
                f"{each.max_error:.2e}",
                f"{each.cosine:.6f}",
                f"{each.sqnr:.1f}",
            ]
            for each in self.layers
        ]
        verdict = (
            "no divergence"
            if self.first_divergence is None
            else f"first divergence: {shown_scope(self.first_divergence)}"
        )
        return f"{table(('module', 'status', 'max error', 'cosine', 'SQNR dB'), rows, left=2)}\n{verdict}"


class _Check(NamedTuple):
    side: Side
    error: Error
    excess: float
    """The relative error over the tolerance."""
    blamed: str


def compare(
    reference: ProgramLike | nn.Module,
    candidate: ProgramLike,
    args: Arguments = None,
    kwargs: Keywords = None,
    *,
    tolerance: float | None = None,
    backend: Literal["torch", "iree"] = "torch",
) -> Comparison:
    """Run both on one call (by default, seeded random inputs), and compare the values at each module's boundary.

    The reference may be the eager model. `tolerance` bounds a tensor's largest error over its largest magnitude:
    by default 1e-4, or 1e-2 for float16 and 5e-2 for bfloat16. `backend` runs the candidate.
    """
    if backend not in ("torch", "iree"):
        raise ScopeIRError(f"backend must be 'torch' or 'iree', got {backend!r}")
    document = aten_document(as_program(candidate, args, kwargs))
    call = call_for(document, args, kwargs)
    checks: list[_Check] = []

    def note(side: Side, errors: Sequence[tuple[Error, str]], is_exact: bool = True) -> None:
        found = [
            _Check(side, e, e.relative / max(e.tolerance if tolerance is None else tolerance, 1e-300), at)
            for e, at in errors
        ]
        worst = max(found, key=lambda check: check.excess, default=None)
        if worst is not None and (is_exact or worst.excess <= 1):
            checks.append(worst)

    def check(expected: Observation) -> None:
        if (found := follower.take(expected.side)) is not None:
            errors = matched_errors(expected.tensors, found.tensors)
            blamed = [
                (error, _to_blame(found.side, found.producers[index])) for index, error in errors.items()
            ]
            note(expected.side, blamed, expected.is_exact and found.is_exact)

    with torch.no_grad():
        run = (IreeRun if backend == "iree" else ProgramRun)(document, *call)
        if callable(reference):
            model = reference if isinstance(reference, nn.Module) else FunctionModule(reference)
            paths = called_paths(model)
            follower = Follower(run, lambda side: scope_of_call(side.call) in paths)
            outputs, written = run_model(model, *call, check), {}
        else:
            leader = ProgramRun(aten_document(as_program(reference, *call)), *call)
            follower = Follower(run, leader.boundaries.present.__contains__)
            for observation in leader:
                check(observation)
            outputs, written = leader.outputs, leader.written
        follower.finish()
        shared = [key for key in written if key in run.written]
        ours, theirs = (
            [*outputs, *(written[key] for key in shared)],
            [*run.outputs, *(run.written[key] for key in shared)],
        )
        note(_OUTPUTS, [(error, "") for error in _final_errors(ours, theirs)])
    culprit = _first_divergence(checks)
    return Comparison(culprit and culprit.blamed, checks[-1].excess <= 1, _layers(checks, culprit))


def _final_errors(expected: Sequence[Any], found: Sequence[Any]) -> list[Error]:
    ours, theirs = (
        [each for each in values if isinstance(each, torch.Tensor)] for values in (expected, found)
    )
    return [SAME, *map(error_between, ours, theirs)] if len(ours) == len(theirs) else [INCOMPARABLE]


def _to_blame(side: Side, producer: Operation | None) -> str:
    """A wrong input is its producer's fault. A fused op stands for several layers, and goes by its first."""
    found = () if producer is None else origins(producer.location)
    if side.is_output and len(found) < 2:
        return scope_of_call(side.call)
    return found[0].scope if found else ""


def _first_divergence(checks: Sequence[_Check]) -> _Check | None:
    """A small fault may pass the tolerance only some layers later, so take the greatest leap up to there."""
    culprit, greatest_leap, level = None, 0.0, 0.01
    for check in checks:
        if check.excess / level > greatest_leap:
            culprit, greatest_leap = check, check.excess / level
        if check.excess > 1:
            return culprit
        level = max(level, check.excess)
    return None


def _layers(checks: Sequence[_Check], culprit: _Check | None) -> tuple[LayerComparison, ...]:
    given: dict[str, float] = {}
    containing: set[str] = set()
    noisiest = math.inf
    layers = []
    for check in checks:
        call, error = check.side.call, check.error
        if not check.side.is_output:
            given[call] = error.sqnr
            continue
        scope = scope_of_call(call)
        is_culprit = culprit is not None and (
            check is culprit or (scope == culprit.blamed and not culprit.side.is_output)
        )
        if is_culprit:
            status = "adds"
        elif check.excess <= 1:
            status = "same"
        elif call in containing:
            status = "contains"
        else:
            status = "adds" if error.sqnr < given.get(call, noisiest) - _ADDED_NOISE_DB else "inherits"
        if status == "adds":
            containing.update(["", *enclosing_calls(call)[:-1]])
        noisiest = min(noisiest, error.sqnr)
        layers.append(
            LayerComparison(scope, call, status, error.largest, error.relative, error.cosine, error.sqnr)
        )
    return tuple(layers)
