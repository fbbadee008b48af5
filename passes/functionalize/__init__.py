from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp

from ...analysis.manager import take_analyses
from ...core.diagnostics import op_error
from ...core.performance import collector_paused
from ...core.xdsl_private import nested_ops
from ...dialects.aten.ops import AtenOp
from ...dialects.effects import effects_of
from ...dialects.structure import entry_function
from .copies import ViewRemoval
from .rewrite import FunctionRewrite


def functionalize(module: ModuleOp, context: Context | None = None, *, remove_views: bool = False) -> None:
    """Removes every mutation, or refuses with the op that stands in the way.

    What was written to inputs and state becomes further results, which `to_module()` copies back. Values, dtypes
    and random numbers are eager's. With `remove-views`, every view also becomes its copying form.
    """
    writers = [op for op in nested_ops(module) if isinstance(op, AtenOp) and effects_of(op).writes]
    with collector_paused():
        if writers:
            function = entry_function(module)
            inside = set(nested_ops(function))
            if (stray := next((op for op in writers if op not in inside), None)) is not None:
                raise op_error(
                    stray, f"nothing calls this code; only @{function.sym_name.data} is functionalized"
                )
            FunctionRewrite(take_analyses(context, function)).run()
        if remove_views:
            ViewRemoval(take_analyses(context, entry_function(module))).run()
