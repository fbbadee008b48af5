from xdsl.dialects.builtin import ModuleOp

from ..core.names import assign_unique_names, name_of
from ..core.xdsl_private import nested_ops


def unique_names(module: ModuleOp) -> None:
    """Makes the names of ops unique.

    Every member of a clash gets `[0]`, `[1]`, ... in program order, skipping any index that would give an
    existing name. A name used once has no suffix, and an op without a name gets none.
    """
    assign_unique_names({op: name for op in nested_ops(module) if (name := name_of(op)) is not None})
