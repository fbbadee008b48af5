"""A call of torch's API that has given one op gives that op again, without a trip through the dispatcher."""

from __future__ import annotations

from typing import Any

import torch
from torch.nn import functional

from .recorder import Recorder
from .stand_ins import TensorSlot, stand_in_slot
from .torch_private import dispatch_mode_count, innermost_transform, is_any_autocast_enabled

_NAMES = """add sub mul div neg pow mean sum rsqrt tanh relu cat matmul bmm addmm view reshape transpose permute
    unsqueeze expand softmax linear conv2d gelu silu layer_norm batch_norm dropout __getitem__"""
_OWNERS = (torch, torch.Tensor, functional)
FUNCTIONS = {getattr(owner, name) for owner in _OWNERS for name in _NAMES.split() if hasattr(owner, name)}
"""What each does depends on its arguments alone, and it passes all its tensors on."""
_PLAIN = {int, str, type(None), type(...), torch.dtype}


class Repeats:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._known: dict[Any, tuple[Any, list[int] | None]] = {}
        """For each call: the key of its plan, and the order of the operands if that is another."""

    def call(self, function: Any, args: Any, kwargs: Any) -> Any:
        recorder = self._recorder
        if is_any_autocast_enabled() or innermost_transform() is not None or recorder.sizes.placeholders:
            return function(*args, **kwargs)
        key, tensors, slots = [function, dispatch_mode_count(), torch.get_default_dtype(), *kwargs], [], []
        if not self._describe((*args, *kwargs.values()) if kwargs else args, key, tensors, slots):
            return function(*args, **kwargs)
        if (known := self._known.get(call := tuple(key))) is not None:
            plan_key, order = known
            if order is not None:
                tensors, slots = [tensors[at] for at in order], [slots[at] for at in order]
            return recorder.record(plan_key, plan_key[0], (), {}, tensors, slots)
        count, recorder.last_simple_call = len(recorder.steps), None
        result = function(*args, **kwargs)
        if len(recorder.steps) == count + 1:
            self._learn(call, slots, result)
        return result

    def _learn(self, key: Any, given: list[TensorSlot], result: Any) -> None:
        if self._recorder.last_simple_call is None:
            return
        plan_key, operands = self._recorder.last_simple_call
        slot = stand_in_slot(result)
        is_ops_result = slot is not None and slot.value is self._recorder.steps[-1][1].results[0]
        # With one tensor in two places, there is no telling which went where.
        if is_ops_result and len(set(given)) == len(given) == len(operands) and set(given) == set(operands):
            self._known[key] = plan_key, None if given == operands else list(map(given.index, operands))

    def _describe(self, values: Any, key: list[Any], tensors: list[Any], slots: list[TensorSlot]) -> bool:
        """False if any value is not a plain one."""
        for value in values:
            kind = type(value)
            if kind is torch.Tensor or kind is torch.nn.Parameter:
                tensors.append(value)
                slots.append(slot := self._recorder.slot_of(value))
                key.append((slot.geometry_id,))
            elif kind in _PLAIN:
                key.append(value)
            elif kind is float or kind is bool:
                key.append((kind, repr(value)))  # In Python 1 == 1.0 == True and 0.0 == -0.0.
            elif kind is tuple or kind is list or kind is torch.Size or kind is slice:
                items = (value.start, value.stop, value.step) if kind is slice else value
                key.append((kind, len(items)))
                if not self._describe(items, key, tensors, slots):
                    return False
            else:
                return False
        return True
