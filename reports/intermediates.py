"""The values of ops, by name."""

from __future__ import annotations

from fnmatch import fnmatchcase

import torch

from ..backends.table import make_runner
from ..core.errors import ScopeIRError, did_you_mean
from ..core.names import name_of
from ..dialects.types import tensor_info
from ..runtime.interpreter import Interpreter
from .subjects import (
    Arguments,
    Keywords,
    ProgramLike,
    as_program,
    call_for,
    named_document,
    steps_with_progress,
)


def intermediate_values(
    program: ProgramLike,
    pattern: str,
    args: Arguments = None,
    kwargs: Keywords = None,
    *,
    backend: str = "torch",
) -> dict[str, torch.Tensor]:
    """The tensor that each op gave whose name matches a glob, such as `layers.3.*`, as it was right after the op.

    Several results of one op are `name:0`, `name:1`, ... For an op in a loop, it is the last value; other back
    ends than torch give none from inside control flow.
    """
    document = named_document(as_program(program, args, kwargs))
    interpreter = Interpreter(document, *call_for(document, args, kwargs))
    names = {op: name for op in interpreter.ops if (name := name_of(op)) is not None}
    # In a name, brackets are a suffix; in a glob, they would be a set of characters.
    globs = {pattern, pattern.replace("[", "[[]")}
    wanted = {op: name for op, name in names.items() if any(fnmatchcase(name, glob) for glob in globs)}
    if not wanted:
        raise ScopeIRError(f"no op's name matches {pattern!r}{did_you_mean(pattern, names.values())}")
    labels = {
        result: name + (f":{result.index}" if len(op.results) > 1 else "")
        for op, name in wanted.items()
        for result in op.results
        if tensor_info(result.type)
    }
    if backend != "torch":
        observed = [value for value in labels if value.op.parent is interpreter.function.body.block]
        values = make_runner(backend, document, observed=observed).run(interpreter.inputs)[1]
        return {labels[value]: tensor for value, tensor in zip(observed, values)}
    found = {}
    with torch.no_grad():
        for op, has_run in steps_with_progress(interpreter):
            for result in op.results if has_run else ():
                if result in labels and isinstance(value := interpreter.values[result], torch.Tensor):
                    found[labels[result]] = value.clone()
    return found
