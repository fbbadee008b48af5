"""Sizes as a .pt2 archive spells them: sympy's text for values, and Python for the guards on the inputs."""

from __future__ import annotations

import builtins
import dataclasses
import keyword
import re
from collections.abc import Sequence
from typing import Any

from ...analysis.sizes import SizeAnalysis
from ...core.errors import ScopeIRError
from ...core.sizes import Expr, evaluate, fold, names_in, symbol
from ...dialects.model.input_sizes import call_conditions, example_sizes, input_sizes
from ...dialects.model.signature import Signature

_SYMPY = {"add": "Add", "mul": "Mul", "floordiv": "FloorDiv", "mod": "PythonMod", "min": "Min", "max": "Max"}
_IN_PYTHON = re.compile(r"#(\d+)|(floor|ceil|trunc|sqrt|log2)|select")
# torch reads a symbol's kind off its first letters, and its compiler makes a variable of it.
_KEEPS_ITS_NAME = re.compile(r"(?![uixyzh]|s\d|r\d|ps|tmp|view|buf|arg)[a-z][a-z0-9_]*").fullmatch
_IN_GENERATED_CODE = {*keyword.kwlist, *dir(builtins), "self", "torch", "math", "aten"}


class SizeTable:
    """A size of an input keeps its name where torch allows that, or is `s0`; one that depends on data is `u0`."""

    def __init__(self, signature: Signature, sizes: SizeAnalysis, of_inputs: Sequence[Any]) -> None:
        self._facts = sizes.facts
        self.examples = dict.fromkeys(sorted(names_in(*of_inputs)), 2) | example_sizes(signature)
        self._texts: dict[Expr, str] = {}
        self.ranges: dict[str, dict[str, int | None]] = {}
        self.names = {self._declare(symbol(name), "s"): name for name in self.examples}

    def _declare(self, size: Expr, prefix: str) -> str:
        is_own = prefix == "s" and _KEEPS_ITS_NAME(size.text) and size.text not in _IN_GENERATED_CODE
        name = size.text if is_own else f"{prefix}{len(self.ranges)}"
        low, high = (bound if type(bound) is int else None for bound in self._facts.bounds(size))
        self.ranges[name] = {"min_val": low, "max_val": high}
        sign = "" if low is None or low < 0 else ", nonnegative=True"
        self._texts[size] = f"Symbol('{name}', integer=True{sign})"
        return name

    def encoded(self, size: Any) -> dict[str, Any]:
        if type(size) is not Expr:
            return {"as_int": size}
        try:
            text = self._text(size)
        except KeyError:  # It depends on data, or on arithmetic that is not worth spelling.
            self._declare(size, "u")
            text = self._texts[size]
        try:
            hint = None if "Symbol('u" in text else {"as_int": evaluate(size, self.examples)}
        except ScopeIRError:
            hint = None
        return {"as_expr": {"expr_str": text, "hint": hint}}

    def _text(self, size: Any) -> str:
        def apply(op: str, a: Any, b: Any = None, *_: Any) -> str:
            a, b = (f"Integer({item})" if type(item) is int else item for item in (a, b))
            return apply("add", a, apply("mul", -1, b)) if op == "sub" else f"{_SYMPY[op]}({a}, {b})"

        if type(size) is int:
            return f"Integer({size})"
        if type(size) is not Expr or size.kind != "int" or (size.op == "symbol" and size not in self._texts):
            raise KeyError(size)
        if size not in self._texts:
            self._texts[size] = fold(size, self._text, apply)
        return self._texts[size]


def guards_code(signature: Signature, positions: Sequence[int]) -> list[str]:
    """`positions` has each input's index among the leaves of the call, constants included."""
    sizes = input_sizes(signature)

    def in_python(found: re.Match[str]) -> str:
        if found[1] is None:
            return f"math.{found[2]}" if found[2] else "torch.sym_ite"
        index, dim, *_ = sizes[int(found[1])]
        return f"L['flat_args'][{positions[index]}]" + ("" if dim is None else f".size()[{dim}]")

    # torch checks the ranges itself, but for lower bounds of 1 and 2.
    ranges: Any = {name: (low, None) for name, (low, _) in signature.ranges.items() if 0 < low <= 2}
    conditions = call_conditions(dataclasses.replace(signature, ranges=ranges))
    return [_IN_PYTHON.sub(in_python, str(condition.test)) for condition in conditions]
