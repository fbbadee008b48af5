"""What torch's meta kernels give for an op, without running it."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from xdsl.ir import Attribute

from ..core.errors import ScopeIRError, first_line
from ..core.strides import dense_strides
from ..dialects.aten.ops import AtenOp
from ..dialects.types import tensor_info, tensor_type
from .operators import run_op
from .torch_private import attempts_unlogged, static_fake_mode
from .values import TORCH_DTYPES, type_of

Autocast = tuple[tuple[str, str, bool], ...]
"""The settings of the enclosing `model.autocast` regions, outermost first."""

# These say that the kernel cannot tell without data, not that the call is wrong.
_CANNOT_TELL = ("DataDependent", "DynamicOutputShape", "UnsupportedOperator", "NotImplemented")
_LARGE_STORAGE = 2**48


class MetaTensor(NamedTuple):
    """Stands for a contiguous tensor."""

    shape: tuple[int, ...]
    dtype: str
    device: str = "cpu"


class MetaResults(NamedTuple):
    types: tuple[Attribute, ...] | None = None
    """A size that depends on data is dynamic. None if the kernel failed or cannot tell."""
    numbers: tuple[Any, ...] = ()
    """For each result, its value if that is a known number, else None."""
    failure: str | None = None
    """Why the kernel rejects the call."""


class MetaKernels:
    """Runs each distinct call once, on fake tensors. Use it in one thread."""

    def __init__(self) -> None:
        self._mode = static_fake_mode(ShapeEnv())
        self._known: dict[tuple[Any, ...], MetaResults] = {}

    def results(self, op: AtenOp, operands: Sequence[Any], autocast: Autocast = ()) -> MetaResults:
        """`operands` has a MetaTensor, a number or None for each operand."""
        key = (op.binding, autocast, *operands, *map(type, operands))
        found = self._known.get(key)
        if found is None:
            found = self._known[key] = self._run(op, operands, autocast)
        return found

    def _run(self, op: AtenOp, operands: Sequence[Any], autocast: Autocast) -> MetaResults:
        try:
            with self._mode, torch.no_grad(), attempts_unlogged(), contextlib.ExitStack() as settings:
                for device_type, dtype, enabled in (("cpu", "bfloat16", False), *autocast):
                    settings.enter_context(torch.autocast(device_type, TORCH_DTYPES[dtype], enabled))
                values = run_op(op, [_fake(each, "as_strided" in op.name) for each in operands])
            numbers = tuple(value if isinstance(value, int | float | complex) else None for value in values)
            return MetaResults(_reliable_types(op, operands, tuple(map(type_of, values))), numbers)
        except ScopeIRError:
            return MetaResults()
        except Exception as error:
            cannot_tell = any(word in type(error).__name__ for word in _CANNOT_TELL) or any(
                words in str(error) for words in ("no fake impl", "data is not allocated", "data pointer")
            )
            return MetaResults(failure=None if cannot_tell else first_line(error))


def _reliable_types(
    op: AtenOp, operands: Sequence[Any], types: tuple[Attribute, ...]
) -> tuple[Attribute, ...] | None:
    """Leaves out what torch's meta kernels get wrong, or what depends on strides."""
    if op.stem.startswith("multilabel_margin_loss") and len(operands[0].shape) < 2:
        return None
    if op.stem in ("embedding_bag", "_embedding_bag", "_embedding_bag_forward_only"):
        scratch = [info for each in types[1:] if (info := tensor_info(each))]
        return (types[0], *(tensor_type([None] * len(info.shape), info.dtype) for info in scratch))
    return types


def _fake(operand: Any, has_large_storage: bool) -> Any:
    if not isinstance(operand, MetaTensor):
        return operand
    options: dict[str, Any] = {"dtype": TORCH_DTYPES[operand.dtype], "device": operand.device}
    if has_large_storage:  # The real operand may be a view, beyond which the op can reach.
        return torch.empty(_LARGE_STORAGE, **options).as_strided(operand.shape, dense_strides(operand.shape))
    return torch.empty(operand.shape, **options)
