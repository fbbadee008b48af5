"""While a trace has symbolic numbers, Python's own functions treat them as the numbers that they stand for.

`min`, `max`, `len` and `math.sqrt` would fix a size, and `isinstance(size, int)` would take another path.
"""

from __future__ import annotations

import builtins
import math
import sys
import threading
from builtins import isinstance, len, max, min  # noqa: UP029  (the true ones, whatever is installed)
from collections.abc import Callable
from functools import reduce
from typing import Any

import torch

from ....core.sizes import Expr
from ....runtime.symbolic import PLAIN_VALUES, SYMBOLIC, context_of, unwrap
from ...sources import user_path
from .branches import is_tested_by_identity
from .stand_ins import stand_in_slot

_COMPARISONS = ("__eq__", "__ne__", "__lt__", "__le__", "__gt__", "__ge__")
_true_attention = torch.nn.functional.scaled_dot_product_attention
_import, _sqrt, _pow, _log2, _divmod = builtins.__import__, math.sqrt, math.pow, math.log2, divmod


def _is_called_by_user() -> bool:
    return user_path(sys._getframe(2).f_code.co_filename) is not None


def _isinstance(value: Any, classes: Any, /) -> bool:
    if type(value) in PLAIN_VALUES and context_of(value) and _is_called_by_user():
        return isinstance(PLAIN_VALUES[type(value)], classes) or isinstance(value, classes)
    return isinstance(value, classes)


def _len(value: Any, /) -> Any:
    if type(value) is torch.Tensor and (slot := stand_in_slot(value)) and slot.geometry.shape:
        return value.shape[0]
    return len(value)


def _extreme(plain: Callable[..., Any], symbolic: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    def extreme(*args: Any, **options: Any) -> Any:
        values = args[0] if len(args) == 1 and isinstance(args[0], tuple | list) else args
        if options or not any(map(context_of, values)):
            return plain(*args, **options)
        # Of an integer and a float, Python returns the one that wins, so the result's type is a branch.
        if {type(PLAIN_VALUES.get(type(value), value)) for value in values} not in ({int}, {float}):
            return plain(*args)
        return reduce(symbolic, values) if len(values) > 1 else plain(*args)

    return extreme


def _math_sqrt(value: Any, /) -> Any:
    return torch.sym_sqrt(torch.sym_float(value)) if context_of(value) else _sqrt(value)


def _math_pow(base: Any, exponent: Any, /) -> Any:
    if context_of(base) or context_of(exponent):
        return torch.sym_float(base) ** torch.sym_float(exponent)
    return _pow(base, exponent)


def _math_log2(value: Any, /) -> Any:
    if (context := context_of(value)) is None:
        return _log2(value)
    return context.wrap(context.facts.compute("log2", unwrap(torch.sym_float(value))))


def _quotient_and_remainder(a: Any, b: Any, /) -> Any:
    return (a // b, a % b) if context_of(a) or context_of(b) else _divmod(a, b)


def _comparison(compare: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """No symbol `is True`, so code that asks that gets a plain bool."""

    def comparison(a: Any, b: Any) -> Any:
        result = compare(a, b)
        return bool(result) if context_of(result) and is_tested_by_identity(sys._getframe(1)) else result

    return comparison


def _format(value: Any, spec: str, /) -> str:
    context, number = context_of(value), unwrap(value)
    if context is None:
        return object.__format__(value, spec)
    return context.text_of(number, spec) if type(number) is Expr else format(number, spec)


def _attention(*args: Any, **options: Any) -> Any:
    """torch takes only a plain bool for `is_causal=length > 1`."""
    options = {
        name: bool(value) if type(value) is torch.SymBool else value for name, value in options.items()
    }
    return _true_attention(*args, **options)


def _import_with_true_builtins(name: str, scope: Any = None, *rest: Any, **options: Any) -> Any:
    """Dynamo keeps tables of the builtins, which it fills when it is first imported."""
    is_dynamo = "torch._dynamo" in (name[:13], (scope or {}).get("__name__"))
    if not is_dynamo or hasattr(sys.modules.get("torch._dynamo"), "reset"):
        return _import(name, scope, *rest, **options)
    try:
        _install(_ORIGINALS)
        return _import(name, scope, *rest, **options)
    finally:
        _install(_REPLACEMENTS if _USERS else _ORIGINALS)


_REPLACEMENTS = {
    (builtins, "isinstance"): _isinstance,
    (builtins, "len"): _len,
    (builtins, "min"): _extreme(min, torch.sym_min),
    (builtins, "max"): _extreme(max, torch.sym_max),
    (builtins, "__import__"): _import_with_true_builtins,
    (torch.nn.functional, "scaled_dot_product_attention"): _attention,
    (math, "sqrt"): _math_sqrt,
    (math, "pow"): _math_pow,
    (math, "log2"): _math_log2,
    (builtins, "divmod"): _quotient_and_remainder,
    **{(torch.SymInt, name): _comparison(getattr(torch.SymInt, name)) for name in _COMPARISONS},
    **{(cls, "__format__"): _format for cls in SYMBOLIC},
}
_ORIGINALS = {place: getattr(*place) for place in _REPLACEMENTS}
_USERS: set[int] = set()
_LOCK = threading.Lock()


def _install(functions: dict[tuple[Any, str], Any]) -> None:
    for (module, name), function in functions.items():
        setattr(module, name, function)


def install_for(user: object) -> None:
    with _LOCK:
        _USERS.add(id(user))
        _install(_REPLACEMENTS)


def uninstall_for(user: object) -> None:
    with _LOCK:
        if id(user) in _USERS and len(_USERS) == 1:
            _install(_ORIGINALS)
        _USERS.discard(id(user))
