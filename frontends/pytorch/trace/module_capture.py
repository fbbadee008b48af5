"""Captures a live nn.Module with the tracer."""

from __future__ import annotations

import traceback
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import nn

from ....core.document import Document
from ....core.errors import Diagnostic, ScopeIRError, ScopeIRWarning
from ..errors import model_code_error
from ..live.caches import with_plain_caches
from ..live.call_stack import StackWatcher, scope_table
from ..live.example_call import ExampleCall, carries_own_scopes, describe_call
from ..live.model_state import StateEntry, model_state, module_paths
from ..live.quantized import QuantizedRecorder, has_quantized_layers
from ..live.snapshot import (
    Snapshot,
    attributes_restored,
    inputs_watched,
    warn_of_new_tensors,
    warn_of_python_state,
)
from .graph_scopes import GraphLocator
from .leftovers import Slice, fill, living_stand_ins
from .random_state import PythonRandomState, find_draw
from .recorder import Recorder
from .refusal import UntraceableError
from .session import TraceSession
from .stand_ins import stand_in_slot
from .torch_private import is_missing_mode

DRAWS = (
    "forward draws from Python's or numpy's random numbers, and a program would repeat that one draw; "
    "use torch's instead"
)


def capture_by_trace(
    model: nn.Module, args: Sequence[Any], kwargs: Mapping[str, Any], input_names: Sequence[str] | None = None
) -> Document:
    """Raises UntraceableError where torch.export should be tried instead."""
    modules = module_paths(model)
    state = model_state(modules)
    call = describe_call(model.forward, args, kwargs)
    random_state = PythonRandomState()
    try:
        document = _trace(model, modules, state, call, input_names)
    finally:
        if has_drawn := random_state.has_changed():
            random_state.restore()
    if has_drawn:
        # Another thread may have drawn instead, so look again, line by line.
        position = find_draw(lambda: _trace(model, modules, state, call, input_names))
        if position is not None:
            raise UntraceableError(Diagnostic(DRAWS, position))
    return document


def _trace(
    model: nn.Module,
    modules: list[tuple[str, nn.Module]],
    state: list[StateEntry],
    call: ExampleCall,
    input_names: Sequence[str] | None,
) -> Document:
    watcher = StackWatcher(modules)
    scopes = {} if carries_own_scopes(model) else scope_table(modules)
    locate = watcher.location if scopes else GraphLocator(scopes, watcher.location)
    recorder_class = QuantizedRecorder if has_quantized_layers(modules) else Recorder
    session = TraceSession(call, state, locate, input_names, recorder_class)
    try:
        with attributes_restored(modules) as snapshot:
            _run(model, session)
            _warn_of_kept_results(snapshot)
    except Exception as error:
        _let_go_of_variables(error)
        if isinstance(error, ScopeIRError | ScopeIRWarning):  # A filter may make warnings errors.
            raise
        raise _failure(error) from error
    finally:
        watcher.close()
        session.recorder.close()
        leftovers = living_stand_ins(session.recorder)
        is_stateful = bool(leftovers and session.recorder.reads.globals) and _varies(leftovers, session)
        if leftovers:
            fill(leftovers, Slice(session.builder.body, leftovers).run(session.real_values()))
    if locate != watcher.location:
        scopes |= {path: name for path, name in scope_table(modules).items() if path not in scopes}
    if is_stateful:
        warn_of_python_state("reads one tensor from outside the model, and stores another there")
    return session.finish(scopes)


def _run(model: nn.Module, session: TraceSession) -> None:
    args, kwargs = session.inputs()
    with inputs_watched(args, kwargs), session.recording():
        session.set_outputs(with_plain_caches(model(*args, **kwargs)))


def _failure(error: Exception) -> UntraceableError:
    (fault,) = model_code_error(error, "the model fails when traced").diagnostics
    if is_missing_mode(error):
        fault = Diagnostic(
            "forward computes where a trace cannot follow, such as in another thread", fault.position
        )
    return UntraceableError(fault)


def _let_go_of_variables(error: BaseException | None) -> None:
    """A traceback would keep every stand-in of the failed call alive."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        traceback.clear_frames(error.__traceback__)
        error = error.__context__


def _varies(tensors: list[torch.Tensor], session: TraceSession) -> bool:
    """Whether any depends on an input or a random draw. A cache of anything else is the same on every call."""
    part = Slice(session.builder.body, tensors)
    return part.is_random or not part.values.isdisjoint(session.builder.inputs)


def _warn_of_kept_results(snapshot: Snapshot) -> None:
    """One call cannot tell a cache from state that starts as None."""
    if kept := [name for name, tensors in snapshot.new_tensors().items() if any(map(stand_in_slot, tensors))]:
        warn_of_new_tensors(kept)
