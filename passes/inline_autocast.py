from xdsl.dialects.builtin import ModuleOp

from ..core.weights import WeightStore
from ..core.xdsl_private import nested_ops
from ..dialects.model.control_flow import AutocastOp


def has_autocast(module: ModuleOp) -> bool:
    return AutocastOp in map(type, nested_ops(module))


def inline_autocast(module: ModuleOp, weights: WeightStore | None = None) -> None:
    """Replaces each `model.autocast` region by its ops, with the casts that autocast would make written out.

    The casts are found by tracing each distinct call under torch's autocast, and have the scope of the op that
    they serve. A composite op is opened up only if autocast acts inside it. CUDA regions need no CUDA device.
    """
    if has_autocast(module):
        from .decompose.autocast import AutocastInliner

        AutocastInliner(module, weights).run()
