"""Torchbind objects in a live model: what export needs of them, and what they may hold."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec

import torch
from torch import fx
from torch.export import ExportedProgram
from torch.export.graph_signature import CustomObjArgument

from ....core.document import Document
from ....core.errors import Diagnostic, ScopeIRError
from ....core.xdsl_private import nested_ops
from ....dialects.model.declarations import GetOp, params_of
from ....runtime.objects import copied
from ....runtime.operators import op_class_of
from ....runtime.torch_private import OpOverload, pytree, script_class_name, storage_id
from ....runtime.values import flat_results
from ..live.model_state import StateEntry
from ..trace.process_state import GATE
from .torch_private import (
    has_fake_class,
    is_traced_for_real,
    method_results_replaced,
    replayed_on_fakes,
    unknown_number,
)

Arguments = ParamSpec("Arguments")

_MISSING_METHOD = re.compile(r"with attr '(\w+)' on a FakeScriptObject")


def stand_in(name: str, value: Any) -> Any:
    """What export may be given in place of `value`. Refuses an object that export could not follow."""
    if not isinstance(value, torch.ScriptObject):
        return value
    class_name = str(script_class_name(value))
    if is_traced_for_real(value):
        if (duplicate := copied(value)) is value:
            raise ScopeIRError(
                f"a capture would change '{name}'; give {class_name} a def_pickle, so that it can be copied"
            )
        return duplicate
    steps = []
    if not hasattr(value, "__obj_flatten__"):
        steps.append(
            'give the C++ class a method "__obj_flatten__" that returns its fields as (name, value) pairs'
        )
    if not has_fake_class(value):
        steps.append(
            f'register a Python class with @torch._library.register_fake_class("{class_name.replace(".", "::")}"); '
            "it needs the classmethod __obj_unflatten__, and each method that the model calls"
        )
    if steps:
        message = f"'{name}' is a {class_name}, which torch.export cannot trace without a fake class"
        raise ScopeIRError(Diagnostic(message, notes=tuple(steps)))
    return value


def _distinct(result: Any) -> Any:
    return result.detach() if isinstance(result, torch.Tensor) else result


def following_methods(capture: Callable[Arguments, Document]) -> Callable[Arguments, Document]:
    """Under this decorator, export keeps what a method returns as a value of its own.

    It would bake in a number, and take a tensor that comes back out of an object for the one that went in.
    Where Python needs a number itself, the model is captured again with that baked in, and calls check it.
    """

    @functools.wraps(capture)
    def followed(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Document:
        numbers: list[Any] = []

        def symbolic(result: Any) -> Any:
            if type(result) not in (int, float, bool):
                return _distinct(result)
            numbers.append(result)
            return unknown_number(type(result))

        try:
            try:
                with method_results_replaced(symbolic):
                    return capture(*args, **kwargs)
            except ScopeIRError:
                if not numbers:
                    raise
            with method_results_replaced(_distinct):
                return capture(*args, **kwargs)
        except ScopeIRError as error:
            if (missing := _MISSING_METHOD.search(str(error.__cause__))) is None:
                raise
            message = (
                f"the model uses '{missing[1]}' of a torchbind object, which the object's fake class lacks"
            )
            advice = f"add a method '{missing[1]}' to the class given to torch._library.register_fake_class"
            raise ScopeIRError(Diagnostic(message, error.diagnostics[0].position, (advice,))) from None

    return followed


def baked_numbers(exported: ExportedProgram) -> dict[fx.Node, Any]:
    """The true results of the calls whose numbers export has baked in; None where they cannot be found.

    A node records none for an op, and after a second run over the same fake object, as in strict export and in
    `run_decompositions`, a wrong one. So the graph is run again on fakes of the objects as export found them.
    """
    inputs = [node.meta.get("val") for node in exported.graph.nodes if node.op == "placeholder"]
    if not any(isinstance(value, CustomObjArgument) for value in inputs):
        return {}
    graphs = [
        module.graph for module in exported.graph_module.modules() if isinstance(module, fx.GraphModule)
    ]
    doubtful = [node for graph in graphs for node in graph.nodes if _has_doubtful_number(node)]
    with GATE.exporting():
        results = replayed_on_fakes(exported.graph_module, inputs) if doubtful else {}
    return {node: results.get(node) for node in doubtful}


def _has_doubtful_number(node: fx.Node) -> bool:
    if node.op != "call_function" or not any(
        script_class_name(source.meta.get("val")) for source in node.all_input_nodes
    ):
        return False
    recorded = node.meta.get("val")
    if recorded is None and isinstance(node.target, OpOverload):
        return any(
            result.base in ("int", "float", "bool") for result in op_class_of(node.target).schema.results
        )
    is_second_run = "source_fn_stack" in node.meta or "from_node" in node.meta
    return is_second_run and any(isinstance(number, int | float) for number in flat_results(recorded))


def _fields(value: Any) -> list[Any] | None:
    flatten = getattr(value, "__obj_flatten__", None) if isinstance(value, torch.ScriptObject) else None
    return None if flatten is None else [field for _, field in flatten()]


def holds_only_numbers(value: Any) -> bool:
    fields = _fields(value)
    return fields is not None and all(isinstance(field, int | float | str) for field in fields)


def keep_copies(document: Document, entries: Sequence[StateEntry]) -> None:
    """Replace the user's objects in a new program by copies of them as they are now."""
    objects = document.weights.objects
    if not objects:
        return
    params = params_of(document.module)
    read = {op.symbol for op in nested_ops(document.module) if isinstance(op, GetOp)}
    owners = {
        storage_id(entry.value): entry.name
        for entry in entries
        if entry.name in read and isinstance(entry.value, torch.Tensor) and entry.value.numel()
    }
    uncopied: set[int] = set()
    for name, value in objects.items():
        if (original := params[name].tied_to) is not None:
            objects[name] = objects[original]
            continue
        objects[name] = copied(value)
        if name not in read:
            continue
        for field in pytree.tree_leaves(_fields(value)):
            if isinstance(field, torch.Tensor) and storage_id(field) in owners:
                raise ScopeIRError(
                    f"the object '{name}' holds the memory of '{owners[storage_id(field)]}', which the model uses "
                    "too; a program cannot keep the two shared, so give the object a clone"
                )
        if objects[name] is value:
            uncopied.add(id(value))
    # A program that shared one with the model would change it, so `to_module` asks for it instead.
    for name in [name for name, value in objects.items() if id(value) in uncopied]:
        del objects[name]
