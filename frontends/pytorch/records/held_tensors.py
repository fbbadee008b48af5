"""Refuses what an export has lost about an object: writes to its tensors, and its numbers. Imports no torch.

After `queue.push(x); x.add_(1)` the queue holds the new values. `run_decompositions` turns the write into a
new tensor, and the queue keeps the old one.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

from xdsl.ir import Operation

from ....analysis.aliasing import AliasClasses
from ....core.document import Document
from ....core.errors import Diagnostic, ScopeIRError, warn
from ....core.xdsl_private import nested_ops, operands_of
from ....dialects.bind import ObjectType
from ....dialects.model.declarations import GetOp
from ....dialects.model.signature import Signature
from ....dialects.structure import entry_function
from ....dialects.types import tensor_info
from ..errors import located_error

_WAY_OUT = "import the model, or its export from before run_decompositions"


def unknown_number_error() -> ScopeIRError:
    return ScopeIRError(
        "export baked in a number that an object returned here, and kept no true record of it; "
        "pass the model itself to scopeir.from_torch, which follows such numbers"
    )


def refuse_hidden_writes(
    document: Document,
    signature: Signature,
    former_writes: Sequence[Operation],
    plain_classes: Collection[str],
) -> None:
    """`former_writes` stand for in-place ops. Objects of the `plain_classes` are known to hold no tensors."""
    function = entry_function(document.module)
    ops = nested_ops(function)
    holders = {
        value: value.type.class_name.data
        for op in ops
        if any(tensor_info(each.type) for each in (*operands_of(op), *op.results))
        for value in operands_of(op)
        if isinstance(value.type, ObjectType) and value.type.class_name.data not in plain_classes
    }
    if not holders:
        return
    aliases = AliasClasses(function)
    classes = {aliases.representative(value): class_name for value, class_name in holders.items()}

    def fault(what: str, class_name: str) -> ScopeIRError:
        message = (
            f"the model writes {what} that a {class_name} may hold, and run_decompositions hid that from it"
        )
        return ScopeIRError(Diagnostic(message, notes=(_WAY_OUT,)))

    for op in former_writes:
        if op.operands and (class_name := classes.get(aliases.representative(op.operands[0]))):
            raise located_error(op.location, fault("a tensor", class_name))
    reads = {op.symbol: op.results[0] for op in ops if isinstance(op, GetOp)}
    for target in signature.writes:
        value = function.args[target] if isinstance(target, int) else reads.get(target)
        if value is not None and (class_name := classes.get(aliases.representative(value))):
            name = signature.inputs[target].name if isinstance(target, int) else target
            raise fault(f"'{name}', a tensor", class_name)
    warn(
        f"run_decompositions drops any in-place write that only a {next(iter(classes.values()))} would see, "
        f"without a trace; if the model has one, {_WAY_OUT}"
    )
