# pyright: reportAttributeAccessIssue=false, reportPrivateImportUsage=false
"""The private names of torch that tracing a decomposition needs, in one place."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from torch._decomp import _core_aten_decompositions_post_autograd, decomposition_table
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from ...runtime.torch_private import OpOverload, attempts_unlogged

__all__ = ["FakeTensor", "FakeTensorMode", "TorchDispatchMode", "enable_python_dispatcher"]

# Entering a dispatch mode and silencing warnings both save and restore flags of the whole process.
_tracing = threading.RLock()
core_decompositions = cache(_core_aten_decompositions_post_autograd)


def further_decomposition(operator: OpOverload) -> Callable[..., Any] | None:
    """One that torch has, but leaves out on the way to Core ATen."""
    return decomposition_table.get(operator)


def composite_kernel(operator: OpOverload) -> Callable[..., Any] | None:
    """The definition of an operator that is written in terms of others."""
    return operator.decompose if operator._can_decompose() else None


def aten_form_of_prim(operator: OpOverload) -> Callable[..., Any]:
    return operator.impl_aten


@contextmanager
def isolated(keeps_composites: bool) -> Iterator[None]:
    """Shuts out the caller's modes and autocast. In inference mode, composites reach a dispatch mode whole."""
    with (
        _tracing,
        attempts_unlogged(),
        _disable_current_modes(),
        torch._C.DisableTorchFunction(),
        torch._C._DisableAutocast(),
        torch.inference_mode(keeps_composites),
        torch.no_grad(),
    ):
        yield


@contextmanager
def autocast_on(device_type: str, dtype: torch.dtype) -> Iterator[None]:
    """Inside `isolated`. `torch.autocast` would turn itself off for a device that this machine lacks."""
    saved = torch.get_autocast_dtype(device_type)
    torch.set_autocast_dtype(device_type, dtype)
    torch.set_autocast_enabled(device_type, True)
    try:
        yield
    finally:
        torch.set_autocast_enabled(device_type, False)
        torch.set_autocast_dtype(device_type, saved)


def has_autocast_kernel(operator: OpOverload, device_type: str) -> bool:
    return torch._C._dispatch_has_kernel_for_dispatch_key(operator.name(), f"Autocast{device_type.upper()}")


@contextmanager
def real_tensors() -> Iterator[None]:
    with _disable_current_modes():
        yield


def fake_mode(shape_env: Any = None) -> FakeTensorMode:
    # Without a meta kernel, the fallback would run the real one at full size.
    return FakeTensorMode(shape_env=shape_env, allow_non_fake_inputs=True, allow_fallback_kernels=False)


def expression_of(number: Any) -> Any:
    """The sympy expression of a SymInt, SymFloat or SymBool, before any equality learned since."""
    return number.node._expr


def assume_at_least(shape_env: Any, number: torch.SymInt, lowest: int) -> None:
    from torch.utils._sympy.numbers import int_oo

    shape_env.constrain_symbol_range(expression_of(number), compiler_min=lowest, compiler_max=int_oo)
