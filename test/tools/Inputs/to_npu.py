"""Passes that import the dialect beside them."""

from npu import ActivateOp
from xdsl.dialects.builtin import StringAttr
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter


class ToNpu(ModulePass):
    name = "to-npu"

    def apply(self, ctx, op):
        for relu in [inner for inner in op.walk() if inner.name == "aten.relu"]:
            new = ActivateOp.create(
                operands=relu.operands,
                result_types=relu.result_types,
                properties={"function": StringAttr("relu")},
            )
            Rewriter.replace_op(relu, new)
