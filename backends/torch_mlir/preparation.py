"""The passes that bring a program down to what torch-mlir takes."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ...core.document import Document
from ...core.xdsl_private import nested_ops
from ...dialects.context import weights_of
from ...dialects.structure import entry_function
from ...passes.check_sizes import insert_size_checks
from ...passes.dce import eliminate_dead_code
from ...passes.decompose import decompose
from ...passes.infrastructure.manager import run_passes
from ...passes.lower_as_strided import lower_as_strided
from ...passes.lower_scans import lower_scans
from ...passes.name_scopes import name_scopes
from .rewrites import has_rule, rewrite_for_torch_mlir
from .support import kinds_left_whole, refuse_unsupported
from .value_checks import insert_value_checks


@dataclass(frozen=True)
class _Lower(ModulePass):
    name = "lower-for-torch-mlir"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        is_left_whole = kinds_left_whole(nested_ops(op))
        decompose(op, lambda schema: is_left_whole(schema) or has_rule(schema), weights=weights_of(ctx))
        lower_as_strided(op)
        lower_scans(op)
        insert_size_checks(op)
        insert_value_checks(op)
        rewrite_for_torch_mlir(op)
        eliminate_dead_code(op)
        name_scopes(op)


def prepare(document: Document) -> None:
    """In place: functional, in ops that torch-mlir has, and each with a unique name. Or one error."""
    entry_function(document.module)
    run_passes(document, _Lower())
    refuse_unsupported(entry_function(document.module))
