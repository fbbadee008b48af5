from collections.abc import Iterable, Iterator

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from ..analysis.call_contract import written_storages
from ..analysis.layout import format_order, requested_format
from ..analysis.manager import analyses_of
from ..core.diagnostics import describe_op, op_diagnostic
from ..core.errors import Diagnostic
from ..core.names import kind_of
from ..core.xdsl_private import nested_ops, operands_of
from ..dialects.aten.ops import AtenOp
from ..dialects.aten.schema import Schema
from ..dialects.model.control_flow import AutocastOp, RegionOp
from ..dialects.model.declarations import GetOp, params_of
from ..dialects.model.placement import Placement
from ..dialects.model.signature import read_signature
from ..dialects.structure import computing_ops, functions_of
from .infrastructure.contracts import enforce, violation
from .verify_functional import functional_violation

# They compute nothing, and torch's own Core ATen graphs have them.
_ASSERTS = ("aten._assert_", "aten.sym_constrain_range")
LAYOUT_REMEDY = "run the pass 'make-contiguous'"


def is_core(schema: Schema) -> bool:
    return schema.namespace == "sym" or (schema.namespace == "aten" and "core" in schema.tags)


def names_of(kind: str) -> list[str]:
    """What an option may call an op: its overload, all its overloads, or its namespace."""
    namespace, name, overload, *_ = *kind.split("."), "default", ""
    return [f"{namespace}.{name}.{overload}", f"{namespace}.{name}", namespace]


class Allowed:
    """Ops beyond Core ATen, each under any of its names."""

    def __init__(self, names: Iterable[str]) -> None:
        self._names = {name.replace("::", ".").removeprefix("torch.ops.") for name in names}

    def __contains__(self, kind: str) -> bool:
        return not self._names.isdisjoint(names_of(kind))


def core_violations(op: Operation, allowed: Allowed) -> Iterator[Diagnostic]:
    if (found := functional_violation(op)) is not None:
        yield found
    elif not _is_core(op) and (kind := kind_of(op)) not in allowed:
        yield violation(op, f"'{kind}' is not a Core ATen op", core_remedy(kind))
    if (memory_format := requested_format(op)) is not None:
        yield violation(op, f"'{op.name}' asks for the memory format {memory_format}", LAYOUT_REMEDY)


def _is_core(op: Operation) -> bool:
    if isinstance(op, AtenOp):
        return is_core(op.schema) or op.name.startswith(_ASSERTS)
    return isinstance(op, RegionOp) and not isinstance(op, AutocastOp)


def core_remedy(kind: str) -> str:
    if kind.startswith("mge."):
        return "run the passes 'convert-mge-to-aten' and 'decompose'"
    if kind.startswith(("quantized.", "aten.quantize_per_", "aten.dequantize")):
        return "run the passes 'expand-quantized{arithmetic=true}', which changes rounding, and 'decompose'"
    allow = f"accept it with allow={kind} (for 'core-aten', keep={kind})"
    return allow if kind.startswith("bind.") else f"run the pass 'decompose'; if that leaves it, {allow}"


def layout_message(what: str, name: str, placement: Placement) -> str:
    order = placement.dim_order
    if order is None:
        found = f"has the strides {list(placement.strides or ())}"
    elif len(order) in (4, 5) and order == format_order("channels_last", len(order)):
        found = "is channels-last"
    else:
        found = f"has the dimension order {list(order)}"
    return f"the {what} '{name}' is not contiguous: it {found}"


def _layout_violations(module: ModuleOp, context: Context) -> Iterator[Diagnostic]:
    params, functions = params_of(module), functions_of(module)
    declared: list[tuple[Operation, object, str, str, Placement]] = [
        (param, name, "buffer" if param.kind == "transient" else param.kind, name, param.placement)
        for name, param in params.items()
    ]
    for function in functions:
        inputs = zip(function.args, read_signature(function).inputs)
        declared += [(function, value, "input", item.name, item.placement) for value, item in inputs]
    if all(placement.is_contiguous for *_, placement in declared):
        return
    # Tensors that share written memory cannot have other strides.
    shared = {
        storage for function in functions for storage in written_storages(analyses_of(context, function))
    }
    first_users: dict[object, Operation] = {}
    for op in nested_ops(module):
        for value in operands_of(op):
            read = value.owner
            source = (params[read.symbol].tied_to or read.symbol) if isinstance(read, GetOp) else value
            first_users.setdefault(source, op)
    for declaration, source, what, name, placement in declared:
        if not placement.is_contiguous and placement.storage not in shared:
            notes = (
                [f"it is first read by {describe_op(first_users[source])}"] if source in first_users else []
            )
            message = layout_message(what, name, placement)
            position = op_diagnostic(declaration, message).position
            yield Diagnostic(message, position, (*notes, f"to fix it, {LAYOUT_REMEDY}"))


def verify_core_aten(module: ModuleOp, context: Context, *, allow: tuple[str, ...] = ()) -> None:
    """Checks that the program is functional, has only Core ATen ops, and only contiguous weights and inputs.

    Size arithmetic, control flow and run-time checks count as Core ATen. `allow` accepts further functional ops: one
    overload (`aten.softmax.int`), all overloads (`aten.silu`), or a namespace (`mylib`).
    """
    allowed, calls = Allowed(allow), {op: getattr(op, "binding", op) for op in computing_ops(module)}
    distinct = {call: op for op, call in calls.items()}
    faulty = {call for call, op in distinct.items() if any(core_violations(op, allowed))}
    found = [fault for op, call in calls.items() if call in faulty for fault in core_violations(op, allowed)]
    enforce([*_layout_violations(module, context), *found])
