"""`megengine.module`: the layers of ordinary convolutional networks and transformers."""

# ruff: noqa: F401
from ..tracing.unsupported import refuse_missing
from . import init, qat, quantized
from .conv import Conv1d, Conv2d, Conv3d, ConvBn2d, ConvBnRelu2d, ConvRelu2d, ConvTranspose2d, ConvTranspose3d
from .layers import (
    GELU,
    AdaptiveAvgPool2d,
    AdaptiveMaxPool2d,
    AvgPool2d,
    Concat,
    DequantStub,
    Dropout,
    Elemwise,
    Embedding,
    Identity,
    LeakyReLU,
    Linear,
    LinearRelu,
    MaxPool2d,
    MultiHeadAttention,
    Pad,
    PixelShuffle,
    PReLU,
    QuantStub,
    ReLU,
    Sigmoid,
    SiLU,
    SlidingWindow,
    Softmax,
)
from .module import Module, Sequential
from .normalization import (
    BatchNorm1d,
    BatchNorm2d,
    GroupNorm,
    InstanceNorm,
    LayerNorm,
    LocalResponseNorm,
    SyncBatchNorm,
)

__getattr__ = refuse_missing(globals())
