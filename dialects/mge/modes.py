"""The modes of the operators."""

from typing import NamedTuple

# In the order of MegEngine's numbers for them.
REDUCE_MODES = ("sum", "sum_sqr", "product", "min", "max", "mean")
POOLING_MODES = ("max", "average", "average_count_exclude_padding")
PADDING_MODES = ("replicate", "reflect", "constant")
TOP_K_MODES = ("kth_only", "unsorted", "sorted")
ACTIVATIONS = ("identity", "relu", "sigmoid", "h_swish")


class Mode(NamedTuple):
    """Of an element-wise operator."""

    arity: int
    kinds: str
    """`f` for floats, `i` for integers (the integers of a quantized tensor too), `b` for booleans."""


def _modes(arity: int, kinds: str, names: str) -> dict[str, Mode]:
    return dict.fromkeys(names.split(), Mode(arity, kinds))


ELEMWISE_MODES = {
    **_modes(1, "fi", "RELU ABS NEGATE RELU6 SQUARE SIGN"),
    **_modes(1, "f", "EXP EXPM1 LOG LOG1P SQRT FLOOR CEIL ROUND ERF ERFC ERFINV"),
    **_modes(1, "f", "SIN COS TAN ASIN ACOS SINH COSH TANH ASINH ACOSH ATANH FAST_TANH"),
    **_modes(1, "f", "SIGMOID H_SWISH SILU GELU SOFTPLUS HSIGMOID LOGSIGMOID"),
    **_modes(1, "b", "NOT"),
    **_modes(2, "fi", "ADD SUB MUL FLOOR_DIV MOD MAX MIN SWITCH_GT0 FUSE_ADD_RELU PRELU"),
    **_modes(2, "f", "TRUE_DIV POW ATAN2 LOG_SUM_EXP FUSE_ADD_SIGMOID FUSE_ADD_TANH FUSE_ADD_H_SWISH"),
    **_modes(2, "fib", "LT LEQ EQ"),
    **_modes(2, "i", "SHL SHR"),
    **_modes(2, "b", "AND OR XOR"),
    **_modes(3, "fi", "FUSE_MUL_ADD3 CLIP COND_LEQ_MOV COND_LT_MOV"),
    **_modes(4, "fi", "FUSE_MUL_ADD4"),
}

PREDICATE_MODES = {**_modes(2, "fib", "EQ NEQ LT LEQ"), **_modes(1, "f", "ISNAN ISINF")}
"""The modes of ElemwiseMultiType that give booleans."""

QUANTIZED_MODES = {f"Q{name}": mode for name, mode in ELEMWISE_MODES.items() if "f" in mode.kinds}
"""The modes of ElemwiseMultiType that dequantize, apply the mode without its `Q`, and quantize."""
