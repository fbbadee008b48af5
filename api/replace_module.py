"""Swaps the calls of a layer for those of another module."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import permutations
from typing import Any, NamedTuple

from torch import nn
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from ..core.diagnostics import describe_op, op_error
from ..core.document import Document
from ..core.errors import ScopeIRError, first_line
from ..core.layer_calls import LayerCall, latest, layer_calls_of, set_layer_calls
from ..core.layer_globs import LayerGlobs
from ..core.provenance import inside_call, name_location, origins, scope_of, scope_of_call
from ..core.xdsl_private import block_ops, clone_op, nested_ops, operands_of
from ..dialects.context import weights_of
from ..dialects.model.declarations import GetOp, scopes_of, symbol
from ..dialects.model.signature import read_signature
from ..dialects.structure import entry_function, is_computing, used_from_outside
from ..dialects.types import is_tensor
from ..frontends.pytorch.live.call_stack import scope_table
from ..frontends.pytorch.live.layer_arguments import Leaf
from ..passes.infrastructure.function_pass import edit
from ..rewriting.editor import Editor
from ..rewriting.graph import GraphNode, Value
from ..rewriting.layer_state import LayerState
from ..runtime.torch_private import pytree
from .new_layer import Arguments, Inputs, as_module, capture_call

_MOST_TO_ORDER = 4
"""Without a record of the call, every order of so many inputs is tried."""


@dataclass(frozen=True)
class ReplaceModule(ModulePass):
    """Replaces each call of the layers that match `glob` by a call of `new`, with its weights and inner names.

    `new` is a module, a function on tensors, or a function from a layer's path to either. It gets the old layer's
    arguments. The old weights go. A loaded program may need `inputs` and `outputs`; the error then lists them.
    """

    glob: str | Iterable[str]
    new: Callable[..., Any] | Mapping[str, Callable[..., Any]]
    inputs: tuple[Any, ...] | None = field(default=None, kw_only=True)
    """The arguments of `new`, as positions among the tensors that the layer reads; tuples may nest."""
    outputs: tuple[int, ...] | None = field(default=None, kw_only=True)
    """For each tensor that the layer gives to later ops, its position among the results of `new`."""

    def __str__(self) -> str:
        return repr(self)  # It has no spelling in a pipeline string.

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        globs = LayerGlobs(self.glob)
        globs.require_matches([*scopes_of(op), *filter(None, map(scope_of, nested_ops(op)))])
        state, records = LayerState(op, weights_of(ctx)), layer_calls_of(op)
        inner_records: dict[str, LayerCall] = {}
        edit(ctx, op, lambda editor: inner_records.update(_Swap(self, editor, state, records).run(globs)))
        if not state.paths:
            raise ScopeIRError(
                f"no layer that matches '{self.glob}' computes anything, so it has no call to replace"
            )
        state.finish()
        kept = {label: call for label, call in records.items() if not state.is_inside(scope_of_call(label))}
        set_layer_calls(op, kept | inner_records)


class _OldCall(NamedTuple):
    path: str
    ops: list[Operation]
    inputs: list[Value]
    """The tensors that it reads from outside, in the order of their first use."""
    outputs: list[Value]
    """Those that later ops read."""
    record: LayerCall | None

    def error(self, message: str, *notes: str) -> ScopeIRError:
        return op_error(
            self.ops[0], message, *_listed(self.inputs, "input"), *_listed(self.outputs, "output"), *notes
        )


class _NewCall(NamedTuple):
    document: Document
    inputs: Inputs
    positions: list[int]
    """For each output of the old call, the result that takes its place."""


class _Swap:
    def __init__(
        self, rule: ReplaceModule, editor: Editor, state: LayerState, records: Mapping[str, LayerCall]
    ) -> None:
        self._rule, self._editor, self._state, self._records = rule, editor, state, records
        self._inner_records: dict[str, LayerCall] = {}
        self._chosen: dict[str, Callable[..., Any]] = {}
        self._captures: dict[Any, Document] = {}
        self._path_notes: list[str] = []

    def run(self, globs: LayerGlobs) -> dict[str, LayerCall]:
        """Returns the records of the calls inside the new modules."""
        calls: dict[tuple[str, str], list[Operation]] = defaultdict(list)
        for node in self._editor.nodes():
            found = {_call_of(origin.scope, origin.call, globs) for origin in origins(node.op.location)}
            if len(found) > 1:
                raise op_error(
                    node.op, "this op is merged from several layers; replace modules before such passes"
                )
            if found and (call := found.pop()) is not None:
                calls[call].append(node.op)
        for (path, label), ops in calls.items():
            self._replace_call(path, label, ops)
        return self._inner_records

    def _replace_call(self, path: str, label: str, ops: list[Operation]) -> None:
        editor = self._editor
        members = dict.fromkeys(member for op in ops for member in (op, *nested_ops(op)))
        outermost = [op for op in ops if op.parent_op() not in members]
        inputs = editor.wrap(
            [value for value in used_from_outside([*members]) if self._is_input(value, path)]
        )
        given = [value for op in outermost for value in editor.wrap(list(op.results))]
        given = [value for value in given if any(user.op not in members for user in value.users)]
        outputs = [value for value in given if value.is_tensor]
        if path not in self._chosen:
            self._chosen[path] = self._for_layer(path)
        new = self._new_call(_OldCall(path, outermost, inputs, outputs, self._records.get(label)))
        results = self._splice(new, path, label)
        if not outputs:
            editor.insert(GraphNode(outermost[0], graph=editor))
        for old, position in zip(outputs, new.positions):
            editor.stage.layouts.exact.discard(old.ssa)  # Later ops see the new strides, as in eager.
            editor.replace(old, editor.wrap(results[position]))
        for old in given:
            if not old.is_tensor:  # A size that the layer happened to read first.
                size = editor.analyses.sizes.number(old.ssa)
                editor.replace(old, editor.wrap(editor.stage.number(size, [value.ssa for value in inputs])))
        for op in outermost:
            editor.erase(GraphNode(op, graph=editor))

    def _for_layer(self, path: str) -> Callable[..., Any]:
        new: Any = self._rule.new
        if isinstance(new, nn.Module):
            return new
        try:
            chosen = new[path] if isinstance(new, Mapping) else new(path)
        except KeyError:
            raise ScopeIRError(f"ReplaceModule was given no new module for '{path}'") from None
        except Exception as error:  # It is a function on tensors, or capturing it as one fails too.
            self._path_notes = [
                f"called with the path, it raised {type(error).__name__}: {first_line(error)}"
            ]
            return new  # pyright: ignore
        return chosen if callable(chosen) else new  # pyright: ignore

    def _is_input(self, value: SSAValue, path: str) -> bool:
        is_own = isinstance(value.owner, GetOp) and self._state.belongs_to(value.owner.symbol, path)
        return is_tensor(value) and not is_own

    def _new_call(self, old: _OldCall) -> _NewCall:
        """The one way to call the new module that gives the old types."""
        fits, failures = [], []
        for arguments, inputs in self._ways_to_call(old):
            try:
                document = self._captured(old, arguments, inputs)
                fits.append(_NewCall(document, inputs, self._result_positions(old, document)))
            except ScopeIRError as error:
                failures.append(error)
            if len(fits) > 1:
                raise _unknown_order(old)
        if not fits:
            raise old.error(f"cannot replace '{old.path}': {failures[0]}", *self._path_notes)
        return fits[0]

    def _ways_to_call(self, old: _OldCall) -> list[tuple[Arguments, Inputs]]:
        order, count = self._rule.inputs, len(old.inputs)
        if order is None and old.record is not None:
            return [(old.record.arguments, self._recorded_inputs(old, old.record))]
        if order is None and count > _MOST_TO_ORDER:
            raise _unknown_order(old)
        if order and not all(type(at) is int and 0 <= at < count for at in pytree.tree_leaves(order)):
            raise old.error(f"'{old.path}' reads {count} tensors")
        inputs = {f"input.{at}": value for at, value in enumerate(old.inputs)}
        orders = permutations(range(count)) if order is None else [tuple(order)]
        return [((pytree.tree_map(lambda at: Leaf(f"input.{at}"), order), {}), inputs) for order in orders]

    def _recorded_inputs(self, old: _OldCall, record: LayerCall) -> Inputs:
        """A value that the program no longer has is left out."""
        editor, first = self._editor, old.ops[0]
        values = {path: item for path, item in record.inputs.items() if isinstance(item, SSAValue)}
        read = _paired([value for path, value in values.items() if path not in record.unread], old.inputs)
        inputs = {path: item for path, item in record.inputs.items() if path not in values}
        for path, value in values.items():
            if value in read:
                found = read[value]
            else:
                found = editor.wrap(
                    latest(value, lambda item: editor.stage.positions.is_visible(item, first))
                )
            inputs |= {} if found is None else {path: found}
        return inputs

    def _captured(self, old: _OldCall, arguments: Arguments, inputs: Inputs) -> Document:
        new = self._chosen[old.path]
        old_class = old.record.layer_class if old.record and self._rule.inputs is None else None
        types = [
            (name, (item.shape, item.dtype, item.device) if isinstance(item, Value) else item)
            for name, item in inputs.items()
        ]
        key = id(new), old_class, repr(arguments), *types
        if key not in self._captures:
            self._captures[key] = capture_call(self._editor, new, arguments, inputs, old_class)
        return self._captures[key]

    def _result_positions(self, old: _OldCall, document: Document) -> list[int]:
        """By the place that an output had in the old result, or else by its type."""
        function = entry_function(document.module)
        paths, types = read_signature(function).output_names, function.function_type.outputs.data
        returned = [at for at, path in enumerate(paths) if path.startswith("result")]
        positions: dict[Value, int] = {}
        if self._rule.outputs is not None:
            positions = {value: at for value, at in zip(old.outputs, self._rule.outputs) if at in returned}
        elif old.record is not None:
            paired = _paired(list(old.record.outputs.values()), old.outputs)
            for path, value in old.record.outputs.items():
                if (output := paired.get(value)) is not None and path in paths:
                    positions.setdefault(output, paths.index(path))
        for output in old.outputs:
            alike = [at for at in returned if types[at] == output.ssa.type and at not in positions.values()]
            if output not in positions and len(alike) > 1:
                raise ScopeIRError(
                    "the types do not tell which result is which; give them, as outputs=(1, 0)"
                )
            if alike:
                positions.setdefault(output, alike[0])
            if output not in positions or types[positions[output]] != output.ssa.type:
                given = ", ".join(str(types[at]) for at in returned) or "no tensor"
                wanted = ", ".join(str(value.ssa.type) for value in old.outputs)
                raise ScopeIRError(f"it gives {given} in place of {wanted}")
        return [positions[output] for output in old.outputs]

    def _splice(self, new: _NewCall, path: str, label: str) -> list[SSAValue]:
        stage, function, chosen = self._editor.stage, entry_function(new.document.module), self._chosen[path]
        scopes = scopes_of(new.document.module) | scope_table([("", as_module(chosen))])
        names = self._state.adopt(new.document, path, scopes, chosen)
        tensors = [item.ssa for item in new.inputs.values() if isinstance(item, Value)]
        given = [
            item.ssa if isinstance(item, Value) else stage.number(item, tensors)
            for item in new.inputs.values()
            if not isinstance(item, int)
        ]
        values: dict[SSAValue, SSAValue] = dict(zip(function.args, given, strict=True))
        *body, end = block_ops(function.body.block)
        for original in body:
            copy = clone_op(original, values)
            for op in (copy, *nested_ops(copy)):
                if isinstance(op, GetOp):
                    op.properties["param"] = symbol(names[op.symbol])
                elif is_computing(op):
                    op.location = inside_call(op.location, name_location(label))
            stage.own_locations.add(stage.insert(copy))
        for inner, record in layer_calls_of(new.document.module).items():
            if all(
                isinstance(item, SSAValue) for item in record.inputs.values()
            ):  # Sizes have other names here.
                self._inner_records[f"{label}.{inner}"] = record.mapped(values)
        return [values[value] for value in operands_of(end)]


def _paired(recorded: list[SSAValue], present: list[Value]) -> dict[SSAValue, Value | None]:
    """Which of the present values each recorded one has become. None if there are several that it could be."""
    by_value = {value.ssa: value for value in present}
    found = {value: latest(value, by_value.__contains__) for value in recorded}
    pairs: dict[SSAValue, Value | None] = {old: by_value[new] for old, new in found.items() if new}
    # Some passes copy ops and leave no trail. Then the type may tell.
    lost = [value for value in found if value not in pairs]
    spare = [value for value in by_value if value not in found.values()]
    for value in lost:
        if alike := [other for other in spare if other.type == value.type]:
            is_certain = len(alike) == sum(other.type == value.type for other in lost) == 1
            pairs[value] = by_value[alike[0]] if is_certain else None
    return pairs


def _unknown_order(old: _OldCall) -> ScopeIRError:
    return old.error(
        f"the program does not tell which input of '{old.path}' is which; give their order, as inputs=(1, 0)",
        "to pass only some, or a tuple, write inputs=(0, (1, 2))",
    )


def _call_of(scope: str, label: str, globs: LayerGlobs) -> tuple[str, str] | None:
    """The matching layer around a scope, and the label of its call."""
    path = globs.layer_of(scope)
    if not path:
        return None
    return path, ".".join(label.split(".")[: path.count(".") + 1])


def _listed(values: list[Value], role: str) -> list[str]:
    def origin(value: Value) -> str:
        return describe_op(value.producer.op) if value.producer else f"%{value.ssa.name_hint or 'argument'}"

    return [
        f"{role} {index} is a {value.ssa.type}, from {origin(value)}" for index, value in enumerate(values)
    ]
