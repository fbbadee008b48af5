"""Runs one op on made-up tensors, to see the geometry of its results."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from ....core.strides import extent
from ....dialects.aten.binding import Binding
from ....dialects.aten.ops import AtenOp
from ....dialects.aten.schema import Schema
from ....dialects.effects import Effects
from ....runtime.torch_private import OpOverload, storage_id
from ....runtime.values import flat_results, type_of
from .stand_ins import Geometry
from .torch_private import set_lazy_bits

META = torch.device("meta")
_ENDLESS = 2**56


class Call(NamedTuple):
    operator: OpOverload
    op_class: type[AtenOp]
    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    operands: list[Geometry]
    """For each tensor in `args` and `kwargs`, in order."""
    binding: Binding
    order: list[int] | None
    """The position among the call's operands of each of the op's, if they differ."""
    effects: Effects

    @property
    def schema(self) -> Schema:
        return self.op_class.schema

    @property
    def constants(self) -> Mapping[str, Any]:
        return self.binding.constants


class Result(NamedTuple):
    geometry: Geometry
    shares: int | None = None
    """The operand whose memory it shares."""
    is_operand: bool = False
    """It is that very tensor object."""


class Outcome(NamedTuple):
    returned: Any
    """What the op returns, with a Result for each tensor."""
    changed: dict[int, Result]
    """The operands whose geometry or memory it changed."""


def map_nested(function: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, list | tuple):
        items = [map_nested(function, item) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return function(value)


def restride(shape: Sequence[int], strides: Sequence[int], new_shape: Sequence[int]) -> tuple[int, ...]:
    """Strides for other sizes that keep the order of the dimensions, the gaps and the broadcasts."""
    new_strides = [0] * len(shape)
    step = new_step = 1
    for dim in sorted(range(len(shape)), key=lambda dim: (strides[dim], shape[dim] > 1)):
        if strides[dim] == 0:
            continue
        new_strides[dim] = new_step if strides[dim] == step else 2 * new_step
        if shape[dim] > 1:
            step, new_step = strides[dim] * shape[dim], new_strides[dim] * new_shape[dim]
    return tuple(new_strides)


def resized(geometry: Geometry, sizes: Mapping[int, int]) -> Geometry:
    return reshaped(geometry, tuple([sizes[size] for size in geometry.shape]))


def reshaped(geometry: Geometry, shape: tuple[int, ...]) -> Geometry:
    return geometry._replace(shape=shape, strides=restride(geometry.shape, geometry.strides, shape), offset=0)


def meta_sample(geometry: Geometry) -> torch.Tensor:
    memory = torch.empty_strided((_ENDLESS,), (1,), dtype=geometry.dtype, device=META)
    return _view(memory, geometry)


def real_sample(geometry: Geometry) -> torch.Tensor:
    """Zeros are valid indices, and ones are valid weights, variances and probabilities."""
    size = geometry.offset + extent(geometry.shape, geometry.strides)
    is_index = not (geometry.dtype.is_floating_point or geometry.dtype.is_complex)
    fill = torch.zeros if is_index else torch.ones
    return _view(fill(size, dtype=geometry.dtype, device=geometry.device), geometry)


def _view(memory: torch.Tensor, geometry: Geometry) -> torch.Tensor:
    sample = memory.as_strided(geometry.shape, geometry.strides, geometry.offset)
    if geometry.is_conj or geometry.is_neg:
        set_lazy_bits(sample, geometry.is_conj, geometry.is_neg)
    return sample


def with_operands(call: Call, samples: Sequence[torch.Tensor], device: torch.device | None = None) -> Call:
    """The call on other tensors, and on `device` if that is given."""
    remaining: Iterator[torch.Tensor] = iter(samples)

    def replace(value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return next(remaining)
        return device if device is not None and isinstance(value, torch.device) else value

    args = map_nested(replace, call.args)
    kwargs = {name: map_nested(replace, value) for name, value in call.kwargs.items()}
    if device is not None:
        if "device" in call.schema.by_name and call.schema.by_name["device"].is_keyword_only:
            kwargs["device"] = device
        kwargs.pop("pin_memory", None)
    return call._replace(args=args, kwargs=kwargs)


def observe_call(call: Call, samples: Sequence[torch.Tensor], device: torch.device | None = None) -> Outcome:
    """Run a call whose tensors are `samples`. `device` is where new tensors count as being."""
    before = [storage_id(sample) for sample in samples]
    return describe_results(call, samples, before, call.operator(*call.args, **call.kwargs), device)


def describe_results(
    call: Call,
    samples: Sequence[torch.Tensor],
    before: list[int],
    returned: Any,
    device: torch.device | None = None,
) -> Outcome:
    """`before` has the storage that each sample had before the call."""

    def describe(value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        type_of(value)
        same = next((index for index, sample in enumerate(samples) if sample is value), None)
        memory = storage_id(value)
        shares = (
            same
            if same is not None
            else next((index for index, each in enumerate(before) if each == memory), None)
        )
        home = device if shares is None else call.operands[shares].device
        return Result(Geometry.of(value, home), shares, same is not None)

    changed = {}
    for index, sample in enumerate(samples) if call.effects.writes else ():
        geometry = Geometry.of(sample, call.operands[index].device)
        memory = storage_id(sample)
        if geometry != call.operands[index] or memory != before[index]:
            changed[index] = Result(geometry, before.index(memory) if memory in before else None)
    return Outcome(map_results(describe, returned), changed)


def map_results(function: Callable[[Any], Any], returned: Any) -> Any:
    """Like `map_nested`, where a Result is a leaf."""
    if type(returned) is not Result and isinstance(returned, list | tuple):
        items = [map_results(function, item) for item in returned]
        return items if isinstance(returned, list) else tuple(items)
    return function(returned)


def leaves_of(returned: Any) -> list[Any]:
    leaves: list[Any] = []
    map_results(leaves.append, returned)
    return leaves


def run_on_meta(call: Call, device: torch.device) -> Outcome:
    samples = [meta_sample(geometry) for geometry in call.operands]
    return observe_call(with_operands(call, samples, META), samples, device)


def run_for_real(call: Call) -> Outcome:
    samples = [real_sample(geometry) for geometry in call.operands]
    return observe_call(with_operands(call, samples), samples)


def tensors_in(call: Call) -> list[torch.Tensor]:
    values = flat_results([call.args, list(call.kwargs.values())])
    return [value for value in values if isinstance(value, torch.Tensor)]
