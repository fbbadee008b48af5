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
    *,
    freeze_first_call: bool = False,
) -> Program:
    """Trace a Module or a function written with `scopeir.frontends.megengine` into the `mge` dialect.

    `inputs` are example arrays or Tensors: one, a sequence of positional arguments, or a mapping of keyword
    arguments. The ops are named as MegEngine names them after a dump with the same `arg_names` and
    `keep_opr_name`. Neither the model nor the inputs are changed.
    """
    from ..frontends.megengine.tracing.capture import to_document
    from ..frontends.megengine.tracing.later_calls import checked_capture

    if not callable(fn):
        raise ScopeIRError(f"from_megengine needs a function or a Module, not a {type(fn).__name__}")
    kwargs = inputs if isinstance(inputs, Mapping) else {}
    args = () if inputs is kwargs else inputs if isinstance(inputs, list | tuple) else (inputs,)
    captured = checked_capture(fn, args, kwargs, freeze_first_call)
    return Program(to_document(captured, arg_names, keep_opr_name=keep_opr_name))
