"""Notes which value is which among the arguments and the results of each layer."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch import nn
from xdsl.ir import Operation, SSAValue

from ....core.layer_calls import IDLE_CALL, LayerCall
from ....core.provenance import enclosing_calls, origin_of, scope_of_call
from ....rewriting.recording import stand_in_slot
from ....runtime.symbolic import unwrap
from ..live.layer_arguments import Describer
from .bytecode import is_read_again
from .recorder import Recorder
from .this_thread import THIS_THREAD
from .torch_private import module_call


def logged_call(layer: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
    """Takes the place of `nn.Module.__call__`, so it adds no frame to those of a deep model."""
    log: LayerLog | None = THIS_THREAD.recorder and THIS_THREAD.recorder.layer_log
    if log is not None and (runner := vars(layer).get("_scopeir_runner")) and not runner.keeps_gradients:
        log.recorder.loses_autograd_rules = True
    if log is None or id(layer) not in log.paths:
        return module_call(layer)(*args, **kwargs)
    previous_op = log.recorder.builder.block.last_op
    # Most layers read one tensor and give one, and need no record.
    slot = stand_in_slot(args[0]) if len(args) == 1 and not kwargs else None
    value, last_use = (slot.value, slot.value.first_use) if slot else (None, None)
    start = None if slot else log.start(layer, args, kwargs)
    result = module_call(layer)(*args, **kwargs)
    is_reused = bool(args) and result is args[0] and is_read_again(sys._getframe(1), result)
    if log.recorder.builder.block.last_op is previous_op:
        log.calls |= dict.fromkeys(log.paths[id(layer)], IDLE_CALL)
    elif value is None or value.first_use is last_use or is_reused or not isinstance(result, torch.Tensor):
        start = start or log.start(layer, args, kwargs)._replace(last_uses={})
        if label := log.label(layer, previous_op):
            log.calls[label] = log.finish(layer, start, (args, kwargs, result))._replace(is_reused=is_reused)
    return result


class _Start(NamedTuple):
    describer: Describer
    arguments: Any
    inputs: dict[str, Any]
    last_uses: dict[str, Any]


class LayerLog:
    def __init__(
        self, recorder: Recorder, modules: Iterable[tuple[str, nn.Module]], calls: dict[str, LayerCall]
    ) -> None:
        self.recorder = recorder
        self.calls = calls
        self.paths: dict[int, set[str]] = {}
        for path, module in modules:
            if path:  # The root's call has no label.
                self.paths.setdefault(id(module), set()).add(path)

    def start(self, layer: nn.Module, args: Any, kwargs: Any) -> _Start:
        describer = Describer(layer)
        arguments = describer.call(args, kwargs)
        inputs = self._values(describer.leaves)
        last_uses = {path: value.first_use for path, value in inputs.items() if isinstance(value, SSAValue)}
        return _Start(describer, arguments, inputs, last_uses)

    def finish(self, layer: nn.Module, start: _Start, call: tuple[Any, Any, Any]) -> LayerCall:
        inputs = self._values(start.describer.leaves) | start.inputs  # A weight has a value once it is read.
        unread = frozenset(path for path, use in start.last_uses.items() if inputs[path].first_use is use)
        after = self._values(start.describer.after_call(*call))
        outputs = {path: value for path, value in after.items() if value is not inputs.get(path)}
        return LayerCall(type(layer), start.arguments, inputs, unread, outputs)

    def _values(self, leaves: dict[str, Any]) -> dict[str, Any]:
        """Of those that the trace knows. Asking for any other would add an op."""
        recorder, found = self.recorder, {}
        for path, leaf in leaves.items():
            if isinstance(leaf, torch.SymInt):
                found[path] = unwrap(leaf)
            elif slot := stand_in_slot(leaf) or (recorder.has_used(leaf) and recorder.slot_of(leaf)):
                found[path] = slot.value
        return found

    def label(self, layer: nn.Module, previous_op: Operation | None) -> str | None:
        """The label that the ops after `previous_op` give the call; None if the layer has made none."""
        op, paths = self.recorder.builder.block.last_op, self.paths[id(layer)]
        while op is not None and op is not previous_op:
            for label in reversed(enclosing_calls(origin.call)) if (origin := origin_of(op)) else ():
                if scope_of_call(label) in paths:
                    return label
            op = op.prev_op
        return None
