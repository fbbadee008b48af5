"""Captures a live nn.Module with the tracer."""

from __future__ import annotations

import inspect
import traceback
from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch

from ....core.document import Document
from ....core.errors import Diagnostic, ScopeIRError, ScopeIRWarning
from ....core.xdsl_private import UNKNOWN_LOCATION
from ...sources import user_path
from ..errors import model_code_error
from ..gradients.recorder import GradientRecorder
from ..live.call_stack import StackWatcher, scope_table
from ..live.dynamic_shapes import with_dynamic_shapes
from ..live.example_call import ExampleCall, carries_own_scopes
from ..live.quantized import QuantizedRecorder
from ..live.watched import WatchedModel
from .autograd_rules import keeps_gradients
from .dynamic_sizes import trace_dynamic
from .graph_scopes import GraphLocator
from .layer_calls import CallLog
from .leftovers import TraceSlice, fill, living_stand_ins
from .recorder import Recorder
from .refusal import UntraceableError
from .session import TraceSession
from .torch_private import is_missing_mode


def capture_by_trace(
    watched: WatchedModel, input_names: Sequence[str] | None = None, dynamic_shapes: Any = None
) -> Document:
    """Raises UntraceableError where torch.export should be tried instead."""
    trace = partial(_trace, watched, input_names)
    if dynamic_shapes is None:
        session = trace(watched.call)
    else:
        session = trace_dynamic(with_dynamic_shapes(watched.call, dynamic_shapes), trace)
    return session.finish(session.builder.scopes)


def _trace(
    watched: WatchedModel, input_names: Sequence[str] | None, call: ExampleCall, is_kept: bool = True
) -> TraceSession:
    """A trace that is only compared with another needs no locations."""
    modules = watched.modules
    watcher = StackWatcher(modules)
    scopes = {} if carries_own_scopes(modules[0][1]) else scope_table(modules)
    locate = watcher.location if scopes else GraphLocator(scopes, watcher.location)
    recorder_class = QuantizedRecorder if watched.is_quantized else Recorder
    recorder_class = GradientRecorder if watched.has_gradients else recorder_class
    session = TraceSession(call, watched.state, locate, input_names, recorder_class)
    if not is_kept:
        session.recorder.locate_op = lambda: UNKNOWN_LOCATION
        session.recorder.sizes.shows_digits = True
    try:
        _run(watched, session, watcher, is_kept)
    except Exception as error:
        _let_go_of_variables(error)
        if isinstance(error, ScopeIRError | ScopeIRWarning):  # A filter may make warnings errors.
            raise
        raise _failure(error) from error
    finally:
        watcher.close()
        session.recorder.close()
        if leftovers := living_stand_ins(session.recorder):
            if session.recorder.reads.globals and _varies(leftovers, session):
                watched.python.note_change("a tensor outside the model")
            fill(leftovers, TraceSlice(session.builder.body, leftovers).run(session.real_values()))
    if locate != watcher.location:
        scopes |= {path: name for path, name in scope_table(modules).items() if path not in scopes}
    session.builder.scopes, session.user_code = scopes, watcher.user_code
    for _, module in modules if call.sizes and is_kept else ():
        code = getattr(inspect.unwrap(module.forward), "__code__", None)
        session.user_code.update([code] if code and user_path(code.co_filename) else [])
    return session


def _run(watched: WatchedModel, session: TraceSession, watcher: StackWatcher, is_kept: bool) -> None:
    args, kwargs = session.inputs()
    log = CallLog(session.recorder, watched.modules)
    with session.recording(), log.recording() if is_kept else nullcontext():
        session.set_outputs(watched.run(args, kwargs, session))
        session.keeps_gradients = is_kept and keeps_gradients(
            session.recorder, watched.modules, watcher.user_code
        )
    session.layer_calls = log.calls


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
    part = TraceSlice(session.builder.body, tensors)
    return part.is_random or not part.values.isdisjoint(session.builder.inputs)
