"""What a call does to memory around the graph: input layouts, overlap between inputs, and write-backs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from ..analysis.call_contract import CallContract, layout_bound_inputs, offset_bound_inputs
from ..analysis.layout import has_ambiguous_format
from ..analysis.manager import Analyses
from ..core.diagnostics import op_error
from ..core.errors import ScopeIRError
from ..core.strides import same_strides
from ..core.xdsl_private import nested_ops
from ..dialects.model.declarations import GetOp, params_of
from ..dialects.model.placement import Placement
from ..dialects.model.signature import read_signature
from ..dialects.structure import CAPTURE, module_of, module_text_attribute
from .overlap import address_of, geometry_of, sharing_memory, tensors_held_by
from .torch_private import storage_id

Target = str | int
"""A parameter's symbol or an input's index."""


class Boundary:
    def __init__(self, analyses: Analyses) -> None:
        function, aliases, signature = analyses.function, analyses.aliases, read_signature(analyses.function)
        module, contract = module_of(function), CallContract.of(function)
        self._signature = signature
        slots = {target: slot for slot, target in enumerate(signature.writes)}
        self._aliased_outputs = {
            int(index): slots[target]
            for index, target in contract.aliased_outputs
            if target in slots and int(index) < signature.outputs.leaf_count
        }
        self._overlaps, self._reshaped = contract.overlaps, contract.reshaped_inputs
        self._group_of = {target: index for index, group in enumerate(self._overlaps) for target in group}
        self._placements: dict[Target, Placement] = {
            i: declared.placement for i, declared in enumerate(signature.inputs)
        }
        params = params_of(module) if self._overlaps else {}
        for name in self._group_of.keys() - self._placements.keys():
            if name not in params:
                raise op_error(function, f"'model.overlaps' names '{name}', which no model.param declares")
            self._placements[name] = params[str(name)].placement

        self._written_in_graph = {i for i, value in enumerate(function.args) if aliases.is_written(value)}
        self._writes_in_graph = aliases.has_writes
        self._fixed = layout_bound_inputs(function, aliases) | set(contract.fixed_layouts)
        self._fixed_offsets = offset_bound_inputs(function)
        self._fixed_offsets |= self._group_of.keys() & contract.fixed_layouts
        # torch.export drops a `contiguous()` that did nothing, though with other strides it would stop a write.
        self._is_faithful = module_text_attribute(module, CAPTURE) in ("trace", None)
        self.written = self._written_in_graph | set(signature.writes)
        reads = (op for op in nested_ops(function) if isinstance(op, GetOp))
        self.written_state = {op.symbol for op in reads if aliases.is_written(op.results[0])}
        self.written_state.update(target for target in signature.writes if isinstance(target, str))

    def prepare(self, inputs: Sequence[Any], state: Mapping[str, Any]) -> list[Any]:
        """The inputs as the graph needs them. Refuses a call that it would compute differently from eager."""
        prepared = [
            self._with_captured_layout(index, value) if isinstance(value, torch.Tensor) else value
            for index, value in enumerate(inputs)
        ]
        for index, strides, *_ in self._reshaped:
            value = inputs[index]
            if (
                not same_strides(value.shape, strides, value.stride())
                or sum(other is value for other in inputs) > 1
            ):
                raise ScopeIRError(
                    f"the program changes the shape of {self._name(index)}, so it must have the strides "
                    f"{strides} that it was captured with, and be passed once"
                )
        copied = {index for index, value in enumerate(inputs) if prepared[index] is not value}
        if self._signature.writes or (copied and self._writes_in_graph):
            everything: dict[Target, Any] = {**dict(enumerate(inputs)), **state}
            tensors = {key: value for key, value in everything.items() if isinstance(value, torch.Tensor)}
            self._refuse_held_targets(everything, tensors)
            for group in self._overlaps:
                self._check_group([target for target in group if target in tensors], tensors)
            self._refuse_new_overlap(tensors, copied if self._writes_in_graph else set())
        return prepared

    def _name(self, target: Target) -> str:
        return (
            f"'{target}'" if isinstance(target, str) else f"the input '{self._signature.inputs[target].name}'"
        )

    def _with_captured_layout(self, index: int, tensor: torch.Tensor) -> torch.Tensor:
        """A graph is tied to the layout of its examples. Another is copied, unless the result could tell."""
        placement = self._placements[index]
        is_checked = index in self._fixed_offsets and not torch.compiler.is_compiling()
        if is_checked and tensor.storage_offset() != placement.offset:
            raise ScopeIRError(
                f"{self._name(index)} starts at element {tensor.storage_offset()} of its storage, but the "
                f"program's as_strided counts on {placement.offset}; capture with this input"
            )
        if tensor.layout is not torch.strided:
            return tensor
        shape = tuple(tensor.shape)
        is_ambiguous = (
            not torch.compiler.is_compiling() and 1 in shape[1:] and has_ambiguous_format(shape, True)
        )
        if placement.is_contiguous and tensor.is_contiguous() and not is_ambiguous:
            return tensor
        strides, is_written = placement.strides_for(shape), index in self.written
        if same_strides(shape, strides, tensor.stride()):
            is_steering = is_ambiguous and strides != tensor.stride() and index not in self._fixed
            return tensor.as_strided(shape, strides) if is_steering and not is_written else tensor
        repeats = is_written and not torch.compiler.is_compiling() and geometry_of(tensor).overlaps_itself
        if (
            index in self._fixed
            or index in self._group_of
            or (is_written and (repeats or not self._is_faithful))
        ):
            raise ScopeIRError(
                f"{self._name(index)} has strides {tensor.stride()}, but the program depends on the strides "
                f"{strides} that it was captured with; pass it in that layout, or capture with this one"
            )
        if index in self._written_in_graph:
            return tensor
        order = sorted(range(len(shape)), key=lambda dim: -strides[dim])
        return torch.empty_permuted(shape, order, dtype=tensor.dtype, device=tensor.device).copy_(tensor)

    def _refuse_held_targets(
        self, everything: Mapping[Target, Any], tensors: Mapping[Target, torch.Tensor]
    ) -> None:
        """An object that already holds a written tensor would see the write too late."""
        for owner in everything.keys() - tensors.keys():
            held: dict[Any, torch.Tensor] = {
                (owner, index): argument for index, argument in enumerate(tensors_held_by(everything[owner]))
            }
            targets: dict[Any, torch.Tensor] = {
                target: tensors[target] for target in self._signature.writes if held
            }
            for pair in sharing_memory(targets | held, targets):
                if len(written := [key for key in pair if key in targets]) == 1:
                    raise ScopeIRError(
                        f"{self._name(owner)} holds memory of {self._name(written[0])}, which the program writes; "
                        "give the object a clone"
                    )

    def _check_group(self, group: list[Target], tensors: Mapping[Target, torch.Tensor]) -> None:
        if torch.compiler.is_dynamo_compiling():
            raise ScopeIRError("a program whose inputs overlap cannot be compiled; capture it with clones")
        starts = {target: address_of(tensors[target], -self._placements[target].offset) for target in group}
        for target in group[1:]:
            if starts[target] != starts[group[0]]:
                raise ScopeIRError(
                    f"the program was captured with {self._name(group[0])} and {self._name(target)} sharing "
                    "memory, which it writes; pass them overlapping in the same way, or capture with these"
                )

    def _refuse_new_overlap(self, tensors: Mapping[Target, torch.Tensor], copied: set[int]) -> None:
        """The graph sees neither a write-back nor, in an input that it got as a copy, a write of its own."""
        writes = set(self._signature.writes)
        for first, second in sharing_memory(tensors, writes | copied):
            if first not in writes and second in writes:
                first, second = second, first
            group = self._group_of.get(first)
            if first in writes and (group is None or group != self._group_of.get(second)):
                advice = "pass a clone of it" if isinstance(second, int) else "give each its own memory"
                raise ScopeIRError(
                    f"{self._name(second)} shares memory with {self._name(first)}, which the program writes; "
                    f"{advice}, or capture with this overlap and static sizes"
                )
            for copy, other in ((first, second), (second, first)):
                if copy in copied and (isinstance(other, str) or other in self._written_in_graph):
                    raise ScopeIRError(
                        f"{self._name(copy)} shares memory with {self._name(other)} and has other strides than "
                        "it was captured with; pass a clone of it"
                    )

    def finish(
        self, inputs: Sequence[Any], state: Mapping[str, Any], results: Sequence[Any]
    ) -> Sequence[Any]:
        """Leave inputs and state as eager would, and return the outputs."""
        outputs = self._write_back(inputs, state, results)
        for index, _, shape, strides, shift in self._reshaped:
            tensor = inputs[index]
            outputs = [output.view_as(output) if output is tensor else output for output in outputs]
            tensor.as_strided_(shape, strides, tensor.storage_offset() + shift)
        return outputs

    def _write_back(
        self, inputs: Sequence[Any], state: Mapping[str, Any], results: Sequence[Any]
    ) -> Sequence[Any]:
        writes = self._signature.writes
        if not writes:
            return results
        count = len(results) - len(writes)
        targets = [inputs[target] if isinstance(target, int) else state[target] for target in writes]
        results = list(results)
        views = {
            index: _same_view(results[index], results[count + slot], targets[slot])
            for index, slot in self._aliased_outputs.items()
        }
        # A result may be the old contents of a target: a value from before the write, or half of a swap.
        tensors = {-1 - index: target for index, target in enumerate(targets)}
        tensors |= {index: value for index, value in enumerate(results) if isinstance(value, torch.Tensor)}
        for index in {max(pair) for pair in sharing_memory(tensors, range(-len(targets), 0))}:
            if index >= 0 and views.get(index) is None:
                results[index] = results[index].clone()
        with torch.no_grad():
            for target, value in zip(targets, results[count:]):
                _store(target, value)
        return [results[index] if (view := views.get(index)) is None else view for index in range(count)]


def _store(target: torch.Tensor, value: torch.Tensor) -> None:
    for dim, stride in enumerate(target.stride()):
        if type(stride) is int and stride == 0 and target.shape[dim] > 1:  # `copy_` refuses repeats.
            target, value = target.narrow(dim, 0, 1), value.narrow(dim, 0, 1)
    target.copy_(value)


def _same_view(output: Any, value: torch.Tensor, target: torch.Tensor) -> torch.Tensor | None:
    """The part of `target` that `output` is of its new value; None if the output is a copy by now."""
    if output is value:
        return target
    if torch.compiler.is_compiling() or not isinstance(output, torch.Tensor):
        return None
    if output.is_neg() or storage_id(output) != storage_id(value):
        return None
    size, whole = output.element_size(), geometry_of(value).in_bytes(value.element_size())
    part = geometry_of(output).in_bytes(size)
    start = target.storage_offset() * target.element_size() + part.offset - whole.offset
    is_alike = same_strides(value.shape, value.stride(), target.stride())
    if not is_alike or part.offset < whole.offset or part.end > whole.end or start % size:
        return None
    if output.dtype != target.dtype:
        target = output.new_empty(0).set_(target.untyped_storage())
    view = target.as_strided(output.shape, output.stride(), start // size)
    return view.conj() if output.is_conj() != view.is_conj() else view
