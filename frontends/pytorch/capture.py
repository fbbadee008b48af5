"""Chooses the route from a PyTorch model to a program."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import nn

from ...core.document import Document
from ...core.errors import ScopeIRError, warn
from ...core.performance import collector_paused
from ...dialects.validity import check_module
from .live.example_call import FunctionModule, carries_own_scopes
from .live.model_state import module_paths
from .live.quantized import has_quantized_layers
from .trace.module_capture import DRAWS, capture_by_trace
from .trace.process_state import GATE
from .trace.random_state import PythonRandomState
from .trace.refusal import TRY_EXPORT, UntraceableError

ROUTES = ("auto", "trace", "export")


def capture_model(
    model: Any,
    args: Any,
    kwargs: Mapping[str, Any] | None,
    dynamic_shapes: Any,
    input_names: Sequence[str] | None,
    route: str,
) -> Document:
    if route not in ROUTES:
        raise ScopeIRError(f"capture must be one of {', '.join(map(repr, ROUTES))}, got {route!r}")
    args = (args,) if isinstance(args, torch.Tensor) else () if args is None else args
    if not isinstance(args, tuple | list):
        raise ScopeIRError(
            f"args must be a tuple of example inputs, got a {type(args).__name__}; keywords go in kwargs"
        )
    args, kwargs = tuple(args), dict(kwargs or {})
    if isinstance(model, torch.export.ExportedProgram):
        from .export.exported import import_exported

        return _checked(import_exported(model, input_names))
    if isinstance(model, torch.jit.ScriptModule | torch.jit.ScriptFunction):
        from .torchscript.capture import capture_script

        if dynamic_shapes is not None:
            raise ScopeIRError("a TorchScript model is captured at its example's sizes; drop dynamic_shapes")
        return _checked(capture_script(model, args, kwargs, input_names))
    if not callable(model) or isinstance(model, type):
        raise ScopeIRError(
            "from_torch takes an nn.Module, a function or an ExportedProgram, got a "
            f"{type(model).__name__}; for a file, use scopeir.load"
        )
    module = model if isinstance(model, nn.Module) else FunctionModule(model)
    if route == "trace" and dynamic_shapes is not None:
        raise ScopeIRError(
            'a trace holds for its example\'s sizes only; for dynamic_shapes, use capture="auto"'
        )
    needs_export = route == "export" or dynamic_shapes is not None
    if needs_export and _is_quantized(module):
        raise ScopeIRError(
            "an eager-mode quantized model can only be traced, at its example's sizes; "
            'drop capture="export" and dynamic_shapes'
        )
    refusal = ""
    if not needs_export and (route == "trace" or not carries_own_scopes(module) or _is_quantized(module)):
        try:
            with collector_paused():
                return capture_by_trace(module, args, kwargs, input_names)
        except UntraceableError as error:
            if _is_quantized(module):
                (fault,) = error.diagnostics
                notes = tuple(note for note in fault.notes if note != TRY_EXPORT)
                raise ScopeIRError(dataclasses.replace(fault, notes=notes)) from error
            if route == "trace":
                raise
            refusal = str(error)
    document = _export(module, args, kwargs, dynamic_shapes, input_names)
    if DRAWS in refusal:
        warn(refusal.replace("error: ", ""))
    return document


def _is_quantized(model: nn.Module) -> bool:
    return has_quantized_layers(module_paths(model))


def _export(model: nn.Module, *arguments: Any) -> Document:
    from .export.capture import capture_by_export

    with GATE.exporting():
        random_state = PythonRandomState()
        try:
            return _checked(capture_by_export(model, *arguments))
        finally:
            random_state.restore()


def _checked(document: Document) -> Document:
    """For a program from another tool's graph. The tracer binds each call to its schema as it goes."""
    check_module(document.module)
    return document
