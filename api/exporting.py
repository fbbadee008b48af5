"""Hands a program to other tools: torch-mlir and IREE, Model Explorer and torch.export."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol

from ..core.document import Document
from ..core.errors import ScopeIRError, did_you_mean, file_error
from ..core.files import PathLike, atomic_output
from ..core.performance import collector_paused
from .program import Program, aten_document, document_of

if TYPE_CHECKING:
    import torch

    from ..backends.model_explorer import Annotations

TARGETS = ("torch-mlir", "model-explorer", "pt2")
WEIGHT_FORMS = ("embedded", "parameters")


class CompiledProgram(Protocol):
    """What `compile_with_iree` returns."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any: ...

    def state_dict(self) -> dict[str, torch.Tensor]: ...


def export(
    program: Program,
    path: PathLike,
    to: Literal["torch-mlir", "model-explorer", "pt2"] = "torch-mlir",
    *,
    weights: Literal["embedded", "parameters"] = "embedded",
    dispatch_map: PathLike | None = None,
) -> None:
    """Write the program for another tool, atomically. The program does not change.

    For torch-mlir, `weights="parameters"` writes the weights beside the text, as a .safetensors file that IREE
    reads at run time. `dispatch_map` names a JSON file for the layers in each of IREE's dispatches; only that
    needs IREE.
    """
    _check_program("export", program)
    _check_choice("to", to, TARGETS)
    _check_choice("weights", weights, WEIGHT_FORMS)
    if not isinstance(path, str | os.PathLike):
        raise ScopeIRError(f"export takes a path, got a {type(path).__name__}")
    if to != "torch-mlir" and (weights != "embedded" or dispatch_map is not None):
        raise ScopeIRError("a form of weights and a dispatch map are for the target torch-mlir only")
    with collector_paused():
        if to == "torch-mlir":
            _export_torch_mlir(program, path, weights == "parameters", dispatch_map)
        elif to == "model-explorer":
            _export_model_explorer(program, path)
        else:
            from ..backends.pt2 import write_pt2

            write_pt2(aten_document(program), path)


def compile_with_iree(program: Program, flags: Sequence[str] = ()) -> CompiledProgram:
    """Compile for the CPU. The result is called like the model, and keeps its own copy of mutated state.

    It needs the extra `iree`. `flags` go to iree-compile.
    """
    from ..backends.iree.module import IreeModule

    _check_program("compile_with_iree", program)
    return IreeModule(aten_document(program), flags=[flags] if isinstance(flags, str) else flags)


def _check_program(function: str, program: object) -> None:
    if not isinstance(program, Program):
        raise ScopeIRError(
            f"{function} takes a Program, got a {type(program).__name__}; make one with from_torch or load"
        )


def _check_choice(name: str, value: object, choices: Sequence[str]) -> None:
    if value not in choices:
        hint = did_you_mean(str(value), choices)
        raise ScopeIRError(f"'{name}' must be one of {', '.join(choices)}, got {value!r}{hint}")


def _export_torch_mlir(
    program: Program, path: PathLike, as_parameters: bool, map_path: PathLike | None
) -> None:
    from ..backends.torch_mlir.files import write_files
    from ..backends.torch_mlir.module_text import TorchModuleText
    from ..backends.torch_mlir.preparation import prepare

    if map_path is not None and os.path.realpath(map_path) == os.path.realpath(path):
        raise file_error(path, "the text and the dispatch map need two different files")
    document = aten_document(program).clone()
    prepare(document)
    text = TorchModuleText(document, as_parameters)
    with ExitStack() as outputs:
        if map_path is not None:
            from ..backends.iree.dispatch_map import dispatch_map

            # IREE fuses differently when it knows the weights' values, so it gets them in the form that is exported.
            pieces = TorchModuleText(document, as_parameters, with_sources=False).pieces()
            content = json.dumps(dispatch_map(document, "".join(pieces)), indent=2) + "\n"
            outputs.enter_context(atomic_output(map_path)).write_text(content)
        write_files(text, path, document.weights.source)


def _export_model_explorer(program: Program, path: PathLike) -> None:
    from ..backends.model_explorer import write_model_explorer
    from ..passes.name_scopes import name_scopes

    document = document_of(program).clone()
    name_scopes(document.module)
    write_model_explorer(document, path, Path(path).stem, _cost_annotations(document))


def _cost_annotations(document: Document) -> Annotations:
    from ..analysis.costs import module_costs, op_costs
    from ..backends.model_explorer import Annotations
    from ..core.figures import format_bytes, format_count
    from .costs import flops_by_lowering

    def details(flops: int, other_flops: int, activation_bytes: int) -> dict[str, str]:
        figures = {"FLOPs": format_count(flops), "other FLOPs": format_count(other_flops)}
        return figures | {"activations": format_bytes(activation_bytes)}

    try:
        lowered = flops_by_lowering(document)
    except ScopeIRError:  # The graph is still worth seeing.
        lowered = {}
    costs = op_costs(document, lowered)
    ops = {}
    for cost in costs:
        shown = ops[cost.op] = details(*(cost.flops or (0, 0)), cost.activation_bytes)
        if cost.flops is None:
            shown["FLOPs"] = shown["other FLOPs"] = "unknown"
        if cost.is_dynamic:
            shown["costs are for"] = "dynamic input sizes of 1"
    modules = {
        scope: {"ops": str(total.ops), **details(total.flops, total.other_flops, total.activation_bytes)}
        for scope, (_, total) in module_costs(costs).items()
    }
    return Annotations(ops, modules)
