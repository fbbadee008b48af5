from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ...core.xdsl_private import nested_ops
from ...dialects.types import PACKED
from ..functionalize import functionalize
from .rewrite import Expansion, is_quantized


def has_quantized_values(module: ModuleOp) -> bool:
    types = {id(result.type): result.type for op in nested_ops(module) for result in op.results}.values()
    return any(value_type == PACKED or is_quantized(value_type) for value_type in types)


def expand_quantized(module: ModuleOp, arithmetic: bool = False) -> None:
    if has_quantized_values(module):
        functionalize(module)
        Expansion(arithmetic).rewrite(module)


@dataclass(frozen=True)
class ExpandQuantized(ModulePass):
    """Turns quantized ops into float ops between `quantize_per_tensor` and `dequantize`.

    Weights stay stored as integers. The result is the arithmetic that the quantized kernels stand for, so it can
    differ from an engine's by a step of rounding in each layer. With `arithmetic`, quantizing is spelled out as
    division, rounding and clamping, and no quantized type remains, so that `decompose` and every backend take it.
    It functionalizes first. Recurrent layers become a `model.scan`. Embedding bags are refused.
    """

    name = "expand-quantized"

    arithmetic: bool = False

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        expand_quantized(op, self.arithmetic)
