"""One trace, from example inputs to a program. Any frontend that can run its model under it may use it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from xdsl.dialects.builtin import LocationAttr
from xdsl.ir import Attribute, SSAValue

from ....core.document import Document
from ....core.layer_calls import LayerCall, set_layer_calls
from ....core.sizes import Expr, substitute
from ....dialects.builder import ProgramBuilder
from ....dialects.model.signature import Input, Signature
from ....dialects.model.trees import LEAF, Tree
from ....runtime.inference import TensorMeta, map_nested
from ....runtime.trees import take_apart
from ....runtime.values import type_of
from ..live.assignments import Route
from ..live.example_call import ExampleCall
from ..live.model_state import StateEntry
from ..live.other_sizes import resized
from ..records.program_import import renamed_inputs
from .call_log import CallLog
from .process_state import GATE
from .python_calls import PythonCalls
from .recorder import Recorder
from .this_thread import THIS_THREAD
from .torch_private import dynamo_kept_out, modes_off, ops_arrive_whole


class TraceSession(Route):
    """Inside `recording()`, call the model on `inputs()` and give its result to `set_outputs`; then `finish`.

    `locate` gives the location of the op that is being recorded. Tensors in `state` keep their names.
    """

    returns_caches = True

    def __init__(
        self,
        call: ExampleCall,
        state: Sequence[StateEntry],
        locate: Callable[[], LocationAttr],
        input_names: Sequence[str] | None = None,
        recorder_class: type[Recorder] = Recorder,
    ) -> None:
        self.call = call
        self._names = renamed_inputs(call.leaf_names, input_names)
        self._shapes = call.shapes or [None] * len(call.leaves)
        self.builder = ProgramBuilder(list(map(_input_type, call.leaves, self._shapes)))
        self.recorder = recorder_class(self.builder, state, locate)
        self.log: CallLog | None = None
        self.outputs: tuple[Tree, list[SSAValue]] = LEAF, []
        self.layer_calls: dict[str, LayerCall] = {}
        self.keeps_gradients = False
        self.guards = self.recorder.sizes.guards
        self.examples = call.examples
        for name, (low, high, example, may_be_fixed) in call.sizes.items():
            self.recorder.sizes.declare(name, low, high, example, must_vary=may_be_fixed == "never")

    def inputs(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        with modes_off():
            leaves = [
                self.recorder.add_input(leaf, value, shape) if isinstance(leaf, torch.Tensor | int) else leaf
                for leaf, value, shape in zip(self.call.leaves, self.builder.inputs, self._shapes)
            ]
        return self.call.with_leaves(leaves)

    @contextmanager
    def recording(self) -> Iterator[None]:
        """Raises the first refusal, even if the model caught it or raised something else."""
        outer, was_caching = THIS_THREAD.recorder, torch.is_autocast_cache_enabled()
        try:
            THIS_THREAD.recorder = self.recorder
            # A cached cast would be a constant in the program, or a stand-in in later eager calls.
            torch.set_autocast_cache_enabled(False)
            torch.clear_autocast_cache()
            with (
                GATE.tracing(),
                dynamo_kept_out(),
                torch.no_grad(),
                torch.jit.optimized_execution(False),
                ops_arrive_whole(),
                self.recorder,
                PythonCalls(self.recorder, self.log),
            ):
                yield
        except Exception:
            if self.recorder.refusal is None:
                raise
        finally:
            THIS_THREAD.recorder = outer
            torch.clear_autocast_cache()
            torch.set_autocast_cache_enabled(was_caching)
        if self.recorder.refusal is not None:
            raise type(self.recorder.refusal)(self.recorder.refusal.diagnostics)

    def has_used(self, tensor: torch.Tensor) -> bool:
        return self.recorder.has_used(tensor)

    def memory_of(self, tensor: torch.Tensor) -> Hashable:
        return self.recorder.slot_of(tensor).memory

    def write_back(self, pairs: Sequence[tuple[torch.Tensor, torch.Tensor]], outputs: Any) -> Any:
        """With each `tensor.data = new`, after which the tensor stands for its own memory again."""
        rebound = list(self.recorder.reassigned.values())
        outputs = super().write_back([*rebound, *pairs], outputs)
        for old, tensor in rebound:
            self.recorder.rebind(tensor, old)
        self.recorder.reassigned.clear()
        return outputs

    def set_outputs(self, outputs: Any) -> None:
        """Call this while recording."""
        leaves: list[Any] = []
        tree = take_apart(self.write_back([], outputs), leaves, "the output")
        recorder = self.recorder
        recorder.check_shared_arrays()
        recorder.sizes.check_placeholders()
        values = [
            recorder.slot_of(leaf).value if isinstance(leaf, torch.Tensor) else recorder.object_operand(leaf)
            for leaf in leaves
        ]
        self.outputs = tree, values
        if self.log is not None:
            self.log.add_outputs(tree, leaves)

    def real_values(self) -> dict[SSAValue, Any]:
        """The example inputs and the state, by their values in the program."""
        shapes = map_nested(lambda size: substitute(size, self.recorder.sizes.examples), self._shapes)
        return (
            dict(zip(self.builder.inputs, map(resized, self.call.leaves, shapes)))
            | self.recorder.reads.sources
        )

    def finish(self, scopes: dict[str, str], route: str = "trace") -> Document:
        tree, values = self.outputs
        self.recorder.close()
        self.builder.scopes = scopes
        placements = self.recorder.reads.declare(list(zip(self._names, self.call.leaves)))
        inputs = [
            Input(name, value.type, _dims(shape), placement)
            for name, value, shape, placement in zip(
                self._names, self.builder.inputs, self._shapes, placements
            )
        ]
        signature = Signature(inputs, self.call.parameters, tree, examples=self.examples)
        signature.ranges = self.call.ranges
        signature.sources = {str(guard.condition): guard.source for guard in self.guards}
        signature.guards = list(signature.sources)
        document = self.builder.finish(values, signature, route)
        self.recorder.drop_idle_ops()
        # The collector, which is paused, need not walk what only the trace needed.
        self.recorder.steps.clear()
        self.recorder.memories.clear()
        set_layer_calls(document.module, self.layer_calls)
        document.keeps_gradients = self.keeps_gradients
        return document


def _input_type(leaf: Any, shape: Any) -> Attribute:
    return TensorMeta.of(leaf)._replace(shape=shape).type if type(shape) is tuple else type_of(leaf)


def _dims(shape: Any) -> tuple[str, ...]:
    if type(shape) is tuple:
        return tuple(size.text for size in shape if type(size) is Expr)
    return () if shape is None else (str(shape),)
