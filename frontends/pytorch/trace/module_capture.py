"""Captures a live nn.Module with the tracer."""

from __future__ import annotations

import traceback
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from ....core.document import Document
from ....core.errors import Diagnostic, ScopeIRError, ScopeIRWarning
from ....core.layer_calls import BYPASSED_CALL
from ....core.xdsl_private import UNKNOWN_LOCATION
from ..errors import model_code_error
from ..gradients.recorder import GradientRecorder
from ..live.call_stack import StackWatcher, scope_table
from ..live.dynamic_shapes import with_dynamic_shapes
from ..live.example_call import ExampleCall, carries_own_scopes
from ..live.quantized import QuantizedRecorder
from ..live.watched import WatchedModel
from .autograd_rules import keeps_gradients
from .bytecode import Place
from .call_log import CallLog
from .dynamic_sizes import trace_dynamic
from .graph_scopes import GraphLocator
from .layer_calls import LayerLog
from .leftovers import TraceSlice, fill, living_stand_ins
from .plain_numbers import Tracer
from .recorder import Recorder
from .refusal import UntraceableError
from .session import TraceSession
from .torch_private import is_missing_mode


def capture_by_trace(
    watched: WatchedModel, input_names: Sequence[str] | None = None, dynamic_shapes: Any = None
) -> Document:
    """Raises UntraceableError where torch.export should be tried instead."""
    trace = Tracer(partial(_trace, watched, input_names), watched.line_of)
    if dynamic_shapes is None:
        session = trace(watched.call)
    else:
        session = trace_dynamic(with_dynamic_shapes(watched.call, dynamic_shapes), trace)
    return session.finish(session.builder.scopes)


def _trace(
    watched: WatchedModel,
    input_names: Sequence[str] | None,
    call: ExampleCall,
    is_kept: bool,
    answers: Mapping[Place, bool | None],
    log_class: type[CallLog] | None,
) -> TraceSession:
    modules = watched.modules
    watcher = StackWatcher(modules)
    is_graph = carries_own_scopes(modules[0][1])
    scopes = {}
    locate = GraphLocator(scopes, watcher.location) if is_graph else watcher.location
    recorder_class = QuantizedRecorder if watched.is_quantized else Recorder
    recorder_class = GradientRecorder if watched.has_gradients else recorder_class
    session = TraceSession(call, watched.state, locate, input_names, recorder_class)
    recorder = session.recorder
    recorder.sizes.answers = answers
    if log_class is not None and not is_graph:
        session.log = log_class(recorder)
    if not is_kept:
        recorder.locate_op = lambda: UNKNOWN_LOCATION
    elif not (is_graph or watched.has_gradients):
        recorder.locate_op = partial(watcher.location, skip=3)  # `add_step`, `apply` and its caller.
    if is_kept:
        recorder.layer_log = LayerLog(recorder, modules, session.layer_calls)
    try:
        _run(watched, session, watcher, is_kept)
    except Exception as error:
        _let_go_of_variables(error)
        if isinstance(error, ScopeIRError | ScopeIRWarning):  # A filter may make warnings errors.
            raise
        raise _failure(error) from error
    finally:
        watcher.close()
        recorder.close()
        if leftovers := living_stand_ins(recorder):
            part = TraceSlice(recorder, leftovers)
            # A cache of anything but inputs and random draws is the same on every call.
            varies = part.is_random or not part.values.isdisjoint(session.builder.inputs)
            if varies and recorder.reads.has_globals:
                watched.python.note_change("a tensor outside the model")
            fill(leftovers, part.run(session.real_values()))
    if is_kept:
        session.layer_calls |= dict.fromkeys(watcher.bypassed_layers(), BYPASSED_CALL)
        session.builder.scopes = scopes | scope_table(pair for pair in modules if pair[0] not in scopes)
    return session


def _run(watched: WatchedModel, session: TraceSession, watcher: StackWatcher, is_kept: bool) -> None:
    """The stand-ins of the inputs go with this frame."""
    args, kwargs = session.inputs()
    with session.recording():
        session.set_outputs(watched.run(args, kwargs, session))
        user_code = watcher.user_code.values()
        session.keeps_gradients = is_kept and keeps_gradients(session.recorder, watched.modules, user_code)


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
