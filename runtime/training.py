"""Where a program may lack its model's autograd rules, a gradient that reaches it is refused, not lost or wrong."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NoReturn

import torch

from ..core.errors import ScopeIRError


def refuse_gradients() -> NoReturn:
    raise ScopeIRError(
        "autograd cannot go through this program, which may lack the model's no_grad blocks, hooks or custom "
        'backward functions; use from_torch(..., gradients=True) or torch.compile(model, backend="scopeir"), '
        "or run it under torch.no_grad()"
    )


class _WithoutGradients(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, run: Callable[[], Sequence[Any]], *sources: torch.Tensor) -> tuple[Any, ...]:
        return tuple(run())

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> NoReturn:
        refuse_gradients()


def gradient_sources(
    inputs: Sequence[Any], state: Mapping[str, Any], written_inputs: Iterable[Any]
) -> list[torch.Tensor]:
    """The tensors to which autograd expects a way back from this call."""
    if not torch.is_grad_enabled():
        return []
    sources = [value for value in (*inputs, *state.values()) if getattr(value, "requires_grad", False)]
    # The tracer sets the flag of torch.export too, but its tensors are plain ones.
    if torch.compiler.is_exporting() and (
        torch.compiler.is_dynamo_compiling() or any(type(value).__name__ == "FakeTensor" for value in sources)
    ):
        return []
    if sources and any(type(index) is int and inputs[index].requires_grad for index in written_inputs):
        refuse_gradients()
    return sources


def run_without_gradients(
    run: Callable[..., Sequence[Any]], inputs: Sequence[Any], state: Any, sources: Sequence[torch.Tensor]
) -> Sequence[Any]:
    """The results depend on `sources`, and raise if a gradient reaches them."""
    if not sources:
        return run(inputs, state)
    return _WithoutGradients.apply(lambda: run(inputs, state), *sources)  # pyright: ignore[reportReturnType]
