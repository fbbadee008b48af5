"""Between torch's values and the IR's types, constants and weights."""

from __future__ import annotations

from typing import Any

import torch
from xdsl.ir import Attribute

from ..core.dtypes import DTYPES
from ..core.errors import ScopeIRError
from ..core.weights import Storage, Weight
from ..dialects.bind import object_type
from ..dialects.model.placement import ObservedTensor
from ..dialects.types import BOOL, COMPLEX, FLOAT, INT, NONE, tensor_type
from .storages import Snapshots, TensorStorage, untyped_storage_of
from .torch_private import copy_at_once, script_class_name, storage_id

TORCH_DTYPES: dict[str, torch.dtype] = {name: getattr(torch, name) for name in DTYPES if hasattr(torch, name)}
DTYPE_NAMES = {dtype: name for name, dtype in TORCH_DTYPES.items()}
MAX_GROWING_BYTES = 32 << 20
"""torch cannot write to memory that grew while it was shared, so this much of a model's buffers is copied at once."""
_SCALAR_TYPES = (
    ((bool, torch.SymBool), BOOL),
    ((int, torch.SymInt), INT),
    ((float, torch.SymFloat), FLOAT),
    (complex, COMPLEX),
)


def type_of(value: Any) -> Attribute:
    """The type of a real, meta or fake value. A symbolic size is dynamic."""
    if isinstance(value, torch.Tensor):
        if value.layout is not torch.strided or value.is_nested:
            kind = "nested" if value.is_nested else str(value.layout).removeprefix("torch.")
            raise ScopeIRError(f"{kind} tensors are not supported; convert with to_dense() or pad them")
        return tensor_type(
            [size if type(size) is int else _static(size) for size in value.shape], DTYPE_NAMES[value.dtype]
        )
    if value is None:
        return NONE
    for classes, scalar_type in _SCALAR_TYPES:
        if isinstance(value, classes):
            return scalar_type
    if (class_name := script_class_name(value)) is not None:
        return object_type(class_name)
    raise ScopeIRError(f"a value of type {type(value).__name__} cannot be a value of the IR")


def _static(size: Any) -> int | None:
    expression = size.node.expr
    return int(expression) if expression.is_number else None


def plain_constant(value: Any) -> Any:
    """A dtype, device, layout or memory format as the string that `op.args` holds; anything else as it is."""
    if isinstance(value, (torch.dtype, torch.device, torch.layout, torch.memory_format)):
        return str(value).removeprefix("torch.")
    return value


def torch_constant(value: Any, base: str) -> Any:
    """The inverse of `plain_constant`, for an argument whose schema type is `base`."""
    if isinstance(value, list):
        return [torch_constant(item, base) for item in value]
    if not isinstance(value, str):
        return value
    if base == "Device":
        return torch_device(value)
    return getattr(torch, value) if base in ("ScalarType", "Layout", "MemoryFormat") else value


def torch_device(name: str) -> torch.device:
    try:
        return torch.device(name)
    except RuntimeError:
        raise ScopeIRError(f'{name[:50]!r} is not a device; use a name such as "cpu" or "cuda:0"') from None


def flat_results(value: Any) -> list[Any]:
    """What a kernel returned, in the order of the op's results."""
    if isinstance(value, list | tuple):
        return [leaf for item in value for leaf in flat_results(item)]
    return [value]


def observe(name: str, tensor: torch.Tensor) -> ObservedTensor:
    geometry = tuple(tensor.shape), tuple(tensor.stride()), int(tensor.storage_offset())
    return ObservedTensor(name, storage_id(tensor), *geometry, str(tensor.device))


class WeightMaker:
    """Makes Weights of tensors as they are now. Tensors that share memory give Weights that do."""

    def __init__(self) -> None:
        self._snapshots, self._room = Snapshots(), MAX_GROWING_BYTES
        # Each entry holds the live storage, so that its id cannot be reused.
        self._storages: dict[int, tuple[Storage, torch.UntypedStorage]] = {}

    def weight(self, tensor: torch.Tensor, may_grow: bool = False) -> Weight | None:
        """None for a tensor without data: on the meta device, or fake. Its owner may resize one that `may_grow`."""
        if tensor.untyped_storage().device.type == "meta":
            return None
        if tensor.is_conj() or tensor.is_neg():
            tensor = tensor.detach().resolve_conj().resolve_neg()
        if (key := storage_id(tensor)) not in self._storages:
            live = tensor.untyped_storage()
            is_copied = may_grow and live.nbytes() <= self._room
            self._room -= live.nbytes() * is_copied
            storage = TensorStorage(copy_at_once(live)) if is_copied else self._snapshots.take(live)
            self._storages[key] = storage, live
        geometry = tuple(tensor.shape), tuple(tensor.stride()), int(tensor.storage_offset())
        return Weight(self._storages[key][0], DTYPE_NAMES[tensor.dtype], *geometry)


def tensor_of(weight: Weight, untyped: torch.UntypedStorage | None = None) -> torch.Tensor:
    """A tensor of the weight's values, which is copied on write; or that view of `untyped`."""
    untyped = untyped_storage_of(weight.storage) if untyped is None else untyped
    empty = torch.empty(0, dtype=TORCH_DTYPES[weight.dtype], device=untyped.device)
    return empty.set_(untyped, weight.offset, weight.shape, weight.strides)
