"""Whether a program that was captured from a model in training mode differs from what `eval()` would give."""

from __future__ import annotations

import inspect
from collections.abc import Sequence

from torch import nn

from ....core.document import Document
from ....core.xdsl_private import nested_ops
from ....dialects.aten.ops import AtenOp
from ....dialects.effects import effects_of, hidden_writes
from ...sources import is_project_file


def depends_on_training(modules: Sequence[tuple[str, nn.Module]], document: Document) -> bool:
    """Libraries ask for the mode even where it changes nothing, so of those only the ops count."""
    classes = {type(module) for _, module in modules if module.training}
    if not classes or not modules[0][1].training:
        return False
    bases = {base for kind in classes for base in kind.__mro__} - {nn.Module}
    methods = [
        inspect.unwrap(item) for base in bases for item in vars(base).values() if inspect.isfunction(item)
    ]
    askers = [
        method.__code__
        for method in methods
        if inspect.isfunction(method) and "training" in method.__code__.co_names
    ]
    if any(is_project_file(code.co_filename) for code in askers):
        return True
    return bool(askers) and any(
        (effects := effects_of(op)).is_random or (effects.writes and hidden_writes(op.schema.name))
        for op in nested_ops(document.module)
        if isinstance(op, AtenOp)
    )
