# pyright: reportAttributeAccessIssue=false, reportPrivateImportUsage=false
"""The private names of torch that tracing a decomposition needs, in one place."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from typing import Any

import torch
from torch._decomp import _core_aten_decompositions_post_autograd, decomposition_table
from torch.utils import _python_dispatch

from ...runtime.inference.torch_private import fake_mode
from ...runtime.torch_private import OpOverload, attempts_unlogged
from ...runtime.values import TORCH_DTYPES

# Silencing warnings saves and restores a setting of the whole process.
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
def isolated(device: str, keeps_composites: bool, autocast: str | None) -> Iterator[None]:
    """Shuts out the caller's modes and autocast. In inference mode, composites reach a dispatch mode whole."""
    with (
        _tracing,
        attempts_unlogged(),
        _python_dispatch._disable_current_modes(),
        torch._C.DisableTorchFunction(),
        torch._C._DisableAutocast(),
        torch.inference_mode(keeps_composites),
        torch.no_grad(),
        nullcontext() if device in ("cpu", "meta") else fake_mode(),  # Under it, the device need not exist.
        nullcontext()
        if autocast is None
        else _autocast_on(torch.device(device).type, TORCH_DTYPES[autocast]),
    ):
        yield


@contextmanager
def _autocast_on(device_type: str, dtype: torch.dtype) -> Iterator[None]:
    """`torch.autocast` would turn itself off for a device that this machine lacks."""
    saved = torch.get_autocast_dtype(device_type)
    torch.set_autocast_dtype(device_type, dtype)
    torch.set_autocast_enabled(device_type, True)
    try:
        yield
    finally:
        torch.set_autocast_enabled(device_type, False)
        torch.set_autocast_dtype(device_type, saved)


@contextmanager
def real_tensors() -> Iterator[None]:
    with _python_dispatch._disable_current_modes():
        yield
