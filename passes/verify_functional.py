from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from ..core.errors import Diagnostic
from ..core.names import kind_of
from ..dialects.aten.ops import AtenOp
from ..dialects.bind import CallOp
from ..dialects.effects import effects_of
from ..dialects.model.control_flow import RegionOp
from ..dialects.structure import computing_ops
from .infrastructure.contracts import enforce, violation


def verify_functional(module: ModuleOp) -> None:
    """Checks that the program has only operator calls, and no mutation.

    It reports each op that writes an operand, as batch norm does in training too, and each op with unknown effects.
    Views, control flow, methods of objects and the write-backs in `model.writes` are allowed.
    """
    enforce(map(functional_violation, computing_ops(module)))


def functional_violation(op: Operation) -> Diagnostic | None:
    if isinstance(op, RegionOp | CallOp):
        return None
    if not isinstance(op, AtenOp) and not hasattr(op, "effects"):
        remedy = "replace it with ATen ops; no pass can know what it does"
        return violation(op, f"'{kind_of(op)}' is not an operator call", remedy)
    writes = effects_of(op).writes
    return mutation_violation(op, writes) if writes else None


def mutation_violation(op: Operation, writes: tuple[int, ...] = ()) -> Diagnostic:
    """`writes` has the operands that are written; without it, the schema tells."""
    what = "an operand"
    if isinstance(op, AtenOp):
        written = [op.binding.operand_arguments[index] for index in writes]
        written = written or [argument for argument in op.schema.arguments if argument.is_written]
        what = " and ".join(dict.fromkeys(f"'{argument.name}'" for argument in written))
        if not any(argument.is_written for argument in written):
            what += ", although its schema does not say so"
    return violation(
        op, f"'{kind_of(op)}' is not functional: it writes {what}", "run the pass 'functionalize'"
    )
