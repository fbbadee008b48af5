"""Chooses the route from a PyTorch model to a program."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import nn

from ...core.document import Document
from ...core.errors import ScopeIRError
from ...core.performance import collector_paused
from ...dialects.model.modes import record_mode
from ...dialects.validity import check_module
from ..python_state.patches import interrupts_deferred
from .errors import TRY_COMPILE
from .gradients.step import training_step
from .live.dynamic_shapes import for_export
from .live.example_call import FunctionModule, carries_own_scopes
from .live.watched import WatchedModel
from .live.wrapped_weights import is_wrapper, with_plain_weights
from .trace.module_capture import capture_by_trace
from .trace.process_state import GATE
from .trace.refusal import PACKS_SEQUENCES, UntraceableError

ROUTES = ("auto", "trace", "export")
_NO_EXPORT = f"gradients=True needs the tracer; use plain ops such as torch.where, {TRY_COMPILE}"


def capture_model(
    model: Any,
    args: Any,
    kwargs: Mapping[str, Any] | None,
    dynamic_shapes: Any,
    input_names: Sequence[str] | None,
    route: str,
    freeze_first_call: bool = False,
    gradients: bool = False,
) -> Document:
    if route not in ROUTES:
        raise ScopeIRError(f"capture must be one of {', '.join(map(repr, ROUTES))}, got {route!r}")
    args = (args,) if isinstance(args, torch.Tensor) else () if args is None else args
    if not isinstance(args, tuple | list):
        raise ScopeIRError(
            f"args must be a tuple of example inputs, got a {type(args).__name__}; keywords go in kwargs"
        )
    args, kwargs = tuple(args), dict(kwargs or {})
    is_graph = isinstance(
        model, torch.export.ExportedProgram | torch.jit.ScriptModule | torch.jit.ScriptFunction
    )
    if gradients and (is_graph or route == "export"):
        raise ScopeIRError(
            "gradients=True needs the tracer and the Python model: a graph has lost its hooks and custom backward "
            'functions; pass the nn.Module, without capture="export"'
        )
    if isinstance(model, torch.export.ExportedProgram):
        from .export.exported import import_exported

        return _checked(import_exported(model, input_names))
    if isinstance(model, torch.jit.ScriptModule | torch.jit.ScriptFunction):
        from .torchscript.capture import capture_script

        if dynamic_shapes is not None:
            raise ScopeIRError("a TorchScript model is captured at its example's sizes; drop dynamic_shapes")
        return _checked(capture_script(model, args, kwargs, input_names, freeze_first_call))
    if not callable(model) or isinstance(model, type):
        raise ScopeIRError(
            "from_torch takes an nn.Module, a function or an ExportedProgram, got a "
            f"{type(model).__name__}; for a file, use scopeir.load"
        )
    module = model if isinstance(model, nn.Module) else FunctionModule(model)
    watched = WatchedModel.of(module, args, kwargs, freeze_first_call)
    if module is model and any(
        is_wrapper(type(entry.value)) for entry in watched.state if entry.kind != "constant"
    ):
        module = model = with_plain_weights(module)
        watched = WatchedModel.of(module, args, kwargs, freeze_first_call)
    if gradients:
        watched.forward, watched.has_gradients = training_step(module, watched.call), True
    if isinstance(dynamic_shapes, torch.export.ShapesCollection | torch.export.AdditionalInputs):
        dynamic_shapes = dynamic_shapes.dynamic_shapes(module, args, kwargs)
    with interrupts_deferred(), torch.inference_mode(False) if gradients else nullcontext():
        try:
            document = _capture_live(watched, dynamic_shapes, input_names, route)
            # A function's own module is ours, and is always in training mode.
            layers = [layer for _, layer in watched.modules[0 if module is model else 1 :]]
            record_mode(document.module, any(layer.training for layer in layers))
            return document
        finally:
            if watched.python.change_outside is not None:
                watched.python.change_outside()


def _capture_live(
    watched: WatchedModel, dynamic_shapes: Any, input_names: Sequence[str] | None, route: str
) -> Document:
    needs_export = route == "export"
    if watched.is_quantized and (needs_export or dynamic_shapes is not None):
        raise ScopeIRError(
            "an eager-mode quantized model can only be traced, at its example's sizes; "
            'drop capture="export" and dynamic_shapes'
        )
    must_trace = watched.is_quantized or watched.has_gradients
    if not needs_export and (route == "trace" or must_trace or not carries_own_scopes(watched.modules[0][1])):
        try:
            with collector_paused():
                return watched.checked(
                    lambda: capture_by_trace(watched, input_names, dynamic_shapes),
                    lambda: capture_by_trace(watched),
                    dynamic_shapes,
                )
        except UntraceableError as error:
            if not must_trace and dynamic_shapes is None and "quantize" in str(error):
                watched.is_quantized = True  # torch.export would take its results for floats.
                return _capture_live(watched, None, input_names, route)
            if must_trace:
                advice = [_NO_EXPORT] if watched.has_gradients and "higher-order" in str(error) else []
                raise error.without_export(*advice) from error
            if route == "trace":
                raise
            if PACKS_SEQUENCES in str(error):
                try:
                    return _capture_live(watched, dynamic_shapes, input_names, "export")
                except ScopeIRError as obscure:  # It can pack them, but not run a layer on them.
                    raise error.without_export() from obscure
    from .export.capture import capture_by_export

    watched.python.change_outside = lambda: None  # It would leave fake tensors behind.
    with GATE.exporting():
        return watched.checked(
            lambda: _checked(
                capture_by_export(watched, for_export(watched.call, dynamic_shapes), input_names)
            ),
            lambda: capture_by_export(watched),
            dynamic_shapes,
        )


def _checked(document: Document) -> Document:
    """For a program from another tool's graph. The tracer binds each call to its schema as it goes."""
    check_module(document.module)
    return document
