"""The one way in which a function of the tracing API makes an operator."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ....core.errors import Diagnostic, ScopeIRError
from ....dialects.mge.specs import DType, InvalidOperator
from ...sources import position_of, user_caller
from ..graph.records import Var, make_operator
from .recording import active_recording
from .traced import Result, Traced, new_tensor, tensor_for


def refusal(message: str, *notes: str) -> ScopeIRError:
    """An error at the line of the model's source that is running."""
    return ScopeIRError(Diagnostic(message, position_of(user_caller()), notes))


def refuse_to_trace_training(layer: str) -> None:
    if active_recording() is not None:
        raise refusal(f"{layer} is in training mode, which cannot be traced", "call `model.eval()` first")


def as_tensor(value: Any) -> Result:
    return value if isinstance(value, Traced) else new_tensor(value)


def integers(values: Any) -> tuple[int, ...]:
    """A shape or some axes, however they are given: a number, a sequence, a tensor, or a mix of these."""
    if isinstance(values, int):
        return (int(values),)
    if isinstance(values, Traced):
        if values._varies:
            raise refusal(
                "a size or bound depends on the values of the inputs", "a program's shapes are fixed"
            )
        values = values.numpy()
    if isinstance(values, np.ndarray):
        return tuple(map(int, values.ravel()))
    return (
        tuple(size for item in values for size in integers(item)) if np.iterable(values) else (int(values),)
    )


def repeated(values: Any, count: int) -> tuple[int, ...]:
    """One size for each of `count` axes."""
    sizes = integers(values)
    return sizes * count if len(sizes) == 1 else sizes


def helper(value: Any, dtype: Any, stem: str) -> Result:
    """A scalar that MegEngine makes while it builds an operator, and names after it."""
    tensor, recording = new_tensor(value, dtype), active_recording()
    if recording is None:
        return tensor
    return tensor_for(
        recording.helper_constant(tensor._var.spec, tensor._peek().reshape(1), stem), is_scalar=True
    )


def apply_many(
    kind: str,
    operands: Sequence[Any],
    /,
    *,
    size_inputs: Sequence[Any] = (),
    inputs: Sequence[Any] | None = None,
    dtype: DType | None = None,
    stem: str | None = None,
    is_scalar: bool = False,
    **params: Any,
) -> list[Result]:
    """MegEngine's operator has `size_inputs` after its operands, or else the `inputs` given.

    They matter only for the ids in made-up names. `stem` is empty where MegEngine gives no name.
    """
    tensors = [as_tensor(operand) for operand in operands]
    recording = active_recording()
    variables: list[Var] = []
    if recording is not None:
        listed = [*tensors, *size_inputs] if inputs is None else inputs
        variables = [as_tensor(item)._recorded(recording) for item in listed]
    read = [tensor._var if recording is None else tensor._recorded(recording) for tensor in tensors]
    try:
        operator = make_operator(kind, params, read, variables or read, dtype)
    except InvalidOperator as error:
        raise refusal(f"invalid {stem or kind}: {error}") from None
    operator.stem = stem
    results = operator.results if recording is None else recording.add(operator)
    return [tensor_for(var, is_scalar) for var in results]


def apply(kind: str, operands: Sequence[Any], /, **options: Any) -> Result:
    return apply_many(kind, operands, **options)[0]
