"""Compares two runs at every module boundary, and finds the layer to blame."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import torch
from torch import nn
from xdsl.ir import OpResult, SSAValue

from ...api.program import aten_document
from ...api.pytorch import from_torch
from ...core.document import Document
from ...core.errors import ScopeIRError
from ...core.provenance import enclosing_calls, origins, scope_of_call
from ...dialects.effects import effects_of
from ...frontends.pytorch.live.example_call import FunctionModule
from ..subjects import Arguments, Keywords, ProgramLike, as_program, call_for
from ..tables import json_ready, shown_scope, table
from .boundaries import Side
from .errors import (
    INCOMPARABLE,
    SAME,
    Error,
    error_between,
    kind_of_number,
    matched_errors,
    permuted_error,
    reshaped_error,
)
from .observations import Follower, IreeRun, Observation, ProgramRun, called_paths, run_model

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
    is_permuted: bool = False
    """The values agree once dimensions change places, as where a pass has folded views across the boundary."""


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
    by default 1e-4; 1e-2 for float16, 5e-2 for bfloat16 and 0 for integers. `backend` runs the candidate.
    """
    if backend not in ("torch", "iree"):
        raise ScopeIRError(f"backend must be 'torch' or 'iree', got {backend!r}")
    if tolerance is not None and not tolerance >= 0:
        raise ScopeIRError(f"the tolerance must be 0 or more, got {tolerance}")
    document = aten_document(as_program(candidate, args, kwargs))
    call = call_for(document, args, kwargs)
    if isinstance(reference, torch.jit.ScriptModule | torch.export.ExportedProgram):
        # These take no hooks, so only as programs do they show their layers.
        reference = from_torch(reference, *call)
    if callable(reference):
        model = reference if isinstance(reference, nn.Module) else FunctionModule(reference)
    else:
        model = aten_document(as_program(reference, *call))
    with torch.no_grad():
        run = (IreeRun if backend == "iree" else ProgramRun)(document, *call)
        checks = _SideBySide(run, tolerance).follow(model, *call)
        culprit = _first_divergence(checks)
        adding = [culprit] if culprit else []
        if culprit is not None and backend == "torch":
            # Error that is inherited can grow. So run again, giving each layer the reference's own inputs.
            isolated = _SideBySide(ProgramRun(document, *call), tolerance, corrects=True).follow(model, *call)
            adding += [check for check in isolated if check.excess > 1]
    return Comparison(culprit and culprit.blamed, checks[-1].excess <= 1, _layers(checks, adding))


class _SideBySide:
    """Checks a run against a reference. With `corrects`, the run goes on from the reference's values."""

    def __init__(self, run: ProgramRun | IreeRun, tolerance: float | None, corrects: bool = False) -> None:
        self._run = run
        self._tolerance = tolerance
        self._corrects = corrects
        self._checks: list[_Check] = []

    def follow(
        self, reference: nn.Module | Document, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> list[_Check]:
        run = self._run
        if isinstance(reference, nn.Module):
            paths = called_paths(reference)
            follower = Follower(run, lambda side: scope_of_call(side.call) in paths)
            outputs, written = (
                run_model(reference, args, kwargs, lambda seen: self._check(seen, follower)),
                {},
            )
        else:
            leader = ProgramRun(reference, args, kwargs)
            follower = Follower(run, leader.boundaries.present.__contains__)
            for seen in leader:
                self._check(seen, follower)
            outputs, written = leader.outputs, leader.written
        follower.finish()
        shared = [key for key in written if key in run.written]
        ours = [*outputs, *(written[key] for key in shared)]
        theirs = [*run.outputs, *(run.written[key] for key in shared)]
        self._note([self._judged(_OUTPUTS, error, "") for error in _final_errors(ours, theirs)])
        return _without_harmless_permutations(self._checks)

    def _check(self, expected: Observation, follower: Follower) -> None:
        if (found := follower.take(expected.side)) is None:
            return
        is_exact = expected.is_exact and found.is_exact
        checks = []
        for value, ours, theirs, error, is_aligned in _pairs(expected, found):
            check = self._judged(expected.side, error, _to_blame(found.side, value))
            if check.excess > 1 and ours.shape == theirs.shape:
                check = check._replace(is_permuted=self._excess(permuted_error(ours, theirs)) <= 1)
            checks.append(check)
            is_wrong = is_exact and is_aligned and error is not SAME and not check.is_permuted
            if is_wrong and self._corrects and isinstance(self._run, ProgramRun):
                self._run.overwrite(value, ours.reshape(theirs.shape))
        self._note(checks, is_exact)

    def _excess(self, error: Error) -> float:
        if self._tolerance is None and error.tolerance == 0:
            return math.inf if error.relative else 0.0
        return error.relative / max(error.tolerance if self._tolerance is None else self._tolerance, 1e-300)

    def _judged(self, side: Side, error: Error, blamed: str) -> _Check:
        return _Check(side, error, self._excess(error), blamed)

    def _note(self, checks: Sequence[_Check], is_exact: bool = True) -> None:
        worst = max(checks, key=lambda c: (c.excess > 1 and not c.is_permuted, c.excess), default=None)
        if worst is not None and (is_exact or worst.excess <= 1):
            self._checks.append(worst)


def _pairs(
    expected: Observation, found: Observation
) -> list[tuple[SSAValue, torch.Tensor, torch.Tensor, Error, bool]]:
    """Each matched value, both its tensors, their error, and whether their elements are in one order."""
    pairs = [
        (found.values[index], expected.tensors[counterpart], found.tensors[index], error, True)
        for index, (counterpart, error) in matched_errors(expected.tensors, found.tensors).items()
    ]
    if not pairs and found.side.is_output and len(expected.tensors) == len(found.tensors) == 1:
        # A module's last view may have been folded into the next one.
        (ours,), (theirs,) = expected.tensors, found.tensors
        if ours.numel() == theirs.numel() and kind_of_number(ours) == kind_of_number(theirs):
            return [(found.values[0], ours, theirs, *reshaped_error(ours, theirs))]
    return pairs


def _without_harmless_permutations(checks: Sequence[_Check]) -> list[_Check]:
    """A permutation is a fault only if what is computed next is wrong."""
    kept: list[_Check] = []
    for check in reversed(checks):
        if not check.is_permuted or kept[-1].excess > 1:
            kept.append(check)
    return kept[::-1]


def _final_errors(expected: Sequence[Any], found: Sequence[Any]) -> list[Error]:
    ours, theirs = (
        [each for each in values if isinstance(each, torch.Tensor)] for values in (expected, found)
    )
    return [SAME, *map(error_between, ours, theirs)] if len(ours) == len(theirs) else [INCOMPARABLE]


def _to_blame(side: Side, value: SSAValue) -> str:
    """A wrong input is its producer's fault. A fused op stands for several layers, and goes by its first."""
    while isinstance(value, OpResult) and len(origins(value.op.location)) > 1:
        if (source := dict(effects_of(value.op).aliases).get(value.index)) is None:
            break
        value = value.op.operands[source]  # A merged view changes no value.
    found = origins(value.op.location) if isinstance(value, OpResult) else ()
    if side.is_output and len(found) < 2:
        return scope_of_call(side.call)
    return found[0].scope if found else ""


def _first_divergence(checks: Sequence[_Check]) -> _Check | None:
    """A small fault may pass the tolerance only some layers later, so take the greatest leap up to there."""
    end = next((index for index, check in enumerate(checks) if check.excess > 1), None)
    if end is None:
        return None
    culprit, greatest_leap = checks[end], 0.0
    # Errors below a hundredth of the tolerance there are rounding.
    level = culprit.error.relative / culprit.excess / 100 if culprit.excess < math.inf else 1e-6
    for check in checks[: end + 1]:
        if check.error.relative / level > greatest_leap:
            culprit, greatest_leap = check, check.error.relative / level
        level = max(level, check.error.relative)
    return culprit


def _layers(checks: Sequence[_Check], adding: Sequence[_Check]) -> tuple[LayerComparison, ...]:
    adding_calls = {check.side.call for check in adding if check.side.is_output}
    adding_scopes = {check.blamed for check in adding if not check.side.is_output}
    containing = {call for check in adding for call in ("", *enclosing_calls(check.side.call)[:-1])}
    layers = []
    for (call, is_output), error, excess, *_ in checks:
        scope = scope_of_call(call)
        if call in adding_calls or scope in adding_scopes:
            status = "adds"
        else:
            status = "same" if excess <= 1 else "contains" if call in containing else "inherits"
        if is_output:
            layers.append(LayerComparison(scope, call, status, *error[:4]))
    return tuple(layers)
