"""Runs one op on made-up tensors, to see the geometry of its results."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import torch

from ...core.strides import extent
from ..operators import bound_call
from ..torch_private import storage_id
from ..values import type_of
from .calls import KernelCall, Outcome, TensorResult, map_nested
from .geometry import META, TensorMeta
from .torch_private import fake_mode, set_lazy_bits

_ENDLESS = 2**56


def restride(shape: Sequence[int], strides: Sequence[int], new_shape: Sequence[Any]) -> tuple[Any, ...]:
    """Strides for other sizes that keep the order of the dimensions, the gaps and the broadcasts."""
    new_strides: list[Any] = [0] * len(shape)
    step = new_step = 1
    for dim in sorted(range(len(shape)), key=lambda dim: (strides[dim], shape[dim] > 1)):
        if strides[dim] == 0:
            continue
        new_strides[dim] = new_step if strides[dim] == step else 2 * new_step
        if shape[dim] > 1:
            step, new_step = strides[dim] * shape[dim], new_strides[dim] * new_shape[dim]
    return tuple(new_strides)


def resized(geometry: TensorMeta, sizes: Mapping[int, int]) -> TensorMeta:
    return reshaped(geometry, tuple([sizes[size] for size in geometry.shape]))


def reshaped(geometry: TensorMeta, shape: tuple[int, ...]) -> TensorMeta:
    return geometry._replace(shape=shape, strides=restride(geometry.shape, geometry.strides, shape), offset=0)


def meta_sample(geometry: TensorMeta) -> torch.Tensor:
    """Its storage has no end, since the true operand may be a view, beyond which `as_strided` can reach."""
    return _view(torch.empty_strided((_ENDLESS,), (1,), dtype=geometry.dtype, device=META), geometry)


def real_sample(geometry: TensorMeta) -> torch.Tensor:
    """Zeros are valid indices, and ones are valid weights, variances and probabilities."""
    size = geometry.offset + extent(geometry.shape, geometry.strides)
    is_index = not (geometry.dtype.is_floating_point or geometry.dtype.is_complex)
    fill = torch.zeros if is_index else torch.ones
    return _view(fill(size, dtype=geometry.dtype, device=geometry.device), geometry)


def _view(memory: torch.Tensor, geometry: TensorMeta) -> torch.Tensor:
    sample = memory.as_strided(geometry.shape, geometry.strides, geometry.offset)
    if geometry.is_conj or geometry.is_neg:
        set_lazy_bits(sample, geometry.is_conj, geometry.is_neg)
    return sample


def run_kernel(call: KernelCall, operands: Sequence[Any], device: torch.device | None = None) -> Any:
    """Makes its new tensors on `device`, if that is given."""
    target, args, kwargs = bound_call(call.binding, operands)
    if device is not None:
        args = [device if isinstance(value, torch.device) else value for value in args]
        if "device" in call.schema.by_name and call.schema.by_name["device"].is_keyword_only:
            kwargs["device"] = device
        kwargs.pop("pin_memory", None)
    return target(*args, **kwargs)


def observe(
    call: KernelCall, operands: Sequence[Any], run: Callable[[], Any], device: torch.device | None = None
) -> Outcome:
    """What `run` returns, and does to the operands. `device` is where new tensors count as being."""
    before = [storage_id(item) if isinstance(item, torch.Tensor) else None for item in operands]

    def describe(value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        type_of(value)  # Raises for a sparse or nested one.
        same = next((index for index, operand in enumerate(operands) if operand is value), None)
        shares = before.index(memory) if same is None and (memory := storage_id(value)) in before else same
        home = device if shares is None else call.operands[shares].device
        return TensorResult(TensorMeta.of(value, home), shares, same is not None)

    returned = run()
    changed = {}
    for index in call.effects.writes:
        if before[index] is not None:
            geometry = TensorMeta.of(operands[index], call.operands[index].device)
            memory = storage_id(operands[index])
            if geometry != call.operands[index] or memory != before[index]:
                changed[index] = TensorResult(geometry, before.index(memory) if memory in before else None)
    return Outcome(map_nested(describe, returned), changed)


def run_on_meta(call: KernelCall, device: torch.device) -> Outcome:
    samples = [meta_sample(geometry) for geometry in call.operands]
    return observe(call, samples, lambda: run_kernel(call, samples, META), device)


def run_for_real(call: KernelCall) -> Outcome:
    samples = [real_sample(geometry) for geometry in call.operands]
    return observe(call, samples, lambda: run_kernel(call, samples))


def run_on_fakes(call: KernelCall, autocast: Sequence[tuple[str, torch.dtype, bool]]) -> Outcome:
    with fake_mode(), torch.no_grad(), ExitStack() as regions:
        for settings in autocast:
            regions.enter_context(torch.autocast(*settings))
        samples = [
            torch.empty_strided(*item[:2], dtype=item.dtype, device=item.device) for item in call.operands
        ]
        return observe(call, samples, lambda: run_kernel(call, samples))
