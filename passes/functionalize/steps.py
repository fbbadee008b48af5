"""Takes a view's step again on a new value of its parent, and undoes it to give the parent a new value."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.ir import SSAValue

from ...analysis import view_steps as steps
from ...analysis.geometry import Geometry
from ...analysis.view_steps import Step
from ...core.dtypes import DTYPES
from ...dialects.types import BOOL, info_of, tensor_type
from .emitter import Emitter, Refusal


@dataclass(slots=True)
class Indexed(steps.Move):
    """Stands for a chain of steps. Its argument holds the position of each of its elements in the parent."""

    result: Geometry | None = None

    def geometry(self, parent: Geometry) -> Geometry | None:
        return self.result


def apply(emit: Emitter, step: Step, parent: SSAValue) -> SSAValue:
    result = tensor_type(step.info.shape, info_of(parent).dtype if step.moves_only else step.info.dtype)
    if isinstance(step, steps.Same):
        return parent
    if isinstance(step, Indexed):
        return emit.drift(emit.call("aten.index.Tensor", _flat(emit, parent, step), step.args, result=result))
    kind = "aten.reshape" if step.kind == "aten.view" and parent in emit.drifted else step.kind
    return emit.call(kind, parent, *step.args, result=result)


def invert(emit: Emitter, step: Step, parent: SSAValue, new: SSAValue) -> SSAValue:
    """The parent's value after this view of it has become `new`."""
    match step:
        case steps.Same():
            return new
        case steps.Reshape():
            is_same = step.shape == step.parent_shape and new.type == parent.type
            return new if is_same else emit.call("aten.reshape", new, step.parent_shape, result=parent.type)
        case steps.Permute(args=[dims]):
            return emit.call(
                step.kind, new, [dims.index(dim) for dim in range(len(dims))], result=parent.type
            )
        case steps.Scatter():
            return emit.update(f"aten.{step.kind.split('.')[1]}_scatter", parent, new, *step.args)
        case Indexed(args=[positions]):
            return put(emit, step, parent, positions, new)
        case steps.Reinterpret():
            return _reinterpreted(emit, step, parent, new)
        case steps.ComplexPart():
            is_real = step.kind == "aten.real"
            other = emit.call("aten.imag" if is_real else "aten.real", parent, result=new.type)
            parts = (new, other) if is_real else (other, new)
            return emit.drift(emit.call("aten.complex", *parts, result=parent.type))
        case steps.Flip():
            kind = "aten.neg" if step.kind == "aten._neg_view" else "aten.conj_physical"
            return emit.drift(emit.call(kind, new, result=parent.type))
    raise Refusal(f"writes through the view '{step.kind}', which has no inverse; write to a clone of it")


def _reinterpreted(emit: Emitter, step: Step, parent: SSAValue, new: SSAValue) -> SSAValue:
    dtype = info_of(parent).dtype
    if step.kind == "aten.view_as_complex":
        resolved = emit.call("aten.clone", new, result=new.type)  # `view_as_real` refuses a lazy conjugate.
        return emit.drift(emit.call("aten.view_as_real", resolved, result=parent.type))
    if step.kind == "aten.view_as_real":
        return emit.call("aten.view_as_complex", emit.compact(new), result=parent.type)
    if DTYPES[dtype].bytes != DTYPES[step.info.dtype].bytes or "complex" in step.info.dtype:
        new = emit.compact(new)
    return emit.call(step.kind, new, dtype, result=parent.type)


def _flat(emit: Emitter, parent: SSAValue, step: Step) -> SSAValue:
    return emit.reshape(parent, [math.prod(step.parent_shape)])


def positions_along(emit: Emitter, path: Sequence[Step], device: str | None) -> SSAValue:
    """For each element of the view that `path` takes, its position among those of the tensor that it starts from."""
    shape = path[0].parent_shape
    positions = emit.reshape(emit.drift(emit.arange(math.prod(shape), device=device)), shape)
    for step in path:
        positions = (
            step.args[0] if isinstance(step, Indexed) and step is path[0] else apply(emit, step, positions)
        )
    return positions


def put(emit: Emitter, first: Step, parent: SSAValue, positions: SSAValue, new: SSAValue) -> SSAValue:
    """`parent`, from which the step `first` starts, with the elements at these positions replaced."""
    flat = _flat(emit, parent, first)
    flat = emit.call("aten.index_put", flat, [positions], new, result=flat.type)
    if len(first.parent_shape) != 1:
        flat = emit.call("aten.reshape", flat, first.parent_shape, result=parent.type)
    return emit.drift(flat)


def require_distinct(
    emit: Emitter, first: Step, positions: SSAValue, device: str | None, message: str
) -> None:
    zeros = emit.full([math.prod(first.parent_shape)], 0, "int64", device)
    ones = emit.call("aten.full_like", positions, 1, result=positions.type)
    counts = emit.call("aten.index_put", zeros, [positions], ones, True, result=zeros.type)
    repeats = emit.shaped("aten.any", (), emit.pointwise("aten.gt.Scalar", counts, 1, dtype="bool"))
    emit.require(
        emit.call("aten._local_scalar_dense", emit.pointwise("aten.logical_not", repeats), result=BOOL),
        message,
    )
