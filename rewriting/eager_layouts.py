"""The strides that a function's values had in the captured call, also where no rule of the analysis knows them."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from xdsl.ir import SSAValue

from ..analysis.geometry import Geometry, memory_order
from ..analysis.layout import Layouts
from ..analysis.manager import Analyses
from ..core.performance import Memo
from ..core.xdsl_private import operands_of
from ..dialects.aten.ops import AtenOp
from ..dialects.model.input_sizes import example_sizes
from ..dialects.model.signature import read_signature
from ..dialects.types import info_of, is_tensor

_TELLING_SIZE = 8


class EagerLayouts(Layouts):
    """Asks torch's kernels where the rules end. What those cannot tell, such as a loop's result, is contiguous."""

    def __init__(self, analyses: Analyses) -> None:
        super().__init__(analyses.function, analyses.sizes, captured_devices=analyses.devices)
        self._analyses, self._answers = analyses, Memo(self._run)
        # At a size of 0 or 1, several orders of the dimensions look alike.
        examples = example_sizes(read_signature(analyses.function))
        self._examples = {name: size for name, size in examples.items() if size > 1}

    def order_of(self, value: SSAValue) -> tuple[int, ...] | None:
        if (order := super().order_of(value)) is None:
            geometry = self._settled(value)
            geometry = geometry.at(dict.fromkeys(geometry.names, _TELLING_SIZE) | self._examples)
            order = memory_order([geometry], geometry.shape)
        return order

    def is_view(self, op: AtenOp) -> bool | None:
        if (found := super().is_view(op)) is not None:
            return found
        return any(result and result.shares is not None for result in self._ask(op))

    def _derive(self, op: AtenOp, sources: tuple[Geometry, ...]) -> None:
        super()._derive(op, sources)
        unknown = [value for value in op.results if is_tensor(value) and not self.of(value).has_known_strides]
        results = dict(zip(op.results, self._ask(op))) if unknown else {}
        for value in unknown:
            shape, result = self.sizes.shape(value), results.get(value)
            found = Geometry(*result.geometry[:3]) if result else Geometry.dense(shape)
            if found.shape == shape:
                self.define(value, found)
            elif found.is_dense and len(found.shape) == len(
                shape
            ):  # Sizes from data have other symbols there.
                self.define(value, Geometry.dense(shape, found.dim_order))

    def _settled(self, value: SSAValue) -> Geometry:
        geometry = self.of(value)
        if not geometry.has_known_strides:
            return Geometry.dense(geometry.shape)
        return geometry if type(geometry.offset) is int else geometry._replace(offset=0)

    def _ask(self, op: AtenOp) -> list[Any]:
        """A TensorResult for each tensor that the kernel tells about, and None for any other result."""
        from ..runtime.inference import KernelCall, TensorMeta

        def described(value: SSAValue) -> Any:
            if not is_tensor(value):
                return self.sizes.number(value)
            (shape, strides, offset), device = self._settled(value), self._analyses.devices.get(value, "cpu")
            return TensorMeta.contiguous(shape, info_of(value).dtype, device)._replace(
                strides=strides, offset=offset
            )

        with suppress(Exception):
            return self._answers[KernelCall.of(op, list(map(described, operands_of(op))))]
        return []

    def _run(self, call: Any) -> list[Any]:
        from ..runtime.inference import TensorResult, infer
        from ..runtime.symbolic import SizeContext

        results = infer(call, SizeContext(self.sizes.facts.copy(), self._examples)).results
        return [result if type(result) is TensorResult else None for result in results]
