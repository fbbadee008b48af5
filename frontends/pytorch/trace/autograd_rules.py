"""Whether autograd through a trace's ops gives the model's gradients, though a trace keeps none of its rules.

Those are `no_grad` blocks, custom functions, hooks, and code that asks whether there are gradients.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import CodeType
from typing import Any

import torch
from torch import nn
from xdsl.ir import SSAValue

from ....core.xdsl_private import operands_of
from ....dialects.effects import effects_of
from ....dialects.types import tensor_info
from ....runtime.values import TORCH_DTYPES
from ...python_state.patches import Replacement, wrapped
from ...sources import user_path
from .recorder import Recorder
from .this_thread import THIS_THREAD, is_tracing
from .torch_private import has_backward_hooks


def keeps_gradients(
    recorder: Recorder, modules: Sequence[tuple[str, nn.Module]], user_code: Iterable[CodeType]
) -> bool:
    """`user_code` has the functions that made the ops."""
    return not (
        recorder.has_autograd
        or recorder.loses_autograd_rules
        or has_backward_hooks([module for _, module in modules], recorder.reads.sources.values())
        or any(map(_asks_for_grad_mode, user_code))
        or _stops_a_gradient(recorder)
    )


def _asks_for_grad_mode(code: CodeType) -> bool:
    """transformers asks in every layer, but only to save memory."""
    return "is_grad_enabled" in code.co_names and not str(user_path(code.co_filename)).startswith(
        "transformers/"
    )


def _stops_a_gradient(recorder: Recorder) -> bool:
    """Whether an op in a `no_grad` block depends on a parameter or on a floating input."""
    stopped = {position for start, end in recorder.no_grad_blocks for position in range(start, end)}
    memories = recorder.memories
    parameters = [
        value for value, tensor in recorder.reads.sources.items() if isinstance(tensor, nn.Parameter)
    ]
    inputs = [value for value in recorder.builder.inputs if _can_have_gradient(value)]
    reached = {memories.get(value) for value in (*parameters, *inputs)}
    for position, (_, op) in enumerate(recorder.steps[: max(stopped, default=-1) + 1]):
        operands = [memories.get(operand) for operand in operands_of(op)]
        if any(memory is not None and memory in reached for memory in operands):
            if position in stopped:
                return True
            reached.update(
                map(memories.get, op.results), (operands[index] for index in effects_of(op).writes)
            )
    return False


def _can_have_gradient(value: SSAValue) -> bool:
    dtype = TORCH_DTYPES[info.dtype] if (info := tensor_info(value.type)) else torch.int64
    return dtype.is_floating_point or dtype.is_complex


def _enter(enter: Callable[[Any], None], block: Any) -> None:
    block.first_step = len(THIS_THREAD.recorder.steps)
    enter(block)


def _leave(leave: Callable[..., None], block: Any, *exception: Any) -> None:
    recorder = THIS_THREAD.recorder
    recorder.no_grad_blocks.append((vars(block).pop("first_step", 0), len(recorder.steps)))
    leave(block, *exception)


def _set_mode(initialize: Callable[..., None], /, *args: Any, **kwargs: Any) -> None:
    if user_path(sys._getframe(2).f_code.co_filename) is not None:
        THIS_THREAD.recorder.loses_autograd_rules = True
    initialize(*args, **kwargs)


def replacements() -> Iterator[Replacement]:
    for block in (torch.no_grad, torch.inference_mode, torch.set_grad_enabled):
        yield wrapped(block, "__enter__", _enter, is_tracing)
        yield wrapped(block, "__exit__", _leave, is_tracing)
    yield wrapped(torch.set_grad_enabled, "__init__", _set_mode, is_tracing)
