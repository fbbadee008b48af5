"""Runs a program or a model, and reports the tensors at each module boundary as they appear."""

from __future__ import annotations

import operator
from collections import deque
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

import torch
from torch import nn
from xdsl.ir import OpResult, SSAValue

from ...core.document import Document
from ...core.dtypes import DTYPES
from ...core.errors import ScopeIRError
from ...core.provenance import origins
from ...core.xdsl_private import block_ops
from ...dialects.model.signature import read_signature
from ...dialects.structure import entry_function
from ...dialects.types import tensor_info
from ...frontends.python_state.snapshot import attributes_restored
from ...frontends.pytorch.errors import model_code_error
from ...frontends.pytorch.live.call_stack import StackWatcher
from ...frontends.pytorch.live.model_state import model_state, module_paths
from ...runtime.call_check import CallChecker
from ...runtime.inputs import call_with
from ...runtime.interpreter import Interpreter, copies_of
from ...runtime.overlap import geometry_of
from ...runtime.torch_private import pytree
from ...runtime.trees import open_container
from ...runtime.values import TORCH_DTYPES
from ..subjects import steps_with_progress
from .boundaries import Boundaries, Crossing, Side


class Observation(NamedTuple):
    side: Side
    tensors: list[torch.Tensor]
    values: Sequence[SSAValue] = ()
    """For each tensor, in a program."""
    is_exact: bool = True


def _observed(
    crossing: Crossing, values: Mapping[SSAValue, Any], is_written: Callable[[SSAValue], bool]
) -> Observation:
    present = [value for value in crossing.values if isinstance(values.get(value), torch.Tensor)]
    tensors = [values[value].clone() if is_written(value) else values[value] for value in present]
    return Observation(crossing.side, tensors, present, crossing.is_exact)


def _in_its_precision(
    document: Document, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[Sequence[Any], Mapping[str, Any]]:
    """One call serves a model in float32 and its copy in half precision."""
    signature = read_signature(entry_function(document.module))
    given = CallChecker(signature).unchecked_inputs(args, kwargs)
    cast = list(given)
    for index, (each, value) in enumerate(zip(signature.inputs, given)):
        info = tensor_info(each.type)
        if (
            info
            and DTYPES[info.dtype].is_float
            and isinstance(value, torch.Tensor)
            and value.is_floating_point()
        ):
            cast[index] = value.to(TORCH_DTYPES[info.dtype])
    return (args, kwargs) if all(map(operator.is_, given, cast)) else call_with(signature, cast)


class ProgramRun:
    """Iterating runs the program. Afterwards `outputs` has its flat outputs, and `written` what it changed."""

    def __init__(self, document: Document, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        self._interpreter = Interpreter(document, *_in_its_precision(document, args, kwargs))
        self.boundaries = Boundaries(self._interpreter.function)
        self.outputs: Sequence[Any] = ()
        self.written: dict[str | int, Any] = {}

    def __iter__(self) -> Iterator[Observation]:
        interpreter = self._interpreter
        for step in steps_with_progress(interpreter):
            for crossing in self.boundaries.at.get(step, ()):
                if crossing.values:
                    yield _observed(crossing, interpreter.values, interpreter.aliases.is_written)
        self.outputs = interpreter.outputs
        self.written = {
            **dict(enumerate(interpreter.inputs)),
            **{n: interpreter.state[n] for n in interpreter.written_state},
        }

    def overwrite(self, value: SSAValue, tensor: torch.Tensor) -> None:
        """Go on with another run's tensor in the place of our own."""
        values = self._interpreter.values
        if (own := values.get(value)) is None or geometry_of(own).overlaps_itself:
            return
        tensor = tensor.dequantize() if tensor.is_quantized else tensor
        if own.is_quantized:
            values[value] = own.clone().copy_(tensor.float())
        elif self._interpreter.aliases.is_written(value):
            own.copy_(tensor)
        else:
            values[value] = own.new_empty_strided(own.shape, own.stride()).copy_(tensor)


class IreeRun:
    """The same for a program compiled by IREE, which returns all the values at once."""

    def __init__(self, document: Document, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        from ...backends.table import make_runner
        from ...passes.infrastructure.manager import run_passes

        document = document.clone()
        run_passes(document, "functionalize")
        function = entry_function(document.module)
        self.boundaries = Boundaries(function)
        self._ops = block_ops(function.body.block)
        crossing = (value for each in self.boundaries.crossings.values() for value in each.values)
        observed = [
            v
            for v in dict.fromkeys(crossing)
            if isinstance(v, OpResult) and v.op.parent is function.body.block
        ]
        inputs = CallChecker(read_signature(function)).flat_inputs(args, kwargs)
        # Observing prevents fusion, so the outputs come from the program as it would really be compiled.
        self.outputs = make_runner("iree", document).run(copies_of(inputs))[0]
        self._values: dict[SSAValue, Any] = dict(
            zip(observed, make_runner("iree", document, observed=observed).run(copies_of(inputs))[1])
        )
        self.written: dict[str | int, Any] = {}

    def __iter__(self) -> Iterator[Observation]:
        for op in self._ops:
            for has_run in (False, True):
                for crossing in self.boundaries.at.get((op, has_run), ()):
                    yield _observed(crossing, self._values, lambda _: False)


class Follower:
    """Advances a run just as far as another asks, so that only a few of its tensors are alive at a time."""

    def __init__(self, run: ProgramRun | IreeRun, is_wanted: Callable[[Side], bool]) -> None:
        self._present: Container[Side] = run.boundaries.present
        self._remaining = iter(run)
        self._is_wanted = is_wanted
        self._waiting: dict[Side, deque[Observation]] = {}

    def take(self, side: Side) -> Observation | None:
        while side in self._present and side not in self._waiting and (found := next(self._remaining, None)):
            if self._is_wanted(found.side):
                self._waiting.setdefault(found.side, deque()).append(found)
        if side not in self._waiting:
            return None
        found = self._waiting[side].popleft()
        if not self._waiting[side]:
            del self._waiting[side]
        return found

    def finish(self) -> None:
        self._waiting.clear()
        deque(self._remaining, maxlen=0)


def _tensors_in(value: Any) -> list[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        return [value]
    opened = open_container(value)
    return [tensor for child in opened[1] for tensor in _tensors_in(child)] if opened else []


def called_paths(model: nn.Module) -> set[str]:
    """Containers such as a ModuleList are never called, so no hook reports them."""
    hooked = [
        (path, module)
        for path, module in module_paths(model)
        if not isinstance(module, torch.jit.ScriptModule)
    ]
    return {path for path, module in hooked if type(module).forward is not nn.Module.forward}


def run_model(
    model: nn.Module, args: Sequence[Any], kwargs: Mapping[str, Any], report: Callable[[Observation], None]
) -> list[torch.Tensor]:
    """Runs it eagerly, under the programs' seed, and leaves it as it was. Returns the tensors of its output."""
    modules = module_paths(model)
    watcher = StackWatcher(modules)

    def observe(value: Any, is_output: bool) -> None:
        if not torch.compiler.is_compiling():  # torch.cond compiles its branches.
            call = origins(watcher.location())[0].call
            tensors = _tensors_in(value)
            if call:
                report(Observation(Side(call, is_output), tensors))

    leaves, nesting = pytree.tree_flatten((tuple(args), dict(kwargs)))
    args, kwargs = pytree.tree_unflatten(copies_of(leaves), nesting)
    with ExitStack() as undo:
        undo.callback(watcher.close)
        undo.enter_context(attributes_restored(modules, torch.Tensor))
        _restore_later(undo, (entry.value for entry in model_state(modules) if entry.kind != "parameter"))
        # The fused path of torch's transformer layers passes nested tensors, and skips the hooks inside.
        undo.callback(torch.backends.mha.set_fastpath_enabled, torch.backends.mha.get_fastpath_enabled())
        torch.backends.mha.set_fastpath_enabled(False)
        undo.callback(torch.set_rng_state, torch.get_rng_state())
        torch.default_generator.manual_seed(0)
        for module in model.modules():
            if not isinstance(module, torch.jit.ScriptModule):
                undo.enter_context(
                    module.register_forward_pre_hook(
                        lambda _, *given: observe(given, False), with_kwargs=True
                    )
                )
                undo.enter_context(
                    module.register_forward_hook(lambda _, given, output: observe(output, True))
                )
        try:
            return [tensor.clone() for tensor in _tensors_in(model(*args, **kwargs))]
        except ScopeIRError:
            raise
        except Exception as error:
            raise model_code_error(error, "the reference model fails on these inputs") from error


def _restore_later(undo: ExitStack, values: Iterable[Any]) -> None:
    for value in values:
        if isinstance(value, torch.Tensor) and not value.is_inference():
            undo.callback(value.untyped_storage().copy_, value.untyped_storage().clone())
