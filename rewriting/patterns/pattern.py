"""A PyTorch function as graphs of ops: one at made-up types, to find its operands, and one for each site's own."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import torch
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, SSAValue

from ...analysis.manager import Analyses
from ...core.document import Document
from ...core.errors import Diagnostic, ScopeIRError
from ...core.performance import Memo
from ...core.rewriter import Cursor
from ...core.xdsl_private import block_ops, nested_ops, set_operands
from ...dialects.aten.ops import AtenOp
from ...dialects.aten.schema import Schema
from ...dialects.builder import ProgramBuilder
from ...dialects.effects import effects_of
from ...dialects.model.signature import Input, Signature, read_signature, write_signature
from ...dialects.structure import entry_function
from ...dialects.types import tensor_info, tensor_type
from ...runtime.values import type_of
from ..templates.functions import FunctionTracer
from ..templates.template import TraceError
from .calls import CanonicalCall, call_of, loose_call, normalised
from .rearrangement import Rearrangements, may_rearrange

Lowering = Callable[[Document, Callable[[Schema], bool]], object]
"""Decomposes a document's ops, but for those to keep."""

WHOLE, LIKE_PROGRAM, LOWERED = range(3)
"""How far a pattern's ops are decomposed: not at all, those that the program lacks, or all."""

_SIZE = 12  # Of each dimension of a made-up tensor; it can be cut into two, three or four.
_MOST_GUESSES = 600


class PatternOperand(NamedTuple):
    """What a pattern's graph depends on, of an argument that is a value of the program."""

    type: Attribute
    dims: tuple[str, ...] = ()


class PatternGraph:
    def __init__(self, document: Document, arguments: list[Any]) -> None:
        self.weights = document.weights
        function = entry_function(document.module)
        *ops, end = block_ops(function.body.block)
        self.ops = [op for op in ops if isinstance(op, AtenOp)]
        self.results = list(end.operands)
        self.arguments = arguments
        """For each parameter, its value in this graph, or the number that it was given."""
        self.parameters = {item: index for index, item in enumerate(arguments) if isinstance(item, SSAValue)}
        self.variable: set[SSAValue] = set(self.parameters)
        """The tensors that are computed from the elements of a parameter."""
        for op in self.ops:
            if not self.variable.isdisjoint(op.operands):
                self.variable.update(result for result in op.results if tensor_info(result.type))
        self.is_literal = all(
            may_rearrange(op) or not tensor_info(op.results[0].type) for op in self.ops if op.results
        )
        self.rearrangements = Rearrangements(Analyses(function), self.is_literal)
        self.loose_calls = Memo(loose_call)
        self.exact_calls = Memo[AtenOp, CanonicalCall](lambda op: normalised(call_of(op)))
        self.size = sum(not may_rearrange(op) for op in self.ops)


class Pattern:
    def __init__(
        self, function: Callable[..., Any], program: FuncOp, lower: Lowering, count: int | None, example: Any
    ) -> None:
        """`count` is how many arguments the replacement takes, if that is known; -1 for any number."""
        self.function = function
        self.parameters = parameters_of(function, count if example is None else len(example))
        self._may_take_more = (
            (count or -1) < 0 and example is None and positional_parameters(function) is None
        )
        self._program = program
        self._signature = read_signature(program)
        self._lower = lower
        self._example = example
        self._graphs: dict[Any, PatternGraph | str] = {}
        self._progress = 0

    def graph(self, arguments: Sequence[Any], level: int) -> PatternGraph | str:
        """For Operands and numbers; the reason if the function does not take them."""
        key = level, *[item if type(item) is PatternOperand else repr(item) for item in arguments]
        if key not in self._graphs:
            try:
                self._graphs[key] = self._traced(arguments, level)
            except TraceError as error:
                self._graphs[key] = str(error)
        return self._graphs[key]

    def _traced(self, arguments: Sequence[Any], level: int) -> PatternGraph:
        operands = [item for item in arguments if type(item) is PatternOperand]
        inputs = [Input(f"x{index}", *operand) for index, operand in enumerate(operands)]
        known = {name: getattr(self._signature, name) for name in ("ranges", "guards", "examples")}
        builder = ProgramBuilder([operand.type for operand in operands])
        document = builder.finish([], replace(Signature.flat(inputs, 0), **known), "trace")
        values, end = iter(builder.inputs), builder.body.last_op
        given = [next(values) if type(item) is PatternOperand else item for item in arguments]
        self._progress = 0
        tracer = FunctionTracer(document.module, document.weights, self._count_op)
        returned = tracer.insert(Cursor(builder.body, end), self.function, *given)
        results = list(returned) if isinstance(returned, list | tuple) else [returned]
        if not results or not all(isinstance(item, SSAValue) and tensor_info(item.type) for item in results):
            raise TraceError("it must return a tensor, or a tuple of tensors")
        assert end is not None
        set_operands(end, results)
        write_signature(
            entry_function(document.module), replace(Signature.flat(inputs, len(results)), **known)
        )
        if writer := next((op for op in block_ops(builder.body) if effects_of(op).writes), None):
            raise ScopeIRError(
                f"the pattern calls {writer.name}; write it without in-place ops, and run functionalize first"
            )
        if level != WHOLE:
            self._lower(document, lambda schema: self._is_kept(schema, level))
        return PatternGraph(document, given)

    def _count_op(self) -> None:
        self._progress += 1

    def _is_kept(self, schema: Schema, level: int) -> bool:
        is_core = "core" in schema.tags or schema.namespace != "aten"
        return is_core or (level == LIKE_PROGRAM and schema.kind in self._program_kinds)

    @cached_property
    def _program_kinds(self) -> set[str]:
        return {op.name for op in nested_ops(self._program)}

    @cached_property
    def sketches(self) -> list[tuple[int, PatternGraph]]:
        """The graph at made-up types, at each level of decomposition that makes a difference."""
        arguments = self._guessed_arguments()
        whole = self.graph(arguments, WHOLE)
        assert not isinstance(whole, str)
        if not whole.ops or any(result in whole.parameters for result in whole.results):
            raise ScopeIRError("each result of a pattern must be computed by at least one op")
        schemas = {op.schema for op in whole.ops if whole.is_literal or not may_rearrange(op)}
        kept = {
            level: {schema for schema in schemas if self._is_kept(schema, level)}
            for level in (LIKE_PROGRAM, LOWERED)
        }
        levels = [WHOLE] + [level for level in kept if kept[level] != kept.get(level - 1, schemas)]
        graphs = [(level, self.graph(arguments, level)) for level in levels]
        return [(level, graph) for level, graph in graphs if not isinstance(graph, str) and graph.ops]

    def _guessed_arguments(self) -> list[Any]:
        """Change one argument at a time, for as long as that lets the function run further."""
        reason, tries = "", 0
        for arguments in self._first_guesses():
            best, pending = -1, [arguments]
            while pending and (tries := tries + 1) < _MOST_GUESSES:
                arguments = pending.pop()
                self._progress = -1
                if not isinstance(graph := self.graph(arguments, WHOLE), str):
                    return arguments
                if self._progress > best:
                    best, reason = self._progress, graph
                    pending = [] if self._example else [*self._variations(arguments)][::-1]
        if self._may_take_more and "TypeError" in reason and len(self.parameters) < 3:
            self.parameters = parameters_of(self.function, len(self.parameters) + 1)
            return self._guessed_arguments()
        advice = "give it arguments that it takes, as Replace(..., example=(torch.empty(2, 8), 0.5))"
        raise ScopeIRError(Diagnostic(f"cannot trace the pattern: {reason}", notes=(advice,)))

    def _first_guesses(self) -> Iterator[list[Any]]:
        if self._example is not None:
            yield [
                PatternOperand(type_of(item)) if isinstance(item, torch.Tensor) else item
                for item in self._example
            ]
            return
        for first, others in ((4, 4), (4, 1), (3, 1), (2, 2), (5, 1)):
            yield [
                _made_up_number(number_kind(parameter), index) or _cube(others if index else first)
                for index, parameter in enumerate(self.parameters)
            ]

    def _variations(self, arguments: list[Any]) -> Iterator[list[Any]]:
        free = [index for index, parameter in enumerate(self.parameters) if number_kind(parameter) is None]
        cubes = [*map(_cube, (2, 1, 4, 3, 5)), _cube(1, "bool"), _cube(4, "int64"), _cube(1, "int64")]
        for choice in (*cubes, float, int, *self._program_types):
            for index in reversed(free):
                item = _made_up_number(choice, index) if choice in (float, int) else choice
                yield [*arguments[:index], item, *arguments[index + 1 :]]

    @cached_property
    def _program_types(self) -> list[PatternOperand]:
        """For a pattern with sizes or tensors of its own."""
        values = [*self._program.args, *(result for op in nested_ops(self._program) for result in op.results)]
        infos = dict.fromkeys(info for value in values if (info := tensor_info(value.type)))
        return [PatternOperand(tensor_type(*info)) for info in infos][:48]


def _cube(rank: int, dtype: str = "float32") -> PatternOperand:
    return PatternOperand(tensor_type([_SIZE] * rank, dtype))


def _made_up_number(kind: Any, index: int) -> Any:
    """A number by which the parameter is known again among the arguments of the ops."""
    return 0.371 + index / 1013 if kind is float else 1 if kind is int else None


def number_kind(parameter: inspect.Parameter) -> type | None:
    """`int` or `float`, for a parameter that its annotation or its default shows to be one."""
    names = (
        getattr(parameter.annotation, "__name__", parameter.annotation),
        type(parameter.default).__name__,
    )
    return next((kind for name in names for kind in (int, float) if kind.__name__ == name), None)


def positional_parameters(function: Callable[..., Any]) -> list[inspect.Parameter] | None:
    """None where Python cannot tell, as for torch's built-in functions."""
    try:
        parameters = inspect.signature(getattr(function, "forward", function)).parameters.values()
    except (TypeError, ValueError):
        return None
    if any(parameter.kind is parameter.VAR_POSITIONAL for parameter in parameters):
        return None
    return [parameter for parameter in parameters if parameter.kind <= parameter.POSITIONAL_OR_KEYWORD]


def parameters_of(function: Callable[..., Any], count: int | None) -> list[inspect.Parameter]:
    """Those that a match binds: the required ones, then the numbers with a default, up to `count` in all."""
    declared = positional_parameters(function)
    if declared is None:
        names = ["input", *(f"arg{index}" for index in range(1, count or 1))]
        return [inspect.Parameter(name, inspect.Parameter.POSITIONAL_ONLY) for name in names]
    bound: list[inspect.Parameter] = []
    for parameter in declared:
        if parameter.default is not parameter.empty and (
            0 <= (count or 0) <= len(bound) or not number_kind(parameter)
        ):
            break
        bound.append(parameter)
    return bound
