"""From a file's stored operators to a typed graph."""

from __future__ import annotations

import numpy as np

from ....core.errors import file_error, printable
from ....dialects.mge.schema import Params, check_spec
from ....dialects.mge.specs import FLOAT32, InvalidOperator, Spec, require
from ..graph.naming import name_as_loaded
from ..graph.records import (
    CONSTANT,
    INPUT,
    Operator,
    Var,
    depth_first,
    make_operator,
    make_source,
    numpy_dtype,
)
from .binding import bind
from .container import StoredGraph, StoredOperator, StoredTensor, read_container
from .params import ENCODINGS, Unsupported, read_dtype, type_name, versioned_name
from .tables import CorruptFile

_CONSTANTS = (CONSTANT, "SharedDeviceTensor", "MultipleDeviceTensorHolder")
_MOST_KINDS_LISTED = 100


class _Refusals:
    """Everything unsupported in one file, so that the user learns of it at once."""

    def __init__(self, file: str) -> None:
        self._file = file
        self._names: dict[str, list[str]] = {}

    def add(self, stored: StoredOperator, feature: object = None) -> None:
        kind = type_name(stored.type)[:100] + (f" with {feature}" if feature else "")
        self._names.setdefault(kind, []).append(_label(stored))

    def report(self) -> None:
        if not self._names:
            return
        lines = [
            f"  {kind}: {len(names)} operator{'s' * (len(names) > 1)}"
            + (f", such as {names[0]}" if names[0] else "")
            for kind, names in list(self._names.items())[:_MOST_KINDS_LISTED]
        ]
        notes = ["docs/megengine.md lists the supported operators; dump the model without the others"]
        if any("layout" in kind for kind in self._names):
            notes.append("only NCHW is supported; dump without options such as enable_nchw44 or enable_hwcd4")
        message = "\n".join(["the model has unsupported operators:", *lines])
        raise file_error(self._file, printable(message), *notes)


def _label(stored: StoredOperator) -> str:
    name = stored.name or next(iter(stored.output_names), "")
    return repr(name[:200]) if name else ""


def load_graph(data: bytes, file: str) -> tuple[list[Operator], list[Var]]:
    """The operators that the outputs need, in the file's order, and the outputs."""
    try:
        stored = read_container(data)
        refusals = _Refusals(file)
        fields = [_read_fields(operator, refusals) for operator in stored.operators]
        refusals.report()
        operators, outputs = _connect(stored, fields, refusals)
    except (CorruptFile, InvalidOperator) as error:
        message = printable(f"this is not a valid MegEngine model: {error}")
        raise file_error(file, message, "copy the file again, or dump the model again") from None
    return _needed(operators, outputs, file), outputs


def _read_fields(stored: StoredOperator, refusals: _Refusals) -> Params:
    encoding = ENCODINGS.get(type_name(stored.type))
    if encoding is None:
        refusals.add(stored)
        return {}
    try:
        for tensor in stored.tensors:
            read_dtype(tensor.dtype)
            if tensor.is_packed:
                raise Unsupported("a packed tensor layout")
        fields = {} if stored.dtype is None else {"dtype": read_dtype(stored.dtype)}
        if encoding.tag is None:
            return fields
        if stored.param is None or stored.param_tag != encoding.tag:
            raise CorruptFile(f"a {type_name(stored.type)} has the parameters of another operator")
        return fields | encoding.read(stored.param)
    except Unsupported as feature:
        refusals.add(stored, feature)
        return {}


def _connect(
    graph: StoredGraph, fields: list[Params], refusals: _Refusals
) -> tuple[list[Operator], list[Var]]:
    variables: dict[int, Var | None] = {}
    operators: list[Operator] = []
    used = {*graph.outputs, *(index for stored in graph.operators for index in stored.inputs)}
    for stored, params in zip(graph.operators, fields):
        kind = type_name(stored.type)
        if not all(index in variables for index in stored.inputs):
            raise CorruptFile(f"a {kind} reads a variable that nothing before it defines")
        inputs = [var for index in stored.inputs if (var := variables[index]) is not None]
        outputs: list[Var] | list[None]
        try:
            if len(inputs) < len(stored.inputs):
                outputs = _skip(stored, refusals)
            elif kind == "AssertEqual":
                require(len(inputs) >= 2, "it has nothing to compare")
                outputs = [inputs[1]]
            else:
                operators.append(_make(kind, stored, params, inputs))
                if stored.outputs is None and versioned_name(stored.type) == "BatchNorm":
                    _fit_older_outputs(operators[-1], len(variables), used)
                outputs = _named_outputs(operators[-1], stored)
        except Unsupported as feature:
            refusals.add(stored, feature)
            outputs = _skip(stored, refusals)
        except InvalidOperator as error:
            raise CorruptFile(f"{kind} {_label(stored)}".strip() + f": {error}") from None
        indices = (
            range(len(variables), len(variables) + len(outputs)) if stored.outputs is None else stored.outputs
        )
        if len(indices) != len(outputs):
            raise CorruptFile(f"a {kind} has {len(indices)} results instead of {len(outputs)}")
        variables.update(zip(indices, outputs))
    refusals.report()
    results = [var for index in graph.outputs if (var := variables.get(index)) is not None]
    if not results or len(results) < len(graph.outputs):
        raise CorruptFile("its outputs are missing")
    name_as_loaded(operators)
    for operator in operators:
        if operator.type == INPUT:
            operator.results[0].name = operator.params["name"] or operator.results[0].name
    return operators, results


def _fit_older_outputs(norm: Operator, first: int, used: set[int]) -> None:
    """An older batch norm has three or five outputs. Its result is the last, and the only one that is read."""
    statistics = 2 if first + 2 in used else 4
    norm.outputs[:-1] = [Var(norm.results[0].spec, norm) for _ in range(statistics)]


def _skip(stored: StoredOperator, refusals: _Refusals) -> list[None]:
    """Go on past an operator whose results are unknown. v1 does not say how many it has."""
    if stored.outputs is None:
        refusals.report()
    return [None] * len(stored.outputs or ())


def _make(kind: str, stored: StoredOperator, params: Params, inputs: list[Var]) -> Operator:
    if kind == INPUT or kind in _CONSTANTS:
        require(stored.tensors and not inputs, "it needs a tensor, and no inputs")
        return _input(stored.tensors[0]) if kind == INPUT else _constants(kind, stored.tensors)
    dtype = params.pop("dtype", None)
    operands = bind(kind, params, inputs)
    if kind != "Alloc":
        return make_operator(kind, params, operands, inputs, dtype)
    operator = make_source(kind, Spec(params["shape"], FLOAT32)).owner
    operator.inputs = inputs
    return operator


def _input(tensor: StoredTensor) -> Operator:
    if not tensor.shape:
        raise Unsupported("no shape")
    operator = make_source(INPUT, Spec(tensor.shape, read_dtype(tensor.dtype))).owner
    operator.params["name"] = tensor.name
    return operator


def _constants(kind: str, tensors: list[StoredTensor]) -> Operator:
    operator = Operator(CONSTANT, {"stored_as": kind})
    for tensor in tensors:
        spec = Spec(tensor.shape, read_dtype(tensor.dtype))
        check_spec(spec)
        item = numpy_dtype(spec.dtype).newbyteorder("<")
        size = len(tensor.data)
        require(size == spec.size * item.itemsize, f"{size} bytes cannot hold {spec}")
        data = np.frombuffer(tensor.data, "uint8" if item.kind == "b" else item).astype(item, copy=False)
        operator.outputs.append(Var(spec, operator, tensor.name, data.reshape(spec.shape)))
    operator.results = operator.outputs
    return operator


def _named_outputs(operator: Operator, stored: StoredOperator) -> list[Var]:
    operator.name = stored.name
    for var, name in zip(operator.outputs, stored.output_names):
        var.name = name or var.name
    return operator.outputs


def _needed(operators: list[Operator], outputs: list[Var], file: str) -> list[Operator]:
    """Without the shape subgraphs, whose values are now parameters, and the checks of test cases."""
    needed = set(depth_first(outputs, lambda operator: operator.operands))
    kept = [operator for operator in operators if operator in needed]
    computed = {var for operator in kept if operator.type != "Alloc" for var in operator.results}
    for var in (*outputs, *(operand for operator in kept for operand in operator.operands)):
        if var not in computed:
            message = f"the model reads {var.name[:200]!r}, which only MegEngine's {var.owner.type} can give"
            raise file_error(file, message, "dump the model for inference, after `model.eval()`")
    return kept
