"""A user's pass: opt-tool --load-pass-plugin examples/split_conv_bias.py --pass=split-conv-bias in.mlir"""

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter, PatternRewriteWalker, RewritePattern

from scopeir import AtenOp, create_op, tensor_type


class SplitBias(RewritePattern):
    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter) -> None:
        if not isinstance(op, AtenOp) or op.name != "aten.conv2d" or op.args["bias"] is None:
            return
        bias = op.args["bias"]
        shape = [*bias.type.get_shape(), 1, 1]
        # The new ops take the scope and the source line of the op that they replace.
        conv = create_op("aten.conv2d", **(op.args | {"bias": None}), results=op.result_types)
        view = create_op("aten.view", bias, shape, results=[tensor_type(shape, bias.type.element_type)])
        add = create_op("aten.add.Tensor", conv.results[0], view.results[0], results=op.result_types)
        rewriter.replace(op, [conv, view, add])


class SplitConvBias(ModulePass):
    """Splits a convolution with a bias into a convolution and an addition."""

    name = "split-conv-bias"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        PatternRewriteWalker(SplitBias()).rewrite_module(op)
