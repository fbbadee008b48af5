"""Which dtypes an ONNX operator takes: those that the standard allows, and that ONNX Runtime has a kernel for."""

from __future__ import annotations

from functools import cache
from typing import Any

from onnx import TensorProto, defs

ELEMENT_TYPES: dict[str, int] = {
    **{name: getattr(TensorProto, name.upper()) for name in ("bool", "float16", "bfloat16")},
    **{
        f"{sign}int{n}": getattr(TensorProto, f"{sign}int{n}".upper())
        for sign in ("", "u")
        for n in (8, 16, 32, 64)
    },
    **{"float32": TensorProto.FLOAT, "float64": TensorProto.DOUBLE},
    **{"float8_e4m3fn": TensorProto.FLOAT8E4M3FN, "float8_e4m3fnuz": TensorProto.FLOAT8E4M3FNUZ},
    **{"float8_e5m2": TensorProto.FLOAT8E5M2, "float8_e5m2fnuz": TensorProto.FLOAT8E5M2FNUZ},
}
_DTYPES = {f"tensor({TensorProto.DataType.Name(code).lower()})": name for name, code in ELEMENT_TYPES.items()}

# ONNX Runtime runs float16 on its float32 kernels. What only its latest releases have is left out,
# as is LogSoftmax on float64, which makes numbers of NaNs.
_SINGLE = ("float16", "float32")
_FLOATS = (*_SINGLE, "float64")
_NUMBERS = (*_FLOATS, "int32", "int64")
KERNELS: dict[str, tuple[str, ...]] = {
    op_type: dtypes
    for dtypes, op_types in {
        _SINGLE: """Acos Acosh Asin Asinh Atan Atanh Attention AveragePool Celu Col2Im Conv ConvTranspose Cosh Det Elu
            Erf Gelu GlobalAveragePool GridSample
            GroupNormalization GRU HardSigmoid HardSwish InstanceNormalization LeakyRelu
            LogSoftmax LSTM Mish PRelu Resize RMSNormalization RNN Selu Sinh Softplus Tan""",
        _FLOATS: """BatchNormalization Ceil Cos DFT Exp Floor Gemm LayerNormalization Log MaxPool
            Reciprocal Relu Round Sigmoid Sin Softmax Sqrt Tanh""",
        ("float32", "float64"): "IsInf IsNaN",
        _NUMBERS: """Abs Add ArgMax ArgMin Clip CumSum Div Einsum Greater GreaterOrEqual Less LessOrEqual MatMul Max Min
            Mod Mul Neg Pad Pow Range ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum Sign Sub Tile TopK Trilu
            Where""",
        (*_NUMBERS, "bool"): "Equal Expand Size",
    }.items()
    for op_type in op_types.split()
}
"""An operator that is not here has a kernel for all that the standard allows, 8-bit floats aside."""

_WIDER = {
    **dict.fromkeys(("bool", "int8", "uint8", "int16", "uint16"), "int32"),
    **dict.fromkeys(("int32", "uint32"), "int64"),
    **{name: "float32" for name in ELEMENT_TYPES if "float" in name and name not in ("float32", "float64")},
}
"""Each holds every value of the dtype before it."""


class Unsupported(Exception):
    """A translation cannot take this call, so the op is decomposed, or else refused with this reason."""


class Operator:
    """The type variables of one operator's inputs and outputs."""

    def __init__(self, op_type: str, opset: int) -> None:
        try:
            schema: Any = defs.get_schema(op_type, opset)
        except defs.SchemaError:
            raise Unsupported(f"opset {opset} has no operator {op_type}") from None
        self.op_type = op_type
        self.inputs = [parameter.type_str for parameter in schema.inputs]
        self.outputs = [parameter.type_str for parameter in schema.outputs]
        self.attributes = {name: int(attribute.type) for name, attribute in schema.attributes.items()}
        self.dtypes = {
            parameter.type_str: [_DTYPES[text] for text in parameter.types if text in _DTYPES]
            for parameter in (*schema.inputs, *schema.outputs)
        }
        self.main = self.inputs[op_type == "Where"] if self.inputs else ""
        """The variable that the kernel is chosen by."""
        allowed = self.dtypes.get(self.main, ())
        known = KERNELS.get(op_type, allowed)
        self._runnable = {dtype for dtype in allowed if dtype in known and not dtype.startswith("float8")}

    def kernel_dtype(self, dtype: str) -> str:
        """The dtype itself, or the nearest wider one that has a kernel."""
        wider: str | None = dtype
        while wider not in self._runnable:
            if (wider := _WIDER.get(wider or "")) is None:
                raise Unsupported(f"ONNX Runtime has no {self.op_type} for {dtype}")
        return wider


operator_of = cache(Operator)
