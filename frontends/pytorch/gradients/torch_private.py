# pyright: reportAttributeAccessIssue=false, reportArgumentType=false
"""The private names of autograd, in one place."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

_Key = torch._C.DispatchKey
_AUTOGRAD_KEYS = (
    _Key.AutogradFunctionality,
    _Key.AutogradOther,
    _Key.AutogradNestedTensor,
    _Key.ADInplaceOrView,
)

NN_FUNCTIONS = torch._C._nn
VARIABLE_FUNCTIONS = torch._VF
running_node = torch._C._current_autograd_node
nodes_made = torch.autograd._get_sequence_nr
"""In this thread. Each node is numbered by the count before it."""


def number_of(node: torch.autograd.graph.Node) -> int:
    return node._sequence_nr()


@contextmanager
def autograd_on() -> Iterator[None]:
    """Undoes `ops_arrive_whole`. Views are replayed, since the strides of `as_strided` hold at one size only."""
    with ExitStack() as stack:
        for key in _AUTOGRAD_KEYS:
            stack.enter_context(torch._C._SetExcludeDispatchKeyGuard(key, False))
        with (
            torch.enable_grad(),
            torch.autograd.set_multithreading_enabled(False),
            torch.autograd._force_original_view_tracking(True),
        ):
            yield


def run_backward(loss: torch.Tensor, seed: torch.Tensor) -> None:
    """`loss.backward(seed)` would turn off the function modes in hooks and in custom backward functions."""
    torch.autograd.graph._engine_run_backward(
        (loss,), (seed,), False, False, (), allow_unreachable=True, accumulate_grad=True
    )


def lstm_layer(x: torch.Tensor, state: Any, weights: Any, has_biases: bool, is_bidirectional: bool) -> Any:
    """In Python. Its dropout between layers never runs, so it gets one layer at a time."""
    from torch._decomp.decompositions import lstm_impl

    return lstm_impl(x, state, weights, has_biases, 1, 0.0, False, is_bidirectional, False)


def version_of(tensor: torch.Tensor) -> int:
    return 0 if tensor.is_inference() else tensor._version


def set_versions(tensors: Sequence[torch.Tensor], versions: Sequence[int]) -> None:
    changed = [
        (tensor, version) for tensor, version in zip(tensors, versions) if version_of(tensor) != version
    ]
    if changed:
        torch._C._autograd._unsafe_set_version_counter(*zip(*changed))
