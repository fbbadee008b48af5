"""Which layers a lossy pass harms most, found by applying it to each alone."""

from __future__ import annotations

import dataclasses
import glob
import math
from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any, NamedTuple

import torch
from rich.console import Console
from rich.progress import track

from ..api.program import aten_document
from ..backends.table import check_choice
from ..core.document import Document
from ..core.errors import Diagnostic, ScopeIRError
from ..core.provenance import enclosing_calls, is_within, scope_of
from ..dialects.effects import effects_of
from ..dialects.functions import inlined
from ..dialects.model.declarations import GetOp
from ..dialects.structure import computing_ops
from ..passes.infrastructure.manager import PassLike, resolve_passes
from ..runtime.interpreter import Interpreter
from ..runtime.trees import put_together
from .confined_passes import can_confine, changed_copy
from .metrics import METRICS
from .runs import Subject
from .subjects import Arguments, Keywords, ProgramLike, as_program
from .tables import TOP, Report, at_depth, shown_scope, table


@dataclasses.dataclass(frozen=True)
class LayerSensitivity:
    scope: str
    error: float
    """Of the output, when only this layer's own ops are changed."""


@dataclasses.dataclass(frozen=True)
class Sensitivity(Report):
    """The result of `sensitivity`. `str()` gives a table."""

    layers: tuple[LayerSensitivity, ...]
    """The most sensitive first."""
    error: float
    """With all layers changed."""
    skip: tuple[str, ...] | None
    """The layers to give the pass as `skip=`, so that it meets the budget; None without a budget."""
    error_with_skip: float | None

    def table(self, top: int = TOP) -> str:
        if not self.layers and not self.error:
            return "the passes change no layer"
        rows = [[shown_scope(layer.scope), f"{layer.error:.3g}"] for layer in self.layers]
        lines = [table(("layer", "error alone"), rows, top=top), f"all layers: {self.error:.3g}"]
        if self.skip:
            lines.append(f"with skip={','.join(self.skip)}: {self.error_with_skip:.3g}")
        elif self.skip is not None:
            lines.append("that is within the budget, so no layer need be skipped")
        return "\n".join(lines)


def sensitivity(
    program: ProgramLike,
    args: Arguments,
    passes: PassLike,
    kwargs: Keywords = None,
    *,
    metric: str | Callable[[Any, Any], Any] = "relative",
    budget: float | None = None,
    depth: int | None = None,
) -> Sensitivity:
    """Rank layers by what `passes`, applied to each alone, do to the output; find the `skip` list for a `budget`.

    `metric` is "relative", "max", "cosine", "kl", "top1" or a function of the original and the changed output.
    With `depth`, the layers at that level are changed whole. The program stays as it is.
    """
    if not callable(metric):
        check_choice("metric", metric, METRICS)
    if budget is not None and not budget >= 0:
        raise ScopeIRError(f"the budget must be 0 or more, got {budget}")
    if depth is not None and depth < 0:
        raise ScopeIRError(f"the depth must be 0 or more, got {depth}")
    measure, steps = metric if callable(metric) else METRICS[metric], resolve_passes(passes)
    if not any(map(can_confine, steps)):
        note = "use convert-dtype, quantize-weights, a Replace, a function of an editor, or a pass with only and skip"
        raise ScopeIRError(
            Diagnostic("none of these passes can be applied to one layer alone", notes=(note,))
        )
    document = aten_document(as_program(program, args, kwargs))
    call = Subject(document, args, kwargs).call

    def output_of(changed: Document) -> Any:
        interpreter = Interpreter(inlined(changed), *call)
        for _ in interpreter.steps():
            pass
        return put_together(interpreter.signature.outputs, iter(interpreter.outputs))

    def error_of(changed: Document) -> float:
        result = measure(original, output_of(changed))
        try:
            error = float(result)
        except (TypeError, ValueError, RuntimeError):
            raise ScopeIRError(
                "the metric must return one number; reduce it with .mean() or .max()"
            ) from None
        return math.inf if math.isnan(error) else error

    with torch.no_grad():
        original, whole = output_of(document), changed_copy(document, steps)
        exact = changed_copy(document, [step for step in steps if not can_confine(step)])
        total, scopes = error_of(whole), _changed_scopes(exact, whole)
        del whole, exact
        layers = [
            LayerSensitivity(scope, error_of(changed_copy(document, steps, only, skip)))
            for scope, only, skip in _with_progress(_trials(scopes, depth))
        ]
        layers.sort(key=lambda layer: -layer.error)
        if budget is None:
            return Sensitivity(tuple(layers), total, None, None)
        error_with = cache(lambda skip: error_of(changed_copy(document, steps, (), skip)) if skip else total)
        skip = _fewest_to_skip([layer.scope for layer in layers], lambda skip: error_with(skip) <= budget)
        if (error := error_with(skip)) > budget:
            raise ScopeIRError(
                f"no skip list meets the budget: with all layers skipped, the error is {error:.3g}"
            )
        return Sensitivity(tuple(layers), total, skip, error)


class _Trial(NamedTuple):
    scope: str
    only: tuple[str, ...]
    skip: tuple[str, ...]


def _trials(scopes: Sequence[str], depth: int | None) -> list[_Trial]:
    """One for each layer at `depth`, with all inside it, and one for the own ops of each layer further up."""
    groups: dict[str, list[str]] = {}
    for scope in scopes:
        groups.setdefault(at_depth(scope, depth), []).append(scope)
    parents = {outer for scope in groups for outer in ("", *enclosing_calls(scope))[:-1]}
    return [
        _Trial(scope, tuple(members), (f"{glob.escape(scope)}.*" if scope else "?*",) * (scope in parents))
        for scope, members in groups.items()
    ]


def _changed_scopes(before: Document, after: Document) -> list[str]:
    """The layers whose own arithmetic or weights are no longer what they were."""
    old, new = _ops_by_scope(before), _ops_by_scope(after)
    scopes = [scope for scope, ops in old.items() if ops != new.get(scope)]
    for name, weight in before.weights.items():
        other = after.weights.get(name, weight)
        if other != weight and other.dtype == weight.dtype:
            scopes.append(name.rpartition(".")[0])
    return list(dict.fromkeys(scopes))


def _ops_by_scope(document: Document) -> dict[str, list[Any]]:
    found: dict[str, list[Any]] = {}
    for op in computing_ops(inlined(document).module):
        if not effects_of(op).aliases or effects_of(op).writes:  # A view computes nothing.
            weights = [
                value.owner.symbol if isinstance(value.owner, GetOp) else None for value in op.operands
            ]
            found.setdefault(scope_of(op) or "", []).append(
                (op.name, op.properties, weights, op.operand_types)
            )
    return found


def _with_progress(trials: Sequence[_Trial]) -> Iterable[_Trial]:
    console = Console(stderr=True)
    is_seen = console.is_terminal or console.is_jupyter
    return track(trials, "trying each layer", console=console, transient=True, disable=not is_seen)


def _fewest_to_skip(ranked: Sequence[str], is_enough: Callable[[tuple[str, ...]], bool]) -> tuple[str, ...]:
    """The shortest head of the ranking that is enough; else everything. Skipping a layer skips all inside it."""
    ranked = [*filter(None, ranked), "*"]

    def head(count: int) -> tuple[str, ...]:
        chosen = ranked[:count]
        outermost = [a for a in chosen if not any(a != b and is_within(a, b) for b in chosen)]
        return ("*",) if "*" in chosen else tuple(outermost)

    enough = 0
    while enough < len(ranked) and not is_enough(head(enough)):
        enough = min(2 * enough or 1, len(ranked))
    return head(bisect_left(range(enough), True, enough // 2, key=lambda count: is_enough(head(count))))
