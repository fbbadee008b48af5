"""Drops the nodes that nothing needs, and names the rest after their ops."""

from __future__ import annotations

from collections.abc import Iterator

from ...core.names import claim_name, name_of
from .graph import Body, GraphBuilder, Node, Value


def bodies_of(node: Node) -> list[Body]:
    return [value for value in node.attributes.values() if type(value) is Body]


def all_nodes(body: Body) -> Iterator[Node]:
    """A branch or a loop comes after the nodes in it."""
    for node in body.nodes:
        for inner in bodies_of(node):
            yield from all_nodes(inner)
        yield node


def prune(body: Body, needed: set[Value]) -> None:
    """Adds to `needed` every value that the body reads."""
    needed.update(body.outputs)
    kept = []
    for node in reversed(body.nodes):
        if not needed.isdisjoint(node.outputs):
            kept.append(node)
            needed.update(node.inputs)
            for inner in bodies_of(node):
                prune(inner, needed)
    body.nodes = kept[::-1]


def assign_names(graph: GraphBuilder, value_names: dict[str, int]) -> None:
    """The last node of an op has the op's name, and each other one `<op>/<operator>`. A result is named as its node.

    The inputs and outputs have their names, which `value_names` holds.
    """
    needed: set[Value] = set()
    prune(graph.body, needed)
    graph.weights = {value: weight for value, weight in graph.weights.items() if value in needed}
    graph.constants = {value: data for value, data in graph.constants.items() if value in needed}
    for value in graph.weights:
        value.name = claim_name(value.name, value_names)
    for value, data in graph.constants.items():
        value.name = claim_name(f"{value.dtype}({str(data).replace(' ', '')[:40]})", value_names)

    nodes = list(all_nodes(graph.body))
    node_names: dict[str, int] = {}
    for op, node in {node.op: node for node in nodes if node.check is None}.items():
        if op is not None:
            node.name = claim_name(name_of(op) or op.name, node_names)
    for node in nodes:
        owner = "outputs" if node.op is None else name_of(node.op)
        node.name = node.name or claim_name(f"{owner}/{node.check or node.op_type}", node_names)
        for index, value in enumerate(node.outputs):
            value.name = value.name or claim_name(f"{node.name}:{index}" if index else node.name, value_names)
        for body in bodies_of(node):
            for index, value in enumerate(body.inputs):
                value.name = claim_name(f"{node.name}/input:{index}", value_names)
