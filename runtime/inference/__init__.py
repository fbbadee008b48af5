"""What an op gives for operands of known geometry, static or symbolic, without their data. Each call is run once."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from ...core.errors import ScopeIRError
from ...core.performance import Memo
from ...core.sizes import Expr
from ..symbolic import SizeContext
from ..torch_private import attempts_unlogged
from ..values import TORCH_DTYPES
from .calls import KernelCall, Outcome, TensorResult, map_nested
from .dynamic import infer_dynamic
from .geometry import TensorMeta
from .samples import run_on_fakes
from .static import ATTENTION, depends_on_data, infer_static
from .torch_private import attention_settings, casts_off, modes_off, ops_arrive_whole, python_kernels_off

__all__ = [
    "Autocast",
    "CannotInferError",
    "KernelCall",
    "Outcome",
    "TensorMeta",
    "TensorResult",
    "forget_inferred",
    "infer",
    "map_nested",
]

Autocast = tuple[tuple[str, str, bool], ...]
"""The settings of the enclosing `model.autocast` regions, outermost first."""

_NO_KERNEL = ("DataDependent", "DynamicOutputShape", "UnsupportedOperator", "NotImplemented")
_NEEDS_DATA = ("no fake impl", "data is not allocated", "data pointer", "meta tensor", "Meta tensor")


class CannotInferError(ScopeIRError):
    """No kernel tells the results without data. The call may be right."""


def infer(call: KernelCall, sizes: SizeContext | None = None, autocast: Autocast = ()) -> Outcome:
    """Raises what the kernel raises if the call is wrong.

    `sizes` owns the call's symbols, and gives a new one to each size or number that depends on data.
    """
    sizes = sizes or SizeContext()
    is_static = all(
        item.is_static if type(item) is TensorMeta else type(item) is not Expr for item in call.operands
    )
    settings = autocast, torch.get_default_dtype(), call.schema.name == ATTENTION and attention_settings()
    if is_static and not depends_on_data(call):
        return _infer_concrete(call, settings)
    key = call, settings, *map(type, call.operands)
    if (outcome := sizes.inferred.get(key)) is None:
        with _isolated(call):
            outcome, is_repeatable = infer_dynamic(
                call, sizes, lambda sample: _infer_concrete(sample, settings)
            )
        if is_repeatable:
            sizes.inferred[key] = outcome
    return outcome


def forget_inferred() -> None:
    """For benchmarks and tests."""
    _STATIC.clear()


def _infer_concrete(call: KernelCall, settings: tuple[Any, ...]) -> Outcome:
    positions = None
    if not all(type(item) is TensorMeta for item in call.operands):
        call, positions = call.with_arguments(call.operands)
    # A custom op may be registered anew, with another kernel.
    outcome = _STATIC[call, settings] if call.schema.aten_name else _run((call, settings))
    return outcome if positions is None else outcome.renumbered(positions)


def _run(key: tuple[KernelCall, tuple[Any, ...]]) -> Outcome:
    call, (autocast, *_) = key
    if autocast or _lacks_device(call):
        with _isolated(call), attempts_unlogged():
            return run_on_fakes(call, [(kind, TORCH_DTYPES[dtype], is_on) for kind, dtype, is_on in autocast])
    with _isolated(call), ops_arrive_whole():
        return infer_static(call)


def _lacks_device(call: KernelCall) -> bool:
    """A program may have been captured on another machine."""
    named = {str(item.device) for item in call.operands} | {call.constants.get("device") or "cpu"}
    others = {name.partition(":")[0] for name in named} - {"cpu", "meta"}
    return bool(others) and others != {str(torch.accelerator.current_accelerator(check_available=True))}


_STATIC = Memo(_run)


@contextmanager
def _isolated(call: KernelCall) -> Iterator[None]:
    try:
        with modes_off(), casts_off(), python_kernels_off():
            yield
    except ScopeIRError:
        raise
    except Exception as error:
        if any(word in type(error).__name__ for word in _NO_KERNEL) or any(
            words in str(error) for words in _NEEDS_DATA
        ):
            raise CannotInferError(
                f"the shapes of '{call.schema.kind}' depend on data, or it has no meta kernel to give them"
            ) from None
        raise
