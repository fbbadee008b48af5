"""Complex tensors, which have a last dimension of 2 in ONNX, and Fourier transforms.

`lower_complex` turns all other arithmetic on them into real ops.
"""

from __future__ import annotations

from math import prod
from typing import Any

from ..graph import LAST, GraphBuilder, Value
from .table import translates

TAKES_PAIRS = frozenset(
    f"aten.{name}"
    for name in ("real", "imag", "complex", "_fft_r2c", "_fft_c2r", "sym_size.int", "_assert_tensor_metadata")
)

translates("real")(lambda g, z: z if z.shape == g.shape else g.Gather(z, g.tensor(0), axis=-1))
translates("imag")(lambda g, z: g.Gather(z, g.tensor(1), axis=-1))


@translates("complex")
def _complex(g: GraphBuilder, real: Value, imaginary: Value) -> Value:
    parts = [real, imaginary]
    if real.shape != imaginary.shape:
        parts = [g.Expand(real, g.Shape(imaginary)), g.Expand(imaginary, g.Shape(real))]
    return g.Concat(*(g.Unsqueeze(part, [-1]) for part in parts), axis=-1)


def _transform(g: GraphBuilder, z: Value, dim: int, **options: Any) -> Value:
    """In float64, since ONNX Runtime loses digits at lengths that are no power of two. DFT needs a batch."""
    z = g.Unsqueeze(g.cast(z, "float64"), [0])
    if g.opset >= 20:
        return g.Squeeze(g.DFT(z, None, g.tensor(dim + 1), **options), [0])
    return g.Squeeze(g.DFT(z, axis=dim + 1, **options), [0])


def _scaled(g: GraphBuilder, z: Value, lengths: list[Any], power: float) -> Value:
    return z if power == 0 else z * g.Pow(g.cast(prod(lengths), "float64"), power)


@translates("_fft_r2c")
def _forward(g: GraphBuilder, x: Value, dims: list[int], normalization: int, is_one_sided: bool) -> Value:
    z = _transform(g, g.Unsqueeze(x, [-1]), dims[-1], onesided=is_one_sided)
    for dim in dims[:-1]:
        z = _transform(g, z, dim)
    return _scaled(g, z, [g.size(x, dim) for dim in dims], -normalization / 2)


@translates("_fft_c2r")
def _inverse(g: GraphBuilder, z: Value, dims: list[int], normalization: int, length: Any) -> Value:
    """The half of the spectrum that is missing is the conjugate of the other, backwards."""
    lengths, last = [*(g.size(z, dim) for dim in dims[:-1]), length], dims[-1]
    for dim in dims[:-1]:
        z = _transform(g, z, dim, inverse=1)
    mirrored = g.Slice(g.slice(z, last, 1, (length + 1) // 2), [-1], [-LAST], [last], [-1])
    z = g.Concat(g.slice(z, last, 0, length // 2 + 1), mirrored * g.constant([1, -1], z.dtype), axis=last)
    signal = g.Gather(_transform(g, z, last, inverse=1), g.tensor(0), axis=-1)
    return _scaled(g, signal, lengths, 1 - normalization / 2)
