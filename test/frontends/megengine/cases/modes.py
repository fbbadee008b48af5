"""Every element-wise mode that a model can ask for, on values that show rounding and signs."""

import megengine.functional as F
import megengine.module as M
import numpy as np

DUMP = {"arg_names": ["x", "y", "i", "j"], "no_change_graph": True}


UNARY = "relu abs ceil cos exp expm1 floor negate sigmoid sin tanh round erf h_swish silu gelu softplus relu6"
UNARY += " hsigmoid logsigmoid square sign sinh cosh asinh fast_tanh erfc"
BOUNDED = "acos asin log1p tan atanh erfinv"
BINARY = "add floor_div max min mod mul sub switch_gt0 true_div log_sum_exp lt leq eq atan2 prelu"
BINARY += " fuse_add_relu fuse_add_sigmoid fuse_add_tanh fuse_add_h_swish"
INTEGER = "floor_div mod max sub"


class Net(M.Module):
    def forward(self, x, y, i, j):
        def each(modes, *operands):
            return [M.Elemwise(mode)(*operands) for mode in modes.split()]

        floats = (
            each(UNARY, x) + each(BOUNDED, x / 4) + each("log sqrt acosh", F.abs(x) + 1) + each(BINARY, x, y)
        )
        floats += each("fuse_mul_add3 cond_leq_mov cond_lt_mov", x, y, y * 3) + each(
            "fuse_mul_add4", x, y, y, x + 2
        )
        floats += [F.abs(y) ** x, F.clip(x, -F.abs(y), F.abs(y)), F.exp(y) - 1, F.log(1 + y * y)]
        integers = [*each(INTEGER, i, j), i << 2, i >> 1]
        a, b = x < y, x >= 0
        flags = [a & b, a | b, a ^ b, ~a, x == y, x != y, F.isnan(F.log(y)), F.isinf(1 / x)]
        return F.stack(floats), F.stack(integers), F.stack([flag.astype("int32") for flag in flags])


def build():
    x = np.float32([-2.5, -1.5, -0.5, 0, 0.49999997, 0.5, 1, 2.5, 3.25])
    y = np.float32([0.75, -1.5, 2, -3, 0.25, 0.5, 0.1, -0.7, 1.5])
    return Net("net"), [x, y, np.int32([-7, 7, -7, 7, 0]), np.int32([2, -2, -2, 2, 3])]
