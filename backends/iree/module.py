"""A program compiled by IREE for the CPU, behind the model's own call signature."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from xdsl.ir import OpResult, SSAValue

from ...analysis.aliasing import AliasClasses
from ...core.document import Document
from ...core.errors import ScopeIRError
from ...core.performance import collector_paused
from ...core.xdsl_private import clone_op, insert_op, operands_of, set_operands
from ...dialects.aten.ops import create_op
from ...dialects.model.declarations import params_of
from ...dialects.model.signature import Signature, read_signature, write_signature
from ...dialects.structure import entry_function
from ...dialects.types import tensor_info
from ...runtime.boundary import Boundary
from ...runtime.call_check import CallChecker
from ...runtime.state import state_tensors
from ...runtime.trees import put_together
from ...runtime.values import TORCH_DTYPES
from ..torch_mlir.module_text import TorchModuleText
from ..torch_mlir.preparation import prepare
from ..torch_mlir.spelling import boundary_info
from ..torch_mlir.weights import dense_bytes
from .compiler import require, run_compiler
from .device import LoadedModule


class IreeModule:
    """It keeps the state that the program writes, and copies written inputs back, as the model does."""

    def __init__(
        self, document: Document, observed: Sequence[SSAValue] = (), flags: Sequence[str] = ()
    ) -> None:
        """`observed` are tensors that ops of the entry block make; `run` gives what each held after its op."""
        require("iree.compiler")
        require("iree.runtime")
        self._signature = read_signature(entry_function(document.module))
        self._checker = CallChecker(self._signature)
        with collector_paused():
            lowered = _copy_that_returns(document, observed)
            prepare(lowered)
            text = TorchModuleText(lowered, as_parameters=True, with_sources=False)
        function = entry_function(lowered.module)
        self._boundary = Boundary(function, text.signature, AliasClasses(function))
        self._result_types = list(function.function_type.outputs)
        self._state_names = text.state
        self._lowered = lowered
        self._state = state_tensors(lowered, text.state) if text.state else {}
        compiled = run_compiler(lowered, text.code, flags).stdout
        self._module = LoadedModule(compiled, {name: dense_bytes(w) for name, w in text.table.used.items()})

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        outputs, _ = self.run(self._checker.flat_inputs(args, kwargs))
        return put_together(self._signature.outputs, iter(outputs))

    def run(self, inputs: Sequence[Any]) -> tuple[list[Any], list[torch.Tensor]]:
        """From flat inputs: the flat outputs, and the observed values."""
        self._checker.check(inputs)
        tensors = [
            torch.as_tensor(value, dtype=TORCH_DTYPES[boundary_info(each.type).dtype])
            for each, value in zip(self._signature.inputs, self._boundary.prepare(inputs, self._state))
        ]
        tensors += [self._state[name] for name in self._state_names]
        returned = self._module(tensors, [boundary_info(each).dtype for each in self._result_types])
        results = [t if tensor_info(each) else t.item() for t, each in zip(returned, self._result_types)]
        values = list(self._boundary.finish(inputs, self._state, results))
        count = self._signature.outputs.leaf_count
        return values[:count], values[count:]

    def state_dict(self) -> dict[str, torch.Tensor]:
        """The parameters and persistent buffers as they are now, under the model's own names."""
        params, tensors = params_of(self._lowered.module), self._state or state_tensors(self._lowered)
        return {
            name: tensor for name, tensor in tensors.items() if params[name].kind in ("parameter", "buffer")
        }


def _copy_that_returns(document: Document, observed: Sequence[SSAValue]) -> Document:
    """A copy with a further output for each observed value: a clone of it, which later writes do not reach."""
    copies: dict[SSAValue, SSAValue] = {}
    copy = Document(clone_op(document.module, copies), document.weights.copy())
    if not observed:
        return copy
    function = entry_function(copy.module)
    block, signature = function.body.block, read_signature(function)
    snapshots = []
    for value in map(copies.get, observed):
        if not isinstance(value, OpResult) or value.op.parent is not block or tensor_info(value.type) is None:
            raise ScopeIRError("only a tensor that an op makes outside any region can be observed in IREE")
        snapshot = create_op("aten.clone", value, results=[value.type])
        snapshot.location = value.op.location
        insert_op(snapshot, block, value.op.next_op)
        snapshots += snapshot.results
    assert block.last_op is not None
    results, count = operands_of(block.last_op), signature.outputs.leaf_count
    set_operands(block.last_op, [*results[:count], *snapshots, *results[count:]])
    write_signature(function, replace(signature, outputs=Signature.flat([], count + len(snapshots)).outputs))
    return copy
