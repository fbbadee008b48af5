"""Programs from files and from strings."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

from ..core.document import Document
from ..core.errors import ScopeIRError, SourceText
from ..core.files import PathLike
from ..core.weights import WeightStore
from ..frontends.file_kinds import ScriptOptions
from ..frontends.loading import load_document
from ..text.linked_weights import use_checkpoint
from ..text.reader import read_module
from .program import Program


def parse(text: str, *, allow_unregistered: bool = False) -> Program:
    """Read IR from a string. The program has no weights."""
    if not isinstance(text, str):
        raise ScopeIRError(
            f"parse takes the text of a program, got a {type(text).__name__}; for a file, use load"
        )
    weights = WeightStore(why_empty="it was parsed from a string; use scopeir.load on its file")
    return Program(Document(read_module(SourceText("<string>", text), allow_unregistered), weights, "none"))


def load(
    path: PathLike,
    args: Sequence[Any] | None = None,
    kwargs: Mapping[str, Any] | None = None,
    *,
    input_names: Sequence[str] | None = None,
    weights: PathLike | None = None,
    allow_unregistered: bool = False,
    trust: bool = False,
    freeze_first_call: bool = False,
) -> Program:
    """Read our text, a .pt2, a TorchScript or a .mge file, recognised by its content.

    TorchScript is run on the example `args` and `kwargs`, which a trace holds; code in it that does more than
    compute needs `trust`.
    `weights` is a .safetensors checkpoint to use in place of the weights that were saved with the program.
    """
    if not isinstance(path, str | os.PathLike):
        raise ScopeIRError(f"load takes a path, got a {type(path).__name__}; for a model, use from_torch")
    options = ScriptOptions(args, kwargs, input_names, trust, freeze_first_call)
    document = load_document(path, os.fspath(path), options, allow_unregistered)
    if weights is not None:
        use_checkpoint(document, weights)
    return Program(document)
