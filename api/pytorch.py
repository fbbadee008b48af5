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
    """Capture an nn.Module, a function, a ScriptModule, an fx.GraphModule or an ExportedProgram.

    `args` and `kwargs` are an example call; an ExportedProgram needs none. `dynamic_shapes` names the sizes that
    vary, as in `{"x": {0: "batch"}}`. `input_names` renames the tensor inputs, in order. `capture` chooses between
    the direct tracer and torch.export; "auto" traces, and exports where a trace could be wrong. Neither the model
    nor the inputs are changed.
    """
    from ..frontends.pytorch.capture import capture_model

    return Program(
        capture_model(model, args, kwargs, dynamic_shapes, input_names, capture, freeze_first_call, gradients)
    )
