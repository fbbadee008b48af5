"""An ExportedProgram as a program."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import ConstantArgument, InputKind, OutputKind
from xdsl.ir import SSAValue

from ...core.document import Document
from ...core.errors import ScopeIRError
from ...dialects.builder import ProgramBuilder
from ...dialects.model.placement import Placement
from ...dialects.model.signature import Input, Parameter, Signature
from ...dialects.model.trees import LEAF, Tree
from ...runtime.trees import constant_tree
from .example_call import renamed_inputs
from .fx_reader import FxReader
from .graph import Call, Graph, Value
from .graph_import import GraphImporter, StateRead, scope_remaining_ops
from .guards import size_guards
from .model_state import StateEntry, declare_state
from .module_stacks import StackReader
from .torch_private import declared_dim_names, example_of, guard_code, size_text, tree_of_spec

_STATE_KINDS = {InputKind.PARAMETER: "parameter", InputKind.BUFFER: "buffer"}


@dataclasses.dataclass
class LiveModel:
    """What a capture knows beyond the ExportedProgram, which has lost or garbled it."""

    scopes: dict[str, str]
    state: list[StateEntry]
    constant_names: dict[int, str]
    """By the id of the tensor that export saw."""
    parameters: list[Parameter]
    examples: list[Any]
    """For each leaf of the parameters."""
    autocast: list[tuple[str, str]]
    """The device types on which autocast was on around the capture, with their dtypes."""


def import_exported(
    exported: ExportedProgram, input_names: Sequence[str] | None = None, live: LiveModel | None = None
) -> Document:
    specs = exported.graph_signature.input_specs
    placeholders = [node for node in exported.graph.nodes if node.op == "placeholder"]
    user_specs = [
        (spec, node) for spec, node in zip(specs, placeholders) if spec.kind is InputKind.USER_INPUT
    ]
    symbolic = [node.meta["val"] for spec, node in user_specs if not isinstance(spec.arg, ConstantArgument)]
    leaves = (
        _tree_of_constant(spec.arg.value) if isinstance(spec.arg, ConstantArgument) else LEAF
        for spec, _ in user_specs
    )
    parameters = _parameters(exported, leaves, live)
    default_names = Signature([], parameters, LEAF).default_input_names
    names = renamed_inputs(default_names, input_names)

    state, state_names = _state(exported, live)
    scopes = dict(live.scopes) if live else {}
    known_paths = [*(entry.name for entry in state), *(entry.fqn for entry in exported.module_call_graph)]
    graph = FxReader(StackReader(scopes, known_paths)).read(exported.graph_module)
    for device_type, dtype in live.autocast if live else ():
        graph = _under_autocast(graph, device_type, dtype)

    is_argument = [
        spec.kind is InputKind.USER_INPUT and not isinstance(spec.arg, ConstantArgument) for spec in specs
    ]
    builder = ProgramBuilder([value.type for value, wanted in zip(graph.inputs, is_argument) if wanted])
    builder.scopes = scopes
    examples = _examples(symbolic, live)
    placements = declare_state(builder, state, list(zip(names, examples)))
    arguments = iter(builder.inputs)
    inputs = [
        next(arguments)
        if wanted
        else StateRead(state_names[spec.target])
        if spec.target
        else getattr(spec.arg, "value", None)
        for spec, wanted in zip(specs, is_argument)
    ]
    outputs = GraphImporter(builder).inline(graph, inputs)

    signature = Signature([], parameters, LEAF)
    _describe_sizes(exported, signature, names, builder.inputs, symbolic, placements)
    signature.guards = size_guards(
        guard_code(exported), signature.inputs, [_as_in_guards(name, parameters) for name in default_names]
    )
    input_indices = {
        spec.arg.name: index
        for index, spec in enumerate(s for s, wanted in zip(specs, is_argument) if wanted)
    }
    results = _describe_outputs(exported, signature, outputs, state_names, input_indices)
    signature.writes = [builder.params[t].tied_to or t if isinstance(t, str) else t for t in signature.writes]
    document = builder.finish(results, signature, "export")
    scope_remaining_ops(document.module)
    return document


def _as_in_guards(name: str, parameters: Sequence[Parameter]) -> str:
    """Guards index *args, whose items we name `args_0`, `args_1`, ..."""
    is_variadic = any(
        each.passing == "positional" and name.partition(".")[0] == each.name for each in parameters
    )
    return re.sub(r"\A(\w+)_(\d+)", r"\1.\2", name) if is_variadic else name


def _tree_of_constant(value: Any) -> Tree:
    tree = constant_tree(value)
    if tree is None:
        raise ScopeIRError(
            f"a program cannot take or return a {type(value).__name__}; use tensors or numbers"
        )
    return tree


def _parameters(exported: ExportedProgram, leaves: Iterator[Tree], live: LiveModel | None) -> list[Parameter]:
    args, kwargs = tree_of_spec(exported.call_spec.in_spec, leaves).items
    trees = [*args.items, *kwargs.items]
    if live is not None:
        # Export may have made an integer input dynamic, so the trees are its own.
        given = dict(zip(kwargs.keys or (), kwargs.items)) | {
            p.name: tree for p, tree in zip(live.parameters, args.items)
        }
        return [
            dataclasses.replace(
                each, tree=given[each.name], is_optional=each.is_optional and not given[each.name].leaf_count
            )
            if each.name in given
            else each
            for each in live.parameters
        ]
    recorded = exported.module_call_graph[0].signature if exported.module_call_graph else None
    names = (recorded and recorded.forward_arg_names) or [f"args_{index}" for index in range(len(args.items))]
    names = [*names[: len(args.items)], *(kwargs.keys or ())]
    passing = ["either"] * len(args.items) + ["keyword"] * len(kwargs.items)
    return [Parameter(*fields) for fields in zip(names, trees, passing)]


def _examples(symbolic: list[Any], live: LiveModel | None) -> list[Any]:
    if live is None:
        return [example_of(value) for value in symbolic]
    real = iter(value for value in live.examples if isinstance(value, torch.Tensor))
    return [next(real) if isinstance(value, torch.Tensor) else None for value in symbolic]


def _state(exported: ExportedProgram, live: LiveModel | None) -> tuple[list[StateEntry], dict[str, str]]:
    """The entries to declare, and our name for each of export's."""
    entries = {entry.name: entry for entry in live.state if entry.kind != "constant"} if live else {}
    attributes = {entry.name: entry for entry in live.state} if live else {}
    names: dict[str, str] = {}
    for spec in exported.graph_signature.input_specs:
        if spec.target is None:
            continue
        name = names[spec.target] = spec.target
        if name in entries:
            continue
        value = exported.state_dict[name] if name in exported.state_dict else exported.constants[name]
        value = (
            getattr(value, "real_obj", value)
            if not isinstance(value, torch.Tensor | torch.ScriptObject)
            else value
        )
        if live is not None and id(value) in live.constant_names:
            name = names[spec.target] = live.constant_names[id(value)]
            entries[name] = attributes[name]
        else:
            kind = "transient" if spec.persistent is False else _STATE_KINDS.get(spec.kind, "constant")
            entries[name] = StateEntry(name, kind, value)
    # Of a tied tensor's names, the state_dict's first comes first, whichever one export chose to read.
    order = {name: index for index, name in enumerate(attributes or exported.state_dict)}
    return sorted(entries.values(), key=lambda entry: order.get(entry.name, len(order))), names


def _under_autocast(graph: Graph, device_type: str, dtype: str) -> Graph:
    computed = [output for output in graph.outputs if isinstance(output, Value)]
    results = [Value(output.type) for output in computed]
    call = Call(
        "wrap_with_autocast", [device_type, dtype, True, None, Graph([], graph.calls, computed)], {}, results
    )
    remaining = iter(results)
    return Graph(
        graph.inputs, [call], [next(remaining) if isinstance(o, Value) else o for o in graph.outputs]
    )


def _describe_sizes(
    exported: ExportedProgram,
    signature: Signature,
    names: Sequence[str],
    arguments: Sequence[SSAValue],
    symbolic: Sequence[Any],
    placements: Sequence[Placement],
) -> None:
    """Fill in the inputs and the ranges. A symbol is named as the user's Dim was, else after its first place."""
    symbols: dict[Any, str] = {}
    for name, argument, value, placement in zip(names, arguments, symbolic, placements):
        sizes = value.shape if isinstance(value, torch.Tensor) else [value]
        dims = []
        for dim, size in enumerate(sizes):
            if isinstance(size, torch.SymInt) and not size.node.expr.is_number:
                declared = declared_dim_names(size)
                for symbol in sorted(size.node.expr.free_symbols - symbols.keys(), key=str):
                    wanted = declared.get(symbol) or re.sub(
                        r"\W|\A(?=\d)", "_", f"{name}_{dim}", flags=re.ASCII
                    )
                    symbols[symbol] = wanted if wanted not in symbols.values() else f"{wanted}_{len(symbols)}"
                dims.append(size_text(size.node.expr, symbols))
        if dims and placement.strides is not None:  # The example's strides hold for its sizes only.
            order = tuple(sorted(range(len(sizes)), key=lambda dim: -placement.strides[dim]))  # pyright: ignore
            placement = dataclasses.replace(
                placement, strides=None, dim_order=None if list(order) == sorted(order) else order
            )
        signature.inputs.append(Input(name, argument.type, tuple(dims), placement))
    for symbol, name in symbols.items():
        if (bounds := exported.range_constraints.get(symbol)) is not None:
            # Export reasons as if sizes were at least 2, and its own module accepts 0 and 1 all the same.
            low = int(bounds.lower) if bounds.lower > 2 else 0 if bounds.lower >= 0 else -(2**63)
            high = int(bounds.upper) if bounds.upper < 2**62 else None
            if (low, high) != (0, None):
                signature.ranges[name] = (low, high)


def _describe_outputs(
    exported: ExportedProgram,
    signature: Signature,
    outputs: Sequence[Any],
    state_names: dict[str, str],
    input_indices: dict[str, int],
) -> list[SSAValue]:
    """Fill in the output tree and the writes. Returns the function's results."""
    returned, written = [], []
    for spec, value in zip(exported.graph_signature.output_specs, outputs):
        if spec.kind is OutputKind.USER_OUTPUT:
            returned.append(value)
        elif spec.kind.name.endswith("_MUTATION") and spec.target is not None:
            written.append(value)
            is_input = spec.kind is OutputKind.USER_INPUT_MUTATION
            signature.writes.append(input_indices[spec.target] if is_input else state_names[spec.target])
        elif spec.kind is not OutputKind.TOKEN:
            raise ScopeIRError(
                "the exported program computes gradients; export the forward computation alone"
            )
    leaves = (LEAF if isinstance(value, SSAValue) else _tree_of_constant(value) for value in returned)
    signature.outputs = tree_of_spec(exported.call_spec.out_spec, leaves)
    return [value for value in (*returned, *written) if isinstance(value, SSAValue)]
