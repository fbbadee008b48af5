"""What the back ends agree on: how numbers and weights leave the program."""

from __future__ import annotations

from xdsl.ir import Attribute

from ..core.weights import Weight
from ..dialects.types import TensorInfo, scalar_kind, tensor_info

SCALAR_DTYPES = {"int": "int64", "float": "float64", "bool": "bool"}
"""The dtype of the tensor without dimensions that stands for a Python number."""


def boundary_info(value_type: Attribute) -> TensorInfo:
    """The tensor as which a value enters or leaves a compiled program."""
    return tensor_info(value_type) or TensorInfo((), SCALAR_DTYPES[scalar_kind(value_type) or ""])


def dense_bytes(weight: Weight) -> memoryview:
    """In row-major order; a copy only if the weight is laid out otherwise."""
    import numpy as np

    return np.ascontiguousarray(weight.to_numpy()).reshape(-1).view(np.uint8).data
