"""Walks TorchScript's graphs, taking the branches that shapes and constants decide, and keeping module paths."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch
from xdsl.dialects.builtin import LocationAttr

from ....core.errors import ScopeIRError, first_line
from ....core.provenance import CallLabels, first_call, make_location
from ...python_state.patches import allow_interrupt
from ...python_state.unknown import Unknown, refuse_unknown, unknowns_in
from ..errors import located_error
from ..trace.torch_private import modes_off
from .attributes import Attributes, ModuleRef
from .operators import Operators, holds_only_numbers
from .provenance import FrozenPaths, constant_name, user_source
from .python_ops import ALWAYS, has_type, split_types, tuple_maker
from .torch_private import (
    FUNCTION_CALL_SITE,
    MODULE_CALL,
    script_method,
    script_type_name,
    with_functions_inlined,
)

MAX_LOOP_STEPS = 1_000_000


class _Step(NamedTuple):
    """A node, with what Python needs of it read once."""

    kind: str
    node: Any
    inputs: list[int]
    outputs: list[int]
    blocks: list[_Block]
    source: tuple[str, int] | None


class _Block(NamedTuple):
    inputs: list[int]
    steps: list[_Step]
    outputs: list[int]


def _read_block(block: Any) -> _Block:
    def numbers(values: Any) -> list[int]:
        return [value.unique() for value in values]

    steps = [
        _Step(
            node.kind(),
            node,
            numbers(node.inputs()),
            numbers(node.outputs()),
            [_read_block(inner) for inner in node.blocks()],
            # Equal constants are pooled, so theirs may be any line.
            None if node.kind() in ("prim::Constant", "prim::GetAttr") else user_source(node),
        )
        for node in block.nodes()
    ]
    for index in reversed(range(len(steps) - 1)):
        if steps[index].kind == "prim::tolist":  # It has no line of its own.
            steps[index] = steps[index]._replace(
                source=next((s.source for s in steps[index:] if s.source), None)
            )
    return _Block(numbers(block.inputs()), steps, numbers(block.outputs()))


@dataclasses.dataclass
class _Frame:
    path: str
    label: str
    source: tuple[str, int] | None
    """The last line of the user's that has run here, or else the caller's."""
    is_torch_layer: bool = False
    values: dict[int, Any] = dataclasses.field(default_factory=dict)


class ScriptInterpreter:
    def __init__(self, attributes: Attributes, module_types: set[str], frozen: FrozenPaths | None) -> None:
        self._attributes = attributes
        self._module_types = module_types
        self._frozen = frozen
        self._operators = Operators()
        self._labels = CallLabels()
        self._frames = [_Frame("", "", None)]
        self._node: Any = None
        self._methods: dict[tuple[str, str], tuple[Any, _Block]] = {}

    def location(self) -> LocationAttr:
        allow_interrupt()
        frame = self._frames[-1]
        is_inlined = self._frozen is not None and self._node is not None and not frame.path
        label = first_call(self._frozen.path_of(self._node)) if self._frozen and is_inlined else frame.label
        return make_location(label, *frame.source) if frame.source else make_location(label)

    def call_function(self, graph: Any, args: Sequence[Any]) -> Any:
        graph = with_functions_inlined(graph, self._module_types)
        return self._run_frame(dataclasses.replace(self._frames[-1], values={}), _read_block(graph), args)

    def call_method(self, receiver: ModuleRef, name: str, args: Sequence[Any]) -> Any:
        key = script_type_name(receiver.module), name
        if key not in self._methods:
            graph = with_functions_inlined(script_method(receiver.module, name).graph, self._module_types)
            self._methods[key] = graph, _read_block(graph)  # The nodes live only as long as their graph.
        caller = self._frames[-1]
        active = [frame.label for frame in reversed(self._frames)]
        label = caller.label if receiver.path == caller.path else self._labels.enter(receiver.path, active)
        return self._run_frame(
            _Frame(receiver.path, label, caller.source, key[0].startswith("__torch__.torch.nn.")),
            self._methods[key][1],
            [receiver, *args],
        )

    def _run_frame(self, frame: _Frame, block: _Block, args: Sequence[Any]) -> Any:
        self._frames.append(frame)
        try:
            (result,) = self._run_block(block, args)
        finally:
            self._frames.pop()
            self._node = None
        return result

    def _run_block(self, block: _Block, args: Sequence[Any]) -> list[Any]:
        frame = self._frames[-1]
        values = frame.values
        values.update(zip(block.inputs, args, strict=True))
        for step in block.steps:
            frame.source, self._node = step.source or frame.source, step.node
            try:
                results = self._run_step(step, [values[number] for number in step.inputs])
            except ScopeIRError as error:
                raise located_error(self.location(), error) from None
            except Exception as error:
                message = f"'{step.kind}' fails on the example inputs: {first_line(error)}"
                raise located_error(self.location(), message) from error
            values.update(zip(step.outputs, results, strict=True))
        return [values[number] for number in block.outputs]

    def _run_step(self, step: _Step, inputs: list[Any]) -> Sequence[Any]:
        if step.kind in _STRUCTURE:
            return _STRUCTURE[step.kind](self, step, *inputs)
        if Unknown in map(type, inputs) and step.kind not in ALWAYS:
            is_write = step.kind.endswith("_") and isinstance(inputs[0], torch.Tensor)
            refuse_unknown(inputs if is_write or type(inputs[0]) in (list, dict) else ())
            return [next(unknowns_in(inputs)).result] * len(step.outputs)
        result = ALWAYS[step.kind](*inputs) if step.kind in ALWAYS else self._operators.run(step.node, inputs)
        return [result] if len(step.outputs) == 1 else result if step.outputs else []

    def _constant(self, step: _Step) -> list[Any]:
        output = step.node.output()
        if output.type().kind() == "FunctionType":
            return [None]
        with modes_off():
            value = output.toIValue()
            if not isinstance(value, torch.Tensor) and output.type().kind() == "TensorType":
                value = torch.tensor(value, dtype=torch.float64 if isinstance(value, float) else None)
                return [self._operators.as_number(value, is_python_number=True)]
            name = constant_name(output)
            if isinstance(value, torch.Tensor) and name is None and holds_only_numbers(value):
                return [self._operators.as_number(value.clone())]
        if name is not None:
            self._attributes.name_constant(value, name)
        return [value]

    def _if(self, step: _Step, condition: bool) -> list[Any]:
        return self._run_block(step.blocks[0 if condition else 1], ())

    def _loop(self, step: _Step, trip_count: int, goes_on: bool, *carried: Any) -> Sequence[Any]:
        values: Sequence[Any] = carried
        for index in range(trip_count):
            if not goes_on:
                break
            if index == MAX_LOOP_STEPS:
                raise ScopeIRError(
                    f"a loop runs more than {MAX_LOOP_STEPS} times, which is too many to unroll"
                )
            goes_on, *values = self._run_block(step.blocks[0], [index, *values])
        return values

    def _raise(self, step: _Step, message: str, *_: Any) -> list[Any]:
        raise ScopeIRError(f"the model raises an error on the example inputs: {message}")

    def _is_instance(self, step: _Step, value: Any) -> list[bool]:
        spelled = re.search(r"\[types=\[(.*)\]\]\(", str(step.node))
        assert spelled is not None
        return [any(has_type(value, name) for name in split_types(spelled[1]))]

    def _is_grad_enabled(self, step: _Step) -> list[bool]:
        """torch's attention layers ask only to choose a fused kernel, which no pass could look into."""
        return [self._frames[-1].is_torch_layer]

    def _enter(self, step: _Step, manager: Any) -> list[Any]:
        """The grad mode and the profiler do not change what is computed."""
        name = str(step.node.inputsAt(0).type()).rpartition(".")[2]
        if name not in ("no_grad", "record_function"):
            raise ScopeIRError(
                f"`with {name}` in TorchScript is not supported; capture the Python model instead"
            )
        return [None] * len(step.outputs)


_STRUCTURE: dict[str, Callable[..., Sequence[Any]]] = {
    "prim::Constant": ScriptInterpreter._constant,
    "prim::If": ScriptInterpreter._if,
    "prim::Loop": ScriptInterpreter._loop,
    "prim::RaiseException": ScriptInterpreter._raise,
    "prim::isinstance": ScriptInterpreter._is_instance,
    "aten::is_grad_enabled": ScriptInterpreter._is_grad_enabled,
    "prim::Enter": ScriptInterpreter._enter,
    "prim::Exit": ScriptInterpreter._enter,
    "prim::GetAttr": lambda self, step, owner: [self._attributes.get(owner, step.node.s("name"))],
    "prim::SetAttr": lambda self, step, owner, value: (
        self._attributes.set(owner, step.node.s("name"), value) or []
    ),
    "prim::ModuleContainerIndex": lambda self, step, owner, key: [self._attributes.child(owner, key)],
    "prim::CreateObject": lambda self, step: [SimpleNamespace()],
    "prim::TupleConstruct": lambda self, step, *items: [
        tuple_maker(str(step.node).partition(" : ")[2].partition(" = ")[0])(items)
    ],
    "prim::TupleUnpack": lambda self, step, items: items,
    "prim::ListUnpack": lambda self, step, items: items,
    "prim::TupleSlice": lambda self, step, items: [items[step.node.i("beg") : step.node.i("end")]],
    "prim::ConstantChunk": lambda self, step, tensor: tensor.chunk(step.node.i("chunks"), step.node.i("dim")),
    "prim::fork": lambda self, step, *args: [self.call_function(step.node.g("Subgraph"), args)],
    MODULE_CALL: lambda self, step, receiver, *args: [self.call_method(receiver, step.node.s("name"), args)],
    FUNCTION_CALL_SITE: lambda self, step: [],
}
