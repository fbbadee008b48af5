"""The one place where a capture calls the model, so that every route follows and refuses the same things."""

from __future__ import annotations

import dis
import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from types import CodeType
from typing import Any

import torch
from torch import nn

from ....core.document import Document
from ....core.errors import Position, ScopeIRError
from ....dialects.aten.constants import to_attribute
from ....dialects.model.modes import TRAINING
from ...python_state.unknown import refuse_unknown
from ...python_state.watch import PythonState
from ...sources import user_path
from .assignments import Assignments, Route
from .caches import with_plain_caches
from .example_call import ExampleCall, describe_call
from .input_changes import InputChanges
from .later_calls import Calls, check_later_calls, marked_call
from .model_state import StateEntry, model_state, module_paths
from .quantized import has_quantized_layers
from .torch_guards import torch_guarded
from .training_mode import depends_on_training


class WatchedModel:
    """A model with its example call. A route gives `run` its own tensors for the inputs, as often as it likes."""

    def __init__(
        self,
        forward: Callable[..., Any],
        call: ExampleCall,
        modules: list[tuple[str, nn.Module]],
        state: list[StateEntry],
        freeze_first_call: bool,
        other_state: Sequence[tuple[str, Any]] = (),
    ) -> None:
        """`other_state` has named objects whose attributes are Python state, as those of the modules are."""
        self.forward = forward
        self.call = call
        self.modules = modules
        self.state = state
        self.python = PythonState([*modules, *other_state], torch.Tensor, freeze_first_call)
        self._inputs = InputChanges(call, freeze_first_call)
        self._assignments = Assignments(state)
        self._calls: Calls | None = None
        """What a run does while later calls are checked."""
        self.has_gradients = False
        self.is_quantized = has_quantized_layers(modules)
        self._had_grad = torch.is_grad_enabled()

    @staticmethod
    def of(
        model: nn.Module, args: Sequence[Any], kwargs: Mapping[str, Any], freeze_first_call: bool
    ) -> WatchedModel:
        modules = module_paths(model)
        call = describe_call(model.forward, args, kwargs)
        return WatchedModel(model, call, modules, model_state(modules), freeze_first_call)

    def checked(
        self,
        capture: Callable[[], Document],
        capture_again: Callable[[], Document],
        dynamic_shapes: Any = None,
    ) -> Document:
        """The program of `capture`, unless later calls would differ. `capture_again` uses static sizes."""

        def capture_calls(calls: Calls) -> Document:
            self._calls = calls
            return capture_again()

        document = capture()
        self._assignments.check_aliases(document)
        self._inputs.record_updates(document)
        if depends_on_training(self.modules, document):
            document.module.attributes[TRAINING] = to_attribute(True)
        if self.python.changed:
            at = self.line_of(next(iter(self.python.changed)))
            try:
                check_later_calls(self.python, capture_calls, self.call, dynamic_shapes, at)
            except ScopeIRError as error:
                raise self._assignments.explain(error) from error.__cause__
            finally:
                self._calls = None
        return document

    def run(self, args: Sequence[Any], kwargs: Mapping[str, Any], route: Route) -> Any:
        """The outputs. Assignments to the model's state have become writes, and all attributes are as before."""
        with self.python.restored(), torch_guarded(self._had_grad or self.has_gradients):
            self._assignments.start()
            if self._calls is None:
                return self._call(args, kwargs, route)
            forward = partial(self._call, route=route)
            return self._calls(partial(marked_call, forward, self.call.leaves_of(args, kwargs)))

    def _call(self, args: Sequence[Any], kwargs: Mapping[str, Any], route: Route) -> Any:
        inputs = self._inputs.watch(args, kwargs)
        candidates = self._assignments.in_place()
        outputs = self.forward(*args, **kwargs)
        refuse_unknown(outputs)
        self._inputs.check(inputs, outputs)
        outputs = with_plain_caches(outputs, route.returns_caches)
        return self._assignments.write_back(candidates, outputs, route)

    def line_of(self, name: str = "") -> Position | None:
        """Where a `forward` first mentions a piece of state; else where the model's begins."""
        for path, module in reversed(self.modules):
            code = getattr(inspect.unwrap(module.forward), "__code__", None)
            if name.startswith(path) and code is not None and (file := user_path(code.co_filename)):
                return Position(file, _first_mention(code, set(name.split(".")) - set(path.split("."))))
        return None


def _first_mention(code: CodeType, words: set[str]) -> int:
    for instruction in dis.get_instructions(code):
        if str(instruction.argval) in words and instruction.positions and instruction.positions.lineno:
            return instruction.positions.lineno
    return code.co_firstlineno
