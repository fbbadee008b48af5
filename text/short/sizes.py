"""Dynamic sizes by the names of the program's inputs, in the entry function and in those that it calls."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from xdsl.ir import Operation, SSAValue

from ...analysis.sizes import SizeAnalysis
from ...core.limits import MAX_NESTING
from ...core.sizes import names_in
from ...core.xdsl_private import nested_ops, operands_of
from ...dialects.model.input_sizes import size_names
from ...dialects.model.signature import read_signature
from ...dialects.structure import callee_of, functions_by_name, module_of
from ...dialects.types import tensor_info

if TYPE_CHECKING:
    from xdsl.dialects.func import FuncOp

_MAX_CALL_SHAPES = 64
"""A function that is called with more sets of sizes than this is taken to get any."""


class NamedSizes:
    """A size has no name if it depends on data, or differs between the calls of its function."""

    def __init__(self, entry: FuncOp | None) -> None:
        self._names = set(size_names(read_signature(entry))) if entry else set()
        self._analyses: dict[Operation | None, list[SizeAnalysis]] = defaultdict(list)
        self._results: dict[tuple[Any, ...], list[Any]] = {}
        if entry and self._names:
            self._functions = functions_by_name(module_of(entry))
            self._follow_calls(entry, SizeAnalysis(entry), 0)

    def shape(self, value: SSAValue, function: Operation | None) -> list[str | None]:
        """Empty if nothing is known."""
        shapes = [analysis.shape(value) for analysis in self._analyses[function]]
        return list(map(self._name, zip(*shapes)))

    def number(self, value: SSAValue, function: Operation | None) -> str | None:
        return self._name(analysis.number(value) for analysis in self._analyses[function])

    def _name(self, sizes: Iterable[Any]) -> str | None:
        texts = {str(size) if size is not None and names_in(size) <= self._names else None for size in sizes}
        return texts.pop() if len(texts) == 1 else None

    def _follow_calls(self, function: FuncOp, analysis: SizeAnalysis, depth: int) -> None:
        self._analyses[function].append(analysis)
        for op in nested_ops(function) if len(self._functions) > 1 and depth < MAX_NESTING else ():
            callee = self._functions.get(callee_of(op) or "")
            if callee is None or len(callee.body.blocks) != 1 or (end := callee.get_return_op()) is None:
                continue
            is_followed = len(self._analyses[callee]) < _MAX_CALL_SHAPES
            given = _sizes_of(operands_of(op), analysis) if is_followed else []
            if (key := (callee, *given)) not in self._results:
                self._results[key] = []  # What a call of itself gets.
                inner = SizeAnalysis(facts=analysis.facts)
                for argument, known in zip(callee.args, given):
                    inner.define(argument, known)
                self._follow_calls(callee, inner, depth + 1)
                self._results[key] = _sizes_of(operands_of(end), inner)
            for result, known in zip(op.results, self._results[key]):
                analysis.define(result, known)


def _sizes_of(values: Iterable[SSAValue], analysis: SizeAnalysis) -> list[Any]:
    return [analysis.shape(value) if tensor_info(value.type) else analysis.number(value) for value in values]
