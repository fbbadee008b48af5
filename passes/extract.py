from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, OpResult, SSAValue
from xdsl.passes import ModulePass

from ..analysis.aliasing import AliasClasses
from ..analysis.devices import devices_of
from ..analysis.layout import is_strict_view
from ..core.diagnostics import op_error
from ..core.document import Document
from ..core.errors import ScopeIRError, did_you_mean
from ..core.provenance import enclosing_calls, is_within, origins, scope_of, scope_of_call
from ..core.weights import WeightStore
from ..core.xdsl_private import clone_op, nested_ops, operands_of
from ..dialects.aten.ops import AtenOp
from ..dialects.builder import ProgramBuilder
from ..dialects.context import weights_of
from ..dialects.model.control_flow import yielded
from ..dialects.model.declarations import GetOp, params_of, scopes_of
from ..dialects.model.placement import Placement
from ..dialects.model.signature import Input, Signature, read_signature
from ..dialects.structure import CAPTURE, computing_ops, entry_function, module_text_attribute
from ..dialects.types import INT, tensor_info
from ..dialects.validity import check_module


class Extraction(NamedTuple):
    document: Document
    first_op: Operation
    sources: list[SSAValue]
    """What each of its inputs was in the whole program, where `first_op` is its first op."""


def extract(module: ModuleOp, weights: WeightStore, scope: str, call: int = 0) -> Extraction:
    """A new document; the module is not changed."""
    function = entry_function(module)
    ops = _ops_of_call(function, scope, call)
    inside = {each for op in ops for each in (op, *nested_ops(op))}
    read = dict.fromkeys(value for op in ops for each in (op, *nested_ops(op)) for value in operands_of(each))
    outer = [
        value
        for value in read
        if (value.op if isinstance(value, OpResult) else value.owner.parent_op()) not in inside
    ]
    reads: dict[SSAValue, str] = {
        value: value.op.symbol
        for value in outer
        if isinstance(value, OpResult) and isinstance(value.op, GetOp)
    }
    sources = [value for value in outer if value not in reads]

    builder = ProgramBuilder([value.type for value in sources])
    names = _declare_state(
        builder,
        module,
        weights,
        scope,
        [*reads.values(), *(op.symbol for op in inside if isinstance(op, GetOp))],
    )
    values: dict[SSAValue, SSAValue] = dict(zip(sources, builder.inputs))
    for op in ops:
        for value in (
            value for each in (op, *nested_ops(op)) for value in operands_of(each) if value in reads
        ):
            values[value] = builder.read(names[reads[value]])
        builder.insert(clone_op(op, values))
    used = {
        path
        for op in inside
        for origin in origins(op.location)
        for path in ("", *enclosing_calls(origin.scope))
    }
    builder.scopes = {
        path: name for path, name in scopes_of(module).items() if path in used or is_within(path, scope)
    }

    whole = read_signature(function)
    returned = yielded(function.body.block)
    written = {
        value: names[target]
        for target, value in zip(whole.writes, returned[whole.outputs.leaf_count :])
        if isinstance(target, str) and target in names and value in values
    }
    outputs = (
        [
            result
            for op in ops
            for result in op.results
            if result not in written
            and any(
                use.operation not in inside and not _serves_another(op, use.operation, scope)
                for use in result.uses
            )
        ]
        or [*filter(AliasClasses(function).is_written, sources)]
        or list(ops[-1].results)
    )
    inputs = _describe_inputs(module, function, whole, scope, sources, inside)
    signature = Signature.flat(inputs, len(outputs))
    signature.writes = list(written.values())
    route = module_text_attribute(module, CAPTURE) or "text"
    document = builder.finish([values[value] for value in (*outputs, *written)], signature, route)
    check_module(document.module)
    return Extraction(document, ops[0], sources)


def _ops_of_call(function: FuncOp, scope: str, call: int) -> list[Operation]:
    """Without those that lie in another's regions."""
    depth = len(enclosing_calls(scope))
    calls: dict[str, dict[Operation, None]] = {}
    for op in computing_ops(function):
        for origin in origins(op.location):
            if is_within(origin.scope, scope):
                members = calls.setdefault(enclosing_calls(origin.call)[depth - 1] if depth else "", {})
                if not _lies_in(op, members):
                    members[op] = None
    if not calls:
        known = {path for op in computing_ops(function) for path in enclosing_calls(scope_of(op) or "")}
        ending = sorted(path for path in known if path.endswith(f".{scope}"))[:3]
        hint = f"; did you mean {' or '.join(map(repr, ending))}?" if ending else did_you_mean(scope, known)
        raise ScopeIRError(f"no op has the scope {scope!r}{hint or '; `scopeir dump` lists the modules'}")
    if not 0 <= call < len(calls):
        raise ScopeIRError(
            f"{scope!r} is called {len(calls)} time{'s' * (len(calls) > 1)}, so call must be from 0 to {len(calls) - 1}"
        )
    ops = list(list(calls.values())[call])
    for op in ops:
        if op.parent is not ops[0].parent:
            raise op_error(
                op,
                f"this call of {scope!r} spans several regions; extract the module around the control flow",
            )
    return ops


def _serves_another(op: Operation, user: Operation, scope: str) -> bool:
    """Whether the op was merged with its like from another module, and the user is that module's."""
    others = [
        each.scope
        for each in origins(op.location)
        if not (is_within(each.scope, scope) or is_within(scope, each.scope))
    ]
    return any(is_within(scope_of(user) or "", other) for other in others)


def _lies_in(op: Operation, others: dict[Operation, None]) -> bool:
    parent = op.parent_op()
    return parent is not None and (parent in others or _lies_in(parent, others))


def _declare_state(
    builder: ProgramBuilder, module: ModuleOp, weights: WeightStore, scope: str, read: list[str]
) -> dict[str, str]:
    """The module's own state, and what else it reads. Returns the name that each tensor has now."""
    params = params_of(module)
    own = [name for name in params if is_within(name, scope)]
    names: dict[str, str] = {}
    for name in dict.fromkeys((*own, *read)):
        original = params[name].tied_to or name
        if original in names and name not in own:
            names[name] = names[original]
            continue
        first = names[name] = names.setdefault(original, name)
        placement = params[original].placement if first == name else Placement()
        weight = weights.get(original) or weights.get(name)
        builder.declare_param(
            name, params[name].type, weight, params[name].kind, placement, None if first == name else first
        )
        if original in weights.objects:
            builder.weights.objects[name] = weights.objects[original]
    builder.weights.why_empty = weights.why_empty
    return names


def _describe_inputs(
    module: ModuleOp,
    function: FuncOp,
    whole: Signature,
    scope: str,
    sources: list[SSAValue],
    inside: set[Operation],
) -> list[Input]:
    own: dict[SSAValue, Input] = dict(zip(function.args, whole.inputs))
    wanted = [own[value].name if value in own else _input_name(value, scope, inside) for value in sources]
    counts, seen = Counter(wanted), Counter[str]()
    devices, orders = devices_of(module), _dim_orders(function, sources, inside)
    inputs = []
    for value, name in zip(sources, wanted):
        seen[name] += 1
        name = f"{name}_{seen[name] - 1}" if counts[name] > 1 else name
        order = own[value].placement.dim_order if value in own else orders.get(value)
        inputs.append(Input(name, value.type, (), Placement(order, device=devices.get(value, "cpu"))))
    return inputs


def _input_name(value: SSAValue, scope: str, inside: set[Operation]) -> str:
    """After the sibling module that made the value, or else after the argument that it is passed as."""
    if tensor_info(value.type) is None:
        return "size" if value.type == INT else "value"
    made_in = (scope_of(value.op) if isinstance(value, OpResult) else None) or ""
    sibling = next((path for path in enclosing_calls(made_in) if not is_within(scope, path)), None)
    if sibling is not None:
        parts = scope_of_call(sibling).split(".")
        name = "_".join(parts[-2:] if parts[-1].isdigit() else parts[-1:]) + "_output"
    else:
        uses = [use for use in value.uses if use.operation in inside and isinstance(use.operation, AtenOp)]
        roles = [use.operation.binding.operand_arguments[use.index].name for use in uses]  # pyright: ignore
        name = next(
            (role for role in reversed(roles) if role not in ("self", "other", "tensors", "mat1", "mat2")),
            "input",
        )
    return re.sub(r"\W|\A(?=\d)", "_", name)


def _dim_orders(
    function: FuncOp, sources: list[SSAValue], inside: set[Operation]
) -> dict[SSAValue, tuple[int, ...]]:
    """A `view` counts on the layout that its operand had in the whole program."""
    if not any(map(is_strict_view, inside)):
        return {}
    from ..runtime.inference.layouts import EagerLayouts, dim_order_of

    layouts = EagerLayouts(function)
    orders = {
        value: tuple(dim_order_of(layouts.of(value)) or ()) for value in sources if tensor_info(value.type)
    }
    return {value: order for value, order in orders.items() if order and list(order) != sorted(order)}


@dataclass(frozen=True)
class Extract(ModulePass):
    """Keeps only one call of the module `scope`, as a program of its own.

    Its inputs are the values that the module takes from outside, in the order of their first use and named after
    where they come from. Its outputs are the values that the rest of the program used. It keeps the module's
    weights, scopes and source lines. `call` counts the calls of a module that runs more than once.
    """

    name = "extract"

    scope: str = ""
    call: int = 0

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        weights = weights_of(ctx)
        part = extract(op, weights, self.scope, self.call).document
        op.detach_region(0)
        op.add_region(part.module.detach_region(0))
        for name in weights.keys() - part.weights.keys():
            del weights[name]
        weights.update(part.weights)
        weights.objects = part.weights.objects
