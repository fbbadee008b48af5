"""A program that another runtime has compiled, behind the model's own call signature."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from xdsl.ir import Attribute, OpResult, SSAValue

from ..analysis.manager import Analyses
from ..core.document import Document
from ..core.errors import ScopeIRError
from ..core.performance import collector_paused
from ..core.provenance import Origin
from ..core.xdsl_private import clone_op, insert_op, operands_of, set_operands
from ..dialects.aten.ops import create_op
from ..dialects.model.declarations import params_of
from ..dialects.model.signature import Signature, read_signature, write_signature
from ..dialects.structure import entry_function
from ..dialects.types import tensor_info
from ..passes.lift_state import lift_state
from ..runtime.boundary import Boundary
from ..runtime.call_check import CallChecker
from ..runtime.generation import Generator
from ..runtime.state import state_tensors
from ..runtime.training import gradient_sources, run_without_gradients
from ..runtime.values import TORCH_DTYPES
from .values import boundary_info


class NodeTime(NamedTuple):
    """One of the runtime's own steps, which may stand for several ops."""

    name: str
    kind: str
    origin: Origin | None
    seconds: float


class CompiledProgram(ABC):
    """Called like the model. It keeps the state that the program writes, and copies written inputs back."""

    def __init__(self, document: Document, observed: Sequence[SSAValue] = (), **options: Any) -> None:
        """`observed` are tensors that ops of the entry block make; `run` gives what each held after its op."""
        self._signature = read_signature(entry_function(document.module))
        self._generator = Generator(document)
        self._checker = CallChecker(self._signature)
        with collector_paused():
            lifted = _copy_that_returns(document, observed)
            names = lift_state(lifted.module, lifted.weights)
            function = entry_function(lifted.module)
            self._boundary = Boundary(Analyses(function))
            self._input_types = list(function.function_type.inputs)
            self._result_types = list(function.function_type.outputs)
            params, self._tensors = params_of(lifted.module), state_tensors(lifted, names)
            self._persistent = [
                name for name in self._tensors if params[name].kind in ("parameter", "buffer")
            ]
            self.state = {name: self._tensors[name] for name in names}
            """Each tensor that the program writes, as it is now. Write into one to reset it."""
            # What the program ignores may overlap what it writes, which the boundary would refuse.
            written = self._boundary.written
            self._state_inputs = [
                tensor if value.first_use or value.index in written else tensor.clone()
                for tensor, value in zip(self.state.values(), function.args[len(self._signature.inputs) :])
            ]
            self._compile(lifted, **options)

    @abstractmethod
    def _compile(self, document: Document) -> None:
        """`document` may be changed. Its last inputs are the state. A back end adds its options as keywords."""

    @abstractmethod
    def _execute(self, tensors: Sequence[torch.Tensor], result_dtypes: Sequence[str]) -> list[torch.Tensor]:
        """Numbers travel as tensors without dimensions."""

    @abstractmethod
    def _time(self, tensors: Sequence[torch.Tensor], repeats: int) -> list[NodeTime]: ...

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        inputs = self._checker.unchecked_inputs(args, kwargs)
        sources = gradient_sources([*inputs, *self.state.values()], {}, self._boundary.written)
        run = lambda *_: self.run(inputs)[0]  # noqa: E731
        outputs = run_without_gradients(run, inputs, {}, sources) if sources else run()
        return self._checker.outputs(outputs, args, kwargs)

    def generate(self, /, *args: Any, **kwargs: Any) -> Any:
        """For a language model from `from_transformers`: as the model's own `generate`."""
        return self._generator(self, *args, **kwargs)

    def run(self, inputs: Sequence[Any]) -> tuple[list[Any], list[torch.Tensor]]:
        """From flat inputs: the flat outputs, and the observed values."""
        types = self._result_types
        returned = self._execute(self._as_tensors(inputs), [boundary_info(kind).dtype for kind in types])
        results = [tensor if tensor_info(kind) else tensor.item() for tensor, kind in zip(returned, types)]
        values = list(self._boundary.finish([*inputs, *self._state_inputs], {}, results))
        count = self._signature.outputs.leaf_count
        return values[:count], values[count:]

    def time_nodes(self, inputs: Sequence[Any], repeats: int) -> list[NodeTime]:
        """The best of `repeats` warm runs for each step, in order. Neither inputs nor state change."""
        return self._time(self._as_tensors(inputs), repeats)

    def state_dict(self) -> dict[str, torch.Tensor]:
        """The parameters and persistent buffers as they are now, under the model's own names."""
        return {name: self._tensors[name] for name in self._persistent}

    def _as_tensors(self, inputs: Sequence[Any]) -> list[torch.Tensor]:
        self._checker.check(inputs)
        prepared = self._boundary.prepare([*inputs, *self._state_inputs], {})
        return list(map(_as_tensor, prepared, self._input_types))


def _as_tensor(value: Any, value_type: Attribute) -> torch.Tensor:
    tensor = torch.as_tensor(value, dtype=TORCH_DTYPES[boundary_info(value_type).dtype], device="cpu")
    return tensor.detach().resolve_conj().resolve_neg()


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
            raise ScopeIRError("only a tensor that an op makes outside any region can be observed")
        snapshot = create_op("aten.clone", value, results=[value.type])
        snapshot.location = value.op.location
        insert_op(snapshot, block, value.op.next_op)
        snapshots += snapshot.results
    assert block.last_op is not None
    results, count = operands_of(block.last_op), signature.outputs.leaf_count
    set_operands(block.last_op, [*results[:count], *snapshots, *results[count:]])
    write_signature(function, replace(signature, outputs=Signature.flat([], count + len(snapshots)).outputs))
    return copy
