"""Whether an op that may return a view or a copy gave a view. A file has no storages, but it has strides."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ....analysis.geometry import Geometry
from ....core.strides import is_contiguous, same_strides
from ....dialects.model.placement import ObservedTensor

_RESHAPES = ("reshape", "reshape_as", "flatten")
_KEPT_IF_UNCHANGED = ("contiguous", "type_as", "sum_to_size", "to_dense", "dequantize")
DECIDED_BY_STRIDES = frozenset((*_RESHAPES, *_KEPT_IF_UNCHANGED, "ravel", "to", "cartesian_prod", "einsum"))
VIEWS_WITHOUT_COMPLEX_NUMBERS = frozenset(("conj_physical", "resolve_conj", "resolve_neg"))
"""Only complex tensors, and the parts of them, give these ops anything to do."""


def gave_view(
    name: str, source: ObservedTensor, result: ObservedTensor, arguments: Mapping[str, Any]
) -> bool | None:
    """None where the strides do not tell. A change of dtype is for the caller to notice."""
    if name in _RESHAPES:
        return Geometry(source.shape, source.strides, source.offset).viewed(result.shape) is not None
    if name == "einsum":  # Of one tensor, it is a view unless it sums.
        labels = [letter for letter in arguments["equation"].partition("->")[0] if letter.isalpha()]
        return len(result.shape) == len(source.shape) - len(labels) + len(set(labels))
    if name == "ravel":
        return is_contiguous(source.shape, source.strides)
    if (source.shape, source.offset, source.device) != (result.shape, result.offset, result.device):
        return False
    if not same_strides(source.shape, source.strides, result.strides):
        return False
    # `to` goes by the format that torch guesses from the strides, and with sizes of 1 they fit several.
    is_format_given = arguments.get("memory_format") not in (None, "preserve_format")
    is_ambiguous = name == "to" and is_format_given and len(source.shape) > 3 and 1 in source.shape[1:]
    return None if is_ambiguous else True
