"""The table of our own rules, and what they share. A rule takes an op's arguments, as tensors without data.

One that has the parameter `call` is also given the `OpCall`, which has the device and the types of the results.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import torch

from ....rewriting.templates.torch_private import composite_kernel, core_decompositions, further_decomposition
from ....runtime.symbolic import SizeContext, context_of, unwrap

FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])

aten = torch.ops.aten
OWN_RULES: dict[str, Callable[..., Any]] = {}
FALLBACKS: set[str] = set()
_LONGEST = 2**40
"""No tensor has so long a dimension: its positions alone would take 8 TB."""


def _kind(name: str) -> str:
    return (name.replace("::", ".") if "::" in name else f"aten.{name}").removesuffix(".default")


def rule(*names: str) -> Callable[[FunctionT], FunctionT]:
    """For ATen overloads such as `sort.stable`. A name with `::` is of another namespace."""

    def register(function: FunctionT) -> FunctionT:
        for name in names:
            OWN_RULES[_kind(name)] = function
        return function

    return register


def fallback(*names: str) -> Callable[[FunctionT], FunctionT]:
    """A rule only for a back end that lacks the op: it is slower than the kernel, or not quite as exact."""
    FALLBACKS.update(map(_kind, names))
    return rule(*names)


def torchs_rule(operator: Any) -> Callable[..., Any]:
    found = (
        core_decompositions().get(operator) or composite_kernel(operator) or further_decomposition(operator)
    )
    assert found is not None
    return found


def holds(condition: Any) -> bool:
    """Whether a condition on sizes is true at every size. Unlike `if`, this never fails for a dynamic one."""
    return unwrap(condition) is True


def is_static(*sizes: Any) -> bool:
    return all(type(unwrap(size)) is int for size in sizes)


def broadcast(first: Sequence[Any], second: Sequence[Any]) -> list[Any]:
    context = next(filter(None, map(context_of, (*first, *second))), None) or SizeContext()
    return list(map(context.wrap, context.broadcast(list(map(unwrap, first)), list(map(unwrap, second)))))


def doublings(size: Any) -> Iterator[int]:
    """1, 2, 4, ..., for as long as these may be below the size."""
    step = 1
    while step < _LONGEST and not holds(size <= step):
        yield step
        step *= 2


def positions(count: Any, like: torch.Tensor) -> torch.Tensor:
    return torch.arange(count, device=like.device)


def count_into(places: torch.Tensor, size: Any, weights: torch.Tensor | None = None) -> torch.Tensor:
    """How often each of `size` places occurs, or the sum of its weights."""
    weights = torch.ones_like(places) if weights is None else weights
    return weights.new_zeros([size]).scatter_add(0, places, weights)


def as_tensor(condition: Any, like: torch.Tensor) -> torch.Tensor:
    """A condition on sizes, for `torch.where`."""
    return torch.full((), condition, dtype=torch.bool, device=like.device)


def either(condition: Any, yes: Any, no: Any, like: torch.Tensor) -> Any:
    """Chooses by a condition on sizes: now if that is settled, or else when the program runs."""
    if type(known := unwrap(condition)) is bool:
        return yes if known else no
    return torch.where(as_tensor(condition, like), yes, no)


def widened(x: torch.Tensor) -> torch.Tensor:
    """Kernels compute half-precision results in float32, where no step overflows."""
    return x.to(torch.promote_types(x.dtype, torch.float32)) if x.is_floating_point() else x


def require(condition: torch.Tensor, message: str) -> None:
    """A check that the program makes when it runs."""
    aten._assert_async.msg(condition.all(), message)


def is_negative(x: torch.Tensor) -> torch.Tensor:
    """The sign bit of anything but a NaN."""
    return (x < 0) | (x.reciprocal() < 0)
