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
from ....core.sizes import solve
from ....core.xdsl_private import nested_ops
from ....dialects.builder import ProgramBuilder
from ....dialects.effects import ALIASES
from ....dialects.model.placement import Placement
from ....dialects.model.signature import Input, Parameter, Signature
from ....dialects.model.trees import LEAF, Tree
from ....dialects.structure import entry_function
from ....dialects.types import tensor_info
from .graph import Export, InputRole
from .graph_import import GraphImporter, StateRead, scope_remaining_ops
from .guards import size_guards
from .held_tensors import refuse_hidden_writes
from .small_sizes import guard_small_sizes
from .state_records import declare_records
from .symbolic_sizes import is_symbol, size_text, symbols_in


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

    symbols = _symbol_names(export, roles, names)
    for role, name, argument, placement in zip(roles, names, builder.inputs, placements, strict=True):
        dims = tuple(size_text(size, symbols) for size in role.sizes)
        signature.inputs.append(
            Input(name, argument.type, dims, _at_any_size(placement) if dims else placement)
        )
    signature.ranges = _ranges(export, symbols)
    signature.examples = solve(
        (size, example.shape[dim])
        for item, example, dims in zip(signature.inputs, examples, _argument_shapes(export))
        for size, dim in zip(item.sizes, dims)
        if example is not None
    )
    signature.sources = {
        name: export.narrowed[symbol][1] for symbol, name in symbols.items() if symbol in export.narrowed
    }
    leaves = [role.kind for role in export.inputs if role.kind in ("argument", "constant")]
    positions = [index for index, kind in enumerate(leaves) if kind == "argument"]
    signature.guards = size_guards(export.guards, signature, positions)
    results = _describe_outputs(export, builder, signature, outputs)
    document = builder.finish(results, signature, route)
    scope_remaining_ops(document.module)
    _forget_aliasing(
        document,
        [
            argument
            for argument, role, placement in zip(builder.inputs, roles, placements)
            if role.sizes and placement.strides is not None
        ],
    )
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


def _symbol_names(export: Export, roles: Sequence[InputRole], names: Sequence[str]) -> dict[str, str]:
    """A symbol is named as the user's Dim was, else after the first size that equals or contains it."""
    places: list[tuple[str, str]] = []
    for role, name, value in zip(roles, names, _argument_shapes(export)):
        places += [(size, f"{name}_{dim}") for dim, size in zip(value, role.sizes)]
    symbols: dict[str, str] = {}
    taken: set[str] = set()
    for size, place in sorted(places, key=lambda pair: not is_symbol(pair[0])):
        for symbol in symbols_in(size):
            if symbol not in symbols:
                name = re.sub(r"\W|\A(?=\d)", "_", export.symbol_names.get(symbol, place), flags=re.ASCII)
                while name in taken or keyword.iskeyword(name):
                    name = f"{name}_{len(symbols)}"
                symbols[symbol] = name
                taken.add(name)
    return symbols


def _argument_shapes(export: Export) -> Iterator[list[int]]:
    """For each argument, which of its dimensions are dynamic."""
    for role, value in zip(export.inputs, export.graph.inputs):
        if role.kind == "argument":
            info = tensor_info(value.type)
            yield [0] if info is None else [dim for dim, size in enumerate(info.shape) if size is None]


def _at_any_size(placement: Placement) -> Placement:
    """The example's strides hold for its own sizes only; their order holds for all."""
    strides = placement.strides
    if strides is None:
        return placement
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


def _ranges(export: Export, symbols: dict[str, str]) -> dict[str, tuple[int, int | None]]:
    ranges = {}
    for symbol, name in symbols.items():
        low, high = export.ranges.get(symbol, (0, None))
        # Export reasons as if sizes were at least 2, and its own module accepts 0 and 1 all the same.
        bounds = (
            -(2**63) if low is None else 0 if 0 <= low <= 2 else low,
            None if high is None or high >= 2**62 else high,
        )
        if symbol in export.narrowed:
            bounds = max(bounds[0], export.narrowed[symbol][0]), bounds[1]
        if bounds != (0, None):
            ranges[name] = bounds
    return ranges


def _describe_outputs(
    export: Export, builder: ProgramBuilder, signature: Signature, outputs: Sequence[Any]
) -> list[SSAValue]:
    """Fill in the output tree and the writes. Returns the function's results."""
    arguments = (role.value for role in export.inputs if role.kind == "argument")
    positions = {name: index for index, name in enumerate(arguments)}
    returned, written = [], []
    for role, value in zip(export.outputs, outputs, strict=True):
        if role.kind == "output":
            returned.append(value)
        elif role.kind == "gradient":
            raise ScopeIRError(
                "the exported program computes gradients; export the forward computation alone"
            )
        elif role.kind != "token":
            written.append(value)
            is_state = role.kind == "state"
            signature.writes.append(
                builder.params[role.target].tied_to or role.target if is_state else positions[role.target]
            )
    signature.outputs = _with_leaves(export.output_tree, [_leaf_for(value) for value in returned], "outputs")
    return [value for value in (*returned, *written) if isinstance(value, SSAValue)]
