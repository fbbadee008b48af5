# pyright: reportAttributeAccessIssue=false, reportArgumentType=false
"""The private names of torch that inference needs, in one place."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch

_Key = torch._C.DispatchKey
_KeySet = torch._C.DispatchKeySet
_ABOVE_KERNELS = _KeySet(_Key.ADInplaceOrView) | _KeySet(_Key.Conjugate) | _KeySet(_Key.Negative)

casts_off = torch._C._DisableAutocast
python_kernels_off = torch._C._DisablePythonDispatcher


@contextmanager
def ops_arrive_whole() -> Iterator[None]:
    """Skip the dispatcher's layers that would split composites, add copies or bump version counters."""
    with torch._C._AutoDispatchBelowAutograd(), torch._C._ExcludeDispatchKeyGuard(_ABOVE_KERNELS):
        yield


@contextmanager
def modes_off() -> Iterator[None]:
    """Ops go straight to their kernels."""
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch(), torch._C._DisableFuncTorch():
        yield


@contextmanager
def python_kernels_on() -> Iterator[None]:
    """Where an op has a definition in Python too, that one runs. Unlike most in C++, it takes symbolic sizes."""
    from torch._dispatch.python import enable_python_dispatcher

    with enable_python_dispatcher():
        yield


@contextmanager
def fake_mode() -> Iterator[None]:
    """Inside `modes_off`. Autocast casts fake tensors, but no meta tensors."""
    from torch._subclasses import FakeTensorMode
    from torch.utils._python_dispatch import _disable_current_modes

    with (
        _disable_current_modes(),
        torch._C._SetExcludeDispatchKeyGuard(_Key.Python, False),
        FakeTensorMode(allow_fallback_kernels=False),
    ):
        yield


class _WithoutData(torch.Tensor):
    @classmethod
    def __torch_dispatch__(cls, *args: Any, **kwargs: Any) -> Any:  # pyright: ignore
        return NotImplemented


def tensor_without_data(
    shape: Sequence[Any], strides: Sequence[Any], offset: Any, dtype: torch.dtype, device: torch.device
) -> torch.Tensor:
    """A plain tensor that no kernel is ever given, and that raises when asked for its memory."""
    # Working out the storage's size would branch on symbolic sizes.
    tensor = _make_wrapper(
        _WithoutData, shape, strides, offset, None, dtype, torch.strided, device, storage_size=_ENDLESS
    )
    _forbid_data_ptr(tensor)
    tensor.__class__ = torch.Tensor
    return tensor


def same_without_data(tensor: torch.Tensor) -> torch.Tensor:
    other = tensor_without_data((), (), 0, tensor.dtype, tensor.device)
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        torch._C.TensorBase.data.__set__(other, tensor)
    return other


_ENDLESS = 2**62 - 1
_make_wrapper = torch.Tensor._make_wrapper_subclass
_forbid_data_ptr = torch._C._set_throw_on_mutable_data_ptr


def set_lazy_bits(tensor: torch.Tensor, is_conj: bool, is_neg: bool) -> None:
    torch._C._set_conj(tensor, is_conj)
    torch._C._set_neg(tensor, is_neg)


def attention_settings() -> tuple[Any, ...]:
    """What decides, besides the operands, which attention kernel runs."""
    return (
        torch._C._get_flash_sdp_enabled(),
        torch._C._get_mem_efficient_sdp_enabled(),
        torch._C._get_cudnn_sdp_enabled(),
        torch._C._get_math_sdp_enabled(),
        *torch._C._get_sdp_priority_order(),
    )
