"""Runs a reference and a candidate side by side, and measures each value that both have."""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import nn
from xdsl.ir import OpResult, SSAValue

from ...core.provenance import is_backward, origins, scope_of_call
from ...dialects.effects import effects_of
from ...runtime.overlap import geometry_of
from ..runs import Observed, Results, Subject
from .boundaries import Side
from .eager import called_paths, rounding_in, run_model
from .errors import (
    FULL_PRECISION,
    INCOMPARABLE,
    SAME,
    Error,
    error_between,
    error_in_any_order,
    is_reshaped,
    is_rounded,
    matched,
)
from .precision import Precision
from .watched import Follower, Observation, WatchedProgram, buffers_of

RESULTS = Side("", True)
_TIES = 0.25
"""In half precision, near ties decide this share of a layer's integers, such as the experts that it picks."""
_GRADIENT_NOISE = 1e-3
"""Some gradients are zero but for rounding, so none is judged on a smaller scale than this share of the largest."""


class Check(NamedTuple):
    side: Side
    value: SSAValue | None
    """The candidate's."""
    error: Error
    excess: float
    """The relative error over the tolerance."""
    blamed: str
    """The label of a module's call."""
    is_reordered: bool = False
    """The elements agree in another order, as where a pass has folded views across the boundary."""
    is_passed_on: bool = False
    """The reference went on from the candidate's value."""
    name: str = ""
    """Of an output, or of what was written."""


class SideBySide:
    """With `isolates`, the reference goes on from the candidate's values: each error is then one layer's own."""

    _reference_rounding: Callable[[SSAValue | None], float]

    def __init__(
        self,
        candidate: WatchedProgram,
        tolerance: float | None,
        isolates: bool,
        harmless: Container[SSAValue],
    ) -> None:
        self._candidate, self._run = candidate, candidate.start()
        self._precision = Precision(candidate.subject.function)
        self._tolerance = tolerance
        self._isolates = isolates
        self._harmless = harmless
        self._checks: list[Check] = []
        self._seen: set[SSAValue | None] = set()
        self._overwritten: WeakKeyDictionary[torch.UntypedStorage, torch.UntypedStorage] = WeakKeyDictionary()

    def follow_program(self, reference: WatchedProgram) -> list[Check]:
        self._reference_rounding = Precision(reference.subject.function).of
        leader = reference.start()
        follower = Follower(self._candidate, self._run, reference.boundaries.present.__contains__)
        self._round_buffers(buffers_of(leader))
        for seen in reference.observations(leader):
            self._check(seen, follower)
        follower.finish()
        return self._checks + self._final_checks(leader.results)

    def follow_model(self, model: nn.Module, subject: Subject) -> list[Check]:
        paths, rounding = called_paths(model), rounding_in(model)
        self._reference_rounding = lambda _: rounding
        follower = Follower(
            self._candidate,
            self._run,
            lambda side: not side.is_backward and scope_of_call(side.call) in paths,
        )
        gradients = (subject.signature.outputs.items[-1].keys or ()) if self._candidate.has_gradients else ()
        with self._undone():
            self._round_buffers({name: buffer.data for name, buffer in model.named_buffers()})
            results = run_model(
                model, subject, lambda seen: self._check(seen, follower), gradients, self._run.writable
            )
        follower.finish()
        return self._checks + self._final_checks(results)

    def _round_buffers(self, buffers: Mapping[str, torch.Tensor]) -> None:
        """`model.bfloat16()` rounds rotary frequencies too, and long sequences amplify that without bound."""
        for name, own in buffers_of(self._run).items() if self._isolates else ():
            theirs = buffers.get(name)
            if theirs is not None and theirs.dtype != own.dtype and torch.equal(theirs.to(own), own):
                self._overwrite(theirs, own)

    @contextmanager
    def _undone(self) -> Iterator[None]:
        """What outlives the run may be the user's own, such as a table that a module returns."""
        try:
            yield
        finally:
            for storage, original in list(self._overwritten.items()):
                storage.copy_(original)

    def _check(self, expected: Observation, follower: Follower) -> None:
        if (found := follower.take(expected.side)) is None:
            return
        wanted, got = ([item.content for item in seen.items] for seen in (expected, found))
        pairs = matched(wanted, got)
        # A module's last view may have been folded into the next module.
        if not pairs and found.side.is_output and len(wanted) == len(got) == 1 and is_reshaped(*wanted, *got):
            pairs = [(0, 0)]
        for ours, theirs in pairs:
            self._check_pair(
                found.side, expected.items[ours], found.items[theirs], expected.is_exact and found.is_exact
            )

    def _check_pair(self, side: Side, expected: Observed, found: Observed, is_exact: bool) -> None:
        value, precision = found.value, self._precision
        assert value is not None
        if value in self._harmless or (value in self._seen and not side.is_output):
            return
        rounding = self._rounding_behind(expected, found)
        error, is_aligned = error_in_any_order(expected.content, found.content, min(rounding, 1.0))
        excess = self._excess(error, expected.content, found.content, rounding)
        if excess > 1 and not is_exact:
            return
        self._seen.add(value)
        is_reordered = not is_aligned and expected.content.shape == found.content.shape
        if is_reordered:
            error = error_between(expected.content, found.content, rounding)
            excess = self._excess(error, expected.content, found.content, rounding)
        is_passed_on = self._isolates and is_aligned
        is_passed_on = is_passed_on and (error is SAME or self._overwrite(expected.content, found.content))
        self._checks.append(
            Check(side, value, error, excess, _to_blame(side, value), is_reordered, is_passed_on)
        )
        if is_passed_on:
            precision.restart_at(value)
        elif self._isolates and excess > 1 and not is_reordered:
            precision.restart_at(value, math.inf)  # The next values inherit this error, whatever its size.

    def _rounding_behind(self, expected: Observed, found: Observed) -> float:
        return max(self._reference_rounding(expected.value), self._precision.of(found.value))

    def _excess(self, error: Error, expected: Any, found: Any, rounding: float) -> float:
        if rounding == math.inf or error is SAME:
            return 0.0
        if self._tolerance is not None:
            return error.relative / max(self._tolerance, 1e-300)
        if error.tolerance:
            return error.relative / error.tolerance
        if self._isolates and rounding > FULL_PRECISION and torch.is_tensor(found):
            return float((expected.flatten() != found.flatten()).float().mean()) / _TIES
        return math.inf

    def _overwrite(self, tensor: torch.Tensor, content: torch.Tensor) -> bool:
        if tensor.is_sparse or tensor.is_inference() or geometry_of(tensor).overlaps_itself:
            return False
        storage = tensor.untyped_storage()
        if storage not in self._overwritten:
            self._overwritten[storage] = storage.clone()
        content = content.dequantize() if content.is_quantized else content
        tensor.copy_((content.float() if tensor.is_quantized else content).reshape(tensor.shape))
        return True

    def _final_checks(self, expected: Results) -> list[Check]:
        found = self._run.results
        if difference := _other_outputs(expected.outputs, found.outputs):
            return [Check(RESULTS, None, INCOMPARABLE, math.inf, "", name=difference)]
        checks = [Check(RESULTS, None, SAME, 0.0, "")]
        names = expected.outputs if expected.outputs.keys() == found.outputs.keys() else found.outputs
        least_scale = _GRADIENT_NOISE * _largest_gradient(found) if self._candidate.has_gradients else 0.0
        for name, wanted in zip(names, expected.outputs.values()):
            got = found.outputs[name]
            rounding = self._rounding_behind(wanted, got)
            error = error_between(wanted.content, got.content, min(rounding, 1.0), least_scale)
            excess = self._excess(error, wanted.content, got.content, rounding)
            blamed = _to_blame(Side("", False), got.value) if got.value else ""
            checks.append(Check(RESULTS, got.value, error, excess, blamed, name=f"the output '{name}'"))
        inputs, rounding = self._run.subject.signature.inputs, self._precision.coarsest
        for key in sorted(expected.written | found.written, key=str):
            name = f"the input '{inputs[key].name}'" if isinstance(key, int) else f"the state '{key}'"
            owner = "" if isinstance(key, int) else key.rpartition(".")[0]
            error = error_between(expected.memory.get(key), found.memory.get(key), rounding)
            excess = self._excess(error, expected.memory.get(key), found.memory.get(key), rounding)
            checks.append(Check(RESULTS, None, error, excess, owner, name=f"{name} after the call"))
        return checks


def _other_outputs(expected: Mapping[str, Observed], found: Mapping[str, Observed]) -> str | None:
    """What keeps the outputs from being paired."""
    if len(expected) != len(found):
        return f"the number of outputs ({len(expected)} and {len(found)})"
    # Outputs go by position only where a format has lost their names, and then it has lost them all.
    is_named = any(name in found and not name.startswith("output") for name in expected)
    return next(
        (f"the name of the output '{name}'" for name in expected if is_named and name not in found), None
    )


def _largest_gradient(results: Results) -> float:
    gradients = [
        item.content
        for item in results.outputs.values()
        if isinstance(item.value, OpResult) and is_backward(item.value.op) and is_rounded(item.content)
    ]
    return max((float(g.abs().nan_to_num(0, 0, 0).max()) for g in gradients if g.numel()), default=0.0)


def _to_blame(side: Side, value: SSAValue) -> str:
    """A wrong input is its producer's fault. A fused op stands for several layers, and goes by its first."""
    while isinstance(value, OpResult) and len(origins(value.op.location)) > 1:
        if (source := dict(effects_of(value.op).aliases).get(value.index)) is None:
            break
        value = value.op.operands[source]  # A merged view changes no value.
    found = origins(value.op.location) if isinstance(value, OpResult) else ()
    if side.is_output and len(found) < 2:
        return side.call
    return found[0].call if found else ""
