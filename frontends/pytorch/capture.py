"""Chooses the route from a PyTorch model to a program."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import fx, nn

from ...core.document import Document
from ...core.errors import ScopeIRError, warn
from ...core.performance import collector_paused
from ...dialects.validity import check_module
from .example_call import FunctionModule
from .trace.module_capture import DRAWS, capture_by_trace
from .trace.process_state import GATE
from .trace.random_state import PythonRandomState
from .trace.refusal import UntraceableError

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
    if isinstance(model, torch.export.ExportedProgram):
        from .exported import import_exported

        document = import_exported(model, input_names)
    elif isinstance(model, torch.jit.ScriptModule | torch.jit.ScriptFunction):
        from .torchscript import capture_script

        if dynamic_shapes is not None:
            raise ScopeIRError("a TorchScript model is captured at its example's sizes; drop dynamic_shapes")
        document = capture_script(model, tuple(args), dict(kwargs or {}), input_names)
    elif callable(model) and not isinstance(model, type):
        module = model if isinstance(model, nn.Module) else FunctionModule(model)
        document = _capture_module(
            module, tuple(args), dict(kwargs or {}), dynamic_shapes, input_names, route
        )
    else:
        raise ScopeIRError(
            f"from_torch takes an nn.Module, a function or an ExportedProgram, got a {type(model).__name__}; "
            "for a file, use scopeir.load"
        )
    check_module(document.module)
    return document


def _capture_module(
    model: nn.Module,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    dynamic_shapes: Any,
    input_names: Sequence[str] | None,
    route: str,
) -> Document:
    if route == "trace" and dynamic_shapes is not None:
        raise ScopeIRError(
            'a trace holds for its example\'s sizes only; for dynamic_shapes, use capture="auto"'
        )
    # A graph has its scopes in its nodes, where only export looks.
    is_graph = isinstance(model, fx.GraphModule) or hasattr(model, "_scopeir_runner")
    refusal = ""
    if route == "trace" or (route == "auto" and dynamic_shapes is None and not is_graph):
        try:
            with collector_paused():
                return capture_by_trace(model, args, kwargs, input_names)
        except UntraceableError as error:
            if route == "trace":
                raise
            refusal = str(error)
    from .export_capture import capture_by_export

    with GATE.exporting():
        random_state = PythonRandomState()
        try:
            document = capture_by_export(model, args, kwargs, dynamic_shapes, input_names)
        finally:
            random_state.restore()
    if DRAWS in refusal:
        warn(refusal.replace("error: ", ""))
    return document
