"""What the back ends agree on: how numbers, weights and state leave the program."""

from __future__ import annotations

from xdsl.ir import Attribute

from ..core.document import Document
from ..core.errors import Diagnostic, ScopeIRError
from ..core.weights import Weight
from ..dialects.model.declarations import params_of
from ..dialects.types import TensorInfo, scalar_kind, tensor_info
from ..passes.lift_state import lift_state

SCALAR_DTYPES = {"int": "int64", "float": "float64", "bool": "bool"}
"""The dtype of the tensor without dimensions that stands for a Python number."""


def boundary_info(value_type: Attribute) -> TensorInfo:
    """The tensor as which a value enters or leaves a compiled program."""
    return tensor_info(value_type) or TensorInfo((), SCALAR_DTYPES[scalar_kind(value_type) or ""])


def dense_bytes(weight: Weight) -> memoryview:
    """In row-major order; a copy only if the weight is laid out otherwise."""
    import numpy as np

    return np.ascontiguousarray(weight.to_numpy()).reshape(-1).view(np.uint8).data


def stateless_copy(document: Document) -> tuple[Document, list[str]]:
    """For a file: a copy whose last inputs are the written state, and the names of that state."""
    document = document.clone()
    state, params = lift_state(document.module, document.weights), params_of(document.module)
    owners: dict[str, str] = {}
    for name in state:
        if (owner := owners.setdefault(params[name].placement.storage or name, name)) != name:
            message = (
                f"'{name}' shares memory with '{owner}', which the model writes; the file cannot say that"
            )
            raise ScopeIRError(Diagnostic(message, notes=("keep one tensor, and take the view in forward",)))
    return document, state
