"""Captures a live model through torch.export, recording true scopes and source lines as it runs."""

from __future__ import annotations

import contextlib
import io
import logging
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from types import FrameType
from typing import Any

import torch
from torch import fx, nn

from ....core.document import Document
from ....core.errors import ScopeIRError, ScopeIRWarning, warn
from ....core.xdsl_private import nested_ops
from ....dialects.model.declarations import GetOp
from ....runtime.torch_private import storage_id
from ....runtime.trees import take_apart
from ....runtime.values import DTYPE_NAMES
from ..errors import model_code_error
from ..live.assignments import find_assignments, obstacles, write_back
from ..live.caches import with_plain_caches
from ..live.call_stack import StackWatcher, scope_table
from ..live.example_call import carries_own_scopes, describe_call
from ..live.model_state import StateEntry, model_state, module_paths
from ..live.objects import following_methods, stand_in
from ..live.snapshot import Snapshot, attributes_restored, inputs_watched, warn_of_new_tensors
from ..sources import user_frame, user_path
from ..torch_private import (
    EXPORT_LOCK,
    GeneratedLines,
    is_generated,
    nodes_observed,
    singles_out_size_one,
    size_branches_observed,
)
from .exported import LiveModel, import_exported
from .fx_reader import LOCATION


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
    lines = GeneratedLines()
    has_own_stacks = carries_own_scopes(model)

    def record_location(node: fx.Node, stand_ins: Mapping[int, nn.Module]) -> None:
        if has_own_stacks and node.meta.get("nn_module_stack", {}).keys() - {"L__self__"}:
            return
        inner, source = [], (None, 0)
        # The body of a cond or loop was traced by dynamo first, whose nodes know their modules by id.
        frame = sys._getframe()
        while frame is not None and not is_generated(frame):
            frame = frame.f_back
        if frame is not None and (original := lines.node_at(frame)) is not None:
            for key in original.meta.get("nn_module_stack", ()):
                identity = int(text) if (text := key.partition("@")[0]).isdigit() else 0
                inner.append(((frame.f_code, key), by_id.get(identity) or stand_ins[identity]))
            source = user_frame(original.meta.get("stack_trace"))
        node.meta[LOCATION] = watcher.location(inner, source)

    unwritten: dict[str, ScopeIRError] = {}
    try:
        with EXPORT_LOCK, attributes_restored(modules):
            constant_names = _replace_constants_by_copies(state)
            with (
                _assignments_recorded(modules, state, unwritten),
                nodes_observed(record_location),
                _size_one_watched(),
            ):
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
    for op in nested_ops(document.module) if unwritten else ():
        if isinstance(op, GetOp) and op.symbol in unwritten:
            raise unwritten[op.symbol]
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
        if type(value) is torch.Tensor and value.layout is torch.strided:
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
        elif isinstance(value, torch.ScriptObject) and id(value) not in copies:
            copies[id(value)] = stand_in(entry.name, value)
        if (value := copies.get(id(value), value)) is not entry.value:
            entry.assign(value)
        names.setdefault(id(value), entry.name)
    return names


@contextlib.contextmanager
def _assignments_recorded(
    modules: list[tuple[str, nn.Module]], state: Sequence[StateEntry], unwritten: dict[str, ScopeIRError]
) -> Iterator[None]:
    """Export silently drops `self.buffer = new`; hooks around the model turn it into a write.

    Where no write can stand for it, `unwritten` gets the error to raise if the program reads that tensor.
    """
    model = modules[0][1]
    before: list[Any] = []
    during_forward = contextlib.ExitStack()
    snapshots: list[Snapshot] = []

    def remember(module: nn.Module, args: Any, kwargs: Any) -> None:
        before[:] = [entry.current_value() for entry in state]
        snapshots.append(during_forward.enter_context(attributes_restored(modules)))
        during_forward.enter_context(inputs_watched(args, kwargs))

    def finish(module: nn.Module, args: Any, outputs: Any) -> Any:
        outputs = with_plain_caches(outputs)
        take_apart(outputs, [], "the output")
        # A recurrent layer lists its parameters in an attribute, and renews that list with export's fakes.
        fakes = {id(entry.value): old for entry, old in zip(state, before) if entry.kind != "constant"}
        found = [
            each
            for each in find_assignments(state, before)
            if each.new is None or each.new is not fakes.get(id(each.entry.value))
        ]
        assigned = {each.entry.name for each in found}
        others = [(entry.name, old) for entry, old in zip(state, before) if entry.name not in assigned]
        unwritten.update(obstacles(found, others) if found else {})
        outputs = write_back(
            [(old, new) for entry, old, new in found if entry.name not in unwritten], outputs
        )
        if kept := snapshots.pop().new_tensors():
            warn_of_new_tensors(kept)
        during_forward.close()  # Export objects to what it would find in the attributes otherwise.
        return outputs

    with (
        during_forward,
        model.register_forward_pre_hook(remember, with_kwargs=True),
        model.register_forward_hook(finish),
    ):
        yield


@contextlib.contextmanager
def _size_one_watched() -> Iterator[None]:
    """Export leaves no guard for a branch on a size being 1, and its programs accept that size."""
    branches: dict[str, Any] = {}

    def observe(condition: Any, frame: FrameType) -> None:
        # The checks of an exported module's inputs are compiled from a string.
        if (path := user_path(frame.f_code.co_filename)) not in (None, "<string>"):
            branches.setdefault(f"{path}:{frame.f_lineno}", condition)

    with size_branches_observed(observe):
        yield
    if places := [place for place, condition in branches.items() if singles_out_size_one(condition)]:
        warn(
            f"the model tests whether a dynamic size is 1, at {', '.join(places[:5])}; the program takes the "
            "branch for larger sizes at 1 too. If the two differ, capture the size 1 separately"
        )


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
