"""A recorder under autograd. It locates each backward op at the forward op that made its autograd node."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch
from xdsl.dialects.builtin import LocationAttr
from xdsl.ir import SSAValue

from ....core.provenance import make_location, origins, scope_of
from ....core.strides import dense_strides
from ....dialects.aten.ops import AtenOp
from ....dialects.builder import ProgramBuilder
from ....rewriting.recording import TensorSlot, TracedMemory
from ....runtime.inference import map_nested
from ....runtime.torch_private import OpOverload
from ..live.model_state import StateEntry
from ..trace.plans import Plan
from ..trace.recorder import Recorder
from ..trace.torch_private import function_modes_off, modes_off
from .torch_private import nodes_made, number_of, running_node, set_versions, version_of

_aten = torch.ops.aten


class RandomPosition(int):
    """Stands for a random state: the number of random ops before it."""


class GradientRecorder(Recorder):
    """The model's tensors stay real, with their hooks. Their gradients are caught on the way to `.grad`."""

    has_autograd = True

    def __init__(
        self, builder: ProgramBuilder, state: Sequence[StateEntry], locate: Callable[[], LocationAttr]
    ) -> None:
        super().__init__(builder, state, self._locate)
        self.gradients: dict[int, torch.Tensor] = {}
        """By the id of the real tensor."""
        self.leaves: list[torch.Tensor] = []
        """The real tensors that require a gradient."""
        self.fixed_location: LocationAttr | None = None
        self._locate_in_python = locate
        self._last_location = make_location("")
        self._node_locations: dict[int, LocationAttr] = {}
        self._layer_locations: dict[str | None, LocationAttr] = {}
        self._backward_locations: dict[Any, LocationAttr] = {}
        self._nodes_seen = nodes_made()
        self._real: list[torch.Tensor] = []
        self._versions: list[int] = []
        self._real_memory: set[TracedMemory] = set()
        self._accumulators: list[Any] = []
        self._draws: list[Any] | None = None
        """What each random op gave, once the model has asked for the random state."""
        self._next_draw = 0

    def _locate(self) -> LocationAttr:
        node = running_node()
        if node is None:
            return self.fixed_location or self._locate_in_python()
        # With gradients on, a checkpointed layer is running again.
        if torch.is_grad_enabled() and (origin := origins(location := self._locate_in_python())[0]).scope:
            return self.as_backward(
                location if origin.file else self._layer_locations.get(origin.scope, location)
            )
        # A parameter's own node has no number, and runs right after the one that gave it its gradient.
        return self.as_backward(self._node_locations.get(number_of(node), self._last_location))

    def as_backward(self, location: LocationAttr) -> LocationAttr:
        origin = next(iter(origins(location)), None)
        if origin is None:  # A trace that is only compared with another has no locations.
            return location
        if origin not in self._backward_locations:
            self._backward_locations[origin] = make_location(origin.call, origin.file, origin.line, True)
        return self._backward_locations[origin]

    def adopt(self, tensor: torch.Tensor, value: SSAValue) -> TensorSlot:
        slot = super().adopt(tensor, value)
        if tensor.grad_fn is not None:
            self.refuse(
                "forward uses a tensor that was computed with gradients before the call; "
                "compute it in forward, or detach() it",
                is_final=True,
            )
        self._real.append(tensor)
        self._versions.append(version_of(tensor))
        self._real_memory.add(slot.memory)
        if tensor.requires_grad:
            self.leaves.append(tensor)
        return slot

    def catch_gradients(self) -> None:
        """Call this before each backward pass."""
        for leaf in self.leaves[len(self._accumulators) :]:
            with modes_off(), torch.enable_grad():
                self._accumulators.append(torch.autograd.graph.get_gradient_edge(leaf).node)
            self._until_closed.enter_context(self._accumulators[-1].register_prehook(self._catcher(id(leaf))))

    def _catcher(self, key: int) -> Callable[[Any], Any]:
        thread = threading.get_ident()

        def catch(gradients: Any) -> Any:
            if threading.get_ident() != thread or gradients[0] is None:
                return None
            earlier = self.gradients.get(key)
            self.gradients[key] = gradients[0] if earlier is None else earlier + gradients[0]
            return (None,)

        return catch

    def add_step(self, plan: Plan, operands: list[Any], slots: list[TensorSlot]) -> AtenOp:
        op = super().add_step(plan, operands, slots)
        count = nodes_made()
        if count != self._nodes_seen:
            # An op's node is made before it. Those for a write through a view are made after the write.
            self._node_locations.update(dict.fromkeys(range(self._nodes_seen, count), self._last_location))
            self._nodes_seen = count
            has_history = torch.is_grad_enabled() and _requires_grad(operands)
            if has_history or not torch.is_grad_enabled():
                self._node_locations[count - 1] = op.location
            if (
                has_history
                and plan.call.schema.arguments[0].is_written
                and slots[0].memory in self._real_memory
            ):
                self.refuse(
                    "forward writes a tensor that has a gradient into the model's state, which would tie each "
                    "step to the one before; detach() it",
                    is_final=True,
                )
        if plan.call.op_class.name == "aten.detach":  # Autograd makes one of each tensor that it saves.
            self._idle_ops.append((op, slots[0].memory, len(self.steps)))
        self._last_location = self._layer_locations[scope_of(op)] = op.location
        return op

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is _aten._sparse_coo_tensor_with_dims_and_tensors.default:
            self.refuse("a program cannot give a sparse gradient; drop sparse_grad=True", is_final=True)
        if func is _aten.size.default:  # C++ that takes only static sizes.
            return list(map(int, args[0].shape))
        if self.sizes.arrived:
            args = map_nested(self.sizes.restore_placeholders, args)
            kwargs = {name: self.sizes.restore_placeholders(item) for name, item in (kwargs or {}).items()}
        # Dropout fills such a tensor in the order of its memory, which passes must know to draw the same.
        if func is _aten.empty_like.default and not (kwargs or {}).get("memory_format"):
            geometry = self.slot_of(args[0]).geometry
            if geometry.strides == dense_strides(geometry.shape):
                kwargs = (kwargs or {}) | {"memory_format": torch.contiguous_format}
        return super().__torch_dispatch__(func, types, args, kwargs)

    def random_position(self) -> RandomPosition:
        self._draws = self._draws or []
        return RandomPosition(self._next_draw)

    def draw_again_from(self, position: RandomPosition) -> None:
        self._next_draw = position

    def record(
        self, key: Any, func: OpOverload, args: Any, kwargs: Any, operands: list[Any], slots: list[TensorSlot]
    ) -> Any:
        """A program cannot set the random state, so a checkpointed layer gets its first draws again."""
        if self._draws is None or torch.Tag.nondeterministic_seeded not in func.tags:
            return super().record(key, func, args, kwargs, operands, slots)
        plan = self._plans.get(key)
        if plan is not None and not plan.call.effects.is_random:
            return super().record(key, func, args, kwargs, operands, slots)
        tensors = [item for item in operands if isinstance(item, torch.Tensor)]
        if self._next_draw == len(self._draws):
            results = super().record(key, func, args, kwargs, operands, slots)
            plan = self.steps[-1][0]
            if plan.call.effects.is_random:
                written = {index: self._copy(tensors[index]) for index in plan.written}
                is_in_place = bool(tensors) and results is tensors[0]
                self._draws.append((key, written, None if is_in_place else map_nested(self._copy, results)))
                self._next_draw += 1
            return results
        first_key, written, results = self._draws[self._next_draw]
        if key != first_key:
            self.refuse(
                "forward sets the random state, and then draws other numbers than before", is_final=True
            )
        self._next_draw += 1
        for index, value in written.items():
            self.__torch_dispatch__(_aten.copy_.default, (), (tensors[index], value))
        return tensors[0] if results is None else map_nested(self._copy, results)

    def _copy(self, value: Any) -> Any:
        is_tensor = isinstance(value, torch.Tensor)
        return self.__torch_dispatch__(_aten.clone.default, (), (value,)) if is_tensor else value

    def is_outside(self, memory: TracedMemory) -> bool:
        """Whether it belongs to the model or to an input."""
        return memory in self._real_memory or any(slot.memory is memory for slot in self._input_slots)

    def close(self) -> None:
        set_versions(self._real, self._versions)
        for table in (self.gradients, self.leaves, self._accumulators, self._real, self._draws or []):
            table.clear()
        super().close()


def _requires_grad(operands: list[Any]) -> bool:
    with function_modes_off():
        return any(isinstance(item, torch.Tensor) and item.requires_grad for item in operands)
