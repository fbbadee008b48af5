"""Chooses the route from a PyTorch model to a program."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import nn

from ...core.document import Document
from ...core.errors import ScopeIRError
from ...dialects.validity import check_module
from .example_call import FunctionModule
from .export_capture import capture_by_export
from .exported import import_exported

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
        document = import_exported(model, input_names)
    elif callable(model) and not isinstance(model, type):
        module = model if isinstance(model, nn.Module) else FunctionModule(model)
        document = capture_by_export(module, tuple(args), dict(kwargs or {}), dynamic_shapes, input_names)
    else:
        raise ScopeIRError(
            f"from_torch takes an nn.Module, a function or an ExportedProgram, got a {type(model).__name__}; "
            "for a file, use scopeir.load"
        )
    check_module(document.module)
    return document
