"""The one place where a capture calls the model, so that every route follows and refuses the same things."""

from __future__ import annotations

import dis
import inspect
from collections.abc import Callable, Hashable, Mapping, Sequence
from types import CodeType
from typing import Any

import torch
from torch import nn

from ....core.document import Document
from ....core.errors import Diagnostic, Position, ScopeIRError
from ....dialects.aten.constants import to_attribute
from ....dialects.model.declarations import GetOp
from ....dialects.model.modes import TRAINING
from ...python_state.repeated_calls import CALL_MARK
from ...python_state.unknown import FREEZE_ADVICE, refuse_unknown
from ...python_state.watch import PythonState, changes_state
from ...sources import user_path
from .assignments import Assignments, Route
from .caches import with_plain_caches
from .example_call import ExampleCall, describe_call
from .input_changes import InputChanges
from .model_state import StateEntry, model_state, module_paths
from .other_sizes import Rebuild, last_calls_agree, other_calls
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
        self._calls: Callable[[Callable[..., Any]], Any] | None = None
        """While later calls are checked: what makes those calls, given a function that makes one."""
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
        document = capture()
        self._assignments.check_aliases(document)
        self._inputs.record_updates(document)
        if depends_on_training(self.modules, document):
            document.module.attributes[TRAINING] = to_attribute(True)
        if self.python.changed:
            at = self.line_of(next(iter(self.python.changed)))
            try:
                self._calls = self.python.call_repeatedly
                self.python.check_later_calls(capture_again, self._state_key, at)
                if dynamic_shapes is not None:
                    self._check_other_sizes(capture_again, dynamic_shapes, at)
            except ScopeIRError as error:
                raise self._assignments.explain(error) from error.__cause__
            finally:
                self._calls = None
        return document

    def _check_other_sizes(
        self, capture: Callable[[], Document], dynamic_shapes: Any, at: Position | None
    ) -> None:
        def after_call_at(rebuild: Rebuild) -> Document:
            self._calls = lambda call: [call(rebuild), call()][1:]
            return capture()

        expected = after_call_at(self.call.with_leaves)
        for rebuild in other_calls(self.call, dynamic_shapes):
            try:
                agrees = last_calls_agree(expected, after_call_at(rebuild))
            except (ScopeIRError, RuntimeError, IndexError):  # Eager fails too, and so has no other result.
                continue
            if not agrees:
                note = (
                    "the cached value depends on the sizes of the first call; recompute it when they change"
                )
                raise ScopeIRError(Diagnostic(changes_state(self.python.changed), at, (note, FREEZE_ADVICE)))

    def run(self, args: Sequence[Any], kwargs: Mapping[str, Any], route: Route) -> Any:
        """The outputs. Assignments to the model's state have become writes, and all attributes are as before."""
        with self.python.restored(), torch_guarded(self._had_grad or self.has_gradients):
            self._assignments.start()
            if self._calls is None:
                return self._call(args, kwargs, route)
            leaves = self.call.leaves_of(args, kwargs)

            def call_on_copies(rebuild: Rebuild = self.call.with_leaves) -> Any:
                mark = torch.zeros(CALL_MARK)
                copies = [leaf.clone() if isinstance(leaf, torch.Tensor) else leaf for leaf in leaves]
                outputs = self._call(*rebuild(copies), route)
                return outputs, [copy for copy in copies if isinstance(copy, torch.Tensor)], mark

            return self._calls(call_on_copies)

    def _call(self, args: Sequence[Any], kwargs: Mapping[str, Any], route: Route) -> Any:
        inputs = self._inputs.watch(args, kwargs)
        candidates = self._assignments.in_place()
        outputs = self.forward(*args, **kwargs)
        refuse_unknown(outputs)
        self._inputs.check(inputs, outputs)
        outputs = with_plain_caches(outputs, route.returns_caches)
        return self._assignments.write_back(candidates, outputs, route)

    def _state_key(self, document: Document, read: GetOp) -> Hashable:
        """Each call makes its literals anew, so those go by their contents."""
        weight = document.weights.get(read.symbol) if "lifted_tensor" in read.symbol else None
        if weight is None:
            return read.symbol
        return weight.dtype, weight.shape, weight.strides, weight.offset, bytes(weight.storage.read())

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
