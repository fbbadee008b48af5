"""Runs a function under a Recording, and turns that into a named program."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from xdsl.ir import Operation

from ....core.document import Document
from ....core.errors import ScopeIRError
from ....core.names import assign_unique_names, name_of, set_name
from ....core.performance import collector_paused
from ....core.provenance import join_path
from ....dialects.mge.ops import OP_CLASSES
from ....dialects.model.signature import Parameter, Signature
from ....dialects.model.trees import LEAF, Tree
from ...python_state.unknown import FREEZE_ADVICE, refuse, refuse_unknown
from ..graph.emission import Emission, name_results
from ..graph.naming import Identifiers, dumped_constant_name, fallback_name, name_as_loaded, name_outputs
from ..graph.records import CONSTANT, INPUT, Operator, Var, depth_first, sorted_operands
from ..tensor import Tensor
from .evaluation import value_of
from .recording import Recording


@dataclass
class Capture:
    recording: Recording
    arguments: list[tuple[int | str, Tree]]
    """The position or keyword of each argument that holds tensors."""
    input_names: list[str]
    """The tensors' own names."""
    result: Any
    outputs: list[Var]
    output_tree: Tree
    changed: list[str] = field(default_factory=list)
    """The Python state and the tensors that a call through `trace` changed."""

    def restore_model(self) -> None:
        for tensor, (var, is_scalar) in self.recording.overwritten.items():
            tensor._var, tensor._is_scalar = var, is_scalar


def _map_tensors(value: Any, function: Callable[[Tensor], Tensor]) -> tuple[Any, Tree]:
    if isinstance(value, Tensor | np.ndarray):
        return function(value if isinstance(value, Tensor) else Tensor(value)), LEAF
    if not isinstance(value, list | tuple | dict):
        return value, Tree("constant", value if isinstance(value, bool | int | float | str) else None)
    pairs = [_map_tensors(item, function) for item in (value.values() if isinstance(value, dict) else value)]
    items, trees = [item for item, _ in pairs], tuple(tree for _, tree in pairs)
    if isinstance(value, dict):
        return dict(zip(value, items)), Tree("dict", items=trees, keys=tuple(value))
    if isinstance(value, list):
        return items, Tree("list", items=trees)
    return getattr(value, "_make", tuple)(items), Tree("tuple", items=trees)


def _contents(value: Any) -> Hashable:
    leaves: list[int] = []
    tree = _map_tensors(value, lambda tensor: leaves.append(id(tensor)) or tensor)[1]
    return repr(tree), tuple(leaves)


def capture(
    function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any], recording: Recording
) -> Capture:
    captured = Capture(recording, [], [], None, [], LEAF)

    def as_input(tensor: Tensor) -> Tensor:
        captured.input_names.append(tensor.name or "")
        return Tensor._wrap(recording.add_input(tensor._var.spec, value_of(tensor._var)), tensor._is_scalar)

    def as_output(tensor: Tensor) -> Tensor:
        captured.outputs.append(tensor._recorded(recording))
        return tensor

    def prepare(key: int | str, value: Any) -> Any:
        replaced, tree = _map_tensors(value, as_input)
        if not tree.leaf_count:
            return value
        captured.arguments.append((key, tree))
        return replaced

    def run() -> None:
        positional = [prepare(position, value) for position, value in enumerate(args)]
        keywords = {key: prepare(key, value) for key, value in kwargs.items()}
        given = _contents([positional, keywords])
        captured.result = function(*positional, **keywords)
        refuse_unknown(captured.result)
        if recording.hides_values and given != _contents([positional, keywords]):
            refuse(
                "the model changes a list or dict among its inputs; return the new value instead",
                FREEZE_ADVICE,
            )
        captured.output_tree = _map_tensors(captured.result, as_output)[1]

    try:
        recording.run(run)
    except BaseException:
        captured.restore_model()
        raise
    return captured


def _given_names(what: str, names: str | Sequence[str | None] | None, count: int) -> list[str]:
    if names is None:
        return [""] * count
    listed = [names] if isinstance(names, str) else [name or "" for name in names]
    if len(listed) != count:
        raise ScopeIRError(f"`{what}` needs one name for each of the {count} tensors, but has {len(listed)}")
    return listed


def _name_inputs(captured: Capture, arg_names: str | Sequence[str | None] | None) -> list[Parameter]:
    count = sum(tree.leaf_count for key, tree in captured.arguments if isinstance(key, int))
    given = zip(_given_names("arg_names", arg_names, count), captured.input_names)
    names = [name or own or f"arg_{position}" for position, (name, own) in enumerate(given)]
    parameters: list[Parameter] = []
    first = 0
    for key, tree in captured.arguments:
        if isinstance(key, str):
            names += tree.leaf_names(key)
        parameters.append(Parameter(key if isinstance(key, str) else names[first], tree))
        first += tree.leaf_count
    for name, uses in Counter(names).items():
        if uses > 1:
            raise ScopeIRError(f"{uses} inputs are called {name!r}; give them distinct `arg_names`")
    for var, name in zip(captured.recording.inputs, names):
        var.name = var.owner.name = name
    return parameters


def _name_as_dumped(recording: Recording, own_names: Mapping[Var, str]) -> None:
    """Number all that ran. Names that clash have no suffix yet."""
    identifiers = Identifiers()
    sources = [var.owner for var in (*recording.inputs, *recording.constants)]
    for operator in dict.fromkeys(sources + recording.executed):
        identifier = identifiers.take(operator)
        if operator.type == INPUT:
            continue
        for var in operator.outputs:
            var.name = own_names.get(var, "")
        is_constant = operator.type == CONSTANT
        if operator.stem == "":
            operator.name = fallback_name(operator, identifier)
        elif operator.stem or not is_constant:
            usual = operator.params["mode"] if "Elemwise" in operator.type else operator.type
            operator.name = join_path(recording.scopes[operator], operator.stem or usual)
        name = dumped_constant_name(operator.outputs[0], identifier) if is_constant else operator.name
        name_outputs(operator, name)


def _as_saved(outputs: list[Var]) -> list[Operator]:
    """The needed operators as a file lists them. They are copies, since one run may be dumped many times."""
    order = depth_first(outputs, lambda operator: operator.inputs)
    ages = {var: age for age, var in enumerate(var for operator in order for var in operator.outputs)}
    return [replace(operator, operands=sorted_operands(operator, ages.__getitem__)) for operator in order]


def _add_suffixes(order: list[Operator], ops: Mapping[Operator, Operation]) -> None:
    """A helper constant that shares an operator's name takes a suffix too, so an op stands in for it."""
    named = [operator for operator in order if operator.name and operator.type != INPUT]
    stand_in = OP_CLASSES[CONSTANT].create
    assign_unique_names({ops.get(operator) or stand_in(): operator.name for operator in named})


def to_document(
    captured: Capture,
    arg_names: str | Sequence[str | None] | None = None,
    output_names: str | Sequence[str] | None = None,
    keep_opr_name: bool = True,
    keep_var_name: bool = True,
) -> Document:
    """The program, named as MegEngine would name it after a dump and a load."""
    recording = captured.recording
    if recording.branches:
        raise ScopeIRError(recording.branches[:1])
    if not captured.outputs:
        raise ScopeIRError("the traced function returned no tensor")
    with collector_paused():
        parameters = _name_inputs(captured, arg_names)
        renamed = zip(captured.outputs, _given_names("output_names", output_names, len(captured.outputs)))
        own_names = recording.own_names | {var: name for var, name in renamed if name}
        _name_as_dumped(recording, own_names)
        order = _as_saved(captured.outputs)

        emission = Emission(recording.inputs)
        emission.builder.scopes = recording.scope_classes
        emission.emit(order)
        signature = Signature(emission.inputs, parameters, captured.output_tree)
        document = emission.finish(captured.outputs, signature, "megengine")
        _add_suffixes(order, emission.ops)

        # Variables without a name of their own take their op's, now that it has its suffix.
        for operator, op in emission.ops.items():
            operator.name = name_of(op) or ""
            for var in operator.outputs:
                var.name = own_names.get(var, "") if keep_var_name else ""
            if keep_var_name:
                name_outputs(operator, operator.name)
        if not keep_opr_name:
            _forget_operator_names(order, emission.ops, keep_var_name)
        name_results(emission.ops)
        return document


def _forget_operator_names(
    order: list[Operator], ops: Mapping[Operator, Operation], keep_var_name: bool
) -> None:
    for operator in order:
        operator.name = ""
        if operator.type in (INPUT, CONSTANT) and not keep_var_name:
            operator.outputs[0].name = ""
    name_as_loaded(order)
    for operator, op in ops.items():
        set_name(op, operator.name)
