from xdsl.dialects.builtin import ModuleOp

from ...core.xdsl_private import nested_ops
from ..functionalize import functionalize
from .rewrite import Expansion, needs_expanding


def expand_quantized(module: ModuleOp, *, arithmetic: bool = False) -> None:
    """Turns quantized ops into float ops between `quantize_per_tensor` and `dequantize`.

    Weights stay stored as integers. The result is the arithmetic that the quantized kernels stand for, so it can
    differ from an engine's by a step of rounding in each layer. With `arithmetic`, quantizing is spelled out as
    division, rounding and clamping, and no quantized type remains, so that `decompose` and every backend take it.
    It functionalizes first. Recurrent layers become a `model.scan`. Embedding bags are refused.
    """
    types = {id(result.type): result.type for op in nested_ops(module) for result in op.results}
    if any(map(needs_expanding, types.values())):
        functionalize(module)
        Expansion(arithmetic).rewrite(module)
