"""The way in from a model written for MegEngine."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..core.errors import ScopeIRError
from .program import Program


def from_megengine(
    fn: Callable[..., Any],
    inputs: Any,
    arg_names: str | Sequence[str | None] | None = None,
    keep_opr_name: bool = True,
) -> Program:
    """Trace a Module or a function written with `scopeir.frontends.megengine` into the `mge` dialect.

    `inputs` are example arrays or Tensors: one, a sequence of positional arguments, or a mapping of keyword
    arguments. The ops are named as MegEngine names them after a dump with the same `arg_names` and
    `keep_opr_name`. Neither the model nor the inputs are changed.
    """
    from ..frontends.megengine.tracing.capture import capture, to_document

    if not callable(fn):
        raise ScopeIRError(f"from_megengine needs a function or a Module, not a {type(fn).__name__}")
    if isinstance(inputs, Mapping):
        captured = capture(fn, (), inputs)
    else:
        captured = capture(fn, inputs if isinstance(inputs, list | tuple) else (inputs,), {})
    captured.restore_model()
    return Program(to_document(captured, arg_names, keep_opr_name=keep_opr_name))
