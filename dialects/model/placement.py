"""Where a parameter or an input lies in memory. Types have no strides, so this sits on the declaration."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from xdsl.dialects.builtin import DenseArrayBase, IntegerAttr, StringAttr, i64
from xdsl.ir import Attribute
from xdsl.utils.exceptions import VerifyException

from ...core.strides import dense_dim_order, dense_strides

FIELDS = ("dim_order", "strides", "offset", "storage", "device")


@dataclass(frozen=True)
class Placement:
    """The default is a contiguous CPU tensor with memory of its own."""

    dim_order: tuple[int, ...] | None = None
    """The dimensions from outermost to innermost, for a permuted tensor without gaps."""
    strides: tuple[int, ...] | None = None
    """For a tensor with gaps or overlaps."""
    offset: int = 0
    storage: str | None = None
    """Parameters and inputs with the same label share one storage."""
    device: str = "cpu"

    def strides_for(self, shape: Sequence[int]) -> tuple[int, ...]:
        return self.strides if self.strides is not None else dense_strides(shape, self.dim_order)

    @property
    def is_contiguous(self) -> bool:
        return self.dim_order is None and self.strides is None

    def to_attributes(self, prefix: str = "") -> dict[str, Attribute]:
        attributes: dict[str, Attribute] = {}
        for field, sizes in (("dim_order", self.dim_order), ("strides", self.strides)):
            if sizes is not None:
                attributes[prefix + field] = DenseArrayBase.from_list(i64, sizes)
        if self.offset:
            attributes[prefix + "offset"] = IntegerAttr(self.offset, i64)
        if self.storage is not None:
            attributes[prefix + "storage"] = StringAttr(self.storage)
        if self.device != "cpu":
            attributes[prefix + "device"] = StringAttr(self.device)
        return attributes

    @staticmethod
    def from_attributes(attributes: Mapping[str, Attribute], rank: int, prefix: str = "") -> Placement:
        found = [attributes.get(prefix + field) for field in FIELDS]
        if found.count(None) == len(found):
            return CONTIGUOUS
        classes = (DenseArrayBase, DenseArrayBase, IntegerAttr, StringAttr, StringAttr)
        for field, value, attribute_class in zip(FIELDS, found, classes):
            if value is not None and not isinstance(value, attribute_class):
                raise VerifyException(f"'{prefix}{field}' must be a {attribute_class.__name__}")
        order, strides = (
            tuple(map(int, value.get_values())) if isinstance(value, DenseArrayBase) else None
            for value in found[:2]
        )
        offset = found[2].value.data if isinstance(found[2], IntegerAttr) else 0
        storage, device = (value.data if isinstance(value, StringAttr) else None for value in found[3:])
        if order is not None and sorted(order) != list(range(rank)):
            raise VerifyException(f"'{prefix}dim_order' must list each of the {rank} dimensions once")
        if (strides is not None and len(strides) != rank) or min((offset, *(strides or ()))) < 0:
            raise VerifyException(f"'{prefix}strides' must have {rank} entries, and nothing may be negative")
        return Placement(order, strides, offset, storage, device or "cpu")


CONTIGUOUS = Placement()


class ObservedTensor(NamedTuple):
    """A parameter or an example input, as a frontend found it."""

    name: str
    storage: Hashable
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0
    device: str = "cpu"


def _channels_last_order(tensor: ObservedTensor) -> tuple[int, ...] | None:
    """With sizes of 1 such a tensor is also contiguous, yet a convolution goes by its strides."""
    order = (0, *range(2, len(tensor.shape)), 1)
    if len(tensor.shape) not in (3, 4, 5) or tensor.strides == dense_strides(tensor.shape):
        return None
    return order if tensor.strides == dense_strides(tensor.shape, order) else None


def place(tensors: Sequence[ObservedTensor]) -> list[Placement]:
    """The placement of each tensor. Those that share a storage are labelled with the first one's name."""
    users = Counter(tensor.storage for tensor in tensors if 0 not in tensor.shape)
    labels: dict[Hashable, str] = {}
    placements = []
    for tensor in tensors:
        order = _channels_last_order(tensor) or dense_dim_order(tensor.shape, tensor.strides)
        is_shared = users[tensor.storage] > 1 and 0 not in tensor.shape
        placements.append(
            Placement(
                dim_order=None if order is None or list(order) == sorted(order) else order,
                strides=tensor.strides if order is None else None,
                offset=tensor.offset,
                storage=labels.setdefault(tensor.storage, tensor.name) if is_shared else None,
                device=tensor.device,
            )
        )
    return placements
