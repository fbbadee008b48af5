"""Captures a live model through torch.export, recording true scopes and source lines as it runs."""

from __future__ import annotations

import contextlib
import io
import logging
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import fx, nn

from ...core.document import Document
from ...core.errors import ScopeIRError, ScopeIRWarning
from ...core.xdsl_private import nested_ops
from ...dialects.model.declarations import GetOp
from ...runtime.torch_private import storage_id
from ...runtime.trees import take_apart
from ...runtime.values import DTYPE_NAMES
from .call_stack import StackWatcher, scope_table
from .errors import model_code_error
from .example_call import carries_own_scopes, describe_call
from .exported import LiveModel, import_exported
from .fx_reader import LOCATION
from .model_state import StateEntry, model_state, module_paths
from .objects import following_methods, stand_in
from .snapshot import attributes_restored, current_values, misfit_error, write_back_assignments
from .sources import user_frame, user_path
from .torch_private import EXPORT_LOCK, nodes_observed, replayed_node


@following_methods
def capture_by_export(
    model: nn.Module,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    dynamic_shapes: Any = None,
    input_names: Sequence[str] | None = None,
) -> Document:
    modules = module_paths(model)
    state = model_state(modules)
    call = describe_call(model.forward, args, kwargs)
    # Export would merge two inputs that are one tensor.
    args, kwargs = call.with_leaves(
        [
            leaf.detach() if isinstance(leaf, torch.Tensor) else stand_in(name, leaf)
            for name, leaf in zip(call.leaf_names, call.leaves)
        ]
    )
    by_id = {id(module): module for _, module in modules}
    watcher = StackWatcher(modules)
    has_own_stacks = carries_own_scopes(model)

    def record_location(node: fx.Node, stand_ins: Mapping[int, nn.Module]) -> None:
        if has_own_stacks and node.meta.get("nn_module_stack", {}).keys() - {"L__self__"}:
            return
        inner, source = [], (None, 0)
        # The body of a cond or loop was traced by dynamo first, whose nodes know their modules by id.
        if (replayed := replayed_node(sys._getframe())) is not None:
            frame, original = replayed
            for key in original.meta.get("nn_module_stack", ()):
                identity = int(text) if (text := key.partition("@")[0]).isdigit() else 0
                inner.append(((frame.f_code, key), by_id.get(identity) or stand_ins[identity]))
            source = user_frame(original.meta.get("stack_trace"))
        node.meta[LOCATION] = watcher.location(inner, source)

    misfits: list[str] = []
    try:
        with EXPORT_LOCK, attributes_restored(modules):
            constant_names = _replace_constants_by_copies(state)
            with _assignments_recorded(modules, state, misfits), nodes_observed(record_location):
                exported = run_export(model, args, kwargs, dynamic_shapes)
    finally:
        watcher.close()

    autocast = [
        (kind, DTYPE_NAMES[torch.get_autocast_dtype(kind)])
        for kind in ("cpu", "cuda")
        if torch.is_autocast_enabled(kind)
    ]
    scopes = {} if has_own_stacks else scope_table(modules)
    live = LiveModel(scopes, state, constant_names, call.parameters, call.leaves, autocast)
    document = import_exported(exported, input_names, live)
    for op in nested_ops(document.module) if misfits else ():
        if isinstance(op, GetOp) and op.symbol in misfits:
            raise misfit_error(op.symbol)
    return document


def _replace_constants_by_copies(state: Sequence[StateEntry]) -> dict[int, str]:
    """Export runs some ops on plain tensor attributes for real, writes too. Returns the names by id."""
    names: dict[int, str] = {}
    storages: dict[int, torch.UntypedStorage] = {}
    copies = {id(entry.value): entry.value for entry in state if entry.kind != "constant"}
    for entry in state:
        value = entry.value
        if entry.kind != "constant":
            continue
        if (
            type(value) is torch.Tensor
            and value.layout is torch.strided
            and not isinstance(entry.holder, tuple)
        ):
            if id(value) not in copies:
                if storage_id(value) not in storages:
                    storages[storage_id(value)] = value.untyped_storage().clone()
                geometry = value.storage_offset(), value.shape, value.stride()
                is_plain = not (value.is_conj() or value.is_neg() or value.is_quantized)
                copies[id(value)] = (
                    value.new_empty(0).set_(storages[storage_id(value)], *geometry)
                    if is_plain
                    else value.clone()
                )
            value = entry.holder[entry.key] = copies[id(value)]
        elif isinstance(value, torch.ScriptObject) and not isinstance(entry.holder, tuple):
            if id(value) not in copies:
                copies[id(value)] = stand_in(entry.name, value)
            value = entry.holder[entry.key] = copies[id(value)]
        names.setdefault(id(value), entry.name)
    return names


@contextlib.contextmanager
def _assignments_recorded(
    modules: list[tuple[str, nn.Module]], state: Sequence[StateEntry], misfits: list[str]
) -> Iterator[None]:
    """Export silently drops `self.buffer = new`; hooks around the model turn it into a write."""
    model = modules[0][1]
    before: list[Any] = []
    during_forward = contextlib.ExitStack()

    def remember(module: nn.Module, args: Any) -> None:
        before[:] = current_values(state)
        during_forward.enter_context(attributes_restored(modules))

    def write_back(module: nn.Module, args: Any, outputs: Any) -> Any:
        take_apart(outputs, [], "the output")
        outputs, misfits[:] = write_back_assignments(state, before, outputs)
        during_forward.close()  # Export objects to what it would find in the attributes otherwise.
        return outputs

    with during_forward, model.register_forward_pre_hook(remember), model.register_forward_hook(write_back):
        yield


def run_export(model: nn.Module, args: Any, kwargs: Any, dynamic_shapes: Any) -> torch.export.ExportedProgram:
    with torch_silenced(), torch.no_grad():
        try:
            return torch.export.export(model, args, kwargs, dynamic_shapes=dynamic_shapes)
        except ScopeIRError:
            raise
        except Exception as error:
            raise model_code_error(error, "torch.export cannot capture the model") from error


@contextlib.contextmanager
def torch_silenced() -> Iterator[None]:
    """Export would print the graph so far beside our one message. The model's warnings and ours still show."""
    logger = logging.getLogger("torch")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        with warnings.catch_warnings(record=True) as caught, contextlib.redirect_stderr(io.StringIO()):
            warnings.simplefilter("always", ScopeIRWarning)
            yield
    finally:
        logger.setLevel(level)
    for each in caught:
        if each.category is ScopeIRWarning or user_path(each.filename) is not None:
            warnings.warn_explicit(each.message, each.category, each.filename, each.lineno)
