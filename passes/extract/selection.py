"""Which ops belong to the part."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.ir import Operation, OpResult

from ...analysis.manager import Analyses
from ...analysis.ordering import predecessors
from ...core.diagnostics import op_error
from ...core.errors import ScopeIRError, did_you_mean
from ...core.layer_globs import LayerGlobs
from ...core.provenance import enclosing_calls, is_within, origins, scope_of
from ...core.xdsl_private import block_ops, nested_ops, users_of
from ...dialects.functions import marked_ranges
from ...dialects.structure import computing_ops, is_computing, module_of


def select(analyses: Analyses, scopes: Sequence[str], call: int) -> tuple[list[Operation], list[str]]:
    """The ops in program order, without those in another's regions; and the layers that the globs stand for."""
    chosen: dict[Operation, None] = {}
    layers = _calls_by_layer(analyses.function, [scope for scope in scopes if not scope.startswith("@")])
    functions = {
        name: _calls_of_function(analyses.function, name[1:]) for name in scopes if name.startswith("@")
    }
    for name, calls in (layers | functions).items():
        if not 0 <= call < len(calls):
            count = f"{len(calls)} time{'s' * (len(calls) > 1)}"
            raise ScopeIRError(f"{name!r} is called {count}, so call must be from 0 to {len(calls) - 1}")
        chosen.update(dict.fromkeys(calls[call]))
    nested = {inner for op in chosen if op.regions for inner in nested_ops(op)}
    ops = [op for op in chosen if op not in nested]
    block = ops[0].parent
    assert block is not None
    for op in ops:
        if op.parent is not block:
            what = ", ".join(map(repr, scopes))
            raise op_error(
                op, f"this call of {what} spans several regions; extract the module around the control flow"
            )
    everything = list(filter(is_computing, block_ops(block)))
    if len(layers) > 1:
        chosen.update(dict.fromkeys(_glue(analyses, everything, chosen, list(layers))))
    return [op for op in everything if op in chosen], list(layers)


def _calls_by_layer(function: Operation, scopes: Sequence[str]) -> dict[str, list[list[Operation]]]:
    if not scopes:
        return {}
    ops, globs = computing_ops(function), LayerGlobs(scopes)
    known = layers_around(ops)
    for scope in scopes:
        if scope not in known and set(scope).isdisjoint("*?["):
            ending = sorted(path for path in known if path.endswith(f".{scope}"))[:3]
            hint = (
                f"; did you mean {' or '.join(map(repr, ending))}?" if ending else did_you_mean(scope, known)
            )
            raise ScopeIRError(f"no op has the scope {scope!r}{hint or '; `scopeir dump` lists the modules'}")
    globs.require_matches(known)
    calls: dict[str, dict[str, list[Operation]]] = {}
    for op in ops:
        for origin in origins(op.location):
            if (layer := globs.layer_of(origin.scope)) is not None:
                label = enclosing_calls(origin.call)[layer.count(".")] if layer else ""
                calls.setdefault(layer, {}).setdefault(label, []).append(op)
    return {layer: list(by_label.values()) for layer, by_label in calls.items()}


def _calls_of_function(entry: Operation, name: str) -> list[list[Operation]]:
    ranges = list(marked_ranges(module_of(entry)))
    calls = [ops_between(begin, end) for begin, end, _ in ranges if begin.function_name == name]
    if not calls or not all(calls):
        hint = did_you_mean(name, {begin.function_name for begin, *_ in ranges})
        raise ScopeIRError(
            f"the program calls no function @{name}{hint or '; `outline` and Partition make functions'}"
        )
    return calls


def ops_between(begin: Operation, end: Operation) -> list[Operation]:
    ops, op = [], begin.next_op
    while op is not None and op is not end:
        ops.append(op)
        op = op.next_op
    return list(filter(is_computing, ops))


def _glue(
    analyses: Analyses, ops: list[Operation], chosen: dict[Operation, None], layers: list[str]
) -> list[Operation]:
    """The parents' own ops that lead from one chosen layer to another, such as an activation between them."""
    parents = {path for layer in layers for path in ("", *enclosing_calls(layer)[:-1])}
    before, follows = predecessors(ops, analyses.memory), list[bool]()
    for op, earlier in zip(ops, before):
        follows.append(op in chosen or (scope_of(op) in parents and any(follows[index] for index in earlier)))
    needed = {index for index, op in enumerate(ops) if op in chosen}
    for index in reversed(range(len(ops))):
        if index in needed:
            needed.update(other for other in before[index] if follows[other])
    return [ops[index] for index in needed]


def layers_around(ops: Sequence[Operation]) -> set[str]:
    scopes = {origin.scope for op in ops for origin in origins(op.location)}
    return {path for scope in scopes for path in ("", *enclosing_calls(scope))}


def leaves(result: OpResult, inside: set[Operation], layers: Sequence[str]) -> bool:
    """Whether an op outside needs it. If its op was merged with its like from another layer, that one's do not."""
    others = [
        origin.scope
        for origin in origins(result.op.location)
        if layers
        and not any(is_within(origin.scope, path) or is_within(path, origin.scope) for path in layers)
    ]
    users = (user for user in users_of([result]) if user not in inside)
    return any(not any(is_within(scope_of(user) or "", other) for other in others) for user in users)
