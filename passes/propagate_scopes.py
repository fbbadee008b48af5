from xdsl.dialects.builtin import LocationAttr, ModuleOp
from xdsl.ir import Operation, OpResult

from ..core.provenance import Origin, common_prefix, first_call, make_location, origin_of, scope_of_call
from ..core.xdsl_private import operands_of
from ..dialects.structure import computing_ops, is_computing


def propagate_scopes(module: ModuleOp) -> None:
    """Gives a scope to each op that has none.

    The first rule that applies decides: the scope of the op whose region it lies in; the deepest scope that
    contains all of its users that have one; the same for the producers of its operands. Scopes flow along
    chains of such ops. The source line comes along if those neighbours agree on it. An op at the root has a
    scope, the empty one, and keeps it; an op that no rule reaches stays without.
    """
    unscoped = [op for op in computing_ops(module) if origin_of(op) is None]
    _take_from_parents(unscoped)
    for op in reversed(unscoped):
        _take_common(op, [use.operation for result in op.results for use in result.uses])
    for op in unscoped:
        _take_from_parents([op])
        _take_common(op, [operand.op for operand in operands_of(op) if isinstance(operand, OpResult)])
    # An op that fed only ops without a scope can follow them now.
    for op in reversed(unscoped):
        _take_common(op, [use.operation for result in op.results for use in result.uses])
    _take_from_parents(unscoped)


def _take_from_parents(ops: list[Operation]) -> None:
    for op in ops:
        parent = op.parent_op()
        if origin_of(op) is None and parent is not None and is_computing(parent):
            op.location = parent.location


def _take_common(op: Operation, neighbours: list[Operation]) -> None:
    if origin_of(op) is None:
        found = [
            origin for neighbour in neighbours if is_computing(neighbour) and (origin := origin_of(neighbour))
        ]
        if found:
            op.location = _common_location(found)


def _common_location(found: list[Origin]) -> LocationAttr:
    scope = common_prefix(origin.scope for origin in found)
    call = common_prefix(origin.call for origin in found)
    if scope_of_call(call) != scope:
        call = first_call(scope)
    sources = {(origin.file, origin.line) for origin in found}
    return make_location(call, *sources.pop()) if len(sources) == 1 else make_location(call)
