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

from ....core.document import Document
from ....core.errors import ScopeIRError, ScopeIRWarning
from ....runtime.torch_private import storage_id
from ....runtime.trees import take_apart
from ....runtime.values import DTYPE_NAMES
from ...python_state.patches import Patches
from ...python_state.snapshot import Snapshot
from ...python_state.unknown import RUN, refuse
from ...sources import user_frame, user_path
from ..errors import model_code_error
from ..gradients.torch_private import version_of
from ..live.assignments import Route
from ..live.call_stack import StackWatcher, scope_table
from ..live.example_call import carries_own_scopes
from ..live.model_state import StateEntry
from ..live.torch_private import GeneratedLines, is_generated
from ..live.watched import WatchedModel
from ..trace.refusal import RESHAPES_STATE, WRITES_SHARED_ARRAY
from .exported import LiveModel, import_exported
from .fx_reader import LOCATION
from .objects import following_methods, stand_in
from .torch_private import (
    called_through,
    ignore_buffer_assignments,
    loses_its_rules,
    nodes_observed,
    real_state_in_other_threads,
    size_branches_observed,
)


@following_methods
def capture_by_export(
    watched: WatchedModel, dynamic_shapes: Any = None, input_names: Sequence[str] | None = None
) -> Document:
    modules, state, call = watched.modules, watched.state, watched.call
    model = modules[0][1]
    for name, value in (*zip(call.leaf_names, call.leaves), *((entry.name, entry.value) for entry in state)):
        if loses_its_rules(value):
            raise ScopeIRError(
                f"'{name}' is a {type(value).__name__}, whose __torch_function__ a capture would leave out; "
                "use a plain tensor, and do that work in forward"
            )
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
    narrowed: dict[str, tuple[int, str]] = {}
    default_dtype = torch.get_default_dtype()

    def record_location(node: fx.Node, stand_ins: Mapping[int, nn.Module]) -> None:
        if torch.get_default_dtype() is not default_dtype:
            refuse("forward changes the default dtype; pass dtype= to each op instead")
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

    snapshot = Snapshot(modules, torch.Tensor)
    state = state + [
        StateEntry(f"lifted_tensor_outside_{index}", "constant", container[key], container, (key,))
        for index, (_, container, key) in enumerate(snapshot.tensors_outside())
    ]
    try:
        constant_names = _replace_constants_by_copies(state)
        with (
            real_state_in_other_threads(by_id.values()),
            nodes_observed(record_location),
            size_branches_observed(narrowed),
        ):
            exported = _run_export(
                model if has_own_stacks else _watching(watched), args, kwargs, dynamic_shapes
            )
    finally:
        watcher.close()
        snapshot.restore()

    autocast = [
        (kind, DTYPE_NAMES[torch.get_autocast_dtype(kind)])
        for kind in ("cpu", "cuda")
        if torch.is_autocast_enabled(kind)
    ]
    scopes = {} if has_own_stacks else scope_table(modules)
    live = LiveModel(scopes, state, constant_names, call.parameters, call.leaves, autocast, narrowed)
    return import_exported(exported, input_names, live)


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


class _DataAsDetach:
    """Export loses track of `tensor.data`."""

    def __init__(self) -> None:
        self._original: Any = vars(torch.Tensor.__base__)["data"]

    def __get__(self, tensor: Any, owner: Any = None) -> Any:
        if tensor is None:
            return self._original
        return tensor.detach() if self._is_models_use() else self._original.__get__(tensor, owner)

    def __set__(self, tensor: Any, value: Any) -> None:
        if self._is_models_use():
            refuse("torch.export would lose this assignment to .data; use copy_() instead")
        self._original.__set__(tensor, value)

    @staticmethod
    def _is_models_use() -> bool:
        return RUN.is_active and user_path(sys._getframe(2).f_code.co_filename) is not None


def _watching(watched: WatchedModel) -> nn.Module:
    """A module in the model's place, so that export sees the writes that stand for its assignments."""
    make_shared = torch.from_numpy

    def forward(*args: Any, **kwargs: Any) -> Any:
        ignore_buffer_assignments()
        state = [(entry, entry.current_value()) for entry in watched.state if entry.holder is not None]
        shared: list[tuple[torch.Tensor, Any, bytes]] = []

        def from_numpy(array: Any) -> torch.Tensor:
            tensor = make_shared(array)
            shared.extend([(tensor, array, array.tobytes())] if RUN.is_active else [])
            return tensor

        with Patches(lambda: [(torch.Tensor, "data", _DataAsDetach()), (torch, "from_numpy", from_numpy)]):
            outputs = watched.run(args, kwargs, Route())
        if any(version_of(tensor) or array.tobytes() != contents for tensor, array, contents in shared):
            raise ScopeIRError(WRITES_SHARED_ARRAY)
        if any(isinstance(fake, torch.Tensor) and fake.shape != entry.value.shape for entry, fake in state):
            raise ScopeIRError(RESHAPES_STATE)
        take_apart(outputs, [], "the output")
        return outputs

    return called_through(watched.modules[0][1], forward)


def _run_export(
    model: nn.Module, args: Any, kwargs: Any, dynamic_shapes: Any
) -> torch.export.ExportedProgram:
    with _torch_silenced(), torch.no_grad():
        try:
            return torch.export.export(model, args, kwargs, dynamic_shapes=dynamic_shapes)
        except ScopeIRError:
            raise
        except Exception as error:
            raise model_code_error(error, "torch.export cannot capture the model") from error


@contextlib.contextmanager
def _torch_silenced() -> Iterator[None]:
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
    for warning in caught:
        if warning.category is ScopeIRWarning or user_path(warning.filename) is not None:
            warnings.warn_explicit(warning.message, warning.category, warning.filename, warning.lineno)
