"""The parts of the report that come from a program: its modules, weights, ops and costs."""

from __future__ import annotations

from collections.abc import Mapping
from math import prod
from operator import itemgetter
from typing import Any

from xdsl.ir import SSAValue

from ...analysis.costs import Cost, ModuleCost, OpCost, module_costs, op_costs, sizes_for_costs
from ...core.document import Document
from ...core.dtypes import DTYPES
from ...core.errors import ScopeIRError
from ...core.layers import LayerTree
from ...core.names import generated_name, kind_of, name_of
from ...core.provenance import origin_of
from ...core.strides import extent
from ...core.weights import Weight
from ...core.xdsl_private import nested_ops, operands_of
from ...dialects.functions import inlined
from ...dialects.model.declarations import ParamOp, params_of, scopes_of
from ...dialects.model.signature import read_signature
from ...dialects.model.state import required_weights
from ...dialects.structure import CAPTURE, WEIGHTS, entry_function, module_text_attribute
from ...dialects.types import tensor_info
from ...passes.convert_mge_to_aten.costs import flops_by_lowering
from ...text.line_printer import LinePrinter
from .module_tree import Allocation, Module, Tensor, module_rows, tensor_memory
from .paths import without_folders


def describe_program(document: Document, sizes: Mapping[str, int] | None) -> dict[str, Any]:
    document, warnings = inlined(document), []
    signature = read_signature(entry_function(document.module))
    used_sizes = sizes_for_costs(signature, sizes)
    if guessed := [name for name in used_sizes if name not in {**signature.examples, **(sizes or {})}]:
        warnings.append(
            f"The program records no example, so it takes --size NAME=N to set {', '.join(guessed)}."
        )
    try:
        flops = flops_by_lowering(document)
    except ScopeIRError as error:
        flops = {}
        warnings.append(
            f"The graph does not lower to ATen, so it has no FLOPs: {error.diagnostics[0].message}"
        )
    costs = op_costs(document, flops, sizes)
    by_module = module_costs(costs)

    classes = scopes_of(document.module)
    tree = LayerTree(Module, [*classes, *by_module])
    for path, class_name in classes.items():
        tree[path].class_name = class_name
    _add_state(tree, document, _stored_weights(document, warnings))
    root = tree.root
    rows = module_rows(root, is_torchscript=module_text_attribute(document.module, CAPTURE) == "torchscript")
    nothing = ModuleCost(Cost(), Cost())
    if estimates := sum(cost.is_estimate for cost in costs):
        warnings.append(f"{estimates:,} ops have sizes that depend on data, so their costs are estimates.")
    for row in rows:
        for reach, cost in zip(("own", "total"), by_module.get(row["path"], nothing)):
            row[reach] |= _cost_figures(cost)
    without_rule = _ranked(by_module[""].total.ops_without_cost_rule)
    indices = {row["path"]: index for index, row in enumerate(rows)}
    return {
        "tensor_memory": tensor_memory(root),
        "modules": rows,
        "sizes": used_sizes,
        "graph": _graph(document, costs, indices) | {"ops_without_cost_rule": without_rule},
        "warnings": warnings,
    }


def _ranked(counts: dict[str, int]) -> dict[str, int]:
    return dict(sorted(counts.items(), key=itemgetter(1), reverse=True)) if len(counts) > 1 else dict(counts)


def _cost_figures(cost: Cost) -> dict[str, Any]:
    return vars(cost) | {
        "size_dependent": sorted(cost.size_dependent),
        "op_counts": _ranked(cost.op_counts),
        "ops_without_cost_rule": _ranked(cost.ops_without_cost_rule),
    }


def _stored_weights(document: Document, warnings: list[str]) -> dict[str, Weight]:
    """The weights' descriptions. Without them, the declarations still give the sizes."""
    store = document.weights
    problem = store.why_empty if WEIGHTS in document.module.attributes else None
    try:
        weights = required_weights(document, allow_missing=store.source is None)
    except ScopeIRError as error:
        fault = error.diagnostics[0]
        is_about_file = fault.position is not None and not fault.position.line
        weights, problem = {}, f"{fault.position}: {fault.message}" if is_about_file else fault.message
    if problem:
        warnings.append(f"Sizes are as the text declares them: {without_folders(problem)}.")
    return weights


def _add_state(tree: LayerTree[Module], document: Document, weights: dict[str, Weight]) -> None:
    params = params_of(document.module)
    tensors = {
        name: tensor
        for name, param in params.items()
        if (tensor := _tensor(params.get(param.tied_to or name, param), weights.get(name)))
    }
    # Without the weights, a shared storage is known only to hold each of its views.
    memories = {t.memory.key: t.memory for t in sorted(tensors.values(), key=lambda t: t.memory.size)}
    for name, param in params.items():
        module = tree.owner(name, param.kind == "constant")
        if tensor := tensors.get(name):
            kind = "buffer" if param.kind == "transient" else param.kind
            memory = memories[tensor.memory.key]
            module.tensors.append(tensor._replace(name=module.name_of(name), kind=kind, memory=memory))
        else:
            module.attributes.append((module.name_of(name), str(param.type)))


def _tensor(param: ParamOp, weight: Weight | None) -> Tensor | None:
    info = tensor_info(param.type)
    if info is None:
        return None
    shape = tuple(size or 0 for size in info.shape)
    placement, item_size = param.placement, DTYPES[info.dtype].bytes
    strides = placement.strides_for(shape)
    if weight is not None:
        memory = Allocation(weight.storage, placement.device, weight.storage.size)
    else:
        span = extent(shape, strides) + (placement.offset if placement.storage else 0)
        memory = Allocation(placement.storage or (param.symbol,), placement.device, span * item_size)
    size = prod(shape) * item_size
    return Tensor(param.symbol, param.kind, info.dtype, shape, size, memory, (placement.offset, strides))


def _graph(document: Document, costs: list[OpCost], module_indices: dict[str, int]) -> dict[str, Any]:
    function = entry_function(document.module)
    signature = read_signature(function)
    printer = LinePrinter()
    for argument in function.args:
        printer.print_ssa_value(argument)
    lines = {op: printer.line(op) for op in nested_ops(function)}
    producers: dict[SSAValue, int] = {
        result: index for index, cost in enumerate(costs) for result in cost.op.results
    }

    def describe(cost: OpCost) -> dict[str, Any]:
        op, operands, origin = cost.op, operands_of(cost.op), origin_of(cost.op)
        return {
            "name": name_of(op) or generated_name(op),
            "kind": kind_of(op),
            "module": module_indices[origin.scope if origin else ""],
            "source": origin and origin.source,
            "operands": [printer.type_text(value.type) for value in operands],
            "results": [printer.type_text(value.type) for value in op.results],
            "producers": list({producers[value]: None for value in operands if value in producers}),
            "flops": cost.flops and cost.flops.matrix,
            "other_flops": cost.flops and cost.flops.other,
            "activation_bytes": cost.activation_bytes,
            "live_bytes": cost.live_bytes,
            "dynamic": cost.is_dynamic,
            "backward": origin is not None and origin.is_backward,
            "ir": lines[op],
        }

    outputs = zip(signature.output_names, function.function_type.outputs)
    return {
        "inputs": [{"name": item.name, "type": printer.type_text(item.type)} for item in signature.inputs],
        "outputs": [{"name": name, "type": printer.type_text(value_type)} for name, value_type in outputs],
        "ops": list(map(describe, costs)),
    }
