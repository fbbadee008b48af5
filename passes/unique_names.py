from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ..core.names import assign_unique_names, name_of
from ..core.xdsl_private import nested_ops


@dataclass(frozen=True)
class UniqueNames(ModulePass):
    """Makes the names of ops unique.

    Every member of a clash gets `[0]`, `[1]`, ... in program order, skipping any index that would give an
    existing name. A name used once has no suffix, and an op without a name gets none.
    """

    name = "unique-names"
    sees_calls = True

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        assign_unique_names({inner: name for inner in nested_ops(op) if (name := name_of(inner)) is not None})


def unique_names(module: ModuleOp) -> None:
    assign_unique_names({op: name for op in nested_ops(module) if (name := name_of(op)) is not None})
