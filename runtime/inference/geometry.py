"""All that an op's result types and layouts can depend on, short of values; and tensors that have only that."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch
from xdsl.ir import Attribute

from ...core.sizes import Expr
from ...core.strides import dense_dim_order, dense_strides
from ...dialects.types import tensor_type
from ..symbolic import SizeContext, unwrap
from ..values import DTYPE_NAMES, TORCH_DTYPES, torch_device
from .torch_private import same_without_data, set_lazy_bits, tensor_without_data

CPU, META = torch.device("cpu"), torch.device("meta")


class TensorMeta(NamedTuple):
    """Each size, stride and the offset is an int or an Expr."""

    shape: tuple[Any, ...]
    strides: tuple[Any, ...]
    offset: Any
    dtype: torch.dtype
    device: torch.device
    is_conj: bool = False
    is_neg: bool = False

    @staticmethod
    def of(tensor: torch.Tensor, device: torch.device | None = None) -> TensorMeta:
        shape, strides = tuple(map(unwrap, tensor.shape)), tuple(map(unwrap, tensor.stride()))
        kind = tensor.dtype, device or tensor.device, tensor.is_conj(), tensor.is_neg()
        return TensorMeta(shape, strides, unwrap(tensor.storage_offset()), *kind)

    @staticmethod
    def contiguous(shape: Iterable[Any], dtype: str, device: str = "cpu") -> TensorMeta:
        shape = tuple(shape)
        strides = dense_strides(shape)
        return TensorMeta(shape, strides, 0, TORCH_DTYPES[dtype], torch_device(device))

    @property
    def type(self) -> Attribute:
        return tensor_type(
            [None if type(size) is Expr else size for size in self.shape], DTYPE_NAMES[self.dtype]
        )

    @property
    def numel(self) -> Any:
        return math.prod(self.shape)

    @property
    def numbers(self) -> tuple[Any, ...]:
        return *self.shape, *self.strides, self.offset

    @property
    def is_static(self) -> bool:
        return Expr not in map(type, self.numbers)

    @property
    def dim_order(self) -> tuple[int, ...] | None:
        return dense_dim_order(self.shape, self.strides)

    def map(self, function: Callable[[Any], Any]) -> TensorMeta:
        """With `function` applied to each size, stride and the offset."""
        shape, strides = tuple(map(function, self.shape)), tuple(map(function, self.strides))
        return TensorMeta(shape, strides, function(self.offset), *self[3:])

    def with_shape(self, shape: tuple[Any, ...]) -> TensorMeta:
        """Other sizes, without gaps, and with the dimensions in the same order in memory."""
        return self._replace(shape=shape, strides=dense_strides(shape, self.dim_order), offset=0)

    def stand_in(self, sizes: SizeContext | None = None) -> torch.Tensor:
        """A tensor without data. Its class is exactly torch.Tensor, since models branch on that too."""
        if sizes is None:
            tensor = tensor_without_data(*self[:5])
        else:  # A new tensor asks each symbolic size many questions, and a copy of one asks none.
            if (first := sizes.inferred.get(self)) is None:
                first = sizes.inferred[self] = tensor_without_data(*self.map(sizes.wrap)[:5])
            tensor = same_without_data(first)
        if self.is_conj or self.is_neg:
            set_lazy_bits(tensor, self.is_conj, self.is_neg)
        return tensor
