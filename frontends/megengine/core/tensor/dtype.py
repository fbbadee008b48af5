"""Quantized dtypes. As in MegEngine, each is a NumPy integer dtype with the scale in its metadata."""

from __future__ import annotations

from typing import Any

import numpy as np

from .....core.errors import ScopeIRError
from .....dialects.mge.specs import PLAIN_DTYPES, QUANTIZED_NAMES, DType, quantized

__all__ = ["get_scale", "get_zero_point", "is_quantize", "qint8", "qint32", "quint8"]

_KEY = "mgb_dtype"
_NARROWED = {"float64": "float32", "int64": "int32", "uint64": "int32", "uint32": "int32"}


def to_numpy(dtype: DType) -> np.dtype[Any]:
    if not dtype.is_quantized:
        return np.dtype(dtype.name)
    details = {"name": QUANTIZED_NAMES[dtype.name], "scale": dtype.scale}
    details |= {"zero_point": dtype.zero_point} if dtype.name == "quint8" else {}
    return np.dtype(dtype.storage, metadata={_KEY: details})


def from_numpy(dtype: Any) -> DType:
    """MegEngine has no 64-bit types; it narrows them."""
    try:
        given = np.dtype(dtype)
    except TypeError:
        raise ScopeIRError(f"{dtype!r} is not a dtype") from None
    details = (given.metadata or {}).get(_KEY, {})
    for name, theirs in QUANTIZED_NAMES.items():
        if details.get("name") == theirs:
            return quantized(name, details["scale"], details.get("zero_point", 0))
    name = _NARROWED.get(given.name, given.name)
    if details or name not in PLAIN_DTYPES:
        raise ScopeIRError(f"the dtype {details.get('name', name)} is not supported")
    return DType(name)


def qint8(scale: float) -> np.dtype[Any]:
    return to_numpy(quantized("qint8", float(scale)))


def qint32(scale: float) -> np.dtype[Any]:
    return to_numpy(quantized("qint32", float(scale)))


def quint8(scale: float, zero_point: int) -> np.dtype[Any]:
    return to_numpy(quantized("quint8", float(scale), int(zero_point)))


def is_quantize(dtype: Any) -> bool:
    return from_numpy(dtype).is_quantized


def get_scale(dtype: Any) -> float:
    if not is_quantize(dtype):
        raise ScopeIRError(f"{np.dtype(dtype)} has no scale; pass the tensor through a QuantStub first")
    return from_numpy(dtype).scale


def get_zero_point(dtype: Any) -> int:
    return from_numpy(dtype).zero_point
