"""An ExportedProgram as a program, by way of the records that a .pt2 file gives too."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import ConstantArgument, InputKind

from ....core.document import Document
from ....dialects.model.signature import Parameter
from ....runtime.torch_private import script_class_name
from ....runtime.values import observe
from ..live.model_state import StateEntry, describe_state
from ..records.graph import Export, Graph, GraphCall, GraphValue, InputRole, OutputRole
from ..records.module_stacks import StackReader
from ..records.program_import import import_program
from ..records.state_records import in_model_order
from ..records.symbolic_sizes import parse_sympy_size
from .fx_reader import FxReader
from .objects import baked_numbers, holds_only_numbers, keep_copies
from .torch_private import (
    declared_dim_names,
    example_of,
    guard_code,
    real_object,
    tree_of_spec,
)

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
    narrowed: dict[str, tuple[int, str]]


def import_exported(
    exported: ExportedProgram, input_names: Sequence[str] | None = None, live: LiveModel | None = None
) -> Document:
    entries, state_names = _state(exported, live)
    scopes = dict(live.scopes) if live else {}
    paths = [entry.fqn for entry in exported.module_call_graph]
    reader = FxReader(
        StackReader(scopes, [*(entry.name for entry in entries), *paths]), baked_numbers(exported)
    )
    graph = reader.read(exported.graph_module)
    literals = [
        StateEntry(f"lifted_tensor_in_body_{index}", "constant", tensor)
        for index, tensor in enumerate(reader.constants.values())
    ]
    entries += literals
    graph.inputs += reader.constants
    for device_type, dtype in live.autocast if live else ():
        graph = _under_autocast(graph, device_type, dtype)

    symbolic = [node.meta.get("val") for node in exported.graph.nodes if node.op == "placeholder"]
    examples = _examples(exported, symbolic, live)  # Held, since a storage is known by its address.
    objects = [real_object(value) for value in (*symbolic, *(entry.value for entry in entries))]
    sizes = [size for value in symbolic for size in _dynamic_sizes(value).values()]
    recorded = exported.module_call_graph[0].signature if exported.module_call_graph else None
    outputs = [
        OutputRole(spec.kind.name.lower(), spec.target) for spec in exported.graph_signature.output_specs
    ]
    export = Export(
        graph,
        [
            *_input_roles(exported, symbolic, examples, state_names),
            *(InputRole("state", entry.name) for entry in literals),
        ],
        outputs,
        tree_of_spec(exported.call_spec.in_spec),
        tree_of_spec(exported.call_spec.out_spec),
        list((recorded and recorded.forward_arg_names) or ()),
        describe_state(entries) if live else in_model_order(describe_state(entries), paths),
        scopes,
        {
            str(symbol): (_finite(bounds.lower), _finite(bounds.upper))
            for symbol, bounds in exported.range_constraints.items()
        },
        guard_code(exported),
        declared_dim_names(sizes),
        frozenset(str(script_class_name(value)) for value in objects if holds_only_numbers(value)),
        live.narrowed if live else {},
    )
    document = import_program(export, "export", input_names, live.parameters if live else None)
    keep_copies(document, entries)
    return document


def _finite(bound: Any) -> int | None:
    return int(bound) if -(2**62) < bound < 2**62 else None


def _dynamic_sizes(value: Any) -> dict[int, torch.SymInt]:
    sizes = enumerate(value.shape if isinstance(value, torch.Tensor) else [value])
    return {
        dim: size for dim, size in sizes if isinstance(size, torch.SymInt) and not size.node.expr.is_number
    }


def _examples(exported: ExportedProgram, symbolic: Sequence[Any], live: LiveModel | None) -> list[Any]:
    """For each input of the graph, the tensor that the user passed or one like it; else None."""
    real = (value for value in live.examples if isinstance(value, torch.Tensor)) if live else None
    return [
        (example_of(value) if real is None else next(real))
        if spec.kind is InputKind.USER_INPUT and isinstance(value, torch.Tensor)
        else None
        for spec, value in zip(exported.graph_signature.input_specs, symbolic)
    ]


def _input_roles(
    exported: ExportedProgram, symbolic: Sequence[Any], examples: Sequence[Any], state_names: dict[str, str]
) -> Iterator[InputRole]:
    from sympy import srepr

    for spec, value, example in zip(exported.graph_signature.input_specs, symbolic, examples):
        if spec.kind is InputKind.TOKEN:
            yield InputRole("token")
        elif spec.target is not None:
            yield InputRole("state", state_names[spec.target])
        elif isinstance(spec.arg, ConstantArgument):
            yield InputRole("constant", spec.arg.value)
        else:
            sizes = {
                dim: parse_sympy_size(srepr(size.node.expr)) for dim, size in _dynamic_sizes(value).items()
            }
            yield InputRole(
                "argument", spec.arg.name, None if example is None else observe("", example), sizes
            )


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
        value = real_object(value)
        if live is not None and id(value) in live.constant_names:
            name = names[spec.target] = live.constant_names[id(value)]
            entries[name] = attributes[name]
        else:
            kind = "transient" if spec.persistent is False else _STATE_KINDS.get(spec.kind, "constant")
            entries[name] = StateEntry(name, kind, value)
    for name, value in {} if live else exported.state_dict.items():  # Strict export takes only what it reads.
        entries.setdefault(
            name, StateEntry(name, "parameter" if isinstance(value, torch.nn.Parameter) else "buffer", value)
        )
    objects = {id(entry.value) for entry in entries.values() if isinstance(entry.value, torch.ScriptObject)}
    entries |= {name: entry for name, entry in attributes.items() if id(entry.value) in objects}
    # Of a tied tensor's names, the state_dict's first comes first, whichever one export chose to read.
    order = {name: index for index, name in enumerate(attributes or exported.state_dict)}
    return sorted(entries.values(), key=lambda entry: order.get(entry.name, len(order))), names


def _under_autocast(graph: Graph, device_type: str, dtype: str) -> Graph:
    computed = [output for output in graph.outputs if isinstance(output, GraphValue)]
    results = [GraphValue(output.type) for output in computed]
    call = GraphCall(
        "wrap_with_autocast", [device_type, dtype, True, None, Graph([], graph.calls, computed)], {}, results
    )
    remaining = iter(results)
    return Graph(
        graph.inputs, [call], [next(remaining) if isinstance(o, GraphValue) else o for o in graph.outputs]
    )
