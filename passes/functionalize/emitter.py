"""The builder of the pass's new ops. It knows which values may have other strides than in eager."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from xdsl.ir import Operation, SSAValue

from ...analysis.manager import Analyses
from ...core.diagnostics import op_error
from ...core.errors import ScopeIRError
from ...core.xdsl_private import operands_of
from ...dialects.aten.size_values import SizeValues
from ...dialects.types import scalar_kind, tensor_info
from ...rewriting.builder import Builder


class Refusal(Exception):
    """Why the op being rewritten has no functional form, and the way out."""


FAULTS = (Refusal, IndexError, ValueError, ArithmeticError)
"""All but the first come from text in which an op's arguments do not fit its operands."""


def located(op: Operation, fault: Exception) -> ScopeIRError:
    if isinstance(fault, Refusal):
        return op_error(op, f"'{op.name}' {fault}")
    return op_error(op, f"the shapes around '{op.name}' do not fit their ops; verify-shapes tells where")


class Emitter(Builder):
    """A size expression is computed once, where it is first needed, from the values that were noted."""

    def __init__(self, analyses: Analyses) -> None:
        super().__init__(analyses)
        self.sizes = analyses.sizes
        self.numbers = SizeValues(lambda kind, args, result: self.call(kind, *args, result=result))
        self.drifted: set[SSAValue] = set()
        """The values whose strides may differ from eager's."""
        self.note(analyses.function.args)

    def note(self, values: Sequence[SSAValue]) -> None:
        """These values stay in the program, so sizes may be read from them."""
        for value in values:
            if (info := tensor_info(value.type)) is None:
                if scalar_kind(value.type):
                    self.numbers.note_number(value, self.sizes.number(value))
            elif None in info.shape:
                self.numbers.note_tensor(value, self.sizes.shape(value))

    def symbol_for(self, value: SSAValue) -> Any:
        """The expression of a number that a new op gives."""
        self.note([value])
        return self.sizes.number(value)

    def number(self, size: Any, tensors: Iterable[SSAValue] = ()) -> Any:
        return self.numbers.value_of(size)

    def add(self, op: Operation) -> Sequence[SSAValue]:
        if self.drifted and not self.drifted.isdisjoint(operands_of(op)):
            self.drifted.update(op.results)
        return super().add(op)

    def update(self, kind: str, old: SSAValue, new: SSAValue, *args: Any) -> SSAValue:
        """`copy` or a scatter: the result has the type and the strides of `old`."""
        value = self.call(kind, old, new, *args, result=old.type)
        if old not in self.drifted:
            self.drifted.discard(value)
        return value

    def drift(self, value: SSAValue) -> SSAValue:
        self.drifted.add(value)
        return value

    def compact(self, value: SSAValue) -> SSAValue:
        return self.drift(self.contiguous_copy(value))

    def require(self, condition: Any, message: str) -> None:
        """A call in which the condition does not hold is refused, before anything is written."""
        if (condition := self.sizes.facts.simplify(condition)) is not True:
            self.build("aten._assert_scalar", condition, message, results=())
