"""The passes that bring a program down to what torch-mlir takes."""

from __future__ import annotations

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp

from ...core.document import Document
from ...core.xdsl_private import nested_ops
from ...dialects.context import weights_of
from ...dialects.model.signature import read_signature
from ...dialects.structure import entry_function
from ...passes.check_sizes import insert_size_checks
from ...passes.dce import eliminate_dead_code
from ...passes.decompose import decompose
from ...passes.fix_sizes import write_known_sizes
from ...passes.infrastructure.function_pass import pass_from_module_function
from ...passes.infrastructure.manager import run_passes
from ...passes.lower_as_strided import lower_as_strided
from ...passes.lower_scans import lower_scans
from ...passes.name_scopes import name_scopes
from .rewrites import has_rule, rewrite_for_torch_mlir
from .support import kinds_left_whole, refuse_unsupported
from .value_checks import insert_value_checks


def lower_for_torch_mlir(module: ModuleOp, context: Context) -> None:
    is_left_whole = kinds_left_whole(nested_ops(module))
    decompose(
        module,
        lambda schema: is_left_whole(schema) or has_rule(schema),
        weights=weights_of(context),
        uses_fallbacks=True,
        context=context,
    )
    lower_as_strided(module, context)
    lower_scans(module)
    if any(item.dims for item in read_signature(entry_function(module)).inputs):
        # A `?` never broadcasts there, so one that is always 1, as in `x - x[:, :1]`, must say so.
        write_known_sizes(entry_function(module), context)
    insert_size_checks(module)
    insert_value_checks(module)
    rewrite_for_torch_mlir(module)
    eliminate_dead_code(module)
    name_scopes(module)


def prepare(document: Document) -> None:
    """In place: functional, in ops that torch-mlir has, and each with a unique name. Or one error."""
    entry_function(document.module)
    run_passes(document, pass_from_module_function(lower_for_torch_mlir)())
    refuse_unsupported(entry_function(document.module))
