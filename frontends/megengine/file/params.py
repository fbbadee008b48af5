"""How each type of operator is identified in a file, and how its parameter table reads."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from itertools import product
from typing import NamedTuple

from xxhash import xxh64_intdigest

from ....dialects.mge.modes import ELEMWISE_MODES, PREDICATE_MODES, QUANTIZED_MODES
from ....dialects.mge.schema import Params
from ....dialects.mge.specs import DType, Ints, quantized, shortest_float32
from ..graph.naming import REDUCE_MODES
from .tables import CorruptFile, Table


class Unsupported(Exception):
    """What follows "with" in the list of a file's unsupported operators."""


def _numbered(names: str, first: int = 0) -> dict[int, str]:
    return {number: name for number, name in enumerate(names.split(), first) if name != "-"}


_DTYPES = _numbered("float32 uint8 int8 int16 int32 - - - - float16 - quint8 qint32 qint8")
_DTYPES |= _numbered("bfloat16 bool uint16", 17)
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
_POOLING_MODES = _numbered("max average average_count_exclude_padding")
_NO_AXIS = 7
_EVERY_AXIS = 2**31 - 1


def read_dtype(table: Table | None) -> DType:
    if table is None:
        raise CorruptFile("a tensor has no dtype")
    name = _choice(table, 0, _DTYPES, "dtype", code="B")
    if not name.startswith("q"):
        return DType(name)
    if (param := table.table(2)) is None:
        raise CorruptFile("a quantized dtype has no scale")
    return quantized(name, param.scalar(0, "f"), param.scalar(1, "B") if name == "quint8" else 0)


def _choice(
    p: Table, slot: int, names: Mapping[int, str], what: str, default: int = 0, code: str = "I"
) -> str:
    number = p.scalar(slot, code, default)
    if number not in names:
        raise Unsupported(f"{what} number {number}")
    return names[number]


def _require_nchw(p: Table, slot: int, default: int = 0, names: Mapping[int, str] = _LAYOUTS) -> None:
    if p.scalar(slot, "I", default):
        raise Unsupported(f"the layout {_choice(p, slot, names, 'layout', default)}")


def _sizes(p: Table, first: int, default: int = 0, count: int = 2) -> Ints:
    return tuple(p.scalar(slot, "I", default) for slot in range(first, first + count))


def _float(p: Table, slot: int, default: float = 0.0) -> float:
    return shortest_float32(p.scalar(slot, "f", default))


def _axis(p: Table, default: int = 0) -> Params:
    return {"axis": p.scalar(0, "i", default)}


def _optional_axis(p: Table) -> Params:
    axis = p.scalar(0, "i", _NO_AXIS)
    return {"axis": () if axis == _NO_AXIS else (axis,)}


def _mode(p: Table, names: Mapping[int, str], supported: Sequence[Mapping[str, object]]) -> Params:
    mode = _choice(p, 0, names, "mode")
    if not any(mode in modes for modes in supported):
        raise Unsupported(f"the mode {mode}")
    return {"mode": mode}


def _window(p: Table, flip_slot: int, first: int, count: int = 2) -> Params:
    return {
        "stride": _sizes(p, first + count, 1, count),
        "padding": _sizes(p, first, 0, count),
        "dilation": _sizes(p, first + 2 * count, 1, count),
        "flip": bool(p.scalar(flip_slot, "I")),
    }


def _convolution(p: Table) -> Params:
    _require_nchw(p, 8)
    return _window(p, 0, 1)


def _convolution_3d(p: Table) -> Params:
    _require_nchw(p, 12, names={1: "NDHWC"})
    return _window(p, 0, 1, count=3)


def _conv_bias(p: Table) -> Params:
    _require_nchw(p, 3)
    activation = _choice(p, 0, _numbered("identity relu sigmoid h_swish"), "activation")
    return {"activation": activation, **_window(p, 1, 4)}


def _matmul(p: Table) -> Params:
    _require_nchw(p, 3, names=_numbered("MK4 MK8 MK4_DOT", 1))
    return {"transpose_a": p.scalar(0, "?", False), "transpose_b": p.scalar(1, "?", False)}


def _pooling(p: Table) -> Params:
    _require_nchw(p, 7)
    mode = _choice(p, 0, _POOLING_MODES, "mode")
    return {"mode": mode, "window": _sizes(p, 5, 2), "stride": _sizes(p, 3, 2), "padding": _sizes(p, 1)}


def _adaptive_pooling(p: Table) -> Params:
    _require_nchw(p, 1)
    return {"mode": _choice(p, 0, _POOLING_MODES, "mode")}


def _batch_norm(p: Table) -> Params:
    if p.scalar(1, "I") != 1:
        raise Unsupported("training mode")
    if (axes := p.scalar(0, "I")) != 2:
        raise Unsupported("the layout NHWC" if axes == 3 else "statistics that are not per channel")
    return {"eps": p.scalar(2, "d", 1e-4)}


def _instance_norm(p: Table) -> Params:
    _require_nchw(p, 3)
    return {"eps": _float(p, 1, 1e-5)}


def _reduce(p: Table) -> Params:
    dtype = _choice(p, 2, _numbered("same float16 float32 float16"), "the result type")
    axis = p.scalar(1, "i", _EVERY_AXIS)
    mode = _choice(p, 0, dict(enumerate(REDUCE_MODES)), "mode")
    axes = () if axis == _EVERY_AXIS else (axis,)
    return {"mode": mode, "axes": axes, "dtype": None if dtype == "same" else DType(dtype)}


def _cumsum(p: Table) -> Params:
    return {**_axis(p, _EVERY_AXIS), "exclusive": p.scalar(1, "?", True), "reverse": p.scalar(2, "?", False)}


def _resize(p: Table) -> Params:
    _require_nchw(p, 1, default=1)
    return {"mode": _choice(p, 0, _numbered("nearest linear - cubic"), "interpolation", default=1)}


def _resize_3d(p: Table) -> Params:
    _require_nchw(p, 1, default=1, names={1: "NDHWC"})
    _choice(p, 0, {1: "linear"}, "interpolation", default=1)
    return {"align_corners": p.scalar(2, "?", False)}


def _warp(p: Table) -> Params:
    _require_nchw(p, 2)
    _choice(p, 0, {1: "linear"}, "interpolation", default=1)
    border = _choice(p, 1, _numbered("replicate reflect reflect_101 - constant"), "border mode")
    return {"border": border, "border_value": _float(p, 3)}


def _padding(p: Table) -> Params:
    mode = _choice(p, 15, _numbered("replicate reflect constant"), "mode", default=2)
    return {
        "front": _sizes(p, 0, count=7),
        "back": _sizes(p, 7, count=7),
        "mode": mode,
        "value": _float(p, 14),
    }


def _local_response_norm(p: Table) -> Params:
    return {
        "size": p.scalar(0, "I", 5),
        "k": _float(p, 1, 2),
        "alpha": _float(p, 2, 1e-4),
        "beta": _float(p, 3, 0.75),
    }


def _sliding_window(p: Table) -> Params:
    return {
        "window": _sizes(p, 6, 3),
        "stride": _sizes(p, 2, 1),
        "padding": _sizes(p, 0),
        "dilation": _sizes(p, 4, 1),
    }


def _attention(p: Table) -> Params:
    widths, biases = set(_sizes(p, 4, count=4)), {p.scalar(slot, "?", False) for slot in range(8, 12)}
    has_mask = p.scalar(14, "I") in (1, 3) and p.scalar(15, "I") == 1
    if len(widths) > 1 or 0 in widths or len(biases) > 1:
        raise Unsupported("projections that differ in width or bias")
    if not has_mask and (p.scalar(14, "I") or p.scalar(15, "I")):
        raise Unsupported("a mask that is not a tensor of scores")
    if p.scalar(13, "I") or p.scalar(16, "?") or p.scalar(18, "?"):
        raise Unsupported("an option that only cuDNN has")
    if p.scalar(19, "?", True) and (p.scalar(21, "f") or p.scalar(22, "f")):
        raise Unsupported("training mode")
    return {
        "heads": p.scalar(0, "I", 1),
        "width": widths.pop(),
        "scale": _float(p, 12, 1),
        "bias": biases.pop(),
    }


def _index(p: Table) -> Params:
    return {"items": p.structs(0, "<b????")}


class Encoding(NamedTuple):
    """`read` gives the op's parameters, and any fields that `binding` turns into parameters."""

    tag: int | None = None
    read: Callable[[Table], Params] = lambda p: {}


ENCODINGS = {
    "Host2DeviceCopy": Encoding(),
    "ImmutableTensor": Encoding(),
    "SharedDeviceTensor": Encoding(),
    "MultipleDeviceTensorHolder": Encoding(),
    "AssertEqual": Encoding(),
    "Alloc": Encoding(),
    "Identity": Encoding(),
    "Copy": Encoding(),
    "Elemwise": Encoding(17, lambda p: _mode(p, _ELEMWISE_MODES, [ELEMWISE_MODES])),
    "ElemwiseMultiType": Encoding(
        18, lambda p: _mode(p, _MULTI_TYPE_MODES, [PREDICATE_MODES, QUANTIZED_MODES])
    ),
    "PowC": Encoding(19, lambda p: {"exponent": _float(p, 0)}),
    "TypeCvt": Encoding(67, lambda p: {"dtype": read_dtype(p)}),
    "FakeQuant": Encoding(
        73,
        lambda p: {"qmin": p.scalar(0, "i", -(2**31)), "qmax": p.scalar(1, "i", 2**31 - 1)},
    ),
    "Convolution": Encoding(3, _convolution),
    "ConvolutionBackwardData": Encoding(3, _convolution),
    "ConvolutionBackwardFilter": Encoding(3, _convolution),
    "Convolution3D": Encoding(41, _convolution_3d),
    "Convolution3DBackwardData": Encoding(41, _convolution_3d),
    "ConvBias": Encoding(6, _conv_bias),
    "MatrixMul": Encoding(20, _matmul),
    "BatchedMatrixMul": Encoding(20, _matmul),
    "Dot": Encoding(),
    "BatchNorm": Encoding(11, _batch_norm),
    "LayerNorm": Encoding(85, lambda p: {"normalized_dim": p.scalar(2, "Q", 1), "eps": _float(p, 1, 1e-5)}),
    "GroupNorm": Encoding(92, lambda p: {"groups": p.scalar(2, "I", 1), **_instance_norm(p)}),
    "InstanceNorm": Encoding(92, _instance_norm),
    "LRN": Encoding(10, _local_response_norm),
    "Softmax": Encoding(90, lambda p: _axis(p, -1)),
    "MultiHeadAttn": Encoding(95, _attention),
    "Pooling": Encoding(9, _pooling),
    "AdaptivePooling": Encoding(70, _adaptive_pooling),
    "Images2Neibs": Encoding(8, _sliding_window),
    "Resize": Encoding(40, _resize),
    "Resize3D": Encoding(96, _resize_3d),
    "WarpPerspective": Encoding(13, _warp),
    "Padding": Encoding(82, _padding),
    "Reduce": Encoding(23, _reduce),
    "Argmax": Encoding(2, _axis),
    "Argmin": Encoding(2, _axis),
    "Argsort": Encoding(26, lambda p: {"descending": bool(p.scalar(0, "I"))}),
    "TopK": Encoding(
        44,
        lambda p: {"mode": _choice(p, 0, _numbered("kth_only unsorted sorted"), "mode")},
    ),
    "Cumsum": Encoding(24, _cumsum),
    "Linspace": Encoding(29, lambda p: {"endpoint": p.scalar(0, "?", True)}),
    "Eye": Encoding(
        31,
        lambda p: {"k": p.scalar(0, "i"), "dtype": DType(_choice(p, 1, _DTYPES, "dtype", code="B"))},
    ),
    "GetVarShape": Encoding(54, _optional_axis),
    "Reshape": Encoding(54, _optional_axis),
    "Broadcast": Encoding(),
    "Dimshuffle": Encoding(64, lambda p: {"pattern": p.numbers(0, "i")}),
    "AxisAddRemove": Encoding(65, lambda p: {"steps": p.structs(0, "<b3xi")}),
    "Concat": Encoding(2, _axis),
    "Split": Encoding(2, _axis),
    "Subtensor": Encoding(66, _index),
    "SetSubtensor": Encoding(66, _index),
    "IndexingMultiAxisVec": Encoding(66, _index),
    "IndexingSetMultiAxisVec": Encoding(66, _index),
    "IndexingOneHot": Encoding(2, _axis),
    "IndexingSetOneHot": Encoding(2, _axis),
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
