"""Whether a program that was captured from a model in training mode differs from what `eval()` would give."""

from __future__ import annotations

import inspect
from collections.abc import Sequence

from torch import nn

from ....core.document import Document
from ....core.xdsl_private import nested_ops
from ....dialects.aten.ops import AtenOp
from ....dialects.effects import effects_of, hidden_writes
from ..sources import is_project_file


def depends_on_training(modules: Sequence[tuple[str, nn.Module]], document: Document) -> bool:
    """Libraries ask for the mode even where it changes nothing, so of those only the ops count."""
    classes = {type(module) for _, module in modules if module.training}
    if not classes or not modules[0][1].training:
        return False
    functions = {
        item
        for kind in classes
        for base in kind.__mro__
        for item in vars(base).values()
        if inspect.isfunction(item)
    }
    codes = [
        inspect.unwrap(function).__code__
        for function in functions
        if hasattr(inspect.unwrap(function), "__code__")
    ]
    askers = [
        code
        for code in codes
        if "training" in code.co_names and "/nn/modules/module.py" not in code.co_filename
    ]
    if any(is_project_file(code.co_filename) for code in askers):
        return True
    return bool(askers) and any(
        (effects := effects_of(op)).is_random or (effects.writes and hidden_writes(op.schema.name))
        for op in nested_ops(document.module)
        if isinstance(op, AtenOp)
    )
