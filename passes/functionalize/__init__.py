from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ...core.diagnostics import op_error
from ...core.performance import collector_paused
from ...core.xdsl_private import block_ops, insert_op, nested_ops
from ...dialects.aten.ops import AtenOp, SchemaOp
from ...dialects.effects import effects_of
from ...dialects.structure import entry_function
from .copies import ViewRemoval
from .rewrite import FunctionRewrite


def functionalize(module: ModuleOp, remove_views: bool = False) -> None:
    writers = [op for op in nested_ops(module) if isinstance(op, AtenOp) and effects_of(op).writes]
    with collector_paused():
        if writers:
            _remove_writes(module, writers)
        if remove_views:
            ViewRemoval(entry_function(module)).run()


def _remove_writes(module: ModuleOp, writers: list[AtenOp]) -> None:
    function, top = entry_function(module), module.body.block
    ops = nested_ops(function)
    inside = set(ops)
    if (stray := next((op for op in writers if op not in inside), None)) is not None:
        raise op_error(stray, f"only @{function.sym_name.data} can be functionalized; inline this code there")
    rewrite = FunctionRewrite(function, ops)
    rewrite.run()
    known = {op.declared_class for op in block_ops(top) if isinstance(op, SchemaOp)}
    for op_type in rewrite.tracker.declared:
        if op_type not in known:
            insert_op(SchemaOp.declare(op_type.schema), top, top.first_op)


@dataclass(frozen=True)
class Functionalize(ModulePass):
    """Removes every mutation, or refuses with the op that stands in the way.

    1. No op writes memory or changes a tensor's shape afterwards, inside regions either.
    2. What was written to inputs and state becomes further results, which `to_module()` copies back.
    3. Values, dtypes and random numbers are eager's.
    4. Each new op has the location of the op that caused it.

    With `remove-views`, every view also becomes its copying form.
    """

    name = "functionalize"

    remove_views: bool = False

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        functionalize(op, self.remove_views)
