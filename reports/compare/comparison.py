"""Compares two runs at every module boundary, and finds the layer to blame."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Literal

import torch
from torch import nn
from xdsl.ir import Operation, SSAValue

from ...api.program import Program, aten_document
from ...api.pytorch import from_torch
from ...core.errors import ScopeIRError
from ...core.provenance import enclosing_calls, scope_of_call
from ...frontends.pytorch.live.example_call import FunctionModule
from ..runs import Subject
from ..subjects import Arguments, Keywords, ProgramLike, as_program
from ..tables import TOP, Report, at_depth, shown_scope, table
from .boundaries import Side
from .checks import RESULTS, Check, SideBySide
from .errors import FULL_PRECISION, check_tolerance
from .harmless import made_up_for, without_effect
from .watched import WatchedProgram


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
    added_error: float
    """The relative error of the module's own ops, when both sides are given the same inputs."""
    is_backward: bool = False


@dataclasses.dataclass(frozen=True)
class Comparison(Report):
    """The result of `compare`. `str()` gives a table."""

    first_divergence: str | None
    """The path of the first module that adds more error than rounding explains, "" for the root's own ops."""
    outputs_match: bool
    """Whether the outputs, and whatever either side writes, are within the tolerance."""
    layers: tuple[LayerComparison, ...]
    """In the order in which the calls end, so the root comes last."""
    mismatches: tuple[str, ...] = ()
    """A sentence for each output or written tensor that differs."""

    def table(self, depth: int | None = None, top: int = TOP) -> str:
        """The `top` layers that add most error. One at the last `depth` stands for all inside it."""
        added: dict[tuple[str, bool], float] = {}
        for layer in self.layers:
            key = at_depth(layer.call, depth), layer.is_backward
            added[key] = max(added.get(key, 0.0), layer.added_error)
        shown = [
            (added[key], layer) for layer in self.layers if (key := (layer.call, layer.is_backward)) in added
        ]
        shown.sort(key=lambda row: (row[1].status != "adds", -row[0], -row[1].relative_error))
        rows = [
            [
                shown_scope(layer.call) + " (backward)" * layer.is_backward,
                layer.status,
                *(f"{error:.2e}" for error in (own, layer.relative_error, layer.max_error)),
                f"{layer.cosine:.6f}",
                f"{layer.sqnr:.1f}",
            ]
            for own, layer in shown
        ]
        header = ("module", "status", "added", "relative", "max error", "cosine", "SQNR dB")
        if self.first_divergence is not None:
            verdict = f"first divergence: {shown_scope(self.first_divergence)}"
        elif self.outputs_match:
            verdict = "no divergence"
        else:
            verdict = (
                "no layer adds more than rounding, but that adds up to more than the tolerance; "
                "to accept it, set tolerance= or --tolerance above the relative error"
            )
        return "\n".join([table(header, rows, 2, top), *self.mismatches[: top or None], verdict])


def compare(
    reference: ProgramLike | nn.Module,
    candidate: ProgramLike,
    args: Arguments = None,
    kwargs: Keywords = None,
    *,
    tolerance: float | None = None,
    backend: str = "torch",
) -> Comparison:
    """Run both on one call (by default, random inputs), and find the layers that add error.

    The reference may be the eager model; `backend` runs the candidate. `tolerance` bounds a tensor's largest error
    over its largest magnitude: by default 1e-4, 1e-2 behind float16, 5e-2 behind bfloat16 and 0 for integers.
    """
    check_tolerance(tolerance)
    subject = Subject(aten_document(as_program(candidate, args, kwargs)), args, kwargs)
    call = subject.call
    if isinstance(reference, torch.jit.ScriptModule | torch.export.ExportedProgram):
        # These take no hooks, so only as programs do they show their layers.
        reference = from_torch(reference, *call)
    watched = WatchedProgram(subject.in_precision(), backend)
    if callable(reference):
        model = reference if isinstance(reference, nn.Module) else FunctionModule(reference)
    else:
        model = WatchedProgram(Subject(aten_document(as_program(reference, *call)), *call).in_precision())

    def follow(isolates: bool, harmless: frozenset[SSAValue]) -> list[Check]:
        side_by_side = SideBySide(watched, tolerance, isolates, harmless)
        if isinstance(model, nn.Module):
            return side_by_side.follow_model(model, subject.in_precision(model))
        return side_by_side.follow_program(model)

    with torch.inference_mode(False), torch.no_grad():
        # Inherited error can grow, so a further run gives each layer the same inputs on both sides.
        isolate = cache(partial(follow, True))
        checks, isolated = _without_false_alarms(
            watched.subject.function, follow(False, frozenset()), isolate
        )
    adding = _adding_error(checks, isolated, tolerance)
    failed = [check for check in checks if check.side is RESULTS and check.excess > 1]
    mismatches = tuple(map(_described, sorted(failed, key=lambda check: -check.excess)))
    first = scope_of_call(adding[0].blamed) if adding else None
    if isinstance(model, nn.Module) and watched.has_gradients and adding and adding[0].side is RESULTS:
        # A model shows only its parameters' gradients, so it takes a program to tell where they went wrong.
        with suppress(ScopeIRError):
            traced = from_torch(model, *subject.in_precision(model).call, gradients=True)
            inside = compare(traced, Program(subject.document), *call, tolerance=tolerance, backend=backend)
            if inside.first_divergence is not None:
                return dataclasses.replace(inside, outputs_match=not failed, mismatches=mismatches)
    return Comparison(first, not failed, _layers(checks, isolated or checks, adding), mismatches)


def _without_false_alarms(
    function: Operation, checks: list[Check], isolate: Callable[[frozenset[SSAValue]], list[Check]]
) -> tuple[list[Check], list[Check]]:
    """The checks of the plain run and, if it has any error to explain, those of each layer alone."""
    harmless: frozenset[SSAValue] = frozenset()
    if suspects := without_effect(function, checks):
        harmless = frozenset(made_up_for(function, suspects, isolate(harmless)))
    checks = [check for check in checks if check.value not in harmless]
    if not any(check.excess > 1 or check.error.relative > FULL_PRECISION for check in checks):
        return checks, []
    reordered = without_effect(function, isolate(harmless), only_reordered=True)
    return checks, [check for check in isolate(harmless) if check.value not in reordered]


def _described(check: Check) -> str:
    largest, relative = check.error[:2]
    amount = f" by up to {largest:.3g} (relative error {relative:.2g})" if math.isfinite(largest) else ""
    return f"{check.name} differs{amount}"


def _adding_error(checks: Sequence[Check], isolated: Sequence[Check], tolerance: float | None) -> list[Check]:
    if adding := [check for check in isolated if check.excess > 1]:
        return adding
    # A small fault may pass the tolerance only some layers later. In half precision, rounding alone does that.
    failed = [check for check in checks if check.excess > 1]
    misses_given_tolerance = tolerance is not None and any(check.side is RESULTS for check in failed)
    if not misses_given_tolerance and any(check.error.tolerance > FULL_PRECISION for check in checks):
        failed = [check for check in failed if check.error.tolerance == FULL_PRECISION]
    return [max(isolated, key=lambda check: check.excess)] if failed else []


def _layers(
    checks: Sequence[Check], isolated: Sequence[Check], adding: Sequence[Check]
) -> tuple[LayerComparison, ...]:
    def row_of(check: Check) -> Side:
        is_own = check.side.is_output and check.side is not RESULTS
        return check.side if is_own else Side(check.blamed, True, check.side.is_backward)

    worst: dict[Side, Check] = {}
    for check in checks:
        if check.side.is_output and check.excess >= worst.get(check.side, check).excess:
            worst[check.side] = check
    added: dict[Side, float] = {}
    for check in isolated:
        added[row_of(check)] = max(added.get(row_of(check), 0.0), check.error.relative)
    guilty = set(map(row_of, adding))
    around = {side._replace(call=call) for side in guilty for call in ("", *enclosing_calls(side.call))}
    layers = []
    for side, check in worst.items():
        passes_on = "contains" if side in around else "inherits"
        status = "adds" if side in guilty else "same" if check.excess <= 1 else passes_on
        figures = (*check.error[:4], added.get(side, 0.0), side.is_backward)
        layers.append(LayerComparison(scope_of_call(side.call), side.call, status, *figures))
    return tuple(layers)
