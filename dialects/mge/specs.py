"""MegEngine's dtypes and tensor types as plain values, which the frontends and the lowering compute with."""

from __future__ import annotations

import math
import struct
from typing import NamedTuple

from ...core.errors import ScopeIRError

FLOATS = ("float32", "float16", "bfloat16")
INTEGERS = ("int32", "int16", "int8", "uint16", "uint8")
PLAIN_DTYPES = (*FLOATS, *INTEGERS, "bool")
QUANTIZED_STORAGE = {"qint8": "int8", "quint8": "uint8", "qint32": "int32"}
QUANTIZED_NAMES = {"qint8": "QuantizedS8", "quint8": "Quantized8Asymm", "qint32": "QuantizedS32"}
"""What MegEngine calls them."""
INTEGER_RANGES = {
    "bool": (0, 1),
    **{f"int{bits}": (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) for bits in (8, 16, 32)},
    **{f"uint{bits}": (0, 2**bits - 1) for bits in (8, 16)},
}
_LARGEST_FLOAT32 = 3.4028234663852886e38

Ints = tuple[int, ...]
Floats = tuple[float, ...]


class InvalidOperator(ScopeIRError):
    """Operands or parameters that an operator does not accept. Whoever catches it adds the place."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise InvalidOperator(message)


def to_float32(value: float) -> float:
    """The nearest float32. MegEngine computes with scales at that precision."""
    if abs(value) > _LARGEST_FLOAT32:
        return math.copysign(math.inf, value)
    return struct.unpack("f", struct.pack("f", value))[0]


def shortest_float32(value: float) -> float:
    """The shortest decimal that names the same float32, so that the text says 0.1."""
    exact = to_float32(value)
    candidates = (float(f"{exact:.{digits}g}") for digits in range(1, 10))
    return next((short for short in candidates if to_float32(short) == exact), exact)


class DType(NamedTuple):
    """A quantized value is `(integer - zero_point) * scale`."""

    name: str
    scale: float = 1.0
    zero_point: int = 0

    @property
    def is_float(self) -> bool:
        return self.name in FLOATS

    @property
    def is_integer(self) -> bool:
        return self.name in INTEGERS

    @property
    def is_quantized(self) -> bool:
        return self.name in QUANTIZED_STORAGE

    @property
    def storage(self) -> str:
        """The plain dtype that holds the bits."""
        return QUANTIZED_STORAGE.get(self.name, self.name)

    def __str__(self) -> str:
        if not self.is_quantized:
            return self.name
        zero_point = f", {self.zero_point}" if self.zero_point else ""
        return f"{self.name}({shortest_float32(self.scale)}{zero_point})"


FLOAT32, INT32, BOOL = DType("float32"), DType("int32"), DType("bool")


def quantized(name: str, scale: float, zero_point: int = 0) -> DType:
    scale = to_float32(scale)
    require(0 < scale < math.inf, f"the scale of {name} must be positive and finite, not {scale}")
    highest = 255 if name == "quint8" else 0
    require(0 <= zero_point <= highest, f"{name} cannot have the zero point {zero_point}")
    return DType(name, scale, zero_point)


class Spec(NamedTuple):
    """A tensor's type. MegEngine's graphs have no rank 0: a scalar has the shape (1,)."""

    shape: Ints
    dtype: DType

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def reshaped(self, *shape: int) -> Spec:
        return Spec(shape or (1,), self.dtype)

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"


def normalize_axis(axis: int, rank: int) -> int:
    require(-rank <= axis < rank, f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def replace_axis(shape: Ints, axis: int, *sizes: int) -> Ints:
    axis = normalize_axis(axis, len(shape))
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def broadcast_shapes(*shapes: Ints) -> Ints:
    result = shapes[0]
    for shape in shapes[1:]:
        if shape == result:
            continue
        rank = max(len(shape), len(result))
        pairs = list(zip((1,) * (rank - len(result)) + result, (1,) * (rank - len(shape)) + shape))
        fits = all(a == b or 1 in (a, b) for a, b in pairs)
        require(fits, f"the shapes {list(result)} and {list(shape)} do not broadcast")
        result = tuple(b if a == 1 else a for a, b in pairs)
    return result


def common_dtype(*specs: Spec) -> DType:
    """The operands' one dtype. Like MegEngine, this takes scales within 1e-6 as equal."""
    first = specs[0].dtype
    for spec in specs[1:]:
        if (other := spec.dtype) != first:
            is_close = other._replace(scale=first.scale) == first and abs(other.scale - first.scale) < 1e-6
            require(is_close, f"the operands have different dtypes, {first} and {other}")
    return first
