"""Runs some of a program's functions through other callables, such as the same parts compiled for a device."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from ...analysis.manager import analyses_of
from ...core.diagnostics import op_error
from ...core.document import Document
from ...core.errors import ScopeIRError
from ...core.xdsl_private import erase_op, new_op
from ...dialects.context import ProgramContext
from ...dialects.functions import ExternalCall, marked_ranges
from ...dialects.structure import entry_function
from ...dialects.types import is_tensor
from ...rewriting.builder import Builder
from ...rewriting.layout_repair import LayoutRepair
from . import extract_part


def delegate(document: Document, functions: Mapping[str, Callable[..., Any]]) -> None:
    """In place, on a document whose calls are inlined and marked. A callable is called like the extracted part."""
    module, builder, context = document.module, Builder(), ProgramContext(document.weights)
    analyses, ranges = analyses_of(context, entry_function(module)), list(marked_ranges(module))
    targets = {f"@{name.removeprefix('@')}": target for name, target in functions.items()}
    parts = {name: extract_part(module, document.weights, name, 0, context) for name in targets}
    if analyses.aliases.has_writes:
        raise ScopeIRError(
            "another back end cannot see the program's writes; run 'functionalize' before Partition"
        )
    repair, renamed = LayoutRepair(analyses), {}
    for name, (_, ops, sources, outputs) in parts.items():
        call_count = sum(f"@{begin.function_name}" == name for begin, *_ in ranges)
        if call_count > 1 or not all(op.parent for op in ops):
            raise ScopeIRError(
                f"{name} is called more than once, or overlaps another of these; use Partition"
            )
        builder.move_to(ops[0])
        operands = [renamed.get(value, value) for value in sources]
        call = builder.insert(new_op(ExternalCall, operands, [value.type for value in outputs], {}, {}))
        call.target = targets[name]
        for old, new in zip(outputs, call.results):
            if is_tensor(old) and (new := repair.replacement(builder, old, new)) is None:
                raise op_error(
                    ops[0], f"later ops depend on the strides that {name} gives; run 'core-aten' first"
                )
            old.replace_all_uses_with(new)
            renamed[old] = new
        for op in reversed(ops):
            erase_op(op)
    for begin, end, _ in ranges:
        erase_op(begin)
        erase_op(end)
    repair.finish()
