"""What every debugging tool starts from: a named program and a call of it."""

from __future__ import annotations

import copy
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, TypeAlias

from xdsl.ir import Operation

from ..api.loading import load
from ..api.program import Program, aten_document
from ..core.document import Document
from ..core.errors import ScopeIRError
from ..core.files import PathLike
from ..core.names import name_of
from ..dialects.model.declarations import params_of
from ..dialects.model.signature import Signature, read_signature
from ..dialects.structure import computing_ops, entry_function
from ..dialects.types import tensor_info
from ..passes.name_scopes import name_scopes

if TYPE_CHECKING:
    from torch import nn

    from ..runtime.interpreter import Interpreter

ProgramLike: TypeAlias = "Program | PathLike"
Arguments: TypeAlias = Sequence[Any] | None
Keywords: TypeAlias = Mapping[str, Any] | None
Call: TypeAlias = tuple[tuple[Any, ...], dict[str, Any]]

_progress: ContextVar[Callable[[int, int], None] | None] = ContextVar("progress", default=None)


def as_program(source: ProgramLike, args: Arguments = None, kwargs: Keywords = None) -> Program:
    if isinstance(source, Program):
        return source
    if not isinstance(source, str) and not hasattr(source, "__fspath__"):
        raise ScopeIRError(
            f"expected a Program or a path, got a {type(source).__name__}; capture it with from_torch"
        )
    return load(source, args, kwargs)


def named_document(program: Program) -> Document:
    """In the aten dialect, with a name on every op: the program's own document if it is so, else a copy."""
    document = aten_document(program)
    if not all(map(name_of, computing_ops(document.module))):
        document = document.clone()
        name_scopes(document.module)
    return document


def call_for(document: Document, args: Arguments, kwargs: Keywords) -> Call:
    """The call that was given, or else seeded random inputs."""
    import torch

    from ..runtime.inputs import call_with, random_inputs

    if args is None and kwargs is None:
        signature = read_signature(entry_function(document.module))
        return call_with(signature, random_inputs(signature))
    return (args,) if isinstance(args, torch.Tensor) else tuple(args or ()), dict(kwargs or {})


def with_inputs(signature: Signature, call: Call, flat: Sequence[Any]) -> Call:
    """The same call with other flat inputs, in containers of its own."""
    from ..runtime.call_check import CallChecker

    given = CallChecker(signature).unchecked_inputs(*call)
    return copy.deepcopy(call, {id(old): new for old, new in zip(given, flat)})


def in_precision_of(document: Document, call: Call, model: nn.Module | None = None) -> Call:
    """With floating inputs cast to what the program takes, so that one call serves all precisions.

    For the `model` in its place, only inputs in the dtype of the program's weights are cast, to that of its own.
    """
    import torch

    from ..runtime.call_check import CallChecker
    from ..runtime.values import TORCH_DTYPES

    targets = {name: dtype for name, dtype in TORCH_DTYPES.items() if dtype.is_floating_point}
    if model is not None:
        params = [param for param in params_of(document.module).values() if param.kind == "parameter"]
        ours = {info.dtype for param in params if (info := tensor_info(param.type))} & targets.keys()
        theirs = {weight.dtype for weight in model.parameters() if weight.is_floating_point()}
        targets = dict(zip(ours, theirs)) if len(ours) == len(theirs) == 1 else {}
    signature = read_signature(entry_function(document.module))
    given = CallChecker(signature).unchecked_inputs(*call)
    cast = [
        value.to(targets[info.dtype])
        if info and info.dtype in targets and torch.is_tensor(value) and value.is_floating_point()
        else value
        for value, info in zip(given, (tensor_info(item.type) for item in signature.inputs))
    ]
    return call if all(map(operator.is_, given, cast)) else with_inputs(signature, call, cast)


@contextmanager
def progress_shown_by(show: Callable[[int, int], None]) -> Iterator[None]:
    """`show` is told how many ops of how many have run."""
    token = _progress.set(show)
    try:
        yield
    finally:
        _progress.reset(token)


def steps_with_progress(interpreter: Interpreter) -> Iterator[tuple[Operation, bool]]:
    show = _progress.get()
    if show is None:
        yield from interpreter.steps()
        return
    positions = {op: index + 1 for index, op in enumerate(interpreter.ops)}
    for op, has_run in interpreter.steps():
        if has_run:
            show(positions[op], len(positions))
        yield op, has_run
