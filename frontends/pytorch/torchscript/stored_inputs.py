"""The example inputs that a trace saves in its archive: their shapes and dtypes, but no data."""

from typing import Any

import torch

from ....core.archive import Archive
from ....core.limits import MAX_NESTING
from ....core.strides import extent
from ....runtime.values import TORCH_DTYPES
from .archive import as_tensor, untagged
from .inert_pickle import load_inert

_MEMBER = "traced_inputs.pkl"
_MAX_VALUES = 100_000
_MAX_ELEMENTS = 2**30


def stored_inputs(archive: Archive) -> tuple[Any, ...]:
    """Those of `forward`; none if the module was not traced."""
    methods = untagged(load_inert(archive.read(_MEMBER))) if _MEMBER in archive else None
    budget = iter(range(_MAX_VALUES))

    def rebuilt(value: Any, depth: int) -> Any:
        value = untagged(value)
        if depth > MAX_NESTING or next(budget, None) is None:
            raise archive.error(f"'{_MEMBER}' is too large or nests too deep", "pass example inputs instead")
        if isinstance(value, dict):
            return {key: rebuilt(item, depth + 1) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return type(value)(rebuilt(item, depth + 1) for item in value)
        if (stored := as_tensor(value)) is None:
            return value
        dtype, size = TORCH_DTYPES.get(stored.storage.dtype), extent(stored.shape, stored.strides)
        if stored.quantizer is not None or dtype is None or size > _MAX_ELEMENTS:
            raise archive.error(f"cannot use the example in '{_MEMBER}'", "pass example inputs instead")
        return torch.zeros(size, dtype=dtype).as_strided(stored.shape, stored.strides)

    found = rebuilt(methods.get("forward"), 0) if isinstance(methods, dict) else None
    return tuple(found) if isinstance(found, list) else ()
