"""Swaps the calls of a layer for those of another module, which is captured at the types of each call."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import islice, permutations
from math import factorial
from typing import Any

import torch
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from ..core.diagnostics import describe_op, op_error
from ..core.document import Document
from ..core.errors import ScopeIRError, first_line
from ..core.layer_globs import LayerGlobs
from ..core.provenance import inside_call, name_location, origins, scope_of
from ..core.sizes import Expr, compute, evaluate, names_in, parse_size, substitute
from ..core.xdsl_private import block_ops, clone_op, nested_ops, operands_of
from ..dialects.context import weights_of
from ..dialects.model.declarations import GetOp, scopes_of, symbol
from ..dialects.model.input_sizes import example_sizes
from ..dialects.model.signature import read_signature
from ..dialects.structure import entry_function, is_computing
from ..dialects.types import is_tensor
from ..passes.infrastructure.function_pass import edit
from ..rewriting.editor import Editor
from ..rewriting.graph import GraphNode, Value
from ..rewriting.layer_state import LayerState
from ..runtime.torch_private import pytree
from .program import document_of
from .pytorch import from_torch

_MOST_ORDERS = 24


@dataclass(frozen=True)
class ReplaceModule(ModulePass):
    """Replaces each call of the layers that match `glob` by a call of `new`, with its weights and inner names.

    `new` is a module, a function on tensors, or a function from a layer's path to either. The old weights go.
    Where types do not tell which tensor is which, `inputs` and `outputs` give the order; the error lists them.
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
        state = LayerState(op, weights_of(ctx))
        edit(ctx, op, lambda editor: _Swap(self, editor, state).run(globs))
        if not state.paths:
            raise ScopeIRError(
                f"no layer that matches '{self.glob}' computes anything, so it has no call to replace"
            )
        state.finish()


class _Swap:
    def __init__(self, rule: ReplaceModule, editor: Editor, state: LayerState) -> None:
        self._rule, self._editor, self._state = rule, editor, state
        self._modules: dict[str, Callable[..., Any]] = {}
        self._captures: dict[Any, Document | ScopeIRError] = {}
        self._path_notes: list[str] = []
        self._examples = example_sizes(read_signature(editor.analyses.function))

    def run(self, globs: LayerGlobs) -> None:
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

    def _replace_call(self, path: str, label: str, ops: list[Operation]) -> None:
        editor, members = self._editor, set(ops)
        members.update(inner for op in ops for inner in nested_ops(op))
        outermost = [op for op in ops if op.parent_op() not in members]
        read = dict.fromkeys(
            value for op in outermost for item in (op, *nested_ops(op)) for value in operands_of(item)
        )
        inputs = [editor.wrap(value) for value in read if self._is_input(value, path, members)]
        given = [value for op in outermost for value in editor.wrap(list(op.results))]
        given = [value for value in given if any(user.op not in members for user in value.users)]
        outputs = [value for value in given if value.is_tensor]
        if path not in self._modules:
            self._modules[path] = self._for_layer(path)
        document, arguments, positions = self._fitting_capture(path, inputs, outputs, ops[0])
        results = self._splice(document, arguments, path, label)
        if not outputs:
            editor.insert(GraphNode(outermost[0], graph=editor))
        for old, position in zip(outputs, positions):
            editor.stage.layouts.exact.discard(
                old.ssa
            )  # Later ops see the new strides, as they would in eager.
            editor.replace(old, editor.wrap(results[position]))
        for old in given:
            if not old.is_tensor:  # A size that the layer happened to read first.
                size = editor.analyses.sizes.number(old.ssa)
                editor.replace(old, editor.wrap(editor.stage.number(size, [value.ssa for value in inputs])))
        for op in outermost:
            editor.erase(GraphNode(op, graph=editor))

    def _for_layer(self, path: str) -> Callable[..., Any]:
        new: Any = self._rule.new
        if isinstance(new, torch.nn.Module):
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

    def _is_input(self, value: SSAValue, path: str, members: set[Operation]) -> bool:
        owner = value.owner
        if isinstance(owner, GetOp):
            return is_tensor(value) and not self._state.belongs_to(owner.symbol, path)
        return (
            is_tensor(value) and (owner if isinstance(owner, Operation) else owner.parent_op()) not in members
        )

    def _fitting_capture(
        self, path: str, inputs: list[Value], outputs: list[Value], blamed: Operation
    ) -> tuple[Document, list[Value], tuple[int, ...]]:
        """The one way to call the new module that gives the old types: its program, its arguments, and its results."""
        rule, fits, failure = self._rule, [], None
        orders = (
            [rule.inputs]
            if rule.inputs is not None
            else islice(permutations(range(len(inputs))), _MOST_ORDERS)
        )
        for order in orders:
            if not all(type(at) is int and 0 <= at < len(inputs) for at in pytree.tree_leaves(order)):
                raise op_error(blamed, f"'{path}' reads {len(inputs)} tensors", *_listed(inputs, "input"))
            captured = self._captured(path, pytree.tree_map(inputs.__getitem__, tuple(order)))
            if isinstance(captured, ScopeIRError):
                failure = failure or captured
                continue
            types = entry_function(captured.module).function_type.outputs.data
            choices = [rule.outputs] if rule.outputs else permutations(range(len(types)), len(outputs))
            for positions in islice(choices, 10_000):
                if [types[at] for at in positions if at < len(types)] == [
                    value.ssa.type for value in outputs
                ]:
                    fits.append(
                        (captured, [inputs[at] for at in pytree.tree_leaves(order)], tuple(positions))
                    )
            spelled = [", ".join(map(str, items)) for items in (types, [value.ssa.type for value in outputs])]
            failure = failure or ScopeIRError("it gives {} in place of {}".format(*spelled))
            if len(fits) > 1:
                break
        if len(fits) == 1 and (rule.inputs is not None or factorial(len(inputs)) <= _MOST_ORDERS):
            return fits[0]
        notes = [*_listed(inputs, "input"), *_listed(outputs, "output")]
        if not fits:
            notes += ["to pass only some, or a tuple, write inputs=(0, (1, 2))"] * (len(inputs) > 1)
            raise op_error(blamed, f"cannot replace '{path}': {failure}", *notes, *self._path_notes)
        ways = "inputs=(1, 0)" if rule.inputs is None and len(inputs) > 1 else "outputs=(0,)"
        message = f"the types do not tell which tensor of '{path}' is which; give their order, such as {ways}"
        raise op_error(blamed, message, *notes)

    def _captured(self, path: str, arguments: tuple[Any, ...]) -> Document | ScopeIRError:
        module = self._modules[path]
        values, structure = pytree.tree_flatten(arguments)
        key = id(module), structure, *((value.shape, value.dtype, value.device) for value in values)
        if key not in self._captures:
            try:
                self._captures[key] = self._capture(module, arguments)
            except ScopeIRError as error:
                self._captures[key] = error
        return self._captures[key]

    def _capture(self, module: Callable[..., Any], arguments: tuple[Any, ...]) -> Document:
        names: dict[Expr, str] = {}

        def example(value: Value) -> torch.Tensor:
            shape = [
                evaluate(size, dict.fromkeys(names_in(size), 2) | self._examples) for size in value.shape
            ]
            return torch.zeros(shape, dtype=value.dtype, device=value.device)

        def dynamic(value: Value) -> dict[int, str]:
            sizes = enumerate(value.shape)
            return {
                dim: names.setdefault(size, f"n{len(names)}") for dim, size in sizes if type(size) is Expr
            }

        tensors, shapes = pytree.tree_map(example, arguments), pytree.tree_map(dynamic, arguments)
        document = document_of(from_torch(module, tensors, dynamic_shapes=shapes if names else None))
        signature, sizes = (
            read_signature(entry_function(document.module)),
            {n: size for size, n in names.items()},
        )
        conditions = [substitute(parse_size(guard), sizes) for guard in signature.guards]
        for name, (low, high) in signature.ranges.items():
            if name in sizes and (name in signature.sources or low > 2 or high is not None):
                conditions += [
                    compute("ge", sizes[name], low),
                    high is None or compute("le", sizes[name], high),
                ]
        for condition in conditions:
            if not self._editor.analyses.sizes.facts.decide(condition):
                raise ScopeIRError(
                    f"it needs {condition}, which the program does not promise; capture with that range"
                )
        return document

    def _splice(self, document: Document, arguments: list[Value], path: str, label: str) -> list[SSAValue]:
        stage, function = self._editor.stage, entry_function(document.module)
        names = self._state.adopt(document, path, self._modules[path])
        values: dict[SSAValue, SSAValue] = dict(zip(function.args, (value.ssa for value in arguments)))
        *body, end = block_ops(function.body.block)
        for original in body:
            copy = clone_op(original, values)
            for op in (copy, *nested_ops(copy)):
                if isinstance(op, GetOp):
                    op.properties["param"] = symbol(names[op.symbol])
                elif is_computing(op):
                    op.location = inside_call(op.location, name_location(label))
            stage.own_locations.add(stage.insert(copy))
        return [values[value] for value in operands_of(end)]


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
