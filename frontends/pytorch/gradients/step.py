"""A training step: the model's forward, and then autograd, as a function that the tracer can record."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from xdsl.ir import OpResult

from ...python_state.patches import Patches, Replacement, wrapped
from ...python_state.unknown import refuse_unknown
from ..live.example_call import ExampleCall
from ..trace.this_thread import THIS_THREAD
from . import composites
from .recorder import GradientRecorder, RandomPosition
from .torch_private import autograd_on, run_backward


def training_step(model: Callable[..., Any], call: ExampleCall) -> Callable[..., Any]:
    """It returns the loss, and the gradient of each parameter that has one, by name."""

    def step(*args: Any, **kwargs: Any) -> Any:
        recorder: GradientRecorder = THIS_THREAD.recorder
        inputs = [leaf for leaf in call.leaves_of(args, kwargs) if isinstance(leaf, torch.Tensor)]
        for leaf, example in zip(inputs, (leaf for leaf in call.leaves if isinstance(leaf, torch.Tensor))):
            leaf.requires_grad_(example.requires_grad)
        try:
            with _PATCHES, autograd_on():
                loss = _loss_in(model(*args, **kwargs), recorder)
                recorder.fixed_location = _backward_location(loss, recorder)
                recorder.catch_gradients()
                run_backward(loss, torch.ones_like(loss))
            return loss, dict(_named_gradients(recorder, loss))
        finally:
            recorder.fixed_location = None
            recorder.gradients.clear()

    return step


def _loss_in(outputs: Any, recorder: GradientRecorder) -> torch.Tensor:
    refuse_unknown(outputs)
    loss = outputs.get("loss") if isinstance(outputs, Mapping) else getattr(outputs, "loss", outputs)
    loss = loss[0] if isinstance(loss, tuple | list) and loss else loss
    if (
        not isinstance(loss, torch.Tensor)
        or not loss.is_floating_point()
        or not all(size == 1 for size in loss.shape)
    ):
        found = (
            f"{loss.dtype} of shape {list(loss.shape)}"
            if isinstance(loss, torch.Tensor)
            else type(outputs).__name__
        )
        recorder.refuse(
            f"with gradients=True the model must return a loss of one element, but it returns a {found}; "
            "pass it labels, or wrap it: lambda x, y: loss_function(model(x), y)",
            is_final=True,
        )
    if not loss.requires_grad:
        recorder.refuse("the loss depends on no parameter that requires a gradient", is_final=True)
    return loss


def _backward_location(tensor: torch.Tensor, recorder: GradientRecorder) -> Any:
    value = recorder.slot_of(tensor).value
    is_computed = isinstance(value, OpResult) and value not in recorder.reads.sources
    return recorder.as_backward(value.op.location if is_computed else recorder.locate())  # pyright: ignore


def _named_gradients(recorder: GradientRecorder, loss: torch.Tensor) -> Iterator[tuple[str, torch.Tensor]]:
    """As `.grad` is, each is laid out like its parameter, and shares no memory."""
    taken = {recorder.slot_of(loss).memory}
    for entry in (*recorder.reads.state, *recorder.reads.lifted):
        if (gradient := recorder.gradients.pop(id(entry.value), None)) is None:
            continue
        gradient = _laid_out(gradient, entry.value, recorder, taken)
        taken.add(recorder.slot_of(gradient).memory)
        yield entry.name, gradient


@composites.as_one_call
def _laid_out(gradient: torch.Tensor, parameter: torch.Tensor, recorder: GradientRecorder, taken: Any) -> Any:
    found, wanted = recorder.slot_of(gradient), recorder.slot_of(parameter).geometry
    steps = zip(wanted.shape, found.geometry.strides, wanted.strides)
    is_alike = all(size == 1 or own == other for size, own, other in steps) and not found.geometry.is_conj
    if is_alike and found.memory not in taken and not recorder.is_outside(found.memory):
        return gradient
    recorder.fixed_location = _backward_location(gradient, recorder)
    if parameter.is_contiguous():
        return gradient.clone(memory_format=torch.contiguous_format)
    return torch.empty_like(parameter).copy_(gradient)


def _get_random_state(*_: Any, **options: Any) -> RandomPosition:
    return THIS_THREAD.recorder.random_position()


def _set_random_state(set_state: Callable[..., None], state: Any, *args: Any, **kwargs: Any) -> None:
    if isinstance(state, RandomPosition):
        return THIS_THREAD.recorder.draw_again_from(state)
    return set_state(state, *args, **kwargs)


def _replacements() -> Iterator[Replacement]:
    yield from composites.replacements()
    for owner in (torch, torch.cuda):
        yield wrapped(owner, "get_rng_state", _get_random_state, composites.is_under_autograd)
        yield wrapped(owner, "set_rng_state", _set_random_state, composites.is_under_autograd)


_PATCHES = Patches(_replacements)
