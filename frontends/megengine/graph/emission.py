"""From a graph to a program in the `mge` dialect."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from xdsl.ir import Operation, SSAValue

from ....core.document import Document
from ....core.names import name_of, set_name
from ....core.strides import dense_strides
from ....core.weights import MemoryStorage, Weight
from ....core.xdsl_private import UNKNOWN_LOCATION
from ....dialects.aten.constants import to_attribute
from ....dialects.builder import ProgramBuilder
from ....dialects.mge.ops import OP_CLASSES, STEM
from ....dialects.mge.specs import shortest_float32
from ....dialects.mge.types import type_of
from ....dialects.model.signature import Input, Signature
from ....dialects.structure import ENTRY
from ....text.printer import RESULT_NAMES
from .naming import is_users_constant, output_names
from .records import CONSTANT, INPUT, Operator, Var


class Emission:
    """Emits each operator under its `name`, if it has one, and each constant where it is first read."""

    def __init__(self, inputs: Sequence[Var]) -> None:
        self.inputs = [Input(var.name, type_of(var.spec)) for var in inputs]
        self.builder = ProgramBuilder([item.type for item in self.inputs])
        self.ops: dict[Operator, Operation] = {}
        self._values: dict[Var, SSAValue] = dict(zip(inputs, self.builder.inputs))
        self._clashes = Counter[str]()

    def emit(self, operators: Iterable[Operator]) -> None:
        for operator in operators:
            if operator.type not in (INPUT, CONSTANT):
                self._emit(operator)

    def _emit(self, operator: Operator) -> None:
        operands = [self._value(var) for var in operator.operands]
        types = [type_of(var.spec) for var in operator.results]
        op = OP_CLASSES[operator.type].from_params(operands, operator.params, types)
        if operator.stem and operator.stem != op.stem:
            op.attributes[STEM] = to_attribute(operator.stem)
        if operator.name:
            set_name(op, operator.name)
        self.builder.location = operator.location or UNKNOWN_LOCATION
        self.ops[operator] = self.builder.insert(op)
        self._values.update(zip(operator.results, op.results))

    def finish(self, outputs: Iterable[Var], signature: Signature, route: str) -> Document:
        return self.builder.finish([self._value(var) for var in outputs], signature, route)

    def _value(self, var: Var) -> SSAValue:
        if var not in self._values:
            self._values[var] = self._constant(var)
        return self._values[var]

    def _constant(self, var: Var) -> SSAValue:
        data, (shape, dtype) = var.data, var.spec
        assert data is not None
        if data.size == 1 and dtype.name != "bfloat16" and not is_users_constant(var.name):
            number = shortest_float32(data.item()) if dtype.is_float else int(data.item())
            op = OP_CLASSES[CONSTANT].from_params((), {"value": number, "shape": shape}, [type_of(var.spec)])
            set_name(op, var.name)
            return self.builder.insert(op).results[0]
        name = var.name
        while name in self.builder.params or name == ENTRY:
            self._clashes[var.name] += 1
            name = f"{var.name}[{self._clashes[var.name]}]"
        weight = Weight(
            MemoryStorage(bytearray(data.reshape(-1).view("uint8").data)),
            dtype.storage,
            shape,
            dense_strides(shape),
        )
        self.builder.declare_param(name, type_of(var.spec), weight, var.kind)
        return self.builder.read(name)


def name_results(ops: Mapping[Operator, Operation]) -> None:
    """Record the names of variables that do not simply follow from the name of their op."""
    for operator, op in ops.items():
        usual = {*output_names(operator, name_of(op) or ""), *output_names(operator, operator.name)}
        names = ["" if var.name in usual else var.name for var in operator.results]
        if any(names):
            op.attributes[RESULT_NAMES] = to_attribute(names)
