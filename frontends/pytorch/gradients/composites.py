"""Autograd splits composite ops in C++. For these, a program could not hold the parts, so Python splits them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import torch

from ..trace.this_thread import THIS_THREAD
from .torch_private import NN_FUNCTIONS, RNN_FUNCTIONS, lstm_layer


def _resize(name: str) -> Callable[..., Any]:
    def resize(image: torch.Tensor, size: Any, *options: Any) -> torch.Tensor:
        *align_corners, factors = options
        if size is None:
            size = [
                length * int(factor) if factor % 1 == 0 else torch.sym_int(length * factor)
                for length, factor in zip(image.shape[2:], factors)
            ]
        return getattr(torch.ops.aten, name).default(image, size, *align_corners, *factors or ())

    return resize


def _lstm(x: torch.Tensor, state: Any, weights: Any, *settings: Any) -> Any:
    if isinstance(state, torch.Tensor) or not torch.is_grad_enabled():  # A packed sequence's batch sizes.
        return torch.lstm(x, state, weights, *settings)
    has_biases, count, dropout, is_training, is_bidirectional, is_batch_first = settings
    x, last = x.transpose(0, 1) if is_batch_first else x, []
    for layer, own in enumerate(zip(*(part.chunk(count) for part in state))):
        x = torch.dropout(x, dropout, is_training) if layer else x
        own_weights = weights[layer * len(weights) // count : (layer + 1) * len(weights) // count]
        x, *after = lstm_layer(x, own, own_weights, has_biases, is_bidirectional)
        last.append(after)
    return x.transpose(0, 1) if is_batch_first else x, *map(torch.cat, zip(*last))


def _max_pool1d(
    input: torch.Tensor,
    kernel_size: Any,
    stride: Any = (),
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
) -> torch.Tensor:
    def pair(first: int, second: Any) -> list[int]:
        return [first, *(second if isinstance(second, list | tuple) else [second])]

    settings = pair(1, kernel_size), pair(1, stride or kernel_size), pair(0, padding), pair(1, dilation)
    return torch.max_pool2d(input.unsqueeze(-2), *settings, ceil_mode).squeeze(-2)


def _dense(embed: Callable[..., Any], position: int) -> Callable[..., Any]:
    """A program has no sparse tensors. `position` is that of the argument `sparse`."""

    def dense(*args: Any, **kwargs: Any) -> Any:
        args = tuple(False if at == position else value for at, value in enumerate(args))
        return embed(*args, **{name: value for name, value in kwargs.items() if name != "sparse"})

    return dense


def _under_autograd(replacement: Callable[..., Any], original: Callable[..., Any]) -> Callable[..., Any]:
    def either(*args: Any, **kwargs: Any) -> Any:
        return (replacement if getattr(THIS_THREAD.recorder, "has_autograd", False) else original)(
            *args, **kwargs
        )

    return either


def replacements() -> Iterator[tuple[Any, str, Any]]:
    for name in vars(NN_FUNCTIONS):
        if name.lstrip("_").startswith("upsample_"):
            yield NN_FUNCTIONS, name, _under_autograd(_resize(name), getattr(NN_FUNCTIONS, name))
    for name, position in (("embedding", 4), ("embedding_bag", 5)):
        yield torch, name, _under_autograd(_dense(getattr(torch, name), position), getattr(torch, name))
    yield torch, "max_pool1d", _under_autograd(_max_pool1d, torch.max_pool1d)
    # Its own kernel also passes an opaque workspace to the backward pass, which no pass could lower.
    yield RNN_FUNCTIONS, "lstm", _under_autograd(_lstm, RNN_FUNCTIONS.lstm)
