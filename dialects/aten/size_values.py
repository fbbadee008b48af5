"""Turns size expressions into values: the `aten.sym_size` and `sym` ops that compute them."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from xdsl.ir import Attribute, SSAValue

from ...core.errors import ScopeIRError
from ...core.sizes import Expr, fold, isolate, kind_of_number, result_kind
from ..types import BOOL, FLOAT, INT, scalar_kind

NUMBER_TYPES: dict[str, Attribute] = {"int": INT, "float": FLOAT, "bool": BOOL}

Emit = Callable[[str, Sequence[Any], Attribute], SSAValue]
"""Inserts an op of this kind, with these arguments and this result type, and returns its result."""


class SizeValues:
    """Each expression is computed once, from the values noted so far, which must be visible where it is asked for."""

    def __init__(self, emit: Emit) -> None:
        self._emit = emit
        self._values: ChainMap[Expr, SSAValue] = ChainMap()
        self._dimensions: ChainMap[Expr, tuple[SSAValue, int]] = ChainMap()
        self._solving: set[Expr] = set()

    def note_number(self, value: SSAValue, number: Any) -> None:
        if type(number) is Expr:
            self._values.setdefault(number, value)

    def note_tensor(self, value: SSAValue, shape: Sequence[Any]) -> None:
        for dim, size in enumerate(shape):
            if type(size) is Expr:
                self._dimensions.setdefault(size, (value, dim))

    @contextmanager
    def region(self) -> Iterator[None]:
        """What is noted or computed inside is forgotten afterwards."""
        outer = self._values, self._dimensions
        self._values, self._dimensions = self._values.new_child(), self._dimensions.new_child()
        try:
            yield
        finally:
            self._values, self._dimensions = outer

    def value_of(self, number: Any) -> Any:
        """An SSA value for an expression; anything else as it is."""
        if type(number) is not Expr:
            return number
        if (value := self._values.get(number)) is None:
            if number in self._dimensions:
                value = self._emit("aten.sym_size.int", self._dimensions[number], INT)
            else:
                value = (
                    self._solve(number) if number.op == "symbol" else fold(number, self.value_of, self._apply)
                )
            self._values[number] = value
        return value

    def _apply(self, op: str, *args: Any) -> SSAValue:
        kinds = [
            scalar_kind(arg.type) or "" if isinstance(arg, SSAValue) else kind_of_number(arg) for arg in args
        ]
        return self._emit(f"sym.{op}", args, NUMBER_TYPES[result_kind(op, kinds)])

    def _solve(self, unknown: Expr) -> SSAValue:
        """Only a size such as `2*n + 1` or `past + seq` is at hand, so work back from it."""
        for size in [*self._values, *self._dimensions]:
            if size not in self._solving and size.kind == "int" and (line := isolate(size, unknown.text)):
                self._solving.add(size)
                try:
                    rest, value = self.value_of(line[1]), self.value_of(size)
                except ScopeIRError:
                    continue
                finally:
                    self._solving.remove(size)
                value = value if line[1] == 0 else self._apply("sub", value, rest)
                return value if line[0] == 1 else self._apply("floordiv", value, line[0])
        raise ScopeIRError(f"no value at this point has the size '{unknown}'")
