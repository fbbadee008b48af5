"""Works out the small tensors that MegEngine uses as sizes, bounds and counts. Input shapes are fixed."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ....dialects.mge.index import parse_index
from ....dialects.mge.specs import broadcast_shapes
from ..graph.records import Array, Operator, Var, depth_first, numpy_dtype

MAX_SIZE_ELEMENTS = 256

_ELEMWISE: dict[str, Callable[..., Any]] = {
    "ADD": np.add,
    "SUB": np.subtract,
    "MUL": np.multiply,
    "TRUE_DIV": np.divide,
    "FLOOR_DIV": lambda a, b: np.floor(a / b) if a.dtype.kind == "f" else a // b,
    "MOD": lambda a, b: np.fmod(a, b) if a.dtype.kind == "f" else a % b,
    "POW": np.power,
    "MAX": np.maximum,
    "MIN": np.minimum,
    "NEGATE": np.negative,
    "ABS": np.abs,
    "SQRT": np.sqrt,
    "SQUARE": np.square,
    "FLOOR": np.floor,
    "CEIL": np.ceil,
    "ROUND": lambda a: np.trunc(a + np.copysign(0.5, a.astype("float64"))),
    "RELU": lambda a: np.maximum(a, 0),
    "CLIP": lambda a, low, high: np.minimum(np.maximum(a, low), high),
    "SHL": np.left_shift,
    "SHR": np.right_shift,
    "LT": np.less,
    "LEQ": np.less_equal,
    "EQ": np.equal,
    "NEQ": np.not_equal,
    "NOT": np.logical_not,
    "SWITCH_GT0": lambda a, b: np.where(a > 0, b, 0),
    "FUSE_ADD_RELU": lambda a, b: np.maximum(a + b, 0),
    "FUSE_MUL_ADD3": lambda a, b, c: a * b + c,
    "FUSE_MUL_ADD4": lambda a, b, c, d: a * b + c * d,
}
_REDUCE: dict[str, Callable[..., Any]] = {
    "sum": np.sum,
    "product": np.prod,
    "min": np.min,
    "max": np.max,
    "mean": np.mean,
}


def _compute(operator: Operator, values: list[Array]) -> list[Any] | None:
    params, shape = operator.params, operator.results[0].spec.shape
    match operator.type:
        case "GetVarShape":
            whole = broadcast_shapes(*(operand.spec.shape for operand in operator.operands))
            return [[whole[axis] for axis in params["axis"]] or whole]
        case "Identity" | "Copy" | "TypeCvt" | "Reshape" | "AxisAddRemove":
            return values
        case "Elemwise" | "ElemwiseMultiType" if params["mode"] in _ELEMWISE:
            return [_ELEMWISE[params["mode"]](*values)]
        case "PowC":
            return [values[0] ** params["exponent"]]
        case "Reduce" if params["mode"] in _REDUCE and values[0].size and not params.get("keep_all"):
            return [_REDUCE[params["mode"]](values[0], axis=params["axes"] or None)]
        case "Broadcast":
            return [np.broadcast_to(values[0], shape)]
        case "Concat":
            return [np.concatenate(values, params["axis"])]
        case "Split":
            return np.split(values[0], np.cumsum(params["sizes"][:-1], dtype=int), params["axis"])
        case "Subtensor" if len(values) == 1:
            return [values[0][tuple(parse_index(params["index"]))]]
    return None


def _is_small_and_plain(var: Var) -> bool:
    spec = var.spec
    is_small = max(spec.size, *spec.shape) <= MAX_SIZE_ELEMENTS
    return is_small and not spec.dtype.is_quantized and spec.dtype.name != "bfloat16"


def _needs(operator: Operator) -> list[Var]:
    return [] if operator.is_evaluated or operator.type == "GetVarShape" else operator.operands


def _evaluate(operator: Operator) -> None:
    needed, operator.is_evaluated = _needs(operator), True
    values = [var.data for var in needed if var.data is not None]
    if len(values) == len(needed) and all(map(_is_small_and_plain, needed + operator.results)):
        with np.errstate(all="ignore"):
            for var, value in zip(operator.results, _compute(operator, values) or ()):
                var.data = np.asarray(value).astype(numpy_dtype(var.spec.dtype)).reshape(var.spec.shape)


def known_value(var: Var) -> Array | None:
    """The value, if it is small and follows from constants and shapes alone. No operator is tried twice."""
    if var.data is None:
        for operator in depth_first([var], _needs):
            if not operator.is_evaluated:
                _evaluate(operator)
    return var.data if _is_small_and_plain(var) else None
