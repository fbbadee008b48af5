"""One module of a program as a program of its own, and as a ready test."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import dropwhile
from typing import Any

from ..api.program import Program, aten_document
from ..core.errors import ScopeIRError
from ..passes.extract import extract_part
from .subjects import Arguments, Keywords, ProgramLike, as_program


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

    from ..runtime.interpreter import copies_of
    from .runs import Subject, results_of

    document = aten_document(as_program(program, args, kwargs), marks_calls=True)
    part, (first_op, *_), sources, _ = extract_part(document.module, document.weights, scope, call)
    run = Subject(document, args, kwargs).run()
    recorded: dict[Any, Any] = {}
    with torch.no_grad():
        for _ in dropwhile(lambda step: step[0] is not first_op, run.steps()):
            fresh = [value for value in sources if value not in recorded and value in run.values]
            recorded.update(zip(fresh, copies_of([run.values[value] for value in fresh])))
            if len(recorded) == len(sources):
                break
        else:
            raise ScopeIRError(f"{scope!r} does not run on these inputs; give inputs that reach it")
    alone = Subject(part, [recorded[value] for value in sources], {})
    inputs = {declared.name: given for declared, given in zip(alone.signature.inputs, alone.call[0])}
    outputs = {name: item.content for name, item in results_of(alone.run()).outputs.items()}
    return Program(part), inputs, outputs
