"""Captures a live nn.Module with the tracer."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import nn

from ....core.document import Document
from ....core.errors import ScopeIRError
from ..call_stack import StackWatcher, scope_table
from ..errors import model_code_error
from ..example_call import describe_call
from ..model_state import StateEntry, model_state, module_paths
from ..snapshot import attributes_restored, misfit_error, write_back_assignments
from .refusal import UntraceableError
from .session import TraceSession


def capture_by_trace(
    model: nn.Module, args: Sequence[Any], kwargs: Mapping[str, Any], input_names: Sequence[str] | None = None
) -> Document:
    """Raises UntraceableError where torch.export should be tried instead."""
    modules = module_paths(model)
    state = model_state(modules)
    call = describe_call(model.forward, args, kwargs)
    watcher = StackWatcher(modules)
    session = TraceSession(call, state, watcher.location, input_names)
    try:
        with attributes_restored(modules), session.recording():
            _run(model, state, session)
    except ScopeIRError:
        raise
    except Exception as error:
        raise UntraceableError(model_code_error(error, "the model fails when traced").diagnostics) from error
    finally:
        watcher.close()
        session.recorder.close()
    return session.finish(scope_table(modules))


def _run(model: nn.Module, state: Sequence[StateEntry], session: TraceSession) -> None:
    args, kwargs = session.inputs()
    outputs = model(*args, **kwargs)
    recorder = session.recorder
    before = [entry.value for entry in state]

    def memory_of(tensor: torch.Tensor) -> Any:
        return recorder.slot_of(tensor).memory

    outputs, misfits = write_back_assignments(state, before, outputs, memory_of)
    session.set_outputs(outputs)
    for entry in state if misfits else ():
        if entry.name in misfits and recorder.reads.was_read(entry.value):
            raise misfit_error(entry.name)
