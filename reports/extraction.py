"""One module of a program as a program of its own, and as a ready test."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..api.program import Program, aten_document
from ..core.errors import ScopeIRError
from ..passes.extract import extract as extract_part
from .subjects import Arguments, Keywords, ProgramLike, as_program, call_for, steps_with_progress


def extract(program: ProgramLike, scope: str | Sequence[str], call: int = 0) -> Program:
    """A part of the program as a program of its own, with only its weights. The program is not changed.

    `scope` is a layer, a glob, a list of those, or a function such as "@part_0". `call` counts repeated calls.
    """
    document = aten_document(as_program(program), marks_calls=True)
    return Program(extract_part(document.module, document.weights, scope, call).document)


def extract_test(
    program: ProgramLike,
    scope: str | Sequence[str],
    args: Arguments = None,
    kwargs: Keywords = None,
    *,
    call: int = 0,
) -> tuple[Program, dict[str, Any], dict[str, Any]]:
    """`extract`, with what the module is given when the whole program runs on this call, and what it gives.

    Returns the program, its inputs by name and its outputs by name.
    """
    import torch

    from ..dialects.model.signature import read_signature
    from ..dialects.structure import entry_function
    from ..runtime.interpreter import Interpreter, copies_of
    from .compare.runs import TorchRun

    document = aten_document(as_program(program, args, kwargs), marks_calls=True)
    part, (first_op, *_), sources, _ = extract_part(document.module, document.weights, scope, call)
    interpreter = Interpreter(document, *call_for(document, args, kwargs))
    recorded: dict[Any, Any] = {}
    has_begun = False
    with torch.no_grad():
        for op, _ in steps_with_progress(interpreter):
            has_begun |= op is first_op
            if has_begun:
                fresh = [value for value in sources if value not in recorded and value in interpreter.values]
                recorded.update(zip(fresh, copies_of([interpreter.values[value] for value in fresh])))
                if len(recorded) == len(sources):
                    break
    if not has_begun:
        raise ScopeIRError(f"{scope!r} does not run on these inputs; give inputs that reach it")
    names = [declared.name for declared in read_signature(entry_function(part.module)).inputs]
    inputs = [recorded[value] for value in sources]
    outputs = TorchRun(part, (tuple(inputs), {})).finished().outputs
    return Program(part), dict(zip(names, inputs)), {name: item.content for name, item in outputs.items()}
