"""The parts of a program's module: its version, its entry function and its computing ops."""

from __future__ import annotations

from collections.abc import Sequence
from operator import attrgetter
from typing import TYPE_CHECKING, TypeGuard

from xdsl.dialects.builtin import ModuleOp, StringAttr, SymbolRefAttr
from xdsl.ir import Operation, SSAValue
from xdsl.traits import IsTerminator, SymbolOpInterface

from ..core.errors import ScopeIRError
from ..core.names import kind_of
from ..core.performance import Memo
from ..core.xdsl_private import block_ops, nested_ops, operands_of

if TYPE_CHECKING:
    from xdsl.dialects.func import FuncOp

FORMAT_VERSION = 2
VERSION = "model.version"
WEIGHTS = "model.weights"
WEIGHTS_ID = "model.weights_id"
CAPTURE = "model.capture"
"""The route that made the program, such as "export"."""
GENERATION = "model.generation"
ENTRY = "forward"


def module_text_attribute(module: ModuleOp, name: str) -> str | None:
    value = module.attributes.get(name)
    return value.data if isinstance(value, StringAttr) else None


def is_function(op: Operation) -> TypeGuard[FuncOp]:
    """Goes by name: importing the func dialect is a tenth of the start-up time, so it waits until it is met."""
    return op.name == "func.func"


def module_of(op: Operation) -> ModuleOp:
    parent = op.parent_op()
    assert parent is not None, "the op lies in no module"
    return parent if isinstance(parent, ModuleOp) else module_of(parent)


def functions_of(module: ModuleOp) -> list[FuncOp]:
    """The functions with a body of one block, which is all that a program has."""
    return [op for op in block_ops(module.body.block) if is_function(op) and len(op.body.blocks) == 1]


def functions_by_name(module: ModuleOp) -> dict[str, FuncOp]:
    functions = [op for op in block_ops(module.body.block) if is_function(op)]
    return {name.data: op for op in functions if type(name := op.properties.get("sym_name")) is StringAttr}


def callee_of(op: Operation) -> str | None:
    """The name of the function, if the op is a `func.call`."""
    callee = op.properties.get("callee") if op.name == "func.call" else None
    return callee.root_reference.data if isinstance(callee, SymbolRefAttr) else None


def entry_function(module: ModuleOp) -> FuncOp:
    """`@forward`, or the only function that no other calls; a public one goes before a private one."""
    functions = [op for op in block_ops(module.body.block) if is_function(op) and op.body.blocks]
    entries = [function for function in functions if function.sym_name.data == ENTRY]
    if not entries:
        called = set(map(callee_of, nested_ops(module))) if len(functions) > 1 else ()
        entries = [function for function in functions if function.sym_name.data not in called]
        entries = [entry for entry in entries if entry.sym_visibility != StringAttr("private")] or entries
    if len(entries) != 1 or len(entries[0].body.blocks) != 1 or entries[0].get_return_op() is None:
        raise ScopeIRError(f"the program needs a function @{ENTRY} with one block that ends in func.return")
    return entries[0]


def _class_computes(op_class: type[Operation]) -> bool | None:
    if op_class.name == "builtin.unregistered":
        return None
    if getattr(op_class, "is_structural", False) or op_class is ModuleOp:
        return False
    return not (op_class.has_trait(IsTerminator) or op_class.has_trait(SymbolOpInterface))


_CLASS_COMPUTES = Memo(_class_computes)


def is_computing(op: Operation) -> bool:
    """Not a declaration, a read of state or a terminator. These ops have scopes and names."""
    computes = _CLASS_COMPUTES[type(op)]
    if computes is not None:
        return computes
    # An unregistered op has no traits to ask, so go by MLIR's conventions.
    is_terminator = not op.results and op.next_op is None and kind_of(op).endswith(("yield", "return"))
    return not (is_terminator or op.successors or op.get_attr_or_prop("sym_name") is not None)


_FIRST_USE = attrgetter("first_use")


def is_unused(op: Operation) -> bool:
    return not any(map(_FIRST_USE, op.results))


def computing_ops(root: Operation) -> list[Operation]:
    """Every computing op inside `root`, in program order, nested regions too."""
    return [op for op in nested_ops(root) if is_computing(op)]


def used_from_outside(ops: Sequence[Operation]) -> list[SSAValue]:
    """The values that `ops` use and do not define, in the order of first use. List nested ops too."""
    own: set[SSAValue] = {result for op in ops for result in op.results}
    own.update(
        value for op in ops for region in op.regions for block in region.blocks for value in block.args
    )
    return list(dict.fromkeys(value for op in ops for value in operands_of(op) if value not in own))
