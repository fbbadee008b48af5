"""An export's records as a program: its state, signature, sizes and outputs. Imports no torch."""

from __future__ import annotations

import dataclasses
import keyword
import re
from collections.abc import Iterator, Sequence
from typing import Any

from xdsl.ir import SSAValue

from ....analysis.manager import Analyses
from ....core.document import Document
from ....core.errors import ScopeIRError
from ....core.sizes import names_in, solve, substitute, symbol
from ....core.xdsl_private import nested_ops
from ....dialects.builder import ProgramBuilder
from ....dialects.effects import ALIASES
from ....dialects.model.placement import Placement
from ....dialects.model.signature import Input, Parameter, Signature
from ....dialects.model.trees import LEAF, Tree
from ....dialects.structure import entry_function
from .graph import WRITE_BACKS, Export, InputRole
from .graph_import import GraphImporter, StateRead, scope_remaining_ops
from .guards import size_guards
from .held_tensors import refuse_hidden_writes
from .small_sizes import guard_small_sizes
from .state_records import declare_records


def import_program(
    export: Export,
    route: str,
    input_names: Sequence[str] | None = None,
    known_parameters: Sequence[Parameter] | None = None,
) -> Document:
    """`known_parameters` are those of the live model, which say more than export has kept."""
    signature = Signature([], _parameters(export, known_parameters), LEAF)
    names = renamed_inputs(signature.default_input_names, input_names)
    pairs = list(zip(export.inputs, export.graph.inputs, strict=True))
    roles = [role for role, _ in pairs if role.kind == "argument"]

    builder = ProgramBuilder([value.type for role, value in pairs if role.kind == "argument"])
    builder.scopes = export.scopes
    examples = [role.example and role.example._replace(name=name) for role, name in zip(roles, names)]
    placements = declare_records(builder, export.state, examples)
    arguments = iter(builder.inputs)
    inputs = [
        next(arguments) if kind == "argument" else StateRead(value) if kind == "state" else value
        for kind, value, *_ in export.inputs
    ]
    if any(role.kind == "token" for role in export.inputs):
        refuse_hidden_writes(export.graph, export.plain_classes)
    outputs = GraphImporter(builder).inline(export.graph, inputs)

    made_dense = []
    for role, name, argument, placement in zip(roles, names, builder.inputs, placements, strict=True):
        if role.sizes and placement.strides is not None:
            placement = _at_any_size(placement, placement.strides)
            made_dense.append(argument)
        signature.inputs.append(Input(name, argument.type, (), placement))
    _describe_sizes(export, roles, signature)
    results = _describe_outputs(export, builder, signature, outputs)
    document = builder.finish(results, signature, route)
    scope_remaining_ops(document.module)
    _forget_aliasing(document, made_dense)
    guard_small_sizes(entry_function(document.module))
    return document


def renamed_inputs(defaults: Sequence[str], input_names: Sequence[str] | None) -> list[str]:
    """The flat inputs' names, the first ones replaced by the user's."""
    given = [input_names] if isinstance(input_names, str) else list(input_names or ())
    names = [*given, *defaults[len(given) :]]
    if len(given) > len(defaults):
        raise ScopeIRError(f"input_names has {len(given)} names, but the tensor inputs are {list(defaults)}")
    if given and (not all(isinstance(name, str) and name for name in given) or len(set(names)) < len(names)):
        raise ScopeIRError(f"input_names must be distinct strings, got {names}")
    return names


def _leaf_for(value: Any) -> Tree:
    if isinstance(value, SSAValue):
        return LEAF
    if not isinstance(value, int | float | complex | str | None):
        raise ScopeIRError(
            f"a program cannot take or return a {type(value).__name__}; use tensors or numbers"
        )
    return Tree("constant", value)


def _with_leaves(tree: Tree, leaves: Sequence[Tree], what: str) -> Tree:
    def filled(node: Tree, remaining: Iterator[Tree]) -> Tree:
        if node.kind == "leaf":
            return next(remaining)
        return dataclasses.replace(node, items=tuple(filled(item, remaining) for item in node.items))

    if tree.leaf_count != len(leaves):
        raise ScopeIRError(
            f"the graph has {len(leaves)} {what}, but its signature has {tree.leaf_count}; export it again"
        )
    return filled(tree, iter(leaves))


def _parameters(export: Export, known: Sequence[Parameter] | None) -> list[Parameter]:
    leaves = [
        LEAF if role.kind == "argument" else _leaf_for(role.value)
        for role in export.inputs
        if role.kind in ("argument", "constant")
    ]
    args, kwargs = _with_leaves(export.input_tree, leaves, "inputs").items
    keywords = dict(zip(kwargs.keys or (), kwargs.items, strict=True))
    if known is not None:
        # Export may have made an integer input dynamic, so the trees are its own.
        given = keywords | {parameter.name: tree for parameter, tree in zip(known, args.items)}
        return [
            dataclasses.replace(
                parameter,
                tree=given[parameter.name],
                is_optional=parameter.is_optional and not given[parameter.name].leaf_count,
            )
            if parameter.name in given
            else parameter
            for parameter in known
        ]
    names = export.parameter_names[: len(args.items)]
    names += [f"args_{index}" for index in range(len(names), len(args.items))]
    return [
        *(Parameter(name, tree) for name, tree in zip(names, args.items)),
        *(Parameter(name, tree, "keyword") for name, tree in keywords.items()),
    ]


def _describe_sizes(export: Export, roles: Sequence[InputRole], signature: Signature) -> None:
    """Fill in the inputs' dynamic sizes, and their ranges, examples and guards."""
    names = _symbol_names(export, roles, signature.inputs)
    symbols = {theirs: symbol(ours) for theirs, ours in names.items()}
    examples = []
    for index, role in enumerate(roles):
        sizes = {dim: substitute(size, symbols) for dim, size in role.sizes.items()}
        signature.inputs[index] = dataclasses.replace(
            signature.inputs[index], dims=tuple(map(str, sizes.values()))
        )
        examples += [(size, role.example.shape[dim]) for dim, size in sizes.items() if role.example]
    signature.examples = solve(examples)
    for theirs, name in names.items():
        low, high = export.ranges.get(theirs, (0, None))
        # Export reasons as if sizes were at least 2, and its own module accepts 0 and 1 all the same.
        low = -(2**63) if low is None else 0 if 0 <= low <= 2 else low
        high = None if high is None or high >= 2**62 else high
        if theirs in export.narrowed:
            least, signature.sources[name] = export.narrowed[theirs]
            low = max(low, least)
        if (low, high) != (0, None):
            signature.ranges[name] = low, high
    leaves = [role.kind for role in export.inputs if role.kind in ("argument", "constant")]
    positions = [index for index, kind in enumerate(leaves) if kind == "argument"]
    signature.guards = size_guards(export.guards, signature, positions)


def _symbol_names(export: Export, roles: Sequence[InputRole], inputs: Sequence[Input]) -> dict[str, str]:
    """A symbol is named as the user's Dim was, else after the first size that equals or contains it."""
    places = [
        (size, f"{item.name}_{dim}") for role, item in zip(roles, inputs) for dim, size in role.sizes.items()
    ]
    names: dict[str, str] = {}
    taken: set[str] = set()
    for size, place in sorted(places, key=lambda pair: str(pair[0]) not in names_in(pair[0])):
        for theirs in sorted(names_in(size).difference(names)):
            name = re.sub(r"\W|\A(?=\d)", "_", export.symbol_names.get(theirs, place), flags=re.ASCII)
            while name in taken or keyword.iskeyword(name):
                name = f"{name}_{len(names)}"
            names[theirs] = name
            taken.add(name)
    return names


def _at_any_size(placement: Placement, strides: Sequence[int]) -> Placement:
    """The example's strides hold for its own sizes only; their order holds for all."""
    order = tuple(sorted(range(len(strides)), key=lambda dim: -strides[dim]))
    return dataclasses.replace(
        placement, strides=None, dim_order=None if list(order) == sorted(order) else order
    )


def _forget_aliasing(document: Document, inputs: Sequence[SSAValue]) -> None:
    """These inputs had gaps, but are declared dense. What was a copy of one may now be a view."""
    if inputs:
        function = entry_function(document.module)
        aliases = Analyses(function).aliases
        classes = set(map(aliases.representative, inputs))
        for op in nested_ops(function):
            if ALIASES in op.attributes and aliases.representative(op.operands[0]) in classes:
                del op.attributes[ALIASES]


def _describe_outputs(
    export: Export, builder: ProgramBuilder, signature: Signature, outputs: Sequence[Any]
) -> list[SSAValue]:
    """Fill in the output tree and the writes. Returns the function's results."""
    arguments = (role.value for role in export.inputs if role.kind == "argument")
    positions = {name: index for index, name in enumerate(arguments)}
    returned, written = [], []
    for (kind, target), value in zip(export.outputs, outputs, strict=True):
        if kind == "user_output":
            returned.append(value)
        elif kind in WRITE_BACKS:
            written.append(value)
            is_input = kind == "user_input_mutation"
            signature.writes.append(
                positions[target] if is_input else builder.params[target].tied_to or target
            )
        elif kind.startswith(("loss", "gradient")):
            raise ScopeIRError(
                "the exported program computes gradients; export the forward computation alone"
            )
        elif kind != "token":
            raise ValueError(f"unknown kind of output {kind[:50]!r}")
    signature.outputs = _with_leaves(export.output_tree, [_leaf_for(value) for value in returned], "outputs")
    return [value for value in (*returned, *written) if isinstance(value, SSAValue)]
