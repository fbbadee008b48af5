"""Runs a program op by op, for tools that look at the values in between."""

from __future__ import annotations

import time
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import torch
from xdsl.ir import Block, Operation, SSAValue

from ..analysis.manager import Analyses
from ..core.diagnostics import op_error
from ..core.document import Document
from ..core.errors import ScopeIRError, first_line
from ..core.names import kind_of
from ..core.xdsl_private import block_ops, nested_ops, operands_of
from ..dialects.effects import effects_of
from ..dialects.functions import CallBoundary, CallEnd
from ..dialects.model.control_flow import AutocastOp, RegionOp, yielded
from ..dialects.model.declarations import GetOp
from ..dialects.model.signature import read_signature
from ..dialects.structure import entry_function
from .boundary import Boundary
from .call_check import CallChecker
from .control_flow import flow_of
from .fx_graph import python_call
from .objects import module_objects
from .state import state_tensors
from .torch_private import storage_id
from .values import TORCH_DTYPES, flat_results


def copies_of(values: Sequence[Any]) -> list[Any]:
    """Copies of the tensors, with their strides, that overlap as the originals do."""
    storages: dict[int, torch.UntypedStorage] = {}

    def copy(tensor: torch.Tensor) -> torch.Tensor:
        if tensor.is_quantized or tensor.is_conj() or tensor.is_neg():
            return tensor.detach().clone()
        if storage_id(tensor) not in storages:
            storages[storage_id(tensor)] = tensor.untyped_storage().clone()
        layout = tensor.storage_offset(), tensor.shape, tensor.stride()
        return tensor.detach().new_empty(0).set_(storages[storage_id(tensor)], *layout)

    return [copy(value) if isinstance(value, torch.Tensor) else value for value in values]


class Interpreter:
    """One run. It changes neither the inputs, nor the program's state, nor torch's random state.

    `steps()` yields each op twice: before it runs, with False, and after, with True. `values` has its operands
    both times, and its results the second time; a value is dropped after its last use.
    """

    def __init__(
        self, document: Document, args: Sequence[Any], kwargs: Mapping[str, Any], seed: int = 0
    ) -> None:
        self.function = entry_function(document.module)
        self.signature = read_signature(self.function)
        analyses = Analyses(self.function)
        self.aliases = analyses.aliases
        self.ops = nested_ops(self.function)
        self._boundary = Boundary(analyses)
        self.written_state = written = self._boundary.written_state
        self.state: dict[str, Any] = state_tensors(document, written) | module_objects(document, None)
        self.inputs = copies_of(CallChecker(self.signature).flat_inputs(args, kwargs))
        self.values: dict[SSAValue, Any] = {}
        self.outputs: Sequence[Any] = ()
        self.nanoseconds = 0
        """What the kernel of the last op took."""
        self._random_state = torch.Generator().manual_seed(seed).get_state()
        self._autocast: list[tuple[str, str, bool]] = []
        self._last_uses: dict[Block, dict[Operation, list[SSAValue]]] = {}

    def steps(self) -> Iterator[tuple[Operation, bool]]:
        results = yield from self._run_block(
            self.function.body.block, self._boundary.prepare(self.inputs, self.state)
        )
        self.outputs = self._boundary.finish(self.inputs, self.state, results)

    def _run_block(
        self, block: Block, args: Sequence[Any]
    ) -> Generator[tuple[Operation, bool], None, list[Any]]:
        values = self.values
        values.update(zip(block.args, args))
        dying = self._last_uses.get(block) or self._last_uses.setdefault(block, _last_uses(block))
        for op in block_ops(block)[:-1]:
            if isinstance(op, CallBoundary | CallEnd):
                continue
            if isinstance(op, GetOp):
                if op.symbol not in self.state:
                    raise op_error(
                        op, f"the object '{op.symbol}' is not saved with the program, so it cannot run here"
                    )
                values[op.results[0]] = self.state[op.symbol]
                continue
            yield op, False
            operands = [values[operand] for operand in operands_of(op)]
            results = (
                (yield from self._run_regions(op, operands))
                if isinstance(op, RegionOp)
                else self._run_op(op, operands)
            )
            values.update(zip(op.results, results))
            del operands, results
            yield op, True
            for value in dying.get(op, ()):
                values.pop(value, None)
        return [values[value] for value in yielded(block)]

    def _run_op(self, op: Operation, operands: list[Any]) -> list[Any]:
        target, args, kwargs = python_call(op, operands)
        is_random = effects_of(op).is_random
        try:
            if not (is_random or self._autocast):
                return self._timed(target, args, kwargs)
            # Settings last for one op, since the caller runs in between.
            with ExitStack() as settings:
                for device_type, dtype, enabled in self._autocast:
                    settings.enter_context(torch.autocast(device_type, TORCH_DTYPES[dtype], enabled))
                settings.callback(torch.set_rng_state, torch.get_rng_state())
                torch.set_rng_state(self._random_state)
                results = self._timed(target, args, kwargs)
                self._random_state = torch.get_rng_state()
                return results
        except ScopeIRError:
            raise
        except Exception as error:
            raise op_error(op, f"'{kind_of(op)}' fails on these inputs: {first_line(error)}") from error

    def _timed(self, target: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        start = time.perf_counter_ns()
        returned = target(*args, **kwargs)
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        self.nanoseconds = time.perf_counter_ns() - start
        return flat_results(returned)

    def _run_regions(
        self, op: RegionOp, operands: list[Any]
    ) -> Generator[tuple[Operation, bool], None, list[Any]]:
        settings = [op.settings] if isinstance(op, AutocastOp) else []
        flow, results = flow_of(op.name, operands, getattr(op, "carried", 0)), None
        self._autocast += settings
        while True:
            try:
                region, args = flow.send(results)  # pyright: ignore[reportArgumentType]
            except StopIteration as end:
                del self._autocast[len(self._autocast) - len(settings) :]
                return end.value
            results = yield from self._run_block(op.blocks[region], args)


def _last_uses(block: Block) -> dict[Operation, list[SSAValue]]:
    """For each op of a block, the block's own values that no later op needs."""
    last: dict[SSAValue, Operation] = {}
    for op in block_ops(block):
        for user in (op, *nested_ops(op)) if op.regions else (op,):
            for operand in operands_of(user):
                if operand in last:
                    last[operand] = op
        last.update(dict.fromkeys(op.results, op))
    dying: dict[Operation, list[SSAValue]] = {}
    for value, op in last.items():
        dying.setdefault(op, []).append(value)
    return dying
