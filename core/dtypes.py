"""Element types, by torch's names, with their spellings elsewhere."""

from typing import NamedTuple


class Dtype(NamedTuple):
    name: str
    bytes: int
    mlir: str
    safetensors: str | None = None
    """None where safetensors has no such type; those tensors are stored as bytes."""
    numpy: str | None = None

    @property
    def is_float(self) -> bool:
        return "float" in self.name

    @property
    def is_complex(self) -> bool:
        return "complex" in self.name

    @property
    def is_quantized(self) -> bool:
        return self.name.startswith("q")


_BUILTIN = [
    Dtype("bool", 1, "i1", "BOOL", "bool"),
    *(Dtype(f"int{n}", n // 8, f"i{n}", f"I{n}", f"int{n}") for n in (8, 16, 32, 64)),
    *(Dtype(f"uint{n}", n // 8, f"ui{n}", f"U{n}", f"uint{n}") for n in (8, 16, 32, 64)),
    *(Dtype(f"float{n}", n // 8, f"f{n}", f"F{n}", f"float{n}") for n in (16, 32, 64)),
    Dtype("bfloat16", 2, "bf16", "BF16"),
    Dtype("float8_e4m3fn", 1, "f8E4M3FN", "F8_E4M3"),
    Dtype("float8_e5m2", 1, "f8E5M2", "F8_E5M2"),
    Dtype("float8_e4m3fnuz", 1, "f8E4M3FNUZ", "F8_E4M3FNUZ"),
    Dtype("float8_e5m2fnuz", 1, "f8E5M2FNUZ", "F8_E5M2FNUZ"),
    Dtype("float8_e8m0fnu", 1, "f8E8M0FNU", "F8_E8M0"),
    Dtype("complex32", 4, "complex<f16>"),
    Dtype("complex64", 8, "complex<f32>", "C64", "complex64"),
    Dtype("complex128", 16, "complex<f64>", None, "complex128"),
]

# Types that MLIR lacks, or whose MLIR namesake has another size, live in the aten dialect.
_ONE_BYTE = "qint8 quint8 quint4x2 quint2x4 float4_e2m1fn_x2 bits8 bits1x8 bits2x4 bits4x2".split()  # noqa: SIM905
_SUB_BYTE = [f"{sign}int{bits}" for sign in ("", "u") for bits in range(1, 8)]
_ATEN_SIZES = {"qint32": 4, "bits16": 2, **dict.fromkeys(_ONE_BYTE + _SUB_BYTE, 1)}

DTYPES: dict[str, Dtype] = {dtype.name: dtype for dtype in _BUILTIN} | {
    name: Dtype(name, size, f"!aten.{name}") for name, size in _ATEN_SIZES.items()
}
