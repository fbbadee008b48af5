"""Finds the casts that autocast makes, by tracing each distinct call under it."""

from __future__ import annotations

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from ...core.diagnostics import op_error
from ...core.performance import Memo
from ...core.weights import WeightStore
from ...core.xdsl_private import block_ops, insert_op
from ...dialects.aten.ops import AtenOp
from ...dialects.model.control_flow import AutocastOp, yielded
from ...rewriting.templates.recorder import Setting
from ...rewriting.templates.template import Template, TraceError
from ...runtime.torch_private import find_operator, has_autocast_kernel
from .lowering import Lowering
from .shortcuts import OpCall
from .templates import traced_template


class AutocastInliner(Lowering):
    def __init__(self, module: ModuleOp, weights: WeightStore | None) -> None:
        super().__init__(module, weights, is_kept=lambda _: True)
        self._dtypes: dict[str, str | None] = {}
        """By device type, the dtype that autocast lowers to here; None where it is off."""
        self._casts = Memo[tuple[OpCall, str], Template | None](lambda key: self._with_casts(*key))

    def _always_stays(self, op_class: type[AtenOp]) -> bool:
        schema = op_class.schema
        return schema.namespace == "sym" or any(result.alias is not None for result in schema.results)

    def lower_regions(self, op: Operation) -> None:
        if not isinstance(op, AutocastOp):
            super().lower_regions(op)
            return
        device_type, dtype, enabled = op.settings
        (block,) = op.blocks
        outer, self._dtypes = self._dtypes, {**self._dtypes, device_type: dtype if enabled else None}
        self.lower_block(block)
        self._dtypes = outer
        for inner in block_ops(block)[:-1]:
            inner.detach()
            insert_op(inner, self.block, op)
        self.replace(op, yielded(block))

    def _template_for(self, call: OpCall) -> Template | None:
        dtype = self._dtypes.get(call.device.partition(":")[0])
        return None if dtype is None or self._expanding else self._casts[call, dtype]

    def _with_casts(self, call: OpCall, dtype: str) -> Template | None:
        schema = call.op_class.schema
        operator = find_operator(schema.namespace, schema.name, schema.overload)
        if operator is None:
            advice = "import the library that registers the op first"
            raise op_error(self._source, f"cannot tell how autocast treats '{schema.kind}'", advice)
        has_own_casts = has_autocast_kernel(operator, call.device.partition(":")[0])
        if not has_own_casts and "composite" not in schema.tags:
            return None

        def trace(autocast: str | None) -> Template:
            return traced_template(
                call, operator, [Setting(call.device, call.device, has_own_casts, autocast)]
            )

        # Autocast may still act on the ops inside a composite, which then has to be opened up.
        plain = failure = None
        try:
            plain = trace(None)
        except TraceError as error:
            failure = str(error)
        try:
            template = trace(dtype)
        except TraceError as error:
            if not has_own_casts and str(error) == failure and not self._touches_floats(call):
                return None
            raise op_error(
                self._source,
                f"cannot make the casts of autocast explicit for '{schema.kind}': {error}",
                'capture with capture="trace", or cast the operands in the model',
            ) from None
        return None if template == plain else template

    @staticmethod
    def _touches_floats(call: OpCall) -> bool:
        return any("float" in getattr(item, "dtype", "") for item in call.operands.items)
