"""Runs a reference and a candidate side by side, and measures each value that both have."""

from __future__ import annotations

import math
from collections.abc import Container, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import nn
from xdsl.ir import OpResult, SSAValue

from ...core.provenance import is_backward, origins, scope_of_call
from ...dialects.effects import effects_of
from ...dialects.model.signature import read_signature
from ...runtime.overlap import geometry_of
from ..subjects import Call
from .boundaries import Side
from .eager import called_paths, run_model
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
from .runs import Follower, Observation, Observed, Results, Run, TorchRun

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

    def __init__(
        self, run: Run, tolerance: float | None, isolates: bool = False, harmless: Container[SSAValue] = ()
    ) -> None:
        self._run = run
        self._tolerance = tolerance
        self._isolates = isolates
        self._harmless = harmless
        self._checks: list[Check] = []
        self._seen: set[SSAValue | None] = set()
        self._overwritten: WeakKeyDictionary[torch.UntypedStorage, torch.UntypedStorage] = WeakKeyDictionary()

    def follow_program(self, leader: TorchRun) -> list[Check]:
        def rounded(item: Observed) -> Observed:
            return item._replace(rounding=leader.precision.of(item.value)) if item.value else item

        follower = Follower(self._run, leader.boundaries.present.__contains__)
        self._round_buffers(leader.buffers)
        for seen in leader:
            self._check(seen._replace(items=list(map(rounded, seen.items))), follower)
        follower.finish()
        outputs = {name: rounded(item) for name, item in leader.results.outputs.items()}
        return self._checks + self._final_checks(leader.results._replace(outputs=outputs))

    def follow_model(self, model: nn.Module, call: Call) -> list[Check]:
        paths, signature = called_paths(model), read_signature(self._run.function)
        follower = Follower(
            self._run, lambda side: not side.is_backward and scope_of_call(side.call) in paths
        )
        gradients = (signature.outputs.items[-1].keys or ()) if self._run.has_gradients else ()
        with self._undone():
            self._round_buffers({name: buffer.data for name, buffer in model.named_buffers()})
            results = run_model(
                model,
                call,
                signature,
                lambda seen: self._check(seen, follower),
                gradients,
                self._run.writable,
            )
        follower.finish()
        return self._checks + self._final_checks(results)

    def _round_buffers(self, buffers: Mapping[str, torch.Tensor]) -> None:
        """`model.bfloat16()` rounds rotary frequencies too, and long sequences amplify that without bound."""
        for name, own in self._run.buffers.items() if self._isolates else ():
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
        value, precision = found.value, self._run.precision
        assert value is not None
        if value in self._harmless or (value in self._seen and not side.is_output):
            return
        rounding = max(expected.rounding, precision.of(value))
        error, is_aligned = error_in_any_order(expected.content, found.content, min(rounding, 1.0))
        excess = self._excess(error, expected, found, rounding)
        if excess > 1 and not is_exact:
            return
        self._seen.add(value)
        is_reordered = not is_aligned and expected.content.shape == found.content.shape
        if is_reordered:
            error = error_between(expected.content, found.content, rounding)
            excess = self._excess(error, expected, found, rounding)
        is_passed_on = self._isolates and is_aligned
        is_passed_on = is_passed_on and (error is SAME or self._overwrite(expected.content, found.content))
        self._checks.append(
            Check(side, value, error, excess, _to_blame(side, value), is_reordered, is_passed_on)
        )
        if is_passed_on:
            precision.restart_at(value)
        elif self._isolates and excess > 1 and not is_reordered:
            precision.restart_at(value, math.inf)  # The next values inherit this error, whatever its size.

    def _excess(self, error: Error, expected: Observed, found: Observed, rounding: float) -> float:
        if rounding == math.inf or error is SAME:
            return 0.0
        if self._tolerance is not None:
            return error.relative / max(self._tolerance, 1e-300)
        if error.tolerance:
            return error.relative / error.tolerance
        if self._isolates and rounding > FULL_PRECISION and torch.is_tensor(found.content):
            return float((expected.content.flatten() != found.content.flatten()).float().mean()) / _TIES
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
        checks = [Check(RESULTS, None, SAME, 0.0, "")]
        names = list(expected.outputs if expected.outputs.keys() == found.outputs.keys() else found.outputs)
        if len(expected.outputs) != len(found.outputs):
            counts = f"the number of outputs ({len(expected.outputs)} and {len(found.outputs)})"
            return [Check(RESULTS, None, INCOMPARABLE, math.inf, "", name=counts)]
        if renamed := _renamed_output(expected.outputs, found.outputs):
            return [
                Check(RESULTS, None, INCOMPARABLE, math.inf, "", name=f"the name of the output '{renamed}'")
            ]
        least_scale = _GRADIENT_NOISE * _largest_gradient(found) if self._run.has_gradients else 0.0
        for name, wanted in zip(names, expected.outputs.values()):
            checks.append(self._final_check(f"the output '{name}'", wanted, found.outputs[name], least_scale))
        inputs = read_signature(self._run.function).inputs
        for key in sorted(expected.written | found.written, key=str):
            name = f"the input '{inputs[key].name}'" if isinstance(key, int) else f"the state '{key}'"
            rounding = self._run.precision.coarsest
            wanted, got = (Observed(results.memory.get(key), None, rounding) for results in (expected, found))
            owner = "" if isinstance(key, int) else key.rpartition(".")[0]
            checks.append(self._final_check(f"{name} after the call", wanted, got)._replace(blamed=owner))
        return checks

    def _final_check(self, name: str, expected: Observed, found: Observed, least_scale: float = 0.0) -> Check:
        value = found.value
        rounding = max(expected.rounding, self._run.precision.of(value) if value else found.rounding)
        error = error_between(expected.content, found.content, min(rounding, 1.0), least_scale)
        blamed = _to_blame(Side("", False), value) if value else ""
        return Check(RESULTS, value, error, self._excess(error, expected, found, rounding), blamed, name=name)


def _renamed_output(expected: Mapping[str, Observed], found: Mapping[str, Observed]) -> str | None:
    """Outputs go by position only where a format has lost their names, and then it has lost them all."""
    is_named = any(name in found and not name.startswith("output") for name in expected)
    return next((name for name in expected if is_named and name not in found), None)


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
