"""Whether a program holds what a model does only in training mode, or only in eval mode."""

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from ...core.xdsl_private import nested_ops
from ..aten.constants import from_attribute, to_attribute
from ..aten.ops import AtenOp

TRAINING = "model.training"
"""On a module with ops of training mode: whether the model was in that mode, or runs them in either."""

_FLAGS = ("train", "training", "use_input_stats")
_RATES = ("p", "dropout", "dropout_p")


def _is_training_op(op: AtenOp) -> bool | None:
    """None for an op that does the same in either mode."""
    constants = op.binding.constants
    rate = next((constants[name] for name in _RATES if name in constants), None)
    if op.stem.endswith("_no_training"):
        return False
    if rate == 0 or constants.get("running_mean", True) is None or op.stem.endswith("_backward"):
        return None
    flag = next((constants[name] for name in _FLAGS if name in constants), None)
    return True if "dropout_p" in constants else flag if type(flag) is bool else None


def op_of_mode(module: ModuleOp, is_training: bool) -> Operation | None:
    """An op that the model would have run otherwise in the other mode; the module itself if passes have hidden it."""
    recorded = (
        from_attribute(module.attributes[TRAINING]) if is_training and TRAINING in module.attributes else None
    )
    calls = {
        op.binding: op for op in reversed(nested_ops(module)) if isinstance(op, AtenOp) and not op.is_declared
    }
    found = next((op for op in calls.values() if _is_training_op(op) is is_training), None)
    return found if recorded is None else (found or module) if recorded else None


def record_mode(module: ModuleOp, is_training: bool) -> None:
    if op_of_mode(module, True) is not None:
        module.attributes[TRAINING] = to_attribute(is_training)
