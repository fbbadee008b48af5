"""A call of torch's API that has given one op gives that op again, without a trip through the dispatcher."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.nn import functional

from ....core.sizes import Expr
from ....rewriting.recording import stand_in_slot
from ....runtime.inference.torch_private import attention_settings
from .plans import Plan
from .recorder import Recorder
from .torch_private import dispatch_mode_count, innermost_transform, is_any_autocast_enabled

_NAMES = """add add_ sub mul div neg pow mean sum rsqrt tanh relu cat matmul bmm addmm view reshape transpose permute
    unsqueeze expand split softmax linear conv2d gelu silu layer_norm batch_norm dropout to __getitem__"""
_ATTENTION = functional.scaled_dot_product_attention
_OWNERS = (torch, torch.Tensor, functional)
_FUNCTIONS = {getattr(owner, name) for owner in _OWNERS for name in _NAMES.split() if hasattr(owner, name)}
"""What each does depends on its arguments alone."""
_FUNCTIONS |= {_ATTENTION, torch.ops.aten.contiguous.default}


class _Known(NamedTuple):
    plan: Plan
    order: list[int] | None
    """Of the op's operands among those of the call, if that is another."""
    gives_tuple: bool


class Repeats:
    def __init__(self, recorder: Recorder, check: Callable[[Any], None]) -> None:
        """`check` sees each function that is called where no call can repeat."""
        self._recorder, self._check = recorder, check
        self._functions = _FUNCTIONS if type(recorder) is Recorder else ()
        self._known: dict[Any, _Known] = {}

    def call(self, function: Any, args: Any, kwargs: Any) -> Any:
        recorder = self._recorder
        if (
            function not in self._functions
            or is_any_autocast_enabled()
            or innermost_transform() is not None
            or recorder.sizes.placeholders
        ):
            self._check(function)
            return function(*args, **kwargs)
        operands, slots = [], []
        settings = (function, dispatch_mode_count(), torch.get_default_dtype())
        if function is _ATTENTION:
            settings += attention_settings()
        key = recorder.call_key(settings, args, kwargs, operands, slots, _unlike_any_other)
        if (known := self._known.get(key)) is not None:
            plan, order, gives_tuple = known
            if order is not None:
                operands = [operands[at] for at in order]
                slots = [recorder.slot_of(item) for item in operands if type(item) is not Expr]
            result = recorder.apply(plan, operands, slots)
            return tuple(result) if gives_tuple else result
        count = len(recorder.steps)
        result = function(*args, **kwargs)
        # With one tensor in two places, there is no telling which went where.
        if len(recorder.steps) == count + 1 and len(set(slots)) == len(slots):
            self._learn(key, list(map(id, operands)), result)
        return result

    def _learn(self, key: Any, given: list[int], result: Any) -> None:
        """`given` has the id of each tensor and size expression among the arguments."""
        slots = map(stand_in_slot, result if (gives_tuple := type(result) is tuple) else [result])
        (plan, op), passed = self._recorder.steps[-1], self._recorder.last_operands
        is_result = [slot and slot.value for slot in slots] == list(op.results)
        if is_result and set(passed) == set(given) and not plan.has_new_symbols:
            order = None if given == passed else list(map(given.index, passed))
            self._known[key] = _Known(plan, order, gives_tuple)


def _unlike_any_other(argument: Any) -> object:
    """So a call with an argument that is not a plain one never repeats."""
    return object()
