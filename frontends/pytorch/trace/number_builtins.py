"""While a trace has symbolic numbers, Python's own functions treat them as the numbers that they stand for.

`min`, `max`, `len` and `math.sqrt` would fix a size, and `isinstance(size, int)` would take another path.
"""

from __future__ import annotations

import builtins
import math
import sys
from builtins import len, max, min  # noqa: UP029  (the true ones, whatever is installed)
from collections.abc import Callable, Iterator
from functools import reduce
from typing import Any

import torch

from ....core.sizes import Expr
from ....rewriting.recording import stand_in_slot
from ....runtime.symbolic import PLAIN_VALUES, SYMBOLIC, context_of, unwrap
from ...python_state.patches import Patches, Replacement
from ...sources import user_path
from .bytecode import place_of
from .this_thread import THIS_THREAD

_COMPARISONS = ("__eq__", "__ne__", "__lt__", "__le__", "__gt__", "__ge__")
_true_attention = torch.nn.functional.scaled_dot_product_attention
_import, _sqrt, _pow, _log2, _divmod = builtins.__import__, math.sqrt, math.pow, math.log2, divmod


def _attribute(value: Any, name: str, /) -> Any:
    """`isinstance` and `case` go by `__class__`, so in the model's code that is the plain number's."""
    if name == "node":
        if type(value) is torch.SymBool:
            value.is_read = True  # pyright: ignore[reportAttributeAccessIssue]
    elif name == "__class__" and THIS_THREAD.recorder is not None:
        frame = sys._getframe(1)
        frame = frame.f_back if frame.f_code.co_name == "__instancecheck__" and frame.f_back else frame
        if user_path(frame.f_code.co_filename) is not None:
            return type(PLAIN_VALUES[type(value)])
    return object.__getattribute__(value, name)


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
    def comparison(a: Any, b: Any) -> Any:
        truth, frame, recorder = compare(a, b), sys._getframe(1), THIS_THREAD.recorder
        if (
            recorder
            and user_path(frame.f_code.co_filename) is not None
            and context_of(truth) is recorder.sizes
        ):
            return recorder.sizes.compared(truth, place_of(frame))
        return truth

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
    with SYMBOLS_AS_NUMBERS.lifted():
        return _import(name, scope, *rest, **options)


def _replacements() -> Iterator[Replacement]:
    yield builtins, "len", _len
    yield builtins, "min", _extreme(min, torch.sym_min)
    yield builtins, "max", _extreme(max, torch.sym_max)
    yield builtins, "divmod", _quotient_and_remainder
    yield math, "sqrt", _math_sqrt
    yield math, "pow", _math_pow
    yield math, "log2", _math_log2
    yield torch.nn.functional, "scaled_dot_product_attention", _attention
    for cls in SYMBOLIC:
        yield cls, "__getattribute__", _attribute
        yield cls, "__format__", _format
        for name in ("__and__", "__or__") if cls is torch.SymBool else _COMPARISONS:
            yield cls, name, _comparison(getattr(cls, name))
    if "torch._dynamo" not in sys.modules:
        yield builtins, "__import__", _import_with_true_builtins


SYMBOLS_AS_NUMBERS = Patches(_replacements)
