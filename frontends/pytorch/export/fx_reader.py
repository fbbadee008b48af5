"""A torch.fx graph of ATen calls as plain records."""

from __future__ import annotations

import operator
from collections.abc import Mapping
from typing import Any

import torch
from torch import fx
from xdsl.dialects.builtin import LocationAttr

from ....core.errors import ScopeIRError
from ....dialects.aten.ops import AtenOp, op_class
from ....runtime.operators import op_class_of
from ....runtime.torch_private import HigherOrderOperator, OpOverload, storage_id
from ....runtime.values import flat_results, observe, plain_constant, type_of
from ..errors import located_error
from ..records.graph import Graph, GraphCall, GraphValue
from ..records.held_tensors import unknown_number_error
from ..records.module_stacks import StackReader
from ..records.symbolic_sizes import sym_op_for
from ..records.wrappers import unwrapped
from .torch_private import example_of, method_parameters

LOCATION = "scopeir_location"
"""The key in `node.meta` of a location that was recorded while the model ran."""


class FxReader:
    def __init__(self, stacks: StackReader, true_results: Mapping[fx.Node, Any]) -> None:
        """`true_results` corrects what nodes have recorded; None stands for numbers that nobody knows."""
        self._true_results = true_results
        self._stacks = stacks
        self._values: dict[fx.Node, Any] = {}
        self.constants: dict[GraphValue, torch.Tensor] = {}
        """The literals inside control flow, which export makes no inputs of."""

    def read(self, module: fx.GraphModule) -> Graph:
        graph = Graph()
        for node in module.graph.nodes:
            if node.op == "placeholder":
                example = node.meta.get("val")
                self._values[node] = GraphValue(type_of(None if isinstance(example, str) else example))
                graph.inputs.append(self._values[node])
            elif node.op == "get_attr":
                self._values[node] = found = operator.attrgetter(str(node.target))(module)
                if isinstance(found, torch.Tensor):
                    self._values[node] = GraphValue(type_of(found))
                    self.constants[self._values[node]] = found
            elif node.op == "output":
                graph.outputs = flat_results(self._argument(node.args[0]))
            elif node.target is operator.getitem:
                container, index = self._argument(node.args)
                self._values[node] = container[index]
            else:
                location = self._location(node)
                try:
                    graph.calls += self._calls(node, location)
                except ScopeIRError as error:
                    raise located_error(location, error) from None
        return graph

    def _location(self, node: fx.Node) -> LocationAttr | None:
        return node.meta[LOCATION] if LOCATION in node.meta else self._stacks.location_of_node(node.meta)

    def _argument(self, argument: Any) -> Any:
        if isinstance(argument, fx.Node):
            value = self._values[argument]
            # A body is read where it is used, so that calls are counted in program order.
            return self.read(value) if isinstance(value, fx.GraphModule) else value
        if isinstance(argument, list | tuple):
            return [self._argument(item) for item in argument]
        if isinstance(argument, HigherOrderOperator):
            return argument.name()
        return op_class_of(argument) if isinstance(argument, OpOverload) else plain_constant(argument)

    def _calls(self, node: fx.Node, location: LocationAttr | None) -> list[GraphCall]:
        args = self._argument(node.args)
        kwargs = {name: self._argument(value) for name, value in node.kwargs.items()}
        example = self._true_results.get(node, node.meta.get("val"))
        if example is None and node in self._true_results:
            raise unknown_number_error()
        if node.target is torch.sym_sum:
            return self._sum(node, flat_results(args), location)
        target = _target(node)
        has_results = example is not None if isinstance(target, str) else bool(target.schema.results)
        results = self._values[node] = _values_like(example) if has_results else []
        call = GraphCall(target, args, kwargs, flat_results(results), location, _aliases(node))
        if not isinstance(target, str):
            return [call]
        examples = {id(self._values[source]): source.meta.get("val") for source in node.all_input_nodes}
        calls = unwrapped(call, lambda value: observe("", example_of(examples[id(value)])))
        for plain in calls:
            if plain.target == "call_torchbind" and plain.kwargs:
                _pass_by_position(plain, method_parameters(examples[id(plain.args[0])], plain.args[1]))
        return calls

    def _sum(self, node: fx.Node, terms: list[Any], location: LocationAttr | None) -> list[GraphCall]:
        calls, total = [], terms[0]
        for term in terms[1:]:
            calls.append(
                GraphCall(
                    op_class("sym.add"), [total, term], {}, [GraphValue(type_of(node.meta["val"]))], location
                )
            )
            total = calls[-1].results[0]
        self._values[node] = total
        return calls


def _pass_by_position(call: GraphCall, parameters: Mapping[str, Any]) -> None:
    """`parameters` has the method's, with their defaults. The call's args start with the object and the method."""
    for name, default in list(parameters.items())[len(call.args) - 2 :]:
        if call.kwargs:
            call.args.append(call.kwargs.pop(name, default))


def _target(node: fx.Node) -> type[AtenOp] | str:
    target = node.target
    if isinstance(target, OpOverload):
        return op_class_of(target)
    if isinstance(target, HigherOrderOperator):
        return target.name()
    if callable(target) and (found := sym_op_for(target)) is not None:
        return found
    if "_functorch" in (getattr(target, "__module__", None) or ""):
        raise ScopeIRError(
            "the exported graph uses vmap, which is not an operator; pass the result of "
            "torch.export.export(...).run_decompositions({}), which has none"
        )
    name = getattr(target, "__name__", target)
    raise ScopeIRError(
        f"the graph calls '{name}', which is not an operator; register it with torch.library.custom_op"
    )


def _values_like(example: Any) -> Any:
    return (
        [_values_like(item) for item in example]
        if isinstance(example, list | tuple)
        else GraphValue(type_of(example), example if isinstance(example, int | float) else None)
    )


def _aliases(node: fx.Node) -> bool | None:
    tensors = [flat_results(item.meta.get("val"))[:1] for item in (node, *node.all_input_nodes[:1])]
    pair = [tensor for found in tensors for tensor in found if isinstance(tensor, torch.Tensor)]
    if len(pair) != 2 or any(tensor.layout is not torch.strided for tensor in pair):
        return None
    try:
        return storage_id(pair[0]) == storage_id(pair[1])
    except NotImplementedError:  # A tensor of torch.func's.
        raise ScopeIRError(
            "the model differentiates inside forward; return the loss, and capture it with gradients=True"
        ) from None
