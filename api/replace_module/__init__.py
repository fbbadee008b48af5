"""Swaps the calls of a layer for those of another module."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from torch import nn
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from ...core.diagnostics import op_error
from ...core.document import Document
from ...core.errors import ScopeIRError, first_line
from ...core.layer_calls import BYPASSED_CALL, IDLE_CALL, LayerCall, layer_calls_of, set_layer_calls
from ...core.layer_globs import LayerGlobs
from ...core.provenance import inside_call, is_backward, name_location, origins, scope_of, scope_of_call
from ...core.xdsl_private import block_ops, clone_op, nested_ops, operands_of
from ...dialects.context import weights_of
from ...dialects.model.declarations import GetOp, scopes_of, symbol
from ...dialects.structure import entry_function, is_computing
from ...frontends.pytorch.live.call_stack import scope_table
from ...passes.infrastructure.function_pass import edit
from ...rewriting.editor import Editor
from ...rewriting.graph import GraphNode, Value
from .layer_state import LayerState
from .new_call import Arguments, Inputs, as_module, capture_call
from .old_call import OldCall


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
                if is_backward(node.op):
                    raise op_error(
                        node.op, "the program has gradients; swap the layer in the model, and capture that"
                    )
        for path, record in self._records.items():
            if globs.layer_of(path) != path:
                continue
            if record is BYPASSED_CALL:
                raise ScopeIRError(
                    f"the model also calls layers inside '{path}' directly, or other methods than its forward; "
                    "replace the inner layers, or swap it in the model before you capture that"
                )
            if record is IDLE_CALL and type(self._for_layer(path)) is not nn.Identity:
                raise ScopeIRError(
                    f"'{path}' computes nothing, so the program has no place for the new call; "
                    "leave it out of the glob, or replace the layer around it"
                )
        for (path, label), ops in calls.items():
            self._replace_call(path, label, ops)
        return self._inner_records

    def _replace_call(self, path: str, label: str, ops: list[Operation]) -> None:
        editor = self._editor
        record = self._records.get(label)
        old = OldCall(editor, self._state, path, ops, None if record is IDLE_CALL else record)
        if path not in self._chosen:
            self._chosen[path] = self._for_layer(path)
        new = self._new_call(old)
        old.check_shared_tensors(new.document, new.positions)
        results = self._splice(new, path, label)
        if not old.outputs:
            editor.insert(GraphNode(old.ops[0], graph=editor))
        for output, position in zip(old.outputs, new.positions):
            editor.stage.layouts.exact.discard(output.ssa)  # Later ops see the new strides, as in eager.
            editor.replace(output, editor.wrap(results[position]))
        for value in old.sizes:
            size = editor.analyses.sizes.number(value.ssa)
            editor.replace(value, editor.wrap(editor.stage.number(size, [item.ssa for item in old.inputs])))
        for op in old.ops:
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

    def _new_call(self, old: OldCall) -> _NewCall:
        """The one way to call the new module that gives the old types."""
        fits, failures = [], []
        for arguments, inputs in old.ways_to_call(self._rule.inputs):
            try:
                document = self._captured(old, arguments, inputs)
                fits.append(_NewCall(document, inputs, old.result_positions(document, self._rule.outputs)))
            except ScopeIRError as error:
                failures.append(error)
            if len(fits) > 1:
                raise old.unknown_order()
        if not fits:
            raise old.error(f"cannot replace '{old.path}': {failures[0]}", *self._path_notes)
        return fits[0]

    def _captured(self, old: OldCall, arguments: Arguments, inputs: Inputs) -> Document:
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
            has_sizes = not all(isinstance(item, SSAValue) for item in record.inputs.values())
            if not has_sizes:  # Those have other names in this program.
                self._inner_records[f"{label}.{inner}"] = record.mapped(values)
        return [values[value] for value in operands_of(end)]


def _call_of(scope: str, label: str, globs: LayerGlobs) -> tuple[str, str] | None:
    """The matching layer around a scope, and the label of its call."""
    path = globs.layer_of(scope)
    if not path:
        return None
    return path, ".".join(label.split(".")[: path.count(".") + 1])
