"""The parts of torch that a capture changes on every route. Each acts only in the thread that runs the model."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import nn

from ...python_state.patches import Patches, Replacement, wrapped
from ...python_state.unknown import RUN, refuse
from ...sources import user_path
from ..trace.torch_private import modes_off
from .torch_private import ALL_TRUE, CAUSAL_MASK_TEST, SEEDING_FUNCTION, assert_true, is_torch_compiler

_RESEEDS = "forward sets the random state, which a program cannot do; seed before calling the model instead"
_CUDA_SEEDERS = ("manual_seed", "manual_seed_all", "seed", "seed_all", "set_rng_state")
_seedings = 0
"""Counts the calls that set a random state from outside a captured model."""


def _is_models_call() -> bool:
    """torch.cond compiles its bodies, and the compiler puts the random state back afterwards."""
    frame = sys._getframe() if RUN.is_active else None
    while frame is not None and user_path(frame.f_code.co_filename) is None:
        if is_torch_compiler(frame):
            return False
        frame = frame.f_back
    return RUN.is_active


def _set_random_state(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    global _seedings
    if _is_models_call():
        refuse(_RESEEDS)
    _seedings += 1
    return function(*args, **kwargs)


class _GuardedGenerator:
    """Takes the default generator's place in `torch.random`."""

    def __getattr__(self, name: str) -> Any:
        found = getattr(torch.default_generator, name)
        return partial(_set_random_state, found) if name in ("manual_seed", "seed", "set_state") else found


def _is_causal_mask(_: Any, mask: Any, is_causal: bool | None = None, size: int | None = None) -> bool:
    """The answer only lets attention skip the mask, so no is right for any mask."""
    return is_causal is True


def _check_when_run(_: Any, valid: torch.Tensor) -> bool:
    """torch.distributions raises unless this is true."""
    assert_true(valid.all(), "a distribution got a parameter or a value outside its support")
    return True


def _encode_with_zeroed_padding(forward: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Without gradients, eager's TransformerEncoder skips trailing padding, and gives zeros there."""
    given = inspect.signature(forward).bind(*args, **kwargs).arguments
    encoder, padding = given["self"], given.get("src_key_padding_mask")
    if padding is None or not _skips_padding(encoder, given["src"], given.get("mask")):
        return forward(*args, **kwargs)
    is_padding = padding != 0
    is_trailing = (is_padding[:, 1:] | ~is_padding[:, :-1]).all()
    without_norm = object.__new__(nn.TransformerEncoder)
    vars(without_norm).update(vars(encoder), norm=None, mask_check=True)
    output = forward(**given | {"self": without_norm}).masked_fill((is_padding & is_trailing)[..., None], 0)
    return output if encoder.norm is None else encoder.norm(output)


def _skips_padding(encoder: Any, source: torch.Tensor, mask: Any) -> bool:
    layer = encoder.layers[0]
    needs_grad = RUN.had_grad and any(parameter.requires_grad for parameter in layer.parameters())
    is_fused = torch.backends.mha.get_fastpath_enabled() and getattr(encoder, "use_nested_tensor", False)
    return (
        is_fused
        and not (needs_grad or layer.training or torch.is_autocast_enabled())
        and mask is None
        and source.dim() == 3
    )


def _replacements() -> Iterator[Replacement]:
    yield torch.random, "default_generator", _GuardedGenerator()
    for owner, name in ((torch.random, SEEDING_FUNCTION), *((torch.cuda, name) for name in _CUDA_SEEDERS)):
        yield owner, name, partial(_set_random_state, getattr(owner, name))
    yield wrapped(torch.nn.modules.transformer, CAUSAL_MASK_TEST, _is_causal_mask, _is_running)
    yield wrapped(nn.TransformerEncoder, "forward", _encode_with_zeroed_padding, _is_running)
    yield wrapped(torch, ALL_TRUE, _check_when_run, _is_running)


def _is_running() -> bool:
    return RUN.is_active


_PATCHES = Patches(_replacements)


@contextmanager
def torch_guarded(has_grad: bool) -> Iterator[None]:
    # `torch.default_generator.manual_seed` passes no guard, and shows only afterwards.
    generator, RUN.had_grad = torch.default_generator, has_grad
    seedings, state, seed = _seedings, generator.clone_state(), generator.initial_seed()
    try:
        with _PATCHES:
            yield
    finally:
        if is_reseeded := generator.initial_seed() != seed and _seedings == seedings:
            with modes_off():
                generator.set_state(state.get_state())
    if is_reseeded:
        refuse(_RESEEDS)
