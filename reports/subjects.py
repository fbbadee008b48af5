"""What every debugging tool starts from: a program, or a file that holds one. Imports no torch."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from ..api.loading import load
from ..api.program import Program, aten_document
from ..core.document import Document
from ..core.errors import ScopeIRError
from ..core.files import PathLike
from ..core.names import name_of
from ..dialects.structure import computing_ops
from ..passes.name_scopes import name_scopes

ProgramLike: TypeAlias = "Program | PathLike"
Arguments: TypeAlias = Sequence[Any] | None
Keywords: TypeAlias = Mapping[str, Any] | None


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
