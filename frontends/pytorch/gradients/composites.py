"""Autograd splits composite ops in C++. For these, a program could not hold the parts, so Python splits them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import chain
from typing import Any

import torch
from torch.nn import functional
from torch.overrides import wrap_torch_function

from ...python_state.patches import Replacement, wrapped
from ..trace.this_thread import THIS_THREAD
from .torch_private import NN_FUNCTIONS, VARIABLE_FUNCTIONS, lstm_layer

_SPARSE_AT = {"embedding": 4, "embedding_bag": 5}
"""The position of the argument `sparse`."""
as_one_call = wrap_torch_function(lambda *args, **kwargs: args)
"""The tracer sees no calls inside, which may differ between dynamic and static sizes."""


def _resize(resize: Any, image: torch.Tensor, size: Any, *options: Any) -> torch.Tensor:
    *align_corners, factors = options
    if size is None:
        size = [
            length * int(factor) if factor % 1 == 0 else torch.sym_int(length * factor)
            for length, factor in zip(image.shape[2:], factors)
        ]
    return getattr(torch.ops.aten, resize.__name__).default(image, size, *align_corners, *factors or ())


def _lstm(lstm: Any, x: torch.Tensor, state: Any, weights: Any, *settings: Any) -> Any:
    if isinstance(state, torch.Tensor) or not torch.is_grad_enabled():  # A packed sequence's batch sizes.
        return lstm(x, state, weights, *settings)
    has_biases, count, dropout, is_training, is_bidirectional, is_batch_first = settings
    x, last = x.transpose(0, 1) if is_batch_first else x, []
    for layer, own in enumerate(zip(*(part.chunk(count) for part in state))):
        x = torch.dropout(x, dropout, is_training) if layer else x
        own_weights = weights[layer * len(weights) // count : (layer + 1) * len(weights) // count]
        x, *after = lstm_layer(x, own, own_weights, has_biases, is_bidirectional)
        last.append(after)
    return x.transpose(0, 1) if is_batch_first else x, *map(torch.cat, zip(*last))


def _max_pool1d(
    _: Any,
    input: torch.Tensor,
    kernel_size: Any,
    stride: Any = (),
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
) -> torch.Tensor:
    settings = _pair(1, kernel_size), _pair(1, stride or kernel_size), _pair(0, padding), _pair(1, dilation)
    return torch.max_pool2d(input.unsqueeze(-2), *settings, ceil_mode).squeeze(-2)


def _avg_pool1d(
    _: Any,
    input: torch.Tensor,
    kernel_size: Any,
    stride: Any = (),
    padding: Any = 0,
    *rest: Any,
    **options: Any,
) -> torch.Tensor:
    settings = _pair(1, kernel_size), _pair(1, stride or kernel_size), _pair(0, padding)
    return functional.avg_pool2d(input.unsqueeze(-2), *settings, *rest, **options).squeeze(-2)


def _adaptive_avg_pool1d(_: Any, input: torch.Tensor, output_size: Any) -> torch.Tensor:
    return functional.adaptive_avg_pool2d(input.unsqueeze(-2), _pair(1, output_size)).squeeze(-2)  # pyright: ignore


def _pair(first: int, second: Any) -> list[int]:
    return [first, *(second if isinstance(second, list | tuple) else [second])]


@as_one_call
def _cdist(cdist: Any, left: torch.Tensor, right: torch.Tensor, *options: Any) -> torch.Tensor:
    """It would pick its formula by the sizes."""
    is_dynamic = torch.SymInt in map(type, (*left.shape, *right.shape))
    return (torch.ops.aten._cdist_forward if is_dynamic else cdist)(left, right, *options)


@as_one_call
def _stft(stft: Any, x: torch.Tensor, size: int, hop: Any, length: Any, window: Any, *options: Any) -> Any:
    """It takes only static sizes."""
    if torch.SymInt not in map(type, x.shape) or any(options[3:]):  # The last is `align_to_window`.
        return stft(x, size, hop, length, window, *options)
    is_normalized, is_onesided, returns_complex, *_ = options
    window = x.new_ones(length or size) if window is None else window
    spare = size - window.shape[0]
    frames = x.unfold(-1, size, hop or size // 4) * functional.pad(window, (spare // 2, spare - spare // 2))
    transform = torch.fft.fft if is_onesided is False or frames.is_complex() else torch.fft.rfft
    spectrum = transform(frames, norm="ortho" if is_normalized else None).mT
    return spectrum if returns_complex or frames.is_complex() else torch.view_as_real(spectrum)


@cache  # Two traces must see one function.
def _by_rule(rule: Callable[..., Any]) -> Callable[..., Any]:
    return as_one_call(lambda _, *args, **kwargs: rule(*args, **kwargs))


@as_one_call
def _repeat(repeat: Any, input: torch.Tensor, *counts: Any, **options: Any) -> torch.Tensor:
    """Its own gradient takes another path for a count of 1."""
    x, counts = input, (*counts, *options.values())
    counts = tuple(counts[0]) if len(counts) == 1 and isinstance(counts[0], Sequence) else counts
    if torch.SymInt not in map(type, counts):
        return repeat(x, counts)
    if repeat.__name__ == "tile":
        counts = (1,) * (x.dim() - len(counts)) + counts
    pairs = list(zip(counts, [1] * (len(counts) - x.dim()) + [*x.shape], strict=True))
    copies = x.view([size for _, own in pairs for size in (1, own)]).expand([*chain(*pairs)])
    return copies.clone(memory_format=torch.contiguous_format).view([count * own for count, own in pairs])


@as_one_call
def _instance_norm(normalize: Any, x: torch.Tensor, weight: Any, bias: Any, *options: Any) -> torch.Tensor:
    """It would repeat the weights for each image."""
    if type(x.shape[0]) is not torch.SymInt:
        return normalize(x, weight, bias, *options)
    result = normalize(x, None, None, *options)
    shape = [-1, *[1] * (x.dim() - 2)]
    scaled = result if weight is None else result * weight.view(shape)
    return (scaled if bias is None else scaled + bias.view(shape)).to(result.dtype)


def _embed_densely(embed: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A program has no sparse tensors."""
    args = tuple(False if at == _SPARSE_AT[embed.__name__] else value for at, value in enumerate(args))
    return embed(*args, **{name: value for name, value in kwargs.items() if name != "sparse"})


def is_under_autograd() -> bool:
    return getattr(THIS_THREAD.recorder, "has_autograd", False)


def replacements() -> Iterator[Replacement]:
    from ....passes.decompose.rules import indexing, pooling, spectra  # Only here, since it takes time.

    for name in vars(NN_FUNCTIONS):
        if name.lstrip("_").startswith("upsample_"):
            yield wrapped(NN_FUNCTIONS, name, _resize, is_under_autograd)
    for name in _SPARSE_AT:
        yield wrapped(torch, name, _embed_densely, is_under_autograd)
    yield wrapped(torch, "max_pool1d", _max_pool1d, is_under_autograd)
    for owner in (torch, functional):
        yield wrapped(owner, "avg_pool1d", _avg_pool1d, is_under_autograd)
        yield wrapped(owner, "adaptive_avg_pool1d", _adaptive_avg_pool1d, is_under_autograd)
    for owner in (torch, torch.Tensor):
        yield wrapped(owner, "take_along_dim", _by_rule(indexing.take_along_dim), is_under_autograd)
    for owner, name in ((torch.Tensor, "repeat"), (torch.Tensor, "tile"), (torch, "tile")):
        yield wrapped(owner, name, _repeat, is_under_autograd)
    yield wrapped(VARIABLE_FUNCTIONS, "cdist", _cdist, is_under_autograd)
    yield wrapped(VARIABLE_FUNCTIONS, "stft", _stft, is_under_autograd)
    yield wrapped(torch, "instance_norm", _instance_norm, is_under_autograd)
    yield wrapped(torch, "affine_grid_generator", _by_rule(pooling.affine_grid), is_under_autograd)
    yield wrapped(torch, "istft", _by_rule(spectra.istft), is_under_autograd)
    # Its own kernel also passes an opaque workspace to the backward pass, which no pass could lower.
    yield wrapped(VARIABLE_FUNCTIONS, "lstm", _lstm, is_under_autograd)
