"""One run of a model under `trace`: the graph as MegEngine would build it, merged, folded and numbered."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType
from typing import Any

from xdsl.dialects.builtin import LocationAttr

from ....core.errors import Diagnostic, Position
from ....core.provenance import CallLabels, join_path, make_location
from ....dialects.mge.specs import Spec
from ...sources import position_of, user_caller
from ..graph.records import CONSTANT, INPUT, Array, Operator, Var, make_source, sorted_operands
from .evaluation import value_of
from .simplification import simplify

_FOLDED_TYPES = frozenset(
    {"Elemwise", "ElemwiseMultiType", "TypeCvt", "Reduce", "Identity", "Concat", "Subtensor"}
    | {"Reshape", "Dimshuffle", "AxisAddRemove"}
)
_FOLDING_LIMIT = 1024

_active: ContextVar[Recording | None] = ContextVar("recording", default=None)


def active_recording() -> Recording | None:
    return _active.get()


class Recording:
    def __init__(self, hides_values: bool = False, left_over: Container[Var] = ()) -> None:
        self.hides_values = hides_values
        """`numpy()` of what depends on the inputs gives a placeholder, which may only be logged or stored."""
        self._left_over = left_over
        """Variables from earlier calls that stand for inputs here, not for constants."""
        self.inputs: list[Var] = []
        self.constants: dict[Var, None] = {}
        """Those that the model brought, by first use."""
        self.executed: list[Operator] = []
        """All that took an id in MegEngine, also those that were merged, folded or left unused."""
        self.scope_classes: dict[str, str] = {}
        self.scopes: dict[Operator, str] = {}
        self.own_names: dict[Var, str] = {}
        self.branches: list[Diagnostic] = []
        """Where Python took a number that depends on the inputs."""
        self.overwritten: dict[Any, tuple[Var, bool]] = {}
        """The tensors from before the run that it changed, with what they held."""
        self._ages: dict[Var, tuple[int, int]] = {}
        self.varying: set[Var] = set()
        self._captured: dict[Var, Var] = {}
        self.by_content: dict[tuple[Spec, bytes], Var] = {}
        self._by_call: dict[tuple[Any, ...], Operator] = {}
        self._path = ""
        self._calls: list[str] = []
        self._labels = CallLabels()
        self._caller: FrameType | None = None

    def run(self, function: Callable[[], Any]) -> Any:
        self._caller = user_caller()
        token = _active.set(self)
        try:
            return function()
        finally:
            _active.reset(token)
            self._caller = None

    @contextmanager
    def scope(self, name: str, module_class: type) -> Iterator[None]:
        outer = self._path
        self._path = join_path(outer, name)
        package = module_class.__module__
        package = "megengine.module" if ".frontends.megengine." in package else package
        self.scope_classes.setdefault(self._path, f"{package}.{module_class.__qualname__}")
        self._calls.append(self._labels.enter(self._path, reversed(self._calls)))
        try:
            yield
        finally:
            self._calls.pop()
            self._path = outer

    def position(self) -> Position | None:
        """The innermost line of the model's own source; a model made of built-in layers has none."""
        frame = user_caller()
        return None if frame is self._caller else position_of(frame)

    def _location(self) -> LocationAttr:
        call, position = self._calls[-1] if self._calls else "", self.position()
        return make_location(call) if position is None else make_location(call, position.file, position.line)

    def owns(self, var: Var) -> bool:
        return var in self._ages

    def add_input(self, spec: Spec, data: Array) -> Var:
        var = make_source(INPUT, spec, data)
        self._ages[var] = (0, len(self.inputs))
        self.varying.add(var)
        self.inputs.append(var)
        return var

    def capture(self, var: Var, name: str = "", kind: str = "constant") -> Var:
        """The variable itself if this run made it; otherwise the constant that stands for it."""
        if var in self._ages:
            return var
        if var in self._left_over and var not in self._captured:
            self._captured[var] = self.add_input(var.spec, value_of(var))
        if var not in self._captured:
            constant = self._constant(var.spec, value_of(var))[0]
            if constant not in self.constants:
                # MegEngine makes these before any operator, so this one wins over an equal helper.
                self._ages[constant] = (1, len(self.constants))
                self.constants[constant] = constant.owner.stem = None
            self._captured[var] = constant
        constant = self._captured[var]
        if name and constant not in self.own_names:
            self.own_names[constant], constant.kind = name, kind
        return constant

    def _constant(self, spec: Spec, data: Array) -> tuple[Var, bool]:
        key = (spec, hashlib.sha256(data.reshape(-1).view("uint8").data).digest())
        is_new = key not in self.by_content
        if is_new:
            self.by_content[key] = make_source(CONSTANT, spec, data)
        return self.by_content[key], is_new

    def helper_constant(self, spec: Spec, data: Array, stem: str | None = None) -> Var:
        """A constant that MegEngine makes while it builds an operator. Some take that operator's name."""
        constant, is_new = self._constant(spec, data)
        if is_new:
            constant.owner.stem = stem
            self._execute(constant.owner)
        return constant

    def _execute(self, operator: Operator) -> None:
        operator.location = self._location()
        self.scopes[operator] = self._path
        for position, var in enumerate(operator.outputs):
            self._ages[var] = (2 + len(self.executed), position)
        if not self.varying.isdisjoint(operator.operands):
            self.varying.update(operator.outputs)
        self.executed.append(operator)

    def add(self, operator: Operator) -> list[Var]:
        """The operator's results, or whatever MegEngine puts in their place."""
        self._execute(operator)
        if operator.type == "Elemwise":
            operator.operands = operator.inputs = sorted_operands(operator, self._ages.__getitem__)
        key = (operator.type, repr(operator.params), operator.results[0].spec, *operator.operands)
        if (earlier := self._by_call.setdefault(key, operator)) is not operator:
            return earlier.results
        result = operator.results[0]
        is_constant = all(var.owner.type == CONSTANT for var in operator.operands)
        if is_constant and operator.type in _FOLDED_TYPES and 0 < result.spec.size < _FOLDING_LIMIT:
            operator.results = [self.helper_constant(result.spec, value_of(result))]
        elif (simpler := simplify(operator, self)) is not None:
            operator.results = [simpler]
        return operator.results
