"""The values of ops, by name."""

from __future__ import annotations

from fnmatch import fnmatchcase

import torch

from ..core.errors import ScopeIRError, did_you_mean
from ..core.names import name_of
from ..core.xdsl_private import nested_ops
from ..dialects.types import tensor_info
from .runs import Subject, finished_ops
from .subjects import Arguments, Keywords, ProgramLike, as_program, named_document


@torch.no_grad()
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
    subject = Subject(named_document(as_program(program, args, kwargs)), args, kwargs)
    names = {op: name for op in nested_ops(subject.function) if (name := name_of(op)) is not None}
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
    run = subject.run(backend, labels)
    return {
        labels[result]: value.clone()
        for op in finished_ops(run)
        for result in op.results
        if result in labels and torch.is_tensor(value := run.values.get(result))
    }
