"""Batch and instance norm in training, whose schemas hide that they write their running statistics."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from xdsl.ir import SSAValue

from ...dialects.aten.ops import AtenOp, op_class
from ...dialects.types import info_of, tensor_type
from .emitter import Emitter, retyped

_NORMS = ("aten.batch_norm", "aten.native_batch_norm", "aten.instance_norm")


def functional_norm(
    emit: Emitter, op: AtenOp, current_args: Callable[[], dict[str, Any]], device: str | None
) -> list[SSAValue] | None:
    """The op's results and then the new statistics; None for any other op."""
    if op.name not in _NORMS:
        return None
    args = current_args()
    statistics = [args["running_mean"], args["running_var"]]
    shape, dtype = info_of(args["input"])
    if None in statistics or 0 in shape:
        return None
    if op.name == "aten.instance_norm":
        return _instance_norm(emit, op, args)
    args.pop("cudnn_enabled", None)
    saved = statistics[0].type if device is None or dtype == "float64" else retyped(statistics[0], "float32")
    types = [*op.result_types, saved, saved][:3] + [value.type for value in statistics]
    values = emit.build(op_class("aten._native_batch_norm_legit_functional"), (), args, types).results
    return [*values[: len(op.results)], *values[3:]]


def _instance_norm(emit: Emitter, op: AtenOp, args: dict[str, Any]) -> list[SSAValue]:
    """Each statistic moves towards its mean over the batch."""
    without = args | {"running_mean": None, "running_var": None}
    found: list[SSAValue] = list(emit.build(type(op), (), without, op.result_types).results)
    data = emit.convert(args["input"], info_of(args["running_mean"]).dtype)
    shape, dtype = info_of(data)
    each = tensor_type(shape[:2], dtype)
    spatial = list(range(2, len(shape)))
    variance, mean = emit.build(
        op_class("aten.var_mean.correction"), (data, spatial), {}, [each, each]
    ).results
    for old, per_sample in ((args["running_mean"], mean), (args["running_var"], variance)):
        average = emit.call("aten.mean.dim", per_sample, [0], result=old.type)
        kept = emit.call("aten.mul.Tensor", old, 1 - args["momentum"], result=old.type)
        found.append(emit.call("aten.add.Tensor", kept, average, alpha=args["momentum"], result=old.type))
    return found
