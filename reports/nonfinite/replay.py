"""Another back end's run, as steps that the search can follow. Inside control flow, the values are torch's."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from xdsl.ir import Operation, SSAValue

from ...backends.table import make_runner
from ...core.document import Document
from ...dialects.aten.ops import AtenOp
from ...dialects.effects import effects_of
from ...dialects.types import tensor_info
from ...runtime.interpreter import Interpreter


def values_on(backend: str, document: Document, interpreter: Interpreter) -> dict[SSAValue, torch.Tensor]:
    """The floats that ops compute there. Views follow from them."""
    observed = [
        result
        for op in interpreter.function.body.block.ops
        if isinstance(op, AtenOp)
        for result in op.results
        if (info := tensor_info(result.type)) and "float" in info.dtype
        if effects_of(op).writes or (result.first_use and not effects_of(op).aliases)
    ]
    return dict(zip(observed, make_runner(backend, document, observed=observed).run(interpreter.inputs)[1]))


class Replay(Interpreter):
    """Overwrites each result that is `given`, right after its op."""

    def __init__(self, given: Mapping[SSAValue, torch.Tensor], *args: Any) -> None:
        super().__init__(*args)
        self._given = given

    def steps(self) -> Iterator[tuple[Operation, bool]]:
        for op, has_run in super().steps():
            for result in op.results if has_run else ():
                if result in self._given:
                    self.values[result].copy_(self._given[result])
            yield op, has_run
