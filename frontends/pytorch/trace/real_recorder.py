"""A recorder that runs every op for real, for models whose kernels have no meta form."""

from __future__ import annotations

from typing import Any

import torch
from xdsl.ir import SSAValue

from ....core.errors import ScopeIRError
from ....rewriting.recording import TensorSlot
from ....runtime.inference import KernelCall
from ....runtime.inference.samples import observe
from ....runtime.inference.static import depends_on_data
from ....runtime.torch_private import OpOverload, storage_id
from ....runtime.values import flat_results, type_of
from .plans import plan_call
from .recorder import Recorder
from .refusal import reads_values
from .torch_private import function_modes_off, modes_off


class RealRecorder(Recorder):
    """The model sees plain tensors, quantized ones too, and `close` undoes its writes and its draws.

    It refuses the ops that are known to depend on data, but cannot see a custom op that does. Override
    `object_operand` to allow arguments that are objects.
    """

    follows_values = False

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._made: set[int] = set()
        self._backups: dict[int, tuple[torch.UntypedStorage, torch.UntypedStorage]] = {}
        self._random_state: torch.Tensor | None = None

    def check_tensor(self, tensor: torch.Tensor) -> None:
        if not tensor.is_quantized:
            super().check_tensor(tensor)

    def add_input(self, example: torch.Tensor, value: SSAValue, sizes: Any = None) -> torch.Tensor:
        self.check_tensor(example)
        tensor = example.detach()
        self.adopt(tensor, value)
        return tensor

    def record(
        self, key: Any, func: OpOverload, args: Any, kwargs: Any, operands: list[Any], slots: list[TensorSlot]
    ) -> Any:
        returned: list[Any] = []

        def run() -> Any:
            returned.append(func(*args, **kwargs))
            return returned[0]

        with self.failure_refused(func):
            bound = self.bind(func, args, kwargs)
            if depends_on_data(bound.call):
                raise ScopeIRError(reads_values(f"'{bound.call.schema.kind}'"))
            tensors = [item for item in bound.operands if isinstance(item, torch.Tensor)]
            self._prepare_to_undo(bound.call, tensors)
            before = list(map(storage_id, tensors))
            plan = plan_call(bound, observe(bound.call, bound.operands, run), slots)
            made = [item for item in flat_results(returned[0]) if isinstance(item, torch.Tensor)]
            self._made.update(set(map(storage_id, made)).difference(before))
        if plan.is_recorded:
            with function_modes_off():
                results = flat_results(returned[0]) if plan.types else []
                plan = plan._replace(types=list(map(type_of, results)))
                for result, value in zip(results, self.add_step(plan, operands, slots).results):
                    if isinstance(result, torch.Tensor):
                        self.adopt(result, value)
        return returned[0]

    def _prepare_to_undo(self, call: KernelCall, tensors: list[torch.Tensor]) -> None:
        if call.effects.is_random and self._random_state is None:
            self._random_state = torch.default_generator.get_state()
        for tensor in tensors if call.effects.writes else ():
            memory = storage_id(tensor)
            if memory not in self._made and memory not in self._backups:
                self._backups[memory] = tensor.untyped_storage(), tensor.untyped_storage().clone()
        if call.effects.rebinds and call.schema.name != "detach_" and self.reads.is_state(tensors[0]):
            self.refuse_reshaped_state()

    def close(self) -> None:
        with modes_off():
            while self._backups:
                storage, backup = self._backups.popitem()[1]
                storage.copy_(backup)
            if self._random_state is not None:
                torch.default_generator.set_state(self._random_state)
                self._random_state = None
        super().close()
