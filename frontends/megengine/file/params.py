"""How each type of operator is identified in a file, and how its parameter table reads."""

from __future__ import annotations

import re
from collections.abc import Callable, Container, Mapping, Sequence
from functools import cache
from itertools import product
from typing import Any

from xxhash import xxh64_intdigest

from ....dialects.mge import modes
from ....dialects.mge.schema import Params
from ....dialects.mge.specs import DType, quantized, shortest_float32
from .tables import CorruptFile, Table

Field = Callable[[Table], Any]
"""Reads one parameter, or checks one option."""


class Unsupported(Exception):
    """What follows "with" in the list of a file's unsupported operators."""


def _numbered(names: str, first: int = 0) -> dict[int, str]:
    return {number: name for number, name in enumerate(names.split(), first) if name != "-"}


_DTYPE_NAMES = (
    "float32 uint8 int8 int16 int32 - - - - float16 - quint8 qint32 qint8 - - - bfloat16 bool uint16"
)
_DTYPES = {number: DType(name) for number, name in _numbered(_DTYPE_NAMES).items()}
_LAYOUTS = _numbered(
    "NCHW NHWC NHWCD4 NCHW4 NCHW8 NCHW32 NCHW88 NCHW44 NCHW44_DOT NCHW4_NCHW32 NCHW32_NCHW4 NCHW4_NCHW "
    "NHWC_NCHW NHWC_NCHW4_IC_SMALL NCHW_NCHW4_IC_SMALL CHWN4 NCHW64 NCHW4_NHWC"
)
_ELEMWISE_MODES = _numbered(
    "RELU ABS ACOS ASIN CEIL COS EXP EXPM1 FLOOR LOG LOG1P NEGATE SIGMOID SIN TANH ABS_GRAD ADD FLOOR_DIV "
    "MAX MIN MOD MUL POW SIGMOID_GRAD SUB SWITCH_GT0 TANH_GRAD TRUE_DIV LOG_SUM_EXP LT LEQ EQ SHL SHR "
    "COND_LEQ_MOV FUSE_MUL_ADD3 FUSE_MUL_ADD4 FUSE_ADD_RELU FUSE_ADD_SIGMOID FUSE_ADD_TANH FAST_TANH "
    "FAST_TANH_GRAD ROUND RMULH ATAN2 ERF ERFINV ERFC ERFCINV H_SWISH H_SWISH_GRAD FUSE_ADD_H_SWISH NOT "
    "AND OR XOR SILU SILU_GRAD GELU GELU_GRAD COND_LT_MOV NEQ ISNAN ISINF SINH COSH ASINH ACOSH ATANH TAN "
    "- - - PRELU CLIP - SOFTPLUS - RELU6 - HSIGMOID - LOGSIGMOID SQRT SQUARE SIGN"
)
_MULTI_TYPE_MODES = _numbered(
    "QADD QFUSE_ADD_RELU QMUL QMIN QMAX QSUB QTRUE_DIV QFUSE_ADD_SIGMOID QFUSE_ADD_TANH QRELU QABS "
    "QSIGMOID QEXP QTANH QFUSE_MUL_ADD3 QFAST_TANH QNEGATE QACOS QASIN QCEIL QCOS QEXPM1 QFLOOR QLOG "
    "QLOG1P QSIN QROUND QERF QERFINV QERFC QERFCINV - QFLOOR_DIV QMOD - QSWITCH_GT0 - QLT QLEQ QEQ QPOW "
    "QLOG_SUM_EXP - QATAN2 QCOND_LEQ_MOV QH_SWISH QFUSE_ADD_H_SWISH - - - - QCOND_LT_MOV EQ NEQ LT LEQ "
    "ISNAN ISINF",
    first=6,
)
_NO_AXIS = 7
_EVERY_AXIS = 2**31 - 1


def _number(slot: int, code: str = "I", default: float = 0) -> Field:
    return lambda table: table.scalar(slot, code, default)


def _flag(slot: int, code: str = "?", default: bool = False) -> Field:
    return lambda table: bool(table.scalar(slot, code, default))


def _float(slot: int, default: float = 0.0) -> Field:
    return lambda table: shortest_float32(table.scalar(slot, "f", default))


def _sizes(first: int, default: int = 0, count: int = 2) -> Field:
    return lambda table: tuple(table.scalar(slot, "I", default) for slot in range(first, first + count))


def _optional_axis(slot: int, absent: int = _NO_AXIS) -> Field:
    return lambda table: () if (axis := table.scalar(slot, "i", absent)) == absent else (axis,)


def _choice(
    slot: int,
    choices: Mapping[int, Any] | Sequence[Any],
    what: str = "mode",
    default: int = 0,
    code: str = "I",
) -> Field:
    by_number = choices if isinstance(choices, Mapping) else dict(enumerate(choices))

    def read(table: Table) -> Any:
        if (number := table.scalar(slot, code, default)) not in by_number:
            raise Unsupported(f"{what} number {number}")
        return by_number[number]

    return read


def _supported(field: Field, what: str, supported: Container[str]) -> Field:
    def read(table: Table) -> str:
        if (name := field(table)) not in supported:
            raise Unsupported(f"the {what} {name}")
        return name

    return read


def _nchw(slot: int, default: int = 0, layouts: Mapping[int, str] = _LAYOUTS) -> Field:
    """The plain layout has the number 0, whatever the operator calls it."""
    return _supported(_choice(slot, {**layouts, 0: "NCHW"}, "layout", default), "layout", ["NCHW"])


def _kernel(flip: int, first: int, count: int = 2) -> dict[str, Field]:
    padding, stride, dilation = (_sizes(first + n * count, min(n, 1), count) for n in range(3))
    return {"stride": stride, "padding": padding, "dilation": dilation, "flip": _flag(flip, "I")}


_dtype = _choice(0, _DTYPES, "dtype", code="B")


def read_dtype(table: Table | None) -> DType:
    if table is None:
        raise CorruptFile("a tensor has no dtype")
    if not (dtype := _dtype(table)).is_quantized:
        return dtype
    if (param := table.table(2)) is None:
        raise CorruptFile("a quantized dtype has no scale")
    return quantized(dtype.name, param.scalar(0, "f"), param.scalar(1, "B") if dtype.name == "quint8" else 0)


def _check_batch_norm(p: Table) -> None:
    if p.scalar(1, "I") != 1:
        raise Unsupported("training mode")
    if (axes := p.scalar(0, "I")) != 2:
        raise Unsupported("the layout NHWC" if axes == 3 else "statistics that are not per channel")


def _check_attention(p: Table) -> None:
    widths, biases = set(_sizes(4, count=4)(p)), {p.scalar(slot, "?", False) for slot in range(8, 12)}
    has_mask = p.scalar(14, "I") in (1, 3) and p.scalar(15, "I") == 1
    if len(widths) > 1 or 0 in widths or len(biases) > 1:
        raise Unsupported("projections that differ in width or bias")
    if not has_mask and (p.scalar(14, "I") or p.scalar(15, "I")):
        raise Unsupported("a mask that is not a tensor of scores")
    if p.scalar(13, "I") or p.scalar(16, "?") or p.scalar(18, "?"):
        raise Unsupported("an option that only cuDNN has")
    if p.scalar(19, "?", True) and (p.scalar(21, "f") or p.scalar(22, "f")):
        raise Unsupported("training mode")


class Encoding:
    """The tag of a parameter table, and its fields: the op's parameters, and what `binding` turns into those."""

    def __init__(self, tag: int | None = None, *checks: Field, **fields: Field) -> None:
        self.tag, self._checks, self._fields = tag, checks, fields

    def read(self, table: Table) -> Params:
        for check in self._checks:
            check(table)
        return {name: field(table) for name, field in self._fields.items()}


def _each(kinds: str, encoding: Encoding) -> dict[str, Encoding]:
    return dict.fromkeys(kinds.split(), encoding)


_NDHWC = {1: "NDHWC"}
_LINEAR_ONLY = _choice(0, {1: "linear"}, "interpolation", default=1)
_REDUCE_DTYPES = (None, DType("float16"), DType("float32"), DType("float16"))

ENCODINGS = {
    **_each("Host2DeviceCopy ImmutableTensor SharedDeviceTensor MultipleDeviceTensorHolder", Encoding()),
    **_each("AssertEqual Alloc Identity Copy Dot Broadcast", Encoding()),
    **_each("Argmax Argmin Concat Split IndexingOneHot IndexingSetOneHot", Encoding(2, axis=_number(0, "i"))),
    **_each(
        "Subtensor SetSubtensor IndexingMultiAxisVec IndexingSetMultiAxisVec",
        Encoding(66, items=lambda table: table.structs(0, "<b????")),
    ),
    **_each(
        "Convolution ConvolutionBackwardData ConvolutionBackwardFilter",
        Encoding(3, _nchw(8), **_kernel(0, 1)),
    ),
    **_each(
        "Convolution3D Convolution3DBackwardData", Encoding(41, _nchw(12, 0, _NDHWC), **_kernel(0, 1, 3))
    ),
    **_each(
        "MatrixMul BatchedMatrixMul",
        Encoding(
            20, _nchw(3, 0, _numbered("MK4 MK8 MK4_DOT", 1)), transpose_a=_flag(0), transpose_b=_flag(1)
        ),
    ),
    "Elemwise": Encoding(17, mode=_supported(_choice(0, _ELEMWISE_MODES), "mode", modes.ELEMWISE_MODES)),
    "ElemwiseMultiType": Encoding(
        18,
        mode=_supported(_choice(0, _MULTI_TYPE_MODES), "mode", modes.PREDICATE_MODES | modes.QUANTIZED_MODES),
    ),
    "PowC": Encoding(19, exponent=_float(0)),
    "TypeCvt": Encoding(67, dtype=read_dtype),
    "FakeQuant": Encoding(73, qmin=_number(0, "i", -(2**31)), qmax=_number(1, "i", 2**31 - 1)),
    "ConvBias": Encoding(
        6, _nchw(3), activation=_choice(0, modes.ACTIVATIONS, "activation"), **_kernel(1, 4)
    ),
    "BatchNorm": Encoding(11, _check_batch_norm, eps=_number(2, "d", 1e-4)),
    "LayerNorm": Encoding(85, normalized_dim=_number(2, "Q", 1), eps=_float(1, 1e-5)),
    "GroupNorm": Encoding(92, _nchw(3), groups=_number(2, "I", 1), eps=_float(1, 1e-5)),
    "InstanceNorm": Encoding(92, _nchw(3), eps=_float(1, 1e-5)),
    "LRN": Encoding(10, size=_number(0, "I", 5), k=_float(1, 2), alpha=_float(2, 1e-4), beta=_float(3, 0.75)),
    "Softmax": Encoding(90, axis=_number(0, "i", -1)),
    "MultiHeadAttn": Encoding(
        95, _check_attention, heads=_number(0, "I", 1), width=_number(4), scale=_float(12, 1), bias=_flag(8)
    ),
    "Pooling": Encoding(
        9,
        _nchw(7),
        mode=_choice(0, modes.POOLING_MODES),
        window=_sizes(5, 2),
        stride=_sizes(3, 2),
        padding=_sizes(1),
    ),
    "AdaptivePooling": Encoding(70, _nchw(1), mode=_choice(0, modes.POOLING_MODES)),
    "Images2Neibs": Encoding(
        8, window=_sizes(6, 3), stride=_sizes(2, 1), padding=_sizes(0), dilation=_sizes(4, 1)
    ),
    "Resize": Encoding(
        40, _nchw(1, 1), mode=_choice(0, _numbered("nearest linear - cubic"), "interpolation", 1)
    ),
    "Resize3D": Encoding(96, _nchw(1, 1, _NDHWC), _LINEAR_ONLY, align_corners=_flag(2)),
    "WarpPerspective": Encoding(
        13,
        _nchw(2),
        _LINEAR_ONLY,
        border=_choice(1, _numbered("replicate reflect reflect_101 - constant"), "border mode"),
        border_value=_float(3),
    ),
    "Padding": Encoding(
        82,
        front=_sizes(0, count=7),
        back=_sizes(7, count=7),
        mode=_choice(15, modes.PADDING_MODES, default=2),
        value=_float(14),
    ),
    "Reduce": Encoding(
        23,
        dtype=_choice(2, _REDUCE_DTYPES, "the result type"),
        mode=_choice(0, modes.REDUCE_MODES),
        axes=_optional_axis(1, _EVERY_AXIS),
    ),
    "Argsort": Encoding(26, descending=_flag(0, "I")),
    "TopK": Encoding(44, mode=_choice(0, modes.TOP_K_MODES)),
    "Cumsum": Encoding(
        24, axis=_number(0, "i", _EVERY_AXIS), exclusive=_flag(1, default=True), reverse=_flag(2)
    ),
    "Linspace": Encoding(29, endpoint=_flag(0, default=True)),
    "Eye": Encoding(31, k=_number(0, "i"), dtype=_choice(1, _DTYPES, "dtype", code="B")),
    "GetVarShape": Encoding(54, axis=_optional_axis(0)),
    "Reshape": Encoding(54, inferred_axis=_optional_axis(0)),
    "Dimshuffle": Encoding(64, pattern=lambda table: table.numbers(0, "i")),
    "AxisAddRemove": Encoding(65, steps=lambda table: table.structs(0, "<b3xi")),
}

# These let an error call the commoner unsupported operators of a v1 file by name.
_UNSUPPORTED = (
    "CondTake Dropout ROIAlign ROIPooling NMSKeep Remap MatrixInverse Diag WarpAffine SVD LSTM "
    "PoolingBackward BatchNormBackward DeformableConv LocalShare GroupLocal Correlation CvtColor"
)
_HASH_SEED = 20160701
_VERSION_SUFFIX = re.compile(r"(?:Forward|MGB)?(?:V[0-9])?\Z")


@cache
def _names_by_hash() -> dict[int, str]:
    """v1 stores a hash: of the versioned type name and a NUL, or in older files of the plain name."""
    endings = ("", "\0", *(f"V{version}\0" for version in range(1, 6)))
    spellings = map("".join, product([*ENCODINGS, *_UNSUPPORTED.split()], ("", "Forward", "MGB"), endings))
    return {xxh64_intdigest(text.encode(), _HASH_SEED): text.rstrip("\0") for text in spellings}


def versioned_name(stored: str | int) -> str:
    if isinstance(stored, int):
        return _names_by_hash().get(stored, f"the type with id {stored:#018x}")
    return stored


def type_name(stored: str | int) -> str:
    return _VERSION_SUFFIX.sub("", versioned_name(stored))
