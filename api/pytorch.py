"""The way in from a PyTorch model."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from .program import Program


def from_torch(
    model: Any,
    args: Sequence[Any] | None = (),
    kwargs: Mapping[str, Any] | None = None,
    dynamic_shapes: Any = None,
    input_names: Sequence[str] | None = None,
    capture: Literal["auto", "trace", "export"] = "auto",
    *,
    gradients: bool = False,
    freeze_first_call: bool = False,
) -> Program:
    """Capture a module, a function, TorchScript or an ExportedProgram from an example call, changing neither.

    `dynamic_shapes` names sizes that vary: `{"x": {0: "batch"}}`. `capture` picks the tracer or torch.export.
    With `gradients`, the program returns the loss and each parameter's gradient by name. `freeze_first_call` accepts
    a model whose later calls would differ, and repeats the first.
    """
    from ..frontends.pytorch.capture import capture_model

    return Program(
        capture_model(model, args, kwargs, dynamic_shapes, input_names, capture, freeze_first_call, gradients)
    )
