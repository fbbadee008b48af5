"""The strides that a function's values have in eager. Unlike `analysis/layout`, this asks torch's kernels."""

from __future__ import annotations

import contextlib
from typing import Any

from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue

from ...analysis.devices import devices_of
from ...analysis.sizes import SizeAnalysis
from ...core.strides import dense_strides
from ...core.xdsl_private import nested_ops, operands_of
from ...dialects.aten.ops import AtenOp
from ...dialects.model.declarations import GetOp, params_of
from ...dialects.model.input_sizes import example_sizes
from ...dialects.model.placement import CONTIGUOUS, Placement
from ...dialects.model.signature import read_signature
from ...dialects.structure import module_of
from ...dialects.types import tensor_info
from ..symbolic import SizeContext
from . import KernelCall, TensorMeta, TensorResult, infer


class EagerLayouts:
    """A value that no kernel can tell about, such as the result of a loop, is taken to be contiguous."""

    def __init__(self, function: FuncOp) -> None:
        module, signature = module_of(function), read_signature(function)
        self._sizes, self._devices, params = SizeAnalysis(function), devices_of(module), params_of(module)
        # At a size of 0 or 1, several orders of the dimensions look alike.
        self.context = SizeContext(
            self._sizes.facts, {k: n for k, n in example_sizes(signature).items() if n > 1}
        )
        self._known: dict[SSAValue, Any] = {}
        self.views: set[SSAValue] = set()
        """The results that share memory with an operand."""
        for value, item in zip(function.args, signature.inputs):
            self._known[value] = self._declared(value, item.placement)
        for op in nested_ops(function):
            if isinstance(op, GetOp):
                param = params[params[op.symbol].tied_to or op.symbol]
                self._known[op.results[0]] = self._declared(op.results[0], param.placement)
            elif isinstance(op, AtenOp):
                with contextlib.suppress(Exception):
                    self._follow(op)

    def of(self, value: SSAValue) -> Any:
        """A TensorMeta for a tensor, and an expression or a constant for a number."""
        return self._known[value] if value in self._known else self._declared(value, CONTIGUOUS)

    def _declared(self, value: SSAValue, placement: Placement) -> Any:
        if (info := tensor_info(value.type)) is None:
            return self._sizes.number(value)
        geometry = TensorMeta.contiguous(
            self._sizes.shape(value), info.dtype, self._devices.get(value, "cpu")
        )
        strides = placement.strides or dense_strides(
            geometry.shape, placement.dim_order or range(len(info.shape))
        )
        return geometry._replace(strides=strides)

    def _follow(self, op: AtenOp) -> None:
        outcome = infer(KernelCall.of(op, list(map(self.of, operands_of(op)))), self.context)
        for value, result in zip(op.results, outcome.results, strict=True):
            self._known[value] = result.geometry if type(result) is TensorResult else result
            if type(result) is TensorResult and result.shares is not None:
                self.views.add(value)
