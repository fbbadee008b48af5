"""Batch and instance norm in training, whose schemas hide that they write their running statistics."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

from xdsl.ir import SSAValue

from ...core.sizes import compute
from ...dialects.aten.ops import AtenOp
from ...dialects.types import info_of, tensor_type
from .emitter import Emitter

_NORMS = ("aten.batch_norm", "aten.native_batch_norm", "aten.instance_norm")


def functional_norm(
    emit: Emitter, op: AtenOp, current_args: Callable[[], dict[str, Any]]
) -> list[SSAValue] | None:
    """The op's results and then the new statistics; None for any other op."""
    if op.name not in _NORMS:
        return None
    args = current_args()
    statistics = [args["running_mean"], args["running_var"]]
    if None in statistics or 0 in info_of(args["input"]).shape or isinstance(args["momentum"], SSAValue):
        return None
    # Eager skips an empty batch before it calls a kernel, which would reject it.
    is_empty = op.name == "aten.batch_norm" and compute(
        "eq", math.prod(emit.sizes.shape(op.args["input"])), 0
    )
    is_empty = emit.sizes.facts.simplify(is_empty)
    # For half-precision statistics, torch's kernel and its meta kernel disagree on the functional op's dtypes.
    is_half = info_of(statistics[0]).dtype not in ("float32", "float64")
    if is_half or is_empty is not False or op.name == "aten.instance_norm":
        without = args | {"running_mean": None, "running_var": None}
        return [*emit.again(op, **without), *_new_statistics(emit, op, args, is_empty)]
    args.pop("cudnn_enabled", None)
    kept = [value.type for value in statistics]
    types = [*op.result_types, *kept][:3] + kept
    values = emit.build("aten._native_batch_norm_legit_functional", results=types, **args)
    return [*values[: len(op.results)], *values[3:]]


def _new_statistics(emit: Emitter, op: AtenOp, args: dict[str, Any], is_empty: Any) -> Iterator[SSAValue]:
    """Instance norm measures each sample, and moves its statistics towards the mean over the batch."""
    is_per_sample, momentum = op.name == "aten.instance_norm", args["momentum"]
    dtype = "float64" if info_of(args["running_mean"]).dtype == "float64" else "float32"
    data = emit.cast(args["input"], dtype)
    shape = info_of(data).shape
    dims = [*([] if is_per_sample else [0]), *range(2, len(shape))]
    measured = tensor_type(shape[:2] if is_per_sample else shape[1:2], dtype)
    mean = emit.call("aten.mean.dim", data, dims, result=measured)
    variance = emit.call("aten.var.correction", data, dims, result=measured)
    for old, batch in ((args["running_mean"], mean), (args["running_var"], variance)):
        wide = emit.cast(old, dtype)
        average = emit.call("aten.mean.dim", batch, [0], result=wide.type) if is_per_sample else batch
        kept = emit.call("aten.mul.Tensor", wide, 1 - momentum, result=wide.type)
        moved = emit.call("aten.add.Tensor", kept, average, alpha=momentum, result=wide.type)
        if is_empty is not False:
            keeps = emit.full([], is_empty, "bool")
            moved = emit.call("aten.where.self", keeps, wide, moved, result=wide.type)
        yield emit.cast(moved, info_of(old).dtype)
