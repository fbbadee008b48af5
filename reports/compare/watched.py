"""Runs a program, and reports the tensors at each module boundary as they appear."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch

from ...core.provenance import is_backward
from ...core.xdsl_private import block_ops
from ...dialects.model.declarations import params_of
from ...passes.infrastructure.manager import run_passes
from ..runs import Observed, Run, Subject, TorchRun
from .boundaries import Boundaries, Side


class Observation(NamedTuple):
    side: Side
    items: list[Observed]
    is_exact: bool = True


class WatchedProgram:
    def __init__(self, subject: Subject, backend: str = "torch") -> None:
        if backend != "torch":  # There a value is read only once, so no later op may write it.
            run_passes(document := subject.document.clone(), "functionalize")
            subject = Subject(document, *subject.call)
        self.subject, self.boundaries = subject, Boundaries(subject.function)
        self.has_gradients = any(map(is_backward, block_ops(subject.function.body.block)))
        crossing = {value: None for found in self.boundaries.crossings.values() for value in found.values}
        self._compiled = None if backend == "torch" else subject.run(backend, crossing)

    def start(self) -> Run:
        return self._compiled or self.subject.run()

    def observations(self, run: Run) -> Iterator[Observation]:
        for step in run.steps():
            for crossing in self.boundaries.at.get(step, ()):
                if crossing.values:
                    items = [Observed(run.values.get(value), value) for value in crossing.values]
                    tensors = [item for item in items if torch.is_tensor(item.content)]
                    yield Observation(crossing.side, tensors, crossing.is_exact)


def buffers_of(run: Run) -> dict[str, Any]:
    params = params_of(run.subject.document.module)
    return {
        name: tensor for name, tensor in run.state.items() if params[name].kind in ("buffer", "transient")
    }


class Follower:
    """Advances a run just as far as another asks, so that only a few of its tensors are alive at a time."""

    def __init__(self, program: WatchedProgram, run: Run, is_wanted: Callable[[Side], bool]) -> None:
        self._run, self._present = run, program.boundaries.present
        self._remaining = (found for found in program.observations(run) if is_wanted(found.side))
        self._waiting: dict[Side, deque[Observation]] = {}

    def take(self, side: Side) -> Observation | None:
        while (
            side in self._present and not self._waiting.get(side) and (found := next(self._remaining, None))
        ):
            kept = found._replace(items=list(map(self._kept, found.items)))
            self._waiting.setdefault(found.side, deque()).append(kept)
        return self._waiting[side].popleft() if self._waiting.get(side) else None

    def _kept(self, item: Observed) -> Observed:
        is_written = (
            isinstance(self._run, TorchRun) and item.value and self._run.aliases.is_written(item.value)
        )
        return item._replace(content=item.content.clone()) if is_written else item

    def finish(self) -> None:
        self._waiting.clear()
        deque(self._remaining, maxlen=0)
