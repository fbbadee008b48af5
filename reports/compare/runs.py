"""Runs a program, and reports the tensors at each module boundary as they appear."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import torch
from xdsl.ir import Operation, OpResult, SSAValue

from ...backends.table import BACKENDS, check_choice, make_runner
from ...core.document import Document
from ...core.provenance import is_backward
from ...core.xdsl_private import block_ops
from ...dialects.model.control_flow import yielded
from ...dialects.model.declarations import params_of
from ...dialects.model.signature import read_signature
from ...dialects.structure import entry_function
from ...passes.infrastructure.manager import run_passes
from ...runtime.call_check import CallChecker
from ...runtime.interpreter import Interpreter, copies_of
from ...runtime.state import state_tensors
from ...runtime.trees import open_container, put_together
from ..subjects import Call, steps_with_progress
from .boundaries import Boundaries, Crossing, Side
from .errors import FULL_PRECISION
from .precision import Precision


class Observed(NamedTuple):
    content: Any
    """A tensor; among the results, also a Python number."""
    value: SSAValue | None = None
    rounding: float = FULL_PRECISION


class Observation(NamedTuple):
    side: Side
    items: list[Observed]
    is_exact: bool = True


class Results(NamedTuple):
    outputs: dict[str, Observed]
    memory: dict[str | int, Any]
    """After the run: the state by name, and the flat inputs by index."""
    written: set[str | int]


def leaves_of(value: Any, name: str = "") -> dict[str, Any]:
    """The tensors, numbers and strings in a value, by path."""
    if (opened := open_container(value)) is None:
        return (
            {name or "output": value} if isinstance(value, torch.Tensor | int | float | complex | str) else {}
        )
    tree, children = opened
    keys = range(len(children)) if tree.keys is None else tree.keys
    prefix = f"{name}." if name else "" if tree.keys else "output."
    return {
        path: leaf
        for key, child in zip(keys, children)
        for path, leaf in leaves_of(child, f"{prefix}{key}").items()
    }


def changed(before: Mapping[Any, Any], after: Mapping[Any, Any]) -> set[Any]:
    """The keys whose tensor is no longer what it was."""

    def is_same(old: torch.Tensor, new: Any) -> bool:
        return torch.is_tensor(new) and old.dtype == new.dtype and torch.equal(old, new)

    return {key for key, old in before.items() if torch.is_tensor(old) and not is_same(old, after.get(key))}


class Run:
    """Iterating runs the program, and then `results` is set."""

    results: Results
    writable: Collection[str]
    """The state that the program may write."""

    def __init__(self, document: Document, call: Call, state: Mapping[str, Any]) -> None:
        self.function = function = entry_function(document.module)
        kinds = {name: param.kind for name, param in params_of(document.module).items()}
        self.buffers = {
            name: tensor for name, tensor in state.items() if kinds[name] in ("buffer", "transient")
        }
        self.precision = Precision(function)
        self.has_gradients = any(map(is_backward, block_ops(function.body.block)))
        self._signature = read_signature(function)
        self._given = CallChecker(self._signature).flat_inputs(*call)

    @cached_property
    def boundaries(self) -> Boundaries:
        return Boundaries(self.function)

    def __iter__(self) -> Iterator[Observation]:
        raise NotImplementedError

    def again(self) -> Run:
        """A run of the same call, from the start."""
        self.precision = Precision(self.function)
        return self

    def finished(self) -> Results:
        """Runs it without looking inside."""
        return self.results

    def named_results(self) -> dict[str, Observed]:
        """Of a finished run: its outputs, and `written.NAME` for its inputs and state."""
        memory = self.results.memory.items()
        after = {
            self.name_of(key): Observed(content, None, self.precision.coarsest) for key, content in memory
        }
        return after | self.results.outputs

    def name_of(self, key: str | int) -> str:
        return f"written.{key if isinstance(key, str) else self._signature.inputs[key].name}"

    def _observe(self, crossing: Crossing, values: Mapping[SSAValue, Any]) -> Observation:
        present = [value for value in crossing.values if isinstance(values.get(value), torch.Tensor)]
        return Observation(
            crossing.side, [Observed(values[value], value) for value in present], crossing.is_exact
        )

    def _finish(
        self,
        outputs: Sequence[Any],
        inputs: Sequence[Any],
        before: Mapping[str, Any],
        state: Mapping[str, Any],
    ) -> None:
        sources = dict(zip(map(id, outputs), yielded(self.function.body.block)))
        leaves = leaves_of(put_together(self._signature.outputs, iter(outputs)))
        memory = {**dict(enumerate(inputs)), **state}
        self.results = Results(
            {name: Observed(leaf, sources.get(id(leaf))) for name, leaf in leaves.items()},
            memory,
            changed({**dict(enumerate(self._given)), **before}, memory),
        )


class TorchRun(Run):
    def __init__(self, document: Document, call: Call) -> None:
        self._started_with = document, call
        self._interpreter = Interpreter(document, *call)
        super().__init__(document, call, self._interpreter.state)
        names = self._interpreter.written_state
        self.writable = self._before = dict(
            zip(names, copies_of([self._interpreter.state[n] for n in names]))
        )

    def again(self) -> Run:
        return TorchRun(*self._started_with)

    def is_written(self, value: SSAValue) -> bool:
        return self._interpreter.aliases.is_written(value)

    def __iter__(self) -> Iterator[Observation]:
        for step in self._steps():
            for crossing in self.boundaries.at.get(step, ()):
                if crossing.values:
                    yield self._observe(crossing, self._interpreter.values)

    def finished(self) -> Results:
        deque(self._steps(), maxlen=0)
        return self.results

    def _steps(self) -> Iterator[tuple[Operation, bool]]:
        interpreter = self._interpreter
        yield from steps_with_progress(interpreter)
        self._finish(interpreter.outputs, interpreter.inputs, self._before, interpreter.state)


class CompiledRun(Run):
    """Another runtime gives all the values at once, so one run can be iterated many times."""

    def __init__(self, document: Document, call: Call, backend: str) -> None:
        document = document.clone()
        run_passes(document, "functionalize")
        super().__init__(document, call, state := state_tensors(document))
        self._document, self._backend = document, backend
        runner, inputs = make_runner(backend, document), copies_of(self._given)
        self.writable = before = {name: tensor.clone() for name, tensor in runner.state.items()}
        self._finish(runner.run(inputs)[0], inputs, before, state | runner.state)

    @cached_property
    def _values(self) -> dict[SSAValue, Any]:
        """Observing prevents fusion, so the results come from the program as it would really be compiled."""
        block = self.function.body.block
        crossing = dict.fromkeys(
            value for found in self.boundaries.crossings.values() for value in found.values
        )
        observed = [value for value in crossing if isinstance(value, OpResult) and value.op.parent is block]
        runner = make_runner(self._backend, self._document, observed=observed)
        return dict(zip(observed, runner.run(copies_of(self._given))[1]))

    def __iter__(self) -> Iterator[Observation]:
        for op in block_ops(self.function.body.block):
            for has_run in (False, True):
                for crossing in self.boundaries.at.get((op, has_run), ()):
                    yield self._observe(crossing, self._values)


def start_run(document: Document, call: Call, backend: str = "torch") -> Run:
    check_choice("backend", backend, BACKENDS)
    return TorchRun(document, call) if backend == "torch" else CompiledRun(document, call, backend)


class Follower:
    """Advances a run just as far as another asks, so that only a few of its tensors are alive at a time."""

    def __init__(self, run: Run, is_wanted: Callable[[Side], bool]) -> None:
        self._run = run
        self._remaining = iter(run)
        self._is_wanted = is_wanted
        self._waiting: dict[Side, deque[Observation]] = {}

    def take(self, side: Side) -> Observation | None:
        is_coming = side in self._run.boundaries.present
        while is_coming and side not in self._waiting and (found := next(self._remaining, None)):
            if self._is_wanted(found.side):
                kept = found._replace(items=list(map(self._kept, found.items)))
                self._waiting.setdefault(found.side, deque()).append(kept)
        if side not in self._waiting:
            return None
        found = self._waiting[side].popleft()
        if not self._waiting[side]:
            del self._waiting[side]
        return found

    def _kept(self, item: Observed) -> Observed:
        is_written = isinstance(self._run, TorchRun) and item.value and self._run.is_written(item.value)
        return item._replace(content=item.content.clone()) if is_written else item

    def finish(self) -> None:
        self._waiting.clear()
        deque(self._remaining, maxlen=0)
