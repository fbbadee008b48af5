"""Runs an eager model, and reports the tensors at each module boundary as they appear."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import nn

from ...core.errors import ScopeIRError
from ...core.provenance import origins
from ...frontends.python_state.snapshot import attributes_restored
from ...frontends.pytorch.errors import model_code_error
from ...frontends.pytorch.live.call_stack import StackWatcher
from ...frontends.pytorch.live.model_state import StateEntry, model_state, module_paths
from ...runtime.interpreter import copies_of
from ..runs import Observed, Results, Subject, changed, leaves_of
from .boundaries import Side
from .errors import FULL_PRECISION, rounding_of
from .watched import Observation


def called_paths(model: nn.Module) -> set[str]:
    """Containers such as a ModuleList are never called, so no hook reports them."""
    return {
        path
        for path, module in module_paths(model)
        if not isinstance(module, torch.jit.ScriptModule) and type(module).forward is not nn.Module.forward
    }


def rounding_in(model: nn.Module) -> float:
    """Eager tensors do not tell how they were computed, so the coarsest of the model's own stands for all."""
    tensors = filter(torch.is_tensor, (entry.value for entry in model_state(module_paths(model))))
    return max(map(rounding_of, tensors), default=FULL_PRECISION)


def run_model(
    model: nn.Module,
    subject: Subject,
    report: Callable[[Observation], None],
    gradients: Collection[str],
    written: Collection[str],
) -> Results:
    """Runs it under the programs' seed, and leaves it as it was.

    The outputs include the gradients of the parameters in `gradients`. Those in `written` may change.
    """
    modules = module_paths(model)
    state = [entry for entry in model_state(modules) if isinstance(entry.value, torch.Tensor)]
    inputs = copies_of(subject.inputs)
    args, kwargs = subject.call_on(inputs)
    watcher = StackWatcher(modules)

    def observe(value: Any, is_output: bool) -> None:
        if not torch.compiler.is_compiling() and (label := origins(watcher.location())[0].call):
            tensors = filter(torch.is_tensor, leaves_of(value).values())  # torch.cond compiles its branches.
            report(Observation(Side(label, is_output), [Observed(item.data) for item in tensors]))

    with ExitStack() as undo:
        undo.callback(watcher.close)
        undo.enter_context(attributes_restored(modules, torch.Tensor))
        before = undo.enter_context(
            _restored([e for e in state if e.kind != "parameter" or e.name in written])
        )
        # The fused path of torch's transformer layers passes nested tensors, and skips the hooks inside.
        undo.callback(torch.backends.mha.set_fastpath_enabled, torch.backends.mha.get_fastpath_enabled())
        torch.backends.mha.set_fastpath_enabled(False)
        undo.callback(torch.set_rng_state, torch.get_rng_state())
        torch.default_generator.manual_seed(0)
        try:
            with _hooked(model, observe), torch.set_grad_enabled(bool(gradients)):
                output = model(*args, **kwargs)
            if gradients:
                output = _with_gradients(output, {e.name: e.value for e in state if e.name in gradients})
        except ScopeIRError:
            raise
        except Exception as error:
            raise model_code_error(error, "the reference model fails on these inputs") from error
        memory: dict[str | int, Any] = dict(enumerate(inputs)) | {e.name: e.current_value() for e in state}
        keys = changed(dict(enumerate(subject.inputs)) | before, memory)
        memory |= zip(keys, copies_of([memory[key] for key in keys]))
        leaves = leaves_of(output)
        outputs = dict(zip(leaves, map(Observed, copies_of([*leaves.values()]))))
        return Results(outputs, memory, keys)


def _hooked(model: nn.Module, observe: Callable[[Any, bool], None]) -> ExitStack:
    hooks = ExitStack()
    for module in model.modules():
        if not isinstance(module, torch.jit.ScriptModule):
            before = module.register_forward_pre_hook(lambda _, *call: observe(call, False), with_kwargs=True)
            hooks.enter_context(before)
            hooks.enter_context(module.register_forward_hook(lambda _, __, output: observe(output, True)))
    return hooks


def _with_gradients(output: Any, parameters: dict[str, torch.Tensor]) -> Any:
    loss = output if torch.is_tensor(output) else next(iter(leaves_of(output).values()))
    found = torch.autograd.grad(loss, list(parameters.values()), materialize_grads=True)
    return loss, dict(zip(parameters, found))


@contextmanager
def _restored(state: list[StateEntry]) -> Iterator[dict[str, torch.Tensor]]:
    """Yields what the tensors hold now, and puts that back."""
    copies = copies_of([entry.value for entry in state])
    try:
        yield {entry.name: copy for entry, copy in zip(state, copies)}
    finally:
        for entry, copy in zip(state, copies):
            if not entry.value.is_inference() and changed({0: copy}, {0: entry.value}):
                entry.value.untyped_storage().copy_(copy.untyped_storage())
