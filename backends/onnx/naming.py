"""Drops the nodes that nothing needs, and names the rest after their ops."""

from __future__ import annotations

from collections.abc import Iterator

from ...core.names import name_of
from .graph import Body, GraphBuilder, Node, Value


class UniqueNames:
    def __init__(self) -> None:
        self._counts: dict[str, int] = {}

    def take(self, wanted: str) -> str:
        name = wanted
        while name in self._counts:
            self._counts[wanted] += 1
            name = f"{wanted}_{self._counts[wanted]}"
        self._counts[name] = 0
        return name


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


def assign_names(graph: GraphBuilder, value_names: UniqueNames) -> None:
    """The last node of an op has the op's name, and each other one `<op>/<operator>`. A result is named as its node.

    The inputs and outputs have their names, which `value_names` holds.
    """
    needed: set[Value] = set()
    prune(graph.body, needed)
    graph.weights = {value: weight for value, weight in graph.weights.items() if value in needed}
    graph.constants = {value: data for value, data in graph.constants.items() if value in needed}
    for value in graph.weights:
        value.name = value_names.take(value.name)
    for value, data in graph.constants.items():
        value.name = value_names.take(f"{value.dtype}({str(data).replace(' ', '')[:40]})")

    nodes, node_names = list(all_nodes(graph.body)), UniqueNames()
    for op, node in {node.op: node for node in nodes if node.check is None}.items():
        if op is not None:
            node.name = node_names.take(name_of(op) or op.name)
    for node in nodes:
        owner = "outputs" if node.op is None else name_of(node.op)
        node.name = node.name or node_names.take(f"{owner}/{node.check or node.op_type}")
        for index, value in enumerate(node.outputs):
            value.name = value.name or value_names.take(f"{node.name}:{index}" if index else node.name)
        for body in bodies_of(node):
            for index, value in enumerate(body.inputs):
                value.name = value_names.take(f"{node.name}/input:{index}")
