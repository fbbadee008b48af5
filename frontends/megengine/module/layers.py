"""The layers that are one function each."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, ClassVar, Self

import numpy as np

from ..functional import nn
from ..functional.tensor import concat, copy
from ..tensor import Parameter, Tensor
from ..tracing import arithmetic
from . import init
from .module import Module


class Linear(Module):
    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        compute_mode: str = "default",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.in_features, self.out_features, self.compute_mode = in_features, out_features, compute_mode
        self.weight = Parameter(np.zeros((out_features, in_features), "float32"))
        self.bias = Parameter(np.zeros(out_features, "float32")) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        init.normal_(self.weight, 0, self.in_features**-0.5)
        if self.bias is not None:
            init.zeros_(self.bias)

    def forward(self, x: Tensor) -> Tensor:
        return nn.linear(x, self.weight, self.bias)


class LinearRelu(Linear):
    def forward(self, x: Tensor) -> Tensor:
        return nn.relu(super().forward(x))


class Embedding(Module):
    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: None = None,
        max_norm: None = None,
        norm_type: None = None,
        initial_weight: Tensor | None = None,
        freeze: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.num_embeddings, self.embedding_dim, self.freeze = num_embeddings, embedding_dim, freeze
        self.padding_idx, self.max_norm, self.norm_type = padding_idx, max_norm, norm_type
        shape = (num_embeddings, embedding_dim)
        self.weight = Parameter(
            np.random.normal(size=shape) if initial_weight is None else initial_weight.numpy()
        )

    @classmethod
    def from_pretrained(cls, embeddings: Tensor, freeze: bool = True) -> Self:
        return cls(embeddings.shape[0], embeddings.shape[1], initial_weight=embeddings, freeze=freeze)

    def forward(self, inputs: Tensor) -> Tensor:
        return nn.embedding(inputs, self.weight, self.padding_idx, self.max_norm, self.norm_type)


class MultiHeadAttention(Module):
    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        attn_dropout: float = 0.0,
        out_dropout: float = 0.0,
        bias: bool = True,
        *,
        kdim: int | None = None,
        vdim: int | None = None,
        **kwargs: Any,
    ) -> None:
        """As in MegEngine, the dropouts have no effect."""
        super().__init__(**kwargs)
        self.embed_dim, self.num_heads, self.bias = embed_dim, num_heads, bias
        self.kdim, self.vdim = kdim or embed_dim, vdim or embed_dim
        weights = np.random.normal(0, embed_dim**-0.5, (2 * embed_dim + self.kdim + self.vdim) * embed_dim)
        self.io_weight_bias = Parameter(np.pad(weights, (0, 4 * embed_dim * bias))[None])

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        attn_mask: Tensor | None = None,
        **options: Any,
    ) -> tuple[Tensor, Tensor | None]:
        options |= dict.fromkeys(("qbias", "kbias", "vbias", "obias"), self.bias)
        options |= {"key_padding_mask": key_padding_mask, "attn_mask": attn_mask}
        sizes = (self.embed_dim, self.num_heads)
        return nn.multi_head_attention(query, key, value, *sizes, 0, 0, self.io_weight_bias, **options)


class _Function(Module):
    _function: ClassVar[Callable[[Tensor], Tensor]]

    def forward(self, x: Tensor) -> Tensor:
        return type(self)._function(x)


class ReLU(_Function):
    _function = nn.relu


class Sigmoid(_Function):
    _function = nn.sigmoid


class SiLU(_Function):
    _function = nn.silu


class GELU(_Function):
    _function = nn.gelu


class Identity(_Function):
    _function = copy


class QuantStub(Module):
    """Where a quantized model turns floats into int8. Until then it does nothing."""

    def forward(self, inp: Tensor) -> Tensor:
        return inp


class DequantStub(Module):
    """Where a quantized model turns int8 into floats. Until then it does nothing."""

    def forward(self, inp: Tensor) -> Tensor:
        return inp


class Elemwise(Module):
    """One element-wise mode, such as "add" or "fuse_add_relu", as a layer that can be quantized."""

    def __init__(self, method: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.method = method

    def forward(self, *inps: Tensor) -> Tensor:
        return arithmetic.elemwise(self.method.upper(), *inps)


class Concat(Module):
    def forward(self, inps: Iterable[Tensor], axis: int = 0) -> Tensor:
        return concat(inps, axis)


class Softmax(Module):
    def __init__(self, axis: int | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.axis = axis

    def forward(self, inputs: Tensor) -> Tensor:
        return nn.softmax(inputs, self.axis)


class PReLU(Module):
    def __init__(self, num_parameters: int = 1, init: float = 0.25, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.num_parameters = num_parameters
        self.weight = Parameter(
            np.full((1, num_parameters, 1, 1) if num_parameters > 1 else 1, init, "float32")
        )

    def forward(self, inputs: Tensor) -> Tensor:
        return nn.prelu(inputs, self.weight)


class LeakyReLU(Module):
    def __init__(self, negative_slope: float = 0.01, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.negative_slope = negative_slope

    def forward(self, inputs: Tensor) -> Tensor:
        return nn.leaky_relu(inputs, self.negative_slope)


class Dropout(Module):
    def __init__(self, drop_prob: float = 0.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.drop_prob = drop_prob

    def forward(self, inputs: Tensor) -> Tensor:
        return nn.dropout(inputs, self.drop_prob, self.training)


class Pad(Module):
    def __init__(
        self, pad_width: Any, mode: str = "constant", constant_val: float = 0.0, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.pad_width, self.mode, self.pad_val = pad_width, mode, constant_val

    def forward(self, src: Tensor) -> Tensor:
        return nn.pad(src, self.pad_width, self.mode, self.pad_val)


class PixelShuffle(Module):
    def __init__(self, upscale_factor: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.upscale_factor = upscale_factor

    def forward(self, x: Tensor) -> Tensor:
        return nn.pixel_shuffle(x, self.upscale_factor)


class SlidingWindow(Module):
    def __init__(
        self, kernel_size: Any, padding: Any = 0, stride: Any = 1, dilation: Any = 1, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.kernel_size, self.padding, self.stride, self.dilation = kernel_size, padding, stride, dilation

    def forward(self, inp: Tensor) -> Tensor:
        return nn.sliding_window(inp, self.kernel_size, self.padding, self.stride, self.dilation)


class _Pooling(Module):
    def __init__(self, kernel_size: Any, stride: Any = None, padding: Any = 0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.kernel_size, self.stride, self.padding = kernel_size, stride or kernel_size, padding


class MaxPool2d(_Pooling):
    def forward(self, inp: Tensor) -> Tensor:
        return nn.max_pool2d(inp, self.kernel_size, self.stride, self.padding)


class AvgPool2d(_Pooling):
    def __init__(
        self,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        mode: str = "average_count_exclude_padding",
        **kwargs: Any,
    ) -> None:
        super().__init__(kernel_size, stride, padding, **kwargs)
        self.mode = mode

    def forward(self, inp: Tensor) -> Tensor:
        return nn.avg_pool2d(inp, self.kernel_size, self.stride, self.padding, self.mode)


class _AdaptivePooling(Module):
    def __init__(self, oshp: Any, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.oshp = oshp


class AdaptiveMaxPool2d(_AdaptivePooling):
    def forward(self, inp: Tensor) -> Tensor:
        return nn.adaptive_max_pool2d(inp, self.oshp)


class AdaptiveAvgPool2d(_AdaptivePooling):
    def forward(self, inp: Tensor) -> Tensor:
        return nn.adaptive_avg_pool2d(inp, self.oshp)
