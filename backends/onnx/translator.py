"""Walks a program and builds its ONNX graph."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from xdsl.ir import Block, Operation, SSAValue

from ...analysis.sizes import SizeAnalysis
from ...core.diagnostics import op_error
from ...core.document import Document
from ...core.errors import first_line
from ...core.weights import Weight
from ...core.xdsl_private import block_ops, operands_of
from ...dialects.aten.ops import AtenOp
from ...dialects.model.control_flow import CondOp, ScanOp, WhileLoopOp, yielded
from ...dialects.model.declarations import GetOp, params_of
from ...dialects.model.state import required_weights
from ...dialects.structure import entry_function, is_computing
from ...dialects.types import scalar_kind, tensor_info
from ...passes.decompose.complex_numbers import PARTS
from ..values import SCALAR_DTYPES
from .graph import Body, GraphBuilder, Value
from .kernels import Unsupported
from .ops.spectra import TAKES_PAIRS


class Translator:
    """`failures` has the reason for each op that it could not translate; it goes on past them."""

    def __init__(self, document: Document, opset: int, table: Mapping[str, Callable[..., Any]]) -> None:
        function = entry_function(document.module)
        self.failures: dict[Operation, str] = {}
        self._table = table
        self._sizes = SizeAnalysis(function)
        self._params = params_of(document.module)
        self._weights = required_weights(document)
        self._initializers: dict[Weight, Value] = {}
        self._values: dict[SSAValue, Value] = {}
        graph = self.graph = GraphBuilder(opset, self._sizes.facts)
        graph.body.inputs = [self._stand_in(argument) for argument in function.args]
        self.results = self._translate_block(function.body.block, graph.body.inputs)

    def _stand_in(self, value: SSAValue) -> Value:
        """A value of that type which no node makes."""
        if (info := tensor_info(value.type)) is not None:
            pair = (2,) * (info.dtype in PARTS)
            return Value(self.graph, PARTS.get(info.dtype, info.dtype), self._sizes.shape(value) + pair)
        kind = scalar_kind(value.type) or str(value.type)
        result = Value(self.graph, SCALAR_DTYPES.get(kind, kind), ())
        result.number = self._sizes.number(value) if kind in SCALAR_DTYPES else None
        return result

    def _translate_block(self, block: Block, arguments: Sequence[Value]) -> list[Value]:
        graph, values, outer = self.graph, self._values, self.graph.op
        for argument, value in zip(block.args, arguments):
            if value.shape and None in value.shape:  # What a loop carries may change its sizes.
                value.shape = self._stand_in(argument).shape
            values[argument] = self._as_declared(value, self._stand_in(argument))
        for op in block_ops(block)[:-1]:
            if type(op) is GetOp and op.symbol in self._weights:
                values[op.results[0]] = self._initializer(op.symbol)
                continue
            declared = [self._stand_in(result) for result in op.results]
            graph.op = op
            try:
                results = self._translate(op, declared) if is_computing(op) else declared
                values.update(zip(op.results, map(self._as_declared, results, declared), strict=True))
            except Unsupported as reason:
                self.failures[op] = str(reason)
                values.update(zip(op.results, declared))
        graph.op = outer
        return [values[value] for value in yielded(block)]

    def _as_declared(self, result: Any, declared: Value) -> Value:
        """A translation may give None for a result that nothing reads, a number, or another dtype."""
        if result is None:
            return declared
        result = self.graph.cast(result, declared.dtype)
        if result.shape is None:
            result.shape = declared.shape
        if result.number is None:
            result.number = declared.number
        return result

    def _initializer(self, name: str) -> Value:
        weight = self._weights[name]
        if weight.dtype in PARTS:
            strides = (*(2 * stride for stride in weight.strides), 1)
            weight = Weight(
                weight.storage, PARTS[weight.dtype], (*weight.shape, 2), strides, 2 * weight.offset
            )
        if weight not in self._initializers:
            value = self._initializers[weight] = Value(self.graph, weight.dtype, weight.shape)
            value.name = self._params[name].tied_to or name
            self.graph.weights[value] = weight
        return self._initializers[weight]

    def _translate(self, op: Operation, declared: list[Value]) -> Sequence[Any]:
        graph = self.graph
        operands = [self._values[operand] for operand in operands_of(op)]
        if isinstance(op, CondOp):
            return self._branch(op, operands[0], declared)
        if isinstance(op, WhileLoopOp | ScanOp):
            return self._while_loop(op, operands) if isinstance(op, WhileLoopOp) else self._scan(op, operands)
        translation = self._table.get(op.name)
        if translation is None or not isinstance(op, AtenOp):
            raise Unsupported("it has no translation")
        if op.name not in TAKES_PAIRS and not op.is_declared:
            for value in (*operands_of(op), *op.results):
                graph.checked(info.dtype if (info := tensor_info(value.type)) else "int64")
        if declared:
            graph.dtype, graph.shape = graph.checked(declared[0].dtype), declared[0].shape
            if all(0 in value.shape and {int} == set(map(type, value.shape)) for value in declared):
                return [graph.full(value.shape, 0, value.dtype) for value in declared]
        try:
            given = [value.number if type(value.number) is int else value for value in operands]
            results = translation(graph, *op.binding.arguments(given).values())
            if results is NotImplemented:
                raise Unsupported("it has no translation for these arguments")
            results = results if isinstance(results, list | tuple) else [results] * bool(declared)
            if len(results) != len(declared):
                raise ValueError(f"it gave {len(results)} results for {len(declared)}")
        except Unsupported:
            raise
        except Exception as error:
            raise op_error(
                op, f"the ONNX translation of '{op.name}' failed: {type(error).__name__}: {first_line(error)}"
            ) from error
        return results

    def _condition(self, value: Value) -> Value:
        flag = self.graph.cast(value, "bool")
        flag = self.graph.reshape(flag, []) if value.rank else flag
        flag.shape = ()
        return flag

    def _branch(self, op: CondOp, condition: Value, declared: list[Value]) -> list[Value]:
        def translate(block: Block) -> Body:
            # If needs a result, also where a branch only asserts.
            return self.graph.subgraph((), lambda: self._translate_block(block, ()) or [self.graph.tensor(1)])

        branches = {"then_branch": translate(op.blocks[0]), "else_branch": translate(op.blocks[1])}
        dtypes = [value.dtype for value in declared] or ["int64"]
        results = self.graph.append("If", [self._condition(condition)], dtypes, branches)
        self.graph.body.checks += results[len(declared) :]
        return results[: len(declared)]

    def _while_loop(self, op: WhileLoopOp, initial: list[Value]) -> list[Value]:
        """Loop is told before each round whether to go on, so the condition is translated twice."""

        def goes_on(values: Sequence[Value]) -> Value:
            return self._condition(self._translate_block(op.blocks[0], values)[0])

        def step(index: Value, flag: Value, *carried: Value) -> list[Value]:
            following = self._translate_block(op.blocks[1], carried)
            return [goes_on(following), *following]

        with self.graph.inside(self.graph.body):  # Sizes that it reads hold only before the first round.
            starts = goes_on(initial)
        return self.graph.loop(None, starts, initial, step)

    def _scan(self, op: ScanOp, operands: list[Value]) -> list[Value]:
        graph, stacked = self.graph, operands[op.carried :]

        def step(index: Value, flag: Value, *carried: Value) -> list[Value]:
            rows = [graph.Gather(tensor, index) for tensor in stacked]
            return [flag, *self._translate_block(op.blocks[0], [*carried, *rows])]

        return graph.loop(graph.size(stacked[0], 0), True, operands[: op.carried], step)
