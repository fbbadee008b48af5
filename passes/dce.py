from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.transforms.dead_code_elimination import would_be_trivially_dead

from ..core.weights import WeightStore
from ..core.xdsl_private import block_ops, erase_op
from ..dialects.aten.ops import AtenOp
from ..dialects.effects import effects_of
from ..dialects.model.control_flow import RegionOp
from ..dialects.model.declarations import GetOp, params_of
from ..dialects.structure import is_computing, is_unused
from ..rewriting.state import retire_unread


def _is_removable(op: Operation) -> bool:
    if isinstance(op, AtenOp | GetOp | RegionOp) or hasattr(op, "effects"):
        return effects_of(op).is_pure
    return is_computing(op) and would_be_trivially_dead(op)


def eliminate_dead_code(root: Operation) -> set[str]:
    """Returns the parameters of which a read was removed."""
    unread: set[str] = set()
    for region in root.regions:
        for block in region.blocks:
            for op in reversed(block_ops(block)):
                if op.regions:
                    unread |= eliminate_dead_code(op)
                if is_unused(op) and _is_removable(op):
                    erase_op(op)
                    if isinstance(op, GetOp):
                        unread.add(op.symbol)
    return unread


def dce(module: ModuleOp, weights: WeightStore) -> None:
    """Removes the ops whose results are unused and that have no effect.

    It keeps writes, random draws (later draws depend on them), asserts, every use of an object, and ops that it
    does not know. It works inside regions, and removes a region op as a whole if that has no effect. A constant
    that only dead ops read is removed with them; parameters and buffers stay. Needs neither weights nor torch.
    """
    if unread := eliminate_dead_code(module):
        params = params_of(module)
        tied = {param.tied_to for param in params.values()}
        constants = {name for name, param in params.items() if param.kind == "constant" and not param.tied_to}
        retire_unread(module, weights, (unread & constants) - tied)
