"""Checks a torch.fx graph against the contracts as it stands, without running or retracing it."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from typing import Any

import torch
from torch import fx
from torch.export import ExportedProgram
from xdsl.dialects.builtin import LocationAttr
from xdsl.ir import Block

from ....core.errors import Diagnostic, Position, ScopeIRError
from ....core.provenance import make_location, origins
from ....dialects.aten.ops import AtenOp
from ....dialects.model.placement import place
from ....dialects.types import tensor_type
from ....passes.infrastructure.contracts import violation
from ....passes.verify_core_aten import LAYOUT_REMEDY, Allowed, core_remedy, core_violations, layout_message
from ....passes.verify_functional import functional_violation, mutation_violation
from ....runtime.operators import op_class_of
from ....runtime.torch_private import HigherOrderOperator, OpOverload
from ....runtime.values import flat_results, observe, plain_constant
from ...sources import user_frame
from ..records.module_stacks import StackReader
from ..records.symbolic_sizes import sym_op_for
from .torch_private import example_of

_CONTROL_FLOW = ("cond", "while_loop", "scan", "map_impl")
_NUMBERS = (int, float, torch.SymInt, torch.SymFloat, torch.SymBool)
_CAPTURE_REMEDY = "capture the model with scopeir.from_torch or torch.export, which record operators"
_INPUT_CHECKS = "_guards_fn"


class FxChecker:
    """`allowed` is None for the functional contract, and otherwise has the ops accepted beyond Core ATen."""

    def __init__(self, allowed: Allowed | None) -> None:
        self._allowed = allowed
        self._stacks = StackReader({})
        self._operand = Block(arg_types=[tensor_type((), "float32")]).args[0]
        self._numbers: set[fx.Node] = set()

    def violations(self, program: ExportedProgram | fx.GraphModule) -> Iterator[Diagnostic]:
        module = program.graph_module if isinstance(program, ExportedProgram) else program
        if self._allowed is not None:
            for what, name, tensor in _declared_tensors(program):
                is_strided = isinstance(tensor, torch.Tensor) and tensor.layout is torch.strided
                if is_strided and not (found := place([observe(name, example_of(tensor))])[0]).is_contiguous:
                    yield Diagnostic(
                        layout_message(what, name, found), None, (f"to fix it, {LAYOUT_REMEDY}",)
                    )
        yield from self._check_graph(module)

    def _check_graph(self, module: fx.GraphModule) -> Iterator[Diagnostic]:
        for node in module.graph.nodes:
            if isinstance(node.meta.get("val"), _NUMBERS):
                self._numbers.add(node)
            if node.op == "get_attr":
                if isinstance(body := operator.attrgetter(str(node.target))(module), fx.GraphModule):
                    yield from self._check_graph(body)
            elif node.op == "call_function":
                yield from self._check_call(node)
            elif node.op in ("call_module", "call_method") and node.target != _INPUT_CHECKS:
                what = node.op.removeprefix("call_")
                yield self._violation(node, f"a call of the {what} '{node.target}' is not an operator call")

    def _check_call(self, node: fx.Node) -> Iterator[Diagnostic]:
        target: Any = node.target
        if isinstance(target, OpOverload):
            yield from self._check_operator(node, target, node.args)
        elif isinstance(target, HigherOrderOperator):
            if target.name() == "with_effects" and isinstance(inner := node.args[1], OpOverload):
                yield from self._check_operator(node, inner, node.args[2:])
            elif self._allowed is not None and target.name() not in _CONTROL_FLOW:
                is_method = any(
                    getattr(item, "__name__", "") == "call_torchbind" for item in (target, *node.args)
                )
                kind = "bind.call" if is_method else f"higher_order.{target.name()}"
                if kind not in self._allowed:
                    yield self._violation(node, f"'{kind}' is not a Core ATen op", core_remedy(kind))
        elif not self._is_bookkeeping(node):
            name = getattr(target, "__name__", type(target).__name__)
            yield self._violation(node, f"a call of the Python function '{name}' is not an operator call")

    def _is_bookkeeping(self, node: fx.Node) -> bool:
        """It picks one of an operator's results, or computes with sizes."""
        target: Any = node.target
        if target is operator.getitem:
            container: Any = node.args[0]
            if not isinstance(container, fx.Node) or "val" in container.meta:
                return not isinstance(getattr(container, "meta", {}).get("val"), torch.Tensor)
            if isinstance(container.target, OpOverload):
                results = op_class_of(container.target).schema.results
                return len(results) > 1 or any(result.is_list for result in results)
            return container.op != "placeholder"
        is_arithmetic = target is torch.sym_sum or sym_op_for(target) is not None
        if is_arithmetic and self._numbers.issuperset(node.all_input_nodes):
            self._numbers.add(node)
            return True
        return False

    def _check_operator(self, node: fx.Node, target: OpOverload, args: Any) -> Iterator[Diagnostic]:
        op_class = op_class_of(target)
        schema = op_class.schema
        if schema.results and all(
            result.base in ("int", "float", "bool", "Scalar") for result in schema.results
        ):
            self._numbers.add(node)
        kwargs = {name: self._argument(value) for name, value in node.kwargs.items()}
        try:
            op = op_class.from_call(self._argument(args), kwargs, ())
        except ScopeIRError as error:
            op = self._located(op_class.create(), node)
            if any(argument.is_written for argument in schema.arguments):
                yield mutation_violation(op)
            else:
                yield violation(op, error.diagnostics[0].message, f"call it as {schema.text}")
            return
        self._located(op, node)
        if self._allowed is not None:
            yield from core_violations(op, self._allowed)
        elif (found := functional_violation(op)) is not None:
            yield found

    def _argument(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [self._argument(item) for item in value]
        return (
            self._operand
            if isinstance(value, (fx.Node, torch.Tensor, *_NUMBERS[2:]))
            else plain_constant(value)
        )

    def _location(self, node: fx.Node) -> LocationAttr:
        at_root = make_location("", *user_frame(node.meta.get("stack_trace")))
        return self._stacks.location_of_node(node.meta) or at_root

    def _located(self, op: AtenOp, node: fx.Node) -> AtenOp:
        op.location = self._location(node)
        return op

    def _violation(self, node: fx.Node, message: str, remedy: str = _CAPTURE_REMEDY) -> Diagnostic:
        (origin,) = origins(self._location(node))
        position = None if origin.file is None else Position(origin.file, origin.line)
        place = f"in layer '{origin.scope}'" if origin.scope else "at the root"
        return Diagnostic(message, position, (f"the node is '{node.name}' {place}", f"to fix it, {remedy}"))


def _declared_tensors(program: ExportedProgram | fx.GraphModule) -> list[tuple[str, str, Any]]:
    """What each is, its name, and its value or the stand-in that the graph records."""
    found = {name: ("parameter", value) for name, value in program.named_parameters()}
    found |= {name: ("buffer", value) for name, value in program.named_buffers()}
    is_exported = isinstance(program, ExportedProgram)
    lifted = {spec.arg.name: spec for spec in program.graph_signature.input_specs} if is_exported else {}
    for node in program.graph.nodes:
        if node.op == "placeholder":
            spec = lifted.get(node.name)
            what = (
                "input" if spec is None or spec.target is None else spec.kind.name.lower().partition("_")[0]
            )
            found.setdefault((spec and spec.target) or node.name, (what, node.meta.get("val")))
        elif node.op == "get_attr" and not is_exported:
            found.setdefault(node.target, ("constant", operator.attrgetter(node.target)(program)))
    return [(what, name, leaf) for name, (what, value) in found.items() for leaf in flat_results(value)]
