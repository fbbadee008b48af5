"""The parts of torch that a capture changes on every route. Each acts only in the thread that runs the model."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn

from ...python_state.patches import Patches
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


def _refused_in_model(function: Callable[..., Any]) -> Callable[..., Any]:
    def guarded(*args: Any, **kwargs: Any) -> Any:
        global _seedings
        if _is_models_call():
            refuse(_RESEEDS)
        _seedings += 1
        return function(*args, **kwargs)

    return guarded


class _GuardedGenerator:
    """Takes the default generator's place in `torch.random`."""

    def __getattr__(self, name: str) -> Any:
        found = getattr(torch.default_generator, name)
        return _refused_in_model(found) if name in ("manual_seed", "seed", "set_state") else found


def _guarded_mask_test(test: Callable[..., bool]) -> Callable[..., bool]:
    """The answer only lets attention skip the mask, so no is right for any mask."""

    def guarded(mask: Any, is_causal: bool | None = None, size: int | None = None) -> bool:
        return is_causal is True if RUN.is_active else test(mask, is_causal, size)

    return guarded


def _checked_when_run(all_true: Callable[..., Any]) -> Callable[..., Any]:
    """torch.distributions raises unless this is true."""

    def guarded(valid: torch.Tensor) -> Any:
        if not RUN.is_active:
            return all_true(valid)
        assert_true(valid.all(), "a distribution got a parameter or a value outside its support")
        return True

    return guarded


def _with_zeroed_padding(forward: Callable[..., Any]) -> Callable[..., Any]:
    """Without gradients, eager's TransformerEncoder skips trailing padding, and gives zeros there."""
    signature = inspect.signature(forward)

    def guarded(*args: Any, **kwargs: Any) -> Any:
        given = signature.bind(*args, **kwargs).arguments
        encoder, padding = given["self"], given.get("src_key_padding_mask")
        if (
            not RUN.is_active
            or padding is None
            or not _skips_padding(encoder, given["src"], given.get("mask"))
        ):
            return forward(*args, **kwargs)
        is_padding = padding != 0
        is_trailing = (is_padding[:, 1:] | ~is_padding[:, :-1]).all()
        without_norm = object.__new__(nn.TransformerEncoder)
        vars(without_norm).update(vars(encoder), norm=None, mask_check=True)
        output = forward(**given | {"self": without_norm}).masked_fill(
            (is_padding & is_trailing)[..., None], 0
        )
        return output if encoder.norm is None else encoder.norm(output)

    return guarded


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


def _replacements() -> Iterator[tuple[Any, str, Any]]:
    guards = [
        (torch.random, SEEDING_FUNCTION, _refused_in_model),
        (torch.random, "default_generator", lambda _: _GuardedGenerator()),
        *((torch.cuda, name, _refused_in_model) for name in _CUDA_SEEDERS),
        (torch.nn.modules.transformer, CAUSAL_MASK_TEST, _guarded_mask_test),
        (nn.TransformerEncoder, "forward", _with_zeroed_padding),
        (torch, ALL_TRUE, _checked_when_run),
    ]
    return ((owner, name, guard(getattr(owner, name))) for owner, name, guard in guards)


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
