"""A call of a program, and the runs of it that the tools watch, on torch or on another back end."""

from __future__ import annotations

import copy
import operator
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple, TypeAlias

import torch
from xdsl.ir import Operation, OpResult, SSAValue

from ..backends.table import BACKENDS, check_choice, make_runner
from ..core.document import Document
from ..core.xdsl_private import block_ops
from ..dialects.model.control_flow import yielded
from ..dialects.model.declarations import params_of
from ..dialects.model.signature import read_signature
from ..dialects.structure import entry_function
from ..dialects.types import tensor_info
from ..runtime.call_check import CallChecker
from ..runtime.inputs import call_with, random_inputs
from ..runtime.interpreter import Interpreter, copies_of
from ..runtime.state import state_tensors
from ..runtime.trees import open_container, put_together
from ..runtime.values import TORCH_DTYPES
from .progress import show_progress
from .subjects import Arguments, Keywords

Call: TypeAlias = tuple[tuple[Any, ...], dict[str, Any]]
_FLOAT_DTYPES = {name: dtype for name, dtype in TORCH_DTYPES.items() if dtype.is_floating_point}


class Subject:
    """A program in the aten dialect with a call of it: the one that is given, or else seeded random inputs."""

    def __init__(self, document: Document, args: Arguments, kwargs: Keywords) -> None:
        self.document = document
        self.function = entry_function(document.module)
        self.signature = read_signature(self.function)
        self.checker = CallChecker(self.signature)
        if args is None and kwargs is None:
            args, kwargs = call_with(self.signature, random_inputs(self.signature))
        self.call: Call = (args,) if isinstance(args, torch.Tensor) else tuple(args or ()), dict(kwargs or {})

    @cached_property
    def inputs(self) -> list[Any]:
        """Flat; their types are not yet checked."""
        return self.checker.unchecked_inputs(*self.call)

    def call_on(self, inputs: Sequence[Any]) -> Call:
        """The same call with other flat inputs, in containers of its own."""
        return copy.deepcopy(self.call, {id(old): new for old, new in zip(self.inputs, inputs)})

    def in_precision(self, model: torch.nn.Module | None = None) -> Subject:
        """With floating inputs cast to what the program takes, so that one call serves all precisions.

        For the `model` in its place, only inputs in the dtype of the program's weights are cast, to that of its own.
        """
        targets = _FLOAT_DTYPES
        if model is not None:
            params = params_of(self.document.module).values()
            types = [param.type for param in params if param.kind == "parameter"]
            ours = {info.dtype for info in map(tensor_info, types) if info} & targets.keys()
            theirs = {weight.dtype for weight in model.parameters() if weight.is_floating_point()}
            targets = dict(zip(ours, theirs)) if len(ours) == len(theirs) == 1 else {}
        cast = [
            value.to(targets[info.dtype])
            if info and info.dtype in targets and torch.is_tensor(value) and value.is_floating_point()
            else value
            for value, info in zip(self.inputs, (tensor_info(item.type) for item in self.signature.inputs))
        ]
        is_same = all(map(operator.is_, self.inputs, cast))
        return self if is_same else Subject(self.document, *self.call_on(cast))

    def run(self, backend: str = "torch", watched: Iterable[SSAValue] = ()) -> Run:
        """torch shows every value; another back end shows the tensors in `watched` that lie outside any region."""
        check_choice("backend", backend, BACKENDS)
        return TorchRun(self) if backend == "torch" else CompiledRun(self, backend, watched)


class Observed(NamedTuple):
    content: Any
    """A tensor; among the outputs, also a Python number or a string."""
    value: SSAValue | None = None


class Results(NamedTuple):
    outputs: dict[str, Observed]
    memory: dict[str | int, Any]
    """After the run: the state by name, and the flat inputs by index."""
    written: set[str | int]


Run: TypeAlias = "TorchRun | CompiledRun"
"""Neither changes the call's inputs or the program's state.

`steps()` and `values` are as the interpreter's, and `results` is there once the steps are done. `writable` is the
state that the program may write, as it was before.
"""


def finished_ops(run: Run) -> Iterator[Operation]:
    return (op for op, has_run in run.steps() if has_run)


def results_of(run: Run) -> Results:
    """Runs it without looking inside."""
    deque(run.steps(), maxlen=0)
    return run.results


def _results(run: Run, outputs: Sequence[Any], inputs: Sequence[Any], state: Mapping[str, Any]) -> Results:
    sources = dict(zip(map(id, outputs), yielded(run.subject.function.body.block)))
    leaves = leaves_of(put_together(run.subject.signature.outputs, iter(outputs)))
    memory = {**dict(enumerate(inputs)), **state}
    return Results(
        {name: Observed(leaf, sources.get(id(leaf))) for name, leaf in leaves.items()},
        memory,
        changed({**dict(enumerate(run.subject.inputs)), **run.writable}, memory),
    )


class TorchRun(Interpreter):
    """Each result that is `given` is overwritten right after its op, which replays another back end's run."""

    def __init__(self, subject: Subject, given: Mapping[SSAValue, torch.Tensor] | None = None) -> None:
        super().__init__(subject.document, *subject.call)
        self.subject, self._given = subject, given or {}
        names = self.written_state
        self.writable = dict(zip(names, copies_of([self.state[name] for name in names])))

    def steps(self) -> Iterator[tuple[Operation, bool]]:
        show = show_progress.get()
        positions = {op: index + 1 for index, op in enumerate(self.ops)} if show else {}
        for op, has_run in super().steps():
            if has_run and show:
                show(positions[op], len(positions))
            for result in self._given.keys() & op.results if has_run and self._given else ():
                self.values[result].copy_(self._given[result])
            yield op, has_run

    @property
    def results(self) -> Results:
        return _results(self, self.outputs, self.inputs, self.state)


class CompiledRun:
    """Another runtime gives all the values at once, so its steps can be taken many times."""

    def __init__(self, subject: Subject, backend: str, watched: Iterable[SSAValue]) -> None:
        self.subject, self._backend, self._watched = subject, backend, watched
        subject.checker.check(subject.inputs)
        self.state = state_tensors(subject.document)

    @cached_property
    def values(self) -> dict[SSAValue, Any]:
        block = self.subject.function.body.block
        observed = [
            value for value in self._watched if isinstance(value, OpResult) and value.op.parent is block
        ]
        runner = make_runner(self._backend, self.subject.document, observed=observed)
        return dict(zip(observed, runner.run(copies_of(self.subject.inputs))[1]))

    def steps(self) -> Iterator[tuple[Operation, bool]]:
        return product(block_ops(self.subject.function.body.block), (False, True))

    @cached_property
    def _runner(self) -> Any:
        """Watching prevents fusion, so the results come from the program as it would really be compiled."""
        return make_runner(self._backend, self.subject.document)

    @cached_property
    def writable(self) -> dict[str, Any]:
        return {name: self.state[name] for name in self._runner.state}

    @cached_property
    def results(self) -> Results:
        inputs = copies_of(self.subject.inputs)
        return _results(self, self._runner.run(inputs)[0], inputs, self.state | self._runner.state)


def leaves_of(value: Any, name: str = "") -> dict[str, Any]:
    """The tensors, numbers and strings in a value, by path."""
    if (opened := open_container(value)) is None:
        is_leaf = isinstance(value, torch.Tensor | int | float | complex | str)
        return {name or "output": value} if is_leaf else {}
    tree, children = opened
    keys = range(len(children)) if tree.keys is None else tree.keys
    prefix = f"{name}." if name else "" if tree.keys else "output."
    return {
        path: leaf
        for key, child in zip(keys, children)
        for path, leaf in leaves_of(child, f"{prefix}{key}").items()
    }


def changed(before: Mapping[Any, Any], after: Mapping[Any, Any]) -> set[Any]:
    """The keys whose tensor is no longer what it was. A NaN that stays one is no change."""

    def is_same(old: torch.Tensor, new: Any) -> bool:
        if not (torch.is_tensor(new) and old.dtype == new.dtype and old.shape == new.shape):
            return False
        return torch.equal(old, new) or bool(torch.where(old != old, new != new, old == new).all())

    return {key for key, old in before.items() if torch.is_tensor(old) and not is_same(old, after.get(key))}
