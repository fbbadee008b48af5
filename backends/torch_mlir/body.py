"""Writes the ops of one function. They are in generic form, which needs no knowledge of each op's syntax."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from xdsl.ir import Attribute, Block, Operation, SSAValue

from ...core.names import claim_name, name_of, ssa_name
from ...core.xdsl_private import block_ops, operands_of
from ...dialects.aten.binding import Binding, count_operands
from ...dialects.aten.constants import OPERAND, quoted
from ...dialects.aten.ops import AtenOp
from ...dialects.aten.schema import Argument
from ...dialects.model.control_flow import CondOp, WhileLoopOp, yielded
from ...dialects.model.declarations import GetOp
from ...dialects.types import TensorInfo
from ..values import SCALAR_DTYPES
from .scalars import scalar_op
from .spelling import (
    BOOL,
    FLOAT,
    INT,
    SCALAR_TYPE_CODES,
    float_literal,
    op_location,
    torch_type,
    value_tensor_type,
)

_NUMBER_TYPES = {"int": INT, "float": FLOAT, "bool": BOOL}
_CONVERSIONS = {
    (BOOL, INT): "aten.Int.bool",
    (INT, FLOAT): "aten.Float.Scalar",
    (INT, BOOL): "aten.Bool.int",
    (FLOAT, INT): "aten.Int.float",
    (FLOAT, BOOL): "aten.Bool.float",
}
_UNKNOWN = "loc(unknown)"


class TorchValue(NamedTuple):
    name: str
    """With its `%`."""
    type: str


class BodyWriter:
    """Constants and lists of them are written once, in front of all other ops."""

    def __init__(self, read_weight: Callable[[BodyWriter, str], TorchValue], with_sources: bool) -> None:
        self.values: dict[SSAValue, TorchValue] = {}
        self._read_weight = read_weight
        self._with_sources = with_sources
        self._prologue: list[str] = []
        self._lines: list[str] = []
        self._indent = "    "
        self._taken: dict[str, int] = {}
        self._constants: dict[Any, TorchValue] = {}
        self._constant_arguments: dict[Binding, list[TorchValue | None]] = {}
        self._types: dict[int, tuple[str, Attribute]] = {}

    def text(self) -> str:
        return "".join(self._prologue + self._lines)

    def new_value(self, wanted: str, value_type: str) -> TorchValue:
        return TorchValue("%" + claim_name(ssa_name(wanted), self._taken), value_type)

    def type_of(self, value: SSAValue) -> str:
        known = self._types.get(id(value.type))
        if known is None:
            known = self._types[id(value.type)] = torch_type(value.type) or "", value.type
        return known[0]

    def write_first(self, line: str) -> None:
        self._prologue.append(f"    {line}\n")

    def write(self, line: str) -> None:
        self._lines.append(f"{self._indent}{line}\n")

    def call(
        self, kind: str, operands: Sequence[TorchValue], name: str, result_type: str, location: str
    ) -> TorchValue:
        result = self.new_value(name, result_type)
        self.write(op_text(kind, operands, [result], location))
        return result

    def constant(self, value: Any) -> TorchValue:
        """None, a bool, a number or a string."""
        key = type(value), repr(value)
        if key not in self._constants:
            if value is None:
                name, kind, literal = "none", "none", ""
            elif type(value) is bool:
                name, kind, literal = str(value).lower(), "bool", str(value).lower()
            elif type(value) is int:
                name, kind, literal = f"int{value}", "int", f"{value} : i64"
            elif type(value) is float:
                name, kind, literal = f"float{value:g}", "float", f"{float_literal(value)} : f64"
            else:
                name, kind, literal = "str", "str", quoted(value)
            self._constants[key] = self._write_constant(name, kind, f"!torch.{kind}", literal)
        return self._constants[key]

    def _write_constant(self, name: str, kind: str, value_type: str, literal: str) -> TorchValue:
        value = self.new_value(name, value_type)
        properties = f" <{{value = {literal}}}>" if literal else ""
        self.write_first(
            f'{value.name} = "torch.constant.{kind}"(){properties} : () -> {value_type} {_UNKNOWN}'
        )
        return value

    def _constant_argument(self, argument: Argument, value: Any) -> TorchValue:
        base = argument.base
        if base in ("Device", "Layout", "MemoryFormat") and argument.is_optional:
            return self.constant(None)  # Values have none of these there.
        if base == "Device":
            if base not in self._constants:
                self._constants[base] = self._write_constant("cpu", "device", "!torch.Device", '"cpu"')
            return self._constants[base]
        if type(value) is tuple:
            items = [self._constant_item(base, item) for item in value]
            key = (_list_type(argument), *items)
            if key not in self._constants:
                result = self._constants[key] = self.new_value("list", key[0])
                self.write_first(op_text("prim.ListConstruct", items, [result], _UNKNOWN))
            return self._constants[key]
        return self._constant_item(base, value)

    def _constant_item(self, base: str, value: Any) -> TorchValue:
        if value is not None and base in ("ScalarType", "Layout", "MemoryFormat"):
            value = SCALAR_TYPE_CODES[value] if base == "ScalarType" else 0
        return self.constant(int(value) if base == "Scalar" and type(value) is bool else value)

    def converted(self, value: TorchValue, wanted: str, location: str) -> TorchValue:
        """A number of another kind, or a tensor that is known to have more or fewer static sizes."""
        if value.type == wanted:
            return value
        if (value.type, wanted) == (BOOL, FLOAT):
            value = self.converted(value, INT, location)
        kind = "aten.Bool.Tensor" if wanted == BOOL else "tensor_static_info_cast"
        return self.call(
            _CONVERSIONS.get((value.type, wanted), kind), [value], value.name[1:], wanted, location
        )

    def boxed(self, value: TorchValue, location: str) -> TorchValue:
        """A number as a tensor without dimensions; a tensor as it is."""
        dtype = SCALAR_DTYPES.get(value.type.removeprefix("!torch."))
        if dtype is None:
            return value
        number, none = self.converted(value, INT, location) if dtype == "bool" else value, self.constant(None)
        operands = [number, self.constant(SCALAR_TYPE_CODES[dtype]), none, none, none]
        tensor = value_tensor_type(TensorInfo((), dtype))
        return self.call("aten.scalar_tensor", operands, value.name[1:], tensor, location)

    def unboxed(self, tensor: TorchValue, value: SSAValue, location: str) -> TorchValue:
        """`tensor` in the type of `value`, which may be a number."""
        wanted = self.type_of(value)
        if wanted in (INT, FLOAT):
            return self.call("aten.item", [tensor], tensor.name[1:], wanted, location)
        return self.converted(tensor, wanted, location)

    def write_block(self, block: Block) -> list[TorchValue]:
        """All but the terminator, whose operands are returned."""
        for op in block_ops(block)[:-1]:
            if isinstance(op, AtenOp):
                self._write_call(op)
            elif isinstance(op, GetOp):
                self.values[op.results[0]] = self._read_weight(self, op.symbol)
            elif isinstance(op, CondOp):
                self._write_cond(op)
            elif isinstance(op, WhileLoopOp):
                self._write_while(op)
        return [self.values[value] for value in yielded(block)]

    def _results(self, op: Operation) -> list[TorchValue]:
        name, several = name_of(op) or "", len(op.results) > 1
        results = []
        for index, result in enumerate(op.results):
            results.append(self.new_value(f"{name}.{index}" if several else name, self.type_of(result)))
            self.values[result] = results[-1]
        return results

    def _write_call(self, op: AtenOp) -> None:
        location, binding = op_location(op, self._with_sources), op.binding
        remaining = iter([self.values[operand] for operand in operands_of(op)])
        if op.schema.namespace == "sym":
            self._write_arithmetic(op, remaining, location)
            return
        if op.name == "aten.item" and self.type_of(op.results[0]) == BOOL:  # The dialect's gives no bool.
            self.write(op_text("aten.Bool.Tensor", list(remaining), self._results(op), location))
            return
        if op.name == "aten._assert_scalar" and op.operands:
            holds, message = self.converted(next(remaining), BOOL, location), quoted(op.args["assert_msg"])
            self.write(
                f'"torch.runtime.assert"({holds.name}) <{{message = {message}}}> : ({BOOL}) -> () {location}'
            )
            return
        constants = self._constant_arguments.get(binding)
        if constants is None:
            constants = self._constant_arguments[binding] = [
                None if count_operands(value) else self._constant_argument(argument, value)
                for argument, value in zip(op.schema.arguments, binding.constants.values())
            ]
        operands = [
            constant
            or self._variable_argument(argument, binding.constants[argument.name], remaining, location)
            for argument, constant in zip(op.schema.arguments, constants)
        ]
        self.write(op_text(op.name, operands, self._results(op), location))

    def _variable_argument(
        self, argument: Argument, value: Any, remaining: Iterator[TorchValue], location: str
    ) -> TorchValue:
        if value is not OPERAND:
            items = [
                self._variable_argument(argument, item, remaining, location)
                if item is OPERAND
                else self._constant_item(argument.base, item)
                for item in value
            ]
            return self.call("prim.ListConstruct", items, argument.name, _list_type(argument), location)
        operand = next(remaining)
        if argument.base == "Scalar" and operand.type == BOOL:
            return self.converted(operand, INT, location)
        return self.converted(operand, _NUMBER_TYPES.get(argument.base, operand.type), location)

    def _write_arithmetic(self, op: AtenOp, remaining: Iterator[TorchValue], location: str) -> None:
        args = [next(remaining) if a is OPERAND else self.constant(a) for a in op.binding.constants.values()]
        spelled = scalar_op(op)
        if spelled is None:
            self.values[op.results[0]] = self.converted(args[0], self.type_of(op.results[0]), location)
            return
        operands = [self.converted(argument, _NUMBER_TYPES[spelled[1]], location) for argument in args]
        self.write(op_text(spelled[0], operands, self._results(op), location))

    def _as_results(self, op: Operation, values: Sequence[TorchValue], location: str) -> list[TorchValue]:
        return [
            self.converted(value, self.type_of(result), location) for value, result in zip(values, op.results)
        ]

    def _write_cond(self, op: CondOp) -> None:
        location = op_location(op, self._with_sources)
        condition = self.converted(self.values[op.operands[0]], BOOL, location)
        results = self._results(op)
        head, _, tail = op_text("prim.If", [condition], results, location).partition(" : ")
        for block, opening in zip(op.blocks, (head + " ({", "}, {")):
            self.write(opening)
            self._indent += "  "
            values = self._as_results(op, self.write_block(block), location)
            self.write(op_text("prim.If.yield", values, [], location))
            self._indent = self._indent[:-2]
        self.write("}) : " + tail)

    def _run(self, block: Block, arguments: Sequence[TorchValue], location: str) -> list[TorchValue]:
        for argument, value in zip(block.args, arguments):
            self.values[argument] = self.converted(value, self.type_of(argument), location)
        return self.write_block(block)

    def _write_while(self, op: WhileLoopOp) -> None:
        """The dialect's loop is told before each round whether to go on, so the condition is written twice."""
        location, (condition, body) = op_location(op, self._with_sources), op.blocks

        def with_condition(values: Sequence[TorchValue]) -> list[TorchValue]:
            state = self._as_results(op, values, location)
            return [self.converted(self._run(condition, state, location)[0], BOOL, location), *state]

        starts, *state = with_condition([self.values[operand] for operand in op.operands])
        # torch-mlir ignores the condition of a loop that is known to start, so that must not fold to a constant.
        flag = self.boxed(starts, location)
        flag = self.call("aten.logical_or", [flag, flag], "starts", flag.type, location)
        operands = [self.constant(2**63 - 1), self.converted(flag, BOOL, location), *state]
        head, _, tail = op_text("prim.Loop", operands, self._results(op), location).partition(" : ")
        arguments = [self.new_value("round", INT), *(self.new_value("carried", v.type) for v in operands[2:])]
        self.write(head + " ({")
        self.write(f"^bb0({', '.join(f'{value.name}: {value.type} {location}' for value in arguments)}):")
        self._indent += "  "
        carried = with_condition(self._run(body, arguments[1:], location))
        self.write(op_text("prim.Loop.condition", carried, [], location))
        self._indent = self._indent[:-2]
        self.write("}) : " + tail)


def _list_type(argument: Argument) -> str:
    item = {"Tensor": "vtensor", "Scalar": "number", "ScalarType": "int"}.get(argument.base, argument.base)
    return f"!torch.list<optional<{item}>>" if argument.has_holes else f"!torch.list<{item}>"


def op_text(kind: str, operands: Sequence[TorchValue], results: Sequence[TorchValue], location: str) -> str:
    names, types = ", ".join([value[0] for value in operands]), ", ".join([value[1] for value in operands])
    defined = f"{', '.join([value.name for value in results])} = " if results else ""
    returned = results[0].type if len(results) == 1 else f"({', '.join([value.type for value in results])})"
    return f'{defined}"torch.{kind}"({names}) : ({types}) -> {returned} {location}'
