"""The back end of `torch.compile(model, backend="scopeir")`, which torch finds through an entry point."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ..core.document import Document
from ..core.errors import ScopeIRError, did_you_mean
from ..core.files import os_error
from ..frontends.pytorch.dynamo.graphs import compile_graph
from ..passes.infrastructure.manager import resolve_passes
from .program import Program

_OPTIONS = ("passes", "save_to")
_NUMBERS: dict[Path, itertools.count[int]] = collections.defaultdict(itertools.count)
"""For each folder, the number of its next graph."""


def backend(
    graph: Any, inputs: Sequence[Any], options: Mapping[str, Any] | None = None, mode: str | None = None
) -> Callable[..., Any]:
    """Runs `options["passes"]` on each graph, and saves it in the folder `options["save_to"]`."""
    options = dict(options or {}) | ({} if mode is None else {"mode": mode})
    for name in options.keys() - _OPTIONS:
        hint = did_you_mean(name, _OPTIONS) or f"; it has {' and '.join(map(repr, _OPTIONS))}"
        raise ScopeIRError(f"the scopeir back end has no option {name!r}{hint}")
    passes = resolve_passes(options.get("passes") or ())
    folder = Path(options["save_to"]).resolve() if options.get("save_to") else None
    stem = f"graph_{next(_NUMBERS[folder])}" if folder else ""

    def build(document: Document, is_backward: bool) -> Callable[..., Any]:
        program = Program(document).run_passes(passes)
        if folder is not None:
            try:
                folder.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise os_error("write", folder, error) from None
            program.save(folder / f"{stem}{'_backward' * is_backward}.mlir")
        return program.to_module().forward

    return compile_graph(graph, inputs, build)
