"""A program compiled by IREE for the CPU."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from xdsl.ir import SSAValue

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
    def __init__(
        self, document: Document, observed: Sequence[SSAValue] = (), flags: Sequence[str] = ()
    ) -> None:
        require("iree.compiler", "iree")
        require("iree.runtime", "iree")
        self._flags = [flags] if isinstance(flags, str) else flags
        super().__init__(document, observed)

    def _compile(self, document: Document, state: Sequence[str]) -> None:
        prepare(document)
        text = TorchModuleText(document, (), as_parameters=True, with_sources=False)
        self._document, self._code = document, text.code
        self._compiled = run_compiler(document, text.code, self._flags).stdout
        self._parameters = {name: dense_bytes(weight) for name, weight in text.table.used.items()}
        self._module = LoadedModule(self._compiled, self._parameters)

    def _execute(self, tensors: Sequence[torch.Tensor], result_dtypes: Sequence[str]) -> list[torch.Tensor]:
        return self._module(tensors, result_dtypes)

    def _time(self, tensors: Sequence[torch.Tensor], repeats: int) -> list[NodeTime]:
        times = dispatch_times(self._compiled, self._parameters, tensors, repeats + 1)
        dispatches = map_dispatches(self._document, self._code, self._flags)
        return times_by_layer(self._document, dispatches, times, repeats + 1)


def write_vmfb(document: Document, path: PathLike, flags: Sequence[str] = ()) -> None:
    """One file, with the weights inside."""
    document, state = stateless_copy(document)
    prepare(document)
    text = TorchModuleText(document, state, with_sources=False)
    compiled = run_compiler(
        document, "".join(text.pieces()), [flags] if isinstance(flags, str) else flags
    ).stdout
    with atomic_output(path) as scratch:
        scratch.write_bytes(compiled)
