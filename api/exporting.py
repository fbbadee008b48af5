"""Hands a program to other tools: as a file, or compiled and ready to call."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

from ..backends.table import make_runner, target_for, write_target
from ..core.errors import ScopeIRError
from ..core.files import PathLike
from ..core.performance import collector_paused
from .program import Program, aten_document, document_of


def export(program: Program, path: PathLike, to: str | None = None, **options: Any) -> None:
    """Write the program for another tool, atomically: "onnx", "torch-mlir", "iree", "model-explorer" or "pt2".

    Without `to`, the suffix .onnx, .vmfb or .pt2 decides, and any other means torch-mlir. The options are `opset`,
    `external_data` and `translations` for ONNX, `weights` and `dispatch_map` for torch-mlir, and `flags` for IREE.
    """
    _check_program("export", program)
    if not isinstance(path, str | os.PathLike):
        raise ScopeIRError(f"export takes a path, got a {type(path).__name__}")
    to = target_for(path) if to is None else to
    with collector_paused():
        document = document_of(program) if to == "model-explorer" else aten_document(program)
        write_target(
            to, document, path, **{name: value for name, value in options.items() if value is not None}
        )


def compile(program: Program, backend: str = "torch", **options: Any) -> Any:
    """Compile for "onnxruntime", "iree" or "torch". The result is called like the model, and keeps its own state.

    The options are `opset`, `translations`, `providers` and `session_options` for ONNX Runtime, and `flags`
    for IREE.
    """
    _check_program("compile", program)
    return make_runner(backend, aten_document(program), **options)


def compile_with_iree(program: Program, flags: Sequence[str] = ()) -> Any:
    """The same as `compile(program, "iree", flags=flags)`."""
    return compile(program, "iree", flags=flags)


def _check_program(function: str, program: object) -> None:
    if not isinstance(program, Program):
        raise ScopeIRError(
            f"{function} takes a Program, got a {type(program).__name__}; make one with from_torch or load"
        )
