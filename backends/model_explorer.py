"""The graph JSON of Google's Model Explorer. Each call of a module is a layer that opens and closes."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from xdsl.ir import Block, Operation, SSAValue

from ..analysis.costs import module_costs, op_costs, sizes_for_costs
from ..core.document import Document
from ..core.errors import ScopeIRError
from ..core.figures import format_bytes, format_count
from ..core.files import PathLike, write_text
from ..core.limits import MAX_NESTING
from ..core.names import claim_name, kind_of, name_of, stem_of
from ..core.provenance import origin_of, origins, scope_of_call
from ..core.xdsl_private import block_ops, operands_of
from ..dialects.aten.binding import count_operands
from ..dialects.aten.constants import constant_text
from ..dialects.aten.ops import AtenOp
from ..dialects.functions import inlined
from ..dialects.model.declarations import GetOp, params_of, scopes_of
from ..dialects.model.signature import read_signature
from ..dialects.structure import entry_function, is_computing
from ..dialects.types import tensor_info
from ..passes.convert_mge_to_aten.costs import flops_by_lowering
from ..passes.name_scopes import name_scopes

Details = Mapping[str, str]
_MAX_VALUE_LENGTH = 500


def write_model_explorer(document: Document, path: PathLike) -> None:
    document, label = inlined(document).clone(), Path(path).stem
    name_scopes(document.module)
    graph = _Graph(document)
    content = {
        "id": label,
        "nodes": graph.nodes,
        "groupNodeAttributes": graph.layers,
        "nodeLabelsToHide": [],  # Or the viewer would hide a layer's op that is called like a constant.
    }
    write_text(path, json.dumps({"label": label, "graphs": [content]}) + "\n")


def _costs(document: Document) -> dict[Operation | str, Details]:
    """Of each op, and of each module by its scope."""

    def details(flops: int, other_flops: int, activation_bytes: int) -> dict[str, str]:
        figures = {"FLOPs": format_count(flops), "other FLOPs": format_count(other_flops)}
        return figures | {"activations": format_bytes(activation_bytes)}

    try:
        lowered = flops_by_lowering(document)
    except ScopeIRError:  # The graph is still worth seeing.
        lowered = {}
    costs = op_costs(document, lowered)
    sizes = sizes_for_costs(read_signature(entry_function(document.module)))
    found: dict[Operation | str, Details] = {}
    for cost in costs:
        shown = found[cost.op] = details(*(cost.flops or (0, 0)), cost.activation_bytes)
        if cost.flops is None:
            shown["FLOPs"] = shown["other FLOPs"] = "unknown"
        if cost.is_dynamic:
            shown["costs are for"] = ", ".join(f"{name} = {size}" for name, size in sizes.items())
    for scope, (_, total) in module_costs(costs).items():
        found[scope] = {
            "ops": str(total.ops),
            **details(total.flops, total.other_flops, total.activation_bytes),
        }
    return found


def _attributes(details: Details) -> list[dict[str, str]]:
    return [{"key": key, "value": value[:_MAX_VALUE_LENGTH]} for key, value in details.items()]


def _type_details(value: SSAValue) -> dict[str, str]:
    info = tensor_info(value.type)
    if info is None:
        return {"type": str(value.type)}
    sizes = ", ".join("?" if size is None else str(size) for size in info.shape)
    return {"tensor_shape": f"{info.dtype}[{sizes}]"}


def _arguments(op: Operation) -> dict[str, str]:
    if isinstance(op, AtenOp):
        given = op.binding.given.items()
        return {name: constant_text(value) for name, value in given if not count_operands(value)}
    return {name: str(value) for name, value in op.properties.items()}


class _Graph:
    """A weight is a node in each layer that reads it, so that no edge crosses the model for it."""

    def __init__(self, document: Document) -> None:
        self.nodes: list[dict[str, Any]] = []
        self.layers: dict[str, dict[str, str]] = {}
        self._costs = _costs(document)
        self._classes, self._params = scopes_of(document.module), params_of(document.module)
        self._sources: dict[SSAValue, tuple[str, str]] = {}
        self._weight_nodes: dict[tuple[str, str], str] = {}
        self._namespaces: dict[str, str] = {}
        self._ids: dict[str, int] = {}

        function = entry_function(document.module)
        signature = read_signature(function)
        self._namespace("")
        for item, value in zip(signature.inputs, function.args):
            self._define(self._add(f"input:{item.name}", item.name, "", {"input": item.name}), [value])
        written = [
            signature.inputs[target].name if isinstance(target, int) else target
            for target in signature.writes
        ]
        labels = [*signature.output_names, *(f"new {name}" for name in written)]
        for label, value in zip(labels, self._add_block(function.body.block)):
            self._connect(self._add(f"output:{label}", label, "", {"output": label}), [(label, value)])

    def _namespace(self, call: str) -> str:
        """The viewer's path of a module's call, whose separator is a slash."""
        if call not in self._namespaces:
            parts = call.split(".", MAX_NESTING) if call else []
            if len(parts) > 1:
                self._namespace(".".join(parts[:-1]))
            path = self._namespaces[call] = "/".join(part.replace("/", "\u2215") or "_" for part in parts)
            scope = scope_of_call(call)
            self.layers[path] = {
                **({"module": scope} if scope else {}),
                **({"class": self._classes[scope]} if scope in self._classes else {}),
                **self._costs.get(scope, {}),
            }
        return self._namespaces[call]

    def _add(self, wanted_id: str, label: str, namespace: str, details: Details) -> dict[str, Any]:
        node_id = claim_name(wanted_id, self._ids)
        node = {"id": node_id, "label": label, "namespace": namespace, "attrs": _attributes(details)}
        self.nodes.append(node | {"incomingEdges": [], "inputsMetadata": [], "outputsMetadata": []})
        return self.nodes[-1]

    def _define(self, node: dict[str, Any], values: Any) -> None:
        for index, value in enumerate(values):
            self._sources[value] = node["id"], str(index)
            node["outputsMetadata"].append({"id": str(index), "attrs": _attributes(_type_details(value))})

    def _connect(self, node: dict[str, Any], inputs: list[tuple[str, SSAValue]]) -> None:
        for index, (name, value) in enumerate(inputs):
            if isinstance(value.owner, GetOp):
                self._sources[value] = self._weight_node(value.owner, node["namespace"]), "0"
            if value not in self._sources:  # A later block of another dialect's region defines it.
                continue
            source, output = self._sources[value]
            edge = {"sourceNodeId": source, "sourceNodeOutputId": output, "targetNodeInputId": str(index)}
            node["incomingEdges"].append(edge)
            node["inputsMetadata"].append({"id": str(index), "attrs": _attributes({"__tensor_tag": name})})

    def _weight_node(self, read: GetOp, namespace: str) -> str:
        name = read.symbol
        if (name, namespace) not in self._weight_nodes:
            param = self._params[name]
            details = {param.kind: name, **({"tied to": param.tied_to} if param.tied_to else {})}
            node = self._add(f"weight:{name}", name.rpartition(".")[2] or name, namespace, details)
            self._define(node, read.results)
            self._weight_nodes[name, namespace] = node["id"]
        return self._weight_nodes[name, namespace]

    def _add_block(self, block: Block) -> tuple[SSAValue, ...]:
        """Returns what the block yields."""
        for op in block_ops(block):
            if is_computing(op) or (op.results and not isinstance(op, GetOp)):
                self._add_op(op)
            elif op is block.last_op:
                return operands_of(op)
        return ()

    def _add_op(self, op: Operation) -> None:
        """The ops of a region lie between the values that enter it and the op that owns it."""
        origin, name, operands = origin_of(op), name_of(op) or stem_of(op), operands_of(op)
        namespace = self._namespace(origin.call if origin else "")
        names = (
            [argument.name for argument in op.binding.operand_arguments] if isinstance(op, AtenOp) else None
        )
        inputs = list(zip(names or map(str, range(len(operands))), operands))
        for number, block in enumerate(block for region in op.regions for block in region.blocks):
            if block.args:
                entry = self._add(f"{name}:region{number}", f"{stem_of(op)} region {number}", namespace, {})
                self._connect(entry, inputs[: len(operands)])
                self._define(entry, block.args)
            inputs += [(f"region {number}", value) for value in self._add_block(block)]

        details = {"name": name, "op": kind_of(op)}
        if origin is not None:
            details["module"] = origin.scope or "(root)"
        if origin is not None and origin.source:
            details["source"] = origin.source
        if merged := [origin.scope for origin in origins(op.location)[1:]]:
            details["merged from"] = ", ".join(dict.fromkeys(merged))
        shapes = [text for result in op.results for text in _type_details(result).values()]
        details |= {"shape": ", ".join(shapes)} if shapes else {}
        details |= self._costs.get(op, {})
        details |= {f"arg {key}": value for key, value in _arguments(op).items()}
        node = self._add(name, stem_of(op), namespace, details)
        self._connect(node, inputs)
        self._define(node, op.results)
