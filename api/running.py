"""Runs a program for a caller that wants flat, named outputs."""

from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any

from ..core.errors import ScopeIRError, first_line
from ..dialects.model.signature import read_signature
from ..dialects.structure import entry_function
from ..runtime.interpreter import Interpreter
from ..runtime.trees import collect_leaves
from .exporting import compile
from .program import Program, aten_document


def named_outputs(
    program: Program, args: Sequence[Any], kwargs: Mapping[str, Any], backend: str = "torch"
) -> dict[str, Any]:
    module = compile(program, backend)
    try:
        returned = module(*args, **kwargs)
    except ScopeIRError:
        raise
    except Exception as error:
        if backend == "torch":  # Op by op, the same failure comes with its layer and its line.
            deque(Interpreter(aten_document(program), args, kwargs).steps(), maxlen=0)
        raise ScopeIRError(f"the program failed on these inputs: {first_line(error)}") from error
    leaves: list[Any] = []
    collect_leaves(
        (signature := read_signature(entry_function(program.module))).outputs, returned, leaves, "output"
    )
    return dict(zip(signature.output_names, leaves))
