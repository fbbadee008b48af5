"""A call of torch's API that has given one op gives that op again, without a trip through the dispatcher."""

from __future__ import annotations

from typing import Any

import torch
from torch.nn import functional

from ....core.sizes import Expr
from ....rewriting.recording import stand_in_slot
from .recorder import Recorder
from .torch_private import dispatch_mode_count, innermost_transform, is_any_autocast_enabled

_NAMES = """add add_ sub mul div neg pow mean sum rsqrt tanh relu cat matmul bmm addmm view reshape transpose permute
    unsqueeze expand softmax linear conv2d gelu silu layer_norm batch_norm dropout to __getitem__"""
_OWNERS = (torch, torch.Tensor, functional)
_FUNCTIONS = {getattr(owner, name) for owner in _OWNERS for name in _NAMES.split() if hasattr(owner, name)}
"""What each does depends on its arguments alone, and it passes all its tensors on."""
_FUNCTIONS.add(torch.ops.aten.contiguous.default)


class Repeats:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._functions = _FUNCTIONS if type(recorder) is Recorder else ()
        self._known: dict[Any, tuple[Any, list[int] | None]] = {}
        """For each call: the key of its plan, and the order of the operands if that is another."""

    def call(self, function: Any, args: Any, kwargs: Any) -> Any:
        recorder = self._recorder
        if (
            function not in self._functions
            or is_any_autocast_enabled()
            or innermost_transform() is not None
            or recorder.sizes.placeholders
        ):
            return function(*args, **kwargs)
        operands, slots = [], []
        settings = function, dispatch_mode_count(), torch.get_default_dtype()
        key = recorder.call_key(settings, args, kwargs, operands, slots, _unlike_any_other)
        if (known := self._known.get(key)) is not None:
            plan_key, order = known
            if order is not None:
                operands = [operands[at] for at in order]
                slots = [recorder.slot_of(item) for item in operands if type(item) is not Expr]
            return recorder.record(plan_key, plan_key[0], (), {}, operands, slots)
        count, recorder.last_call = len(recorder.steps), None
        result = function(*args, **kwargs)
        # With one tensor in two places, there is no telling which went where.
        if len(recorder.steps) == count + 1 and len(set(slots)) == len(slots):
            self._learn(key, list(map(id, operands)), result)
        return result

    def _learn(self, key: Any, given: list[int], result: Any) -> None:
        """`given` has the id of each tensor and size expression among the arguments."""
        slot = stand_in_slot(result)
        if self._recorder.last_call and slot and slot.value is self._recorder.steps[-1][1].results[0]:
            plan_key, operands = self._recorder.last_call
            if set(passed := list(map(id, operands))) == set(given):
                self._known[key] = plan_key, None if given == passed else list(map(given.index, passed))


def _unlike_any_other(argument: Any) -> object:
    """So a call with an argument that is not a plain one never repeats."""
    return object()
