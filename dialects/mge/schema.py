"""An operator is declared by its typing rule: a function from operand types to result types.

The rule's positional arguments are the operands and its keyword arguments the parameters, with their kinds
and defaults. `dtype` is special: it is the result's dtype, which the text gives in the result type.
"""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from .specs import DType, Floats, Ints, InvalidOperator, Spec, require

MAX_RANK = 16
MAX_AXIS_SIZE = 2**31 - 1
MAX_ELEMENTS = 2**48

Params = dict[str, Any]
Rule = TypeVar("Rule", bound=Callable[..., "Spec | list[Spec]"])


def _is_int(value: object) -> bool:
    return type(value) is int and abs(value) < 2**32


def _is_number(value: object) -> bool:
    return type(value) is float or _is_int(value)


_KINDS: dict[object, tuple[str, Callable[[Any], bool]]] = {
    bool: ("true or false", lambda value: type(value) is bool),
    int: ("a 32-bit integer", _is_int),
    float: ("a number", _is_number),
    str: ("a string", lambda value: type(value) is str),
    Ints: ("a list of 32-bit integers", lambda value: type(value) is tuple and all(map(_is_int, value))),
    Floats: ("a list of numbers", lambda value: type(value) is tuple and all(map(_is_number, value))),
}


def operand_counts(function: Callable[..., Any]) -> range:
    """How many positional arguments it takes."""
    spec = inspect.getfullargspec(function)
    return range(
        len(spec.args) - len(spec.defaults or ()), sys.maxsize if spec.varargs else len(spec.args) + 1
    )


class Schema:
    def __init__(self, name: str, rule: Callable[..., Spec | list[Spec]], shared: Params) -> None:
        self.name, self._rule, self._counts = name, rule, operand_counts(rule)
        own = {key: rule.__annotations__[key] for key in inspect.getfullargspec(rule).kwonlyargs}
        self._takes_dtype = own.pop("dtype", None) is not None
        self.kinds = own | {
            key: Ints if type(value) is tuple else type(value) for key, value in shared.items()
        }
        self.defaults: Params = (rule.__kwdefaults__ or {}) | shared

    def infer(self, operands: Sequence[Spec], params: Params, dtype: DType | None) -> list[Spec]:
        """The result types. Raises InvalidOperator for whatever the operator does not accept."""
        if len(operands) not in self._counts:
            raise InvalidOperator(f"it cannot take {len(operands)} operands")
        self._check_params(params)
        given = self.defaults | params | ({"dtype": dtype} if self._takes_dtype else {})
        inferred = self._rule(*operands, **given)
        results = inferred if isinstance(inferred, list) else [inferred]
        for result in results:
            check_spec(result)
        return results

    def _check_params(self, params: Params) -> None:
        for key, value in params.items():
            if key not in self.kinds:
                raise InvalidOperator(f"it has no parameter {key!r}; it has {list(self.kinds) or 'none'}")
            description, is_valid = _KINDS[self.kinds[key]]
            if not is_valid(value):
                raise InvalidOperator(f"{key!r} must be {description}")
        for key in self.kinds:
            if key not in params and key not in self.defaults:
                raise InvalidOperator(f"the parameter {key!r} is missing")


def check_spec(spec: Spec) -> None:
    require(1 <= spec.rank <= MAX_RANK, f"a tensor's rank must be from 1 to {MAX_RANK}")
    if min(spec.shape) < 0 or max(spec.shape) > MAX_AXIS_SIZE or spec.size > MAX_ELEMENTS:
        raise InvalidOperator(f"the shape {list(spec.shape)} is impossible")


SCHEMAS: dict[str, Schema] = {}


def operator(*names: str, **shared: Any) -> Callable[[Rule], Rule]:
    """`shared` has the defaults of further parameters, which several operators have and a rule takes as `**`."""

    def declare(rule: Rule) -> Rule:
        SCHEMAS.update((name, Schema(name, rule, shared)) for name in names)
        return rule

    return declare


def require_choice(key: str, value: str, *choices: str) -> None:
    if value not in choices:
        raise InvalidOperator(f"{key!r} must be one of {', '.join(choices)}, not {value[:40]!r}")


def require_dtype(dtype: DType | None) -> DType:
    if dtype is None:
        raise InvalidOperator("its result has no dtype")
    return dtype


def require_rank(spec: Spec, rank: int) -> None:
    if spec.rank != rank:
        raise InvalidOperator(f"it needs a tensor of rank {rank}, not {spec}")


def require_float(*specs: Spec) -> None:
    for spec in specs:
        if not spec.dtype.is_float:
            raise InvalidOperator(f"it needs floats, not {spec}")
