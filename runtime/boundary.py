"""What a call does to memory around the graph: input layouts, overlap between inputs, and write-backs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from xdsl.dialects.func import FuncOp

from ..core.errors import ScopeIRError
from ..core.strides import dense_dim_order, same_strides
from ..core.xdsl_private import nested_ops
from ..dialects.aliasing import AliasClasses
from ..dialects.effects import ALIASES
from ..dialects.model.signature import Input, Signature
from .torch_private import storage_id


class Boundary:
    def __init__(self, function: FuncOp, signature: Signature, aliases: AliasClasses) -> None:
        self._signature = signature
        # A graph is tied to the layout of its examples. Another layout is copied into that one, unless a write
        # or as_strided could tell the difference.
        ops = nested_ops(function)
        depends_on_layout = any(
            "as_strided" in op.name
            or (ALIASES in op.attributes and any(map(aliases.is_written, (*op.operands, *op.results))))
            for op in ops
        )
        self._needs_own_layout = [
            depends_on_layout or aliases.is_written(value) or index in signature.writes
            for index, value in enumerate(function.args)
        ]

    def prepare(self, inputs: Sequence[Any], state: Mapping[str, Any]) -> list[Any]:
        """The inputs as the graph needs them. Refuses a call that it would compute differently from eager."""
        if self._signature.writes:
            self._refuse_overlap(inputs, state)
        return [
            _with_captured_layout(each, value, is_fixed) if isinstance(value, torch.Tensor) else value
            for each, value, is_fixed in zip(self._signature.inputs, inputs, self._needs_own_layout)
        ]

    def _refuse_overlap(self, inputs: Sequence[Any], state: Mapping[str, Any]) -> None:
        tensors = [(index, value) for index, value in enumerate(inputs) if isinstance(value, torch.Tensor)]
        for target in self._signature.writes:
            written = inputs[target] if isinstance(target, int) else state[target]
            for index, value in tensors:
                if index != target and value.numel() and storage_id(value) == storage_id(written):
                    name = self._signature.inputs[target].name if isinstance(target, int) else target
                    raise ScopeIRError(
                        f"the input '{self._signature.inputs[index].name}' shares memory with '{name}', "
                        "which the program writes; pass a clone of it"
                    )

    def finish(
        self, inputs: Sequence[Any], state: Mapping[str, Any], results: Sequence[Any]
    ) -> Sequence[Any]:
        """Copy the trailing results to where they belong, and return the outputs."""
        writes = self._signature.writes
        if not writes:
            return results
        count = len(results) - len(writes)
        with torch.no_grad():
            for target, value in zip(writes, results[count:]):
                (inputs[target] if isinstance(target, int) else state[target]).copy_(value)
        return results[:count]


def _with_captured_layout(each: Input, tensor: torch.Tensor, is_fixed: bool) -> torch.Tensor:
    if each.placement.is_contiguous and tensor.is_contiguous():
        return tensor
    shape = tuple(tensor.shape)
    strides = each.placement.strides_for(shape)
    if same_strides(shape, strides, tensor.stride()):
        return tensor
    if is_fixed:
        raise ScopeIRError(
            f"the input '{each.name}' has strides {tensor.stride()}, but the program depends on the strides "
            f"{strides} that it was captured with; pass it in that layout, or capture with this one"
        )
    if dense_dim_order(shape, strides) is None:
        order = sorted(range(len(shape)), key=lambda dim: -strides[dim])
        return torch.empty_permuted(shape, order, dtype=tensor.dtype, device=tensor.device).copy_(tensor)
    return tensor.new_empty_strided(shape, strides).copy_(tensor)
