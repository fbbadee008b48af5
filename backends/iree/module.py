"""A program compiled by IREE for the CPU."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from ...core.document import Document
from ...core.files import PathLike, atomic_output
from ..compiled import CompiledProgram, NodeTime
from ..table import require
from ..torch_mlir.module_text import TorchModuleText
from ..torch_mlir.preparation import prepare
from ..values import dense_bytes, stateless_copy
from .compiler import run_compiler
from .device import LoadedModule
from .dispatch_map import map_dispatches
from .timing import dispatch_times, times_by_layer


class IreeProgram(CompiledProgram):
    def _compile(self, document: Document, flags: Sequence[str] = ()) -> None:
        require("iree.compiler", "iree")
        prepare(document)
        text = TorchModuleText(document, (), as_parameters=True, with_sources=False)
        self._document, self._code, self._flags = document, text.code, flags
        parameters = {name: dense_bytes(weight) for name, weight in text.table.used.items()}
        self._module = LoadedModule(run_compiler(document, text.code, flags).stdout, parameters)

    def _execute(self, tensors: Sequence[torch.Tensor], result_dtypes: Sequence[str]) -> list[torch.Tensor]:
        return self._module(tensors, result_dtypes)

    def _time(self, tensors: Sequence[torch.Tensor], repeats: int) -> list[NodeTime]:
        times = dispatch_times(self._module, tensors, repeats + 1)
        dispatches = map_dispatches(self._document, self._code, self._flags)
        return times_by_layer(self._document, dispatches, times, repeats + 1)


def write_vmfb(document: Document, path: PathLike, flags: Sequence[str] = ()) -> None:
    """One file, with the weights inside."""
    document, state = stateless_copy(document)
    prepare(document)
    text = TorchModuleText(document, state, with_sources=False)
    compiled = run_compiler(document, "".join(text.pieces()), flags).stdout
    with atomic_output(path) as scratch:
        scratch.write_bytes(compiled)
