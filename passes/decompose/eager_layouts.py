"""The strides that a function's values have in eager, as torch's meta kernels give them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue

from ...analysis.devices import devices_of
from ...core.errors import ScopeIRError
from ...core.sizes import evaluate, names_in, parse_size
from ...core.xdsl_private import nested_ops, operands_of
from ...dialects.aten.ops import AtenOp
from ...dialects.model.declarations import GetOp, params_of
from ...dialects.model.placement import CONTIGUOUS, Placement
from ...dialects.model.signature import read_signature
from ...dialects.structure import module_of
from ...dialects.types import INT, tensor_info
from ...rewriting.templates.torch_private import fake_mode, isolated
from ...runtime.operators import run_op
from ...runtime.torch_private import storage_id
from ...runtime.values import TORCH_DTYPES

# Any size above 1 gives the same order of dimensions. This one divides well, as reshapes and pooling need.
_SAMPLE_SIZE = 96
_STORAGE_SIZE = 2**48


class EagerLayout(NamedTuple):
    shape: tuple[int, ...]
    """Each dynamic size is at a sample value."""
    strides: tuple[int, ...]
    dtype: torch.dtype
    device: str
    is_view: bool = False
    """Of the first operand of the op that gives it."""


def eager_layouts(function: FuncOp) -> dict[SSAValue, EagerLayout]:
    """A value that no kernel can tell about, such as the result of `nonzero`, is taken to be contiguous."""
    module = module_of(function)
    signature, params, devices = read_signature(function), params_of(module), devices_of(module)
    known: dict[SSAValue, Any] = {}
    results: dict[tuple[Any, ...], list[Any] | None] = {}

    def declared(value: SSAValue, placement: Placement, sizes: list[int]) -> Any:
        remaining = iter(sizes)
        if (info := tensor_info(value.type)) is None:
            return next(remaining, _SAMPLE_SIZE) if value.type == INT else 0.5
        shape = tuple(next(remaining, _SAMPLE_SIZE) if size is None else size for size in info.shape)
        place = TORCH_DTYPES[info.dtype], devices.get(value, "cpu")
        return EagerLayout(shape, placement.strides_for(shape), *place)

    for value, each in zip(function.args, signature.inputs):
        known[value] = declared(value, each.placement, [_sample(dim, signature.ranges) for dim in each.dims])
    with isolated(keeps_composites=False), fake_mode():
        for op in nested_ops(function):
            found = None
            if isinstance(op, GetOp):
                found = [
                    declared(op.results[0], params[params[op.symbol].tied_to or op.symbol].placement, [])
                ]
            elif isinstance(op, AtenOp):
                operands = [known[value] for value in operands_of(op)]
                key = (op.binding, *operands, *map(type, operands))
                found = results[key] if key in results else results.setdefault(key, _run(op, operands))
            unknown: list[SSAValue] = [
                value for region in op.regions for block in region.blocks for value in block.args
            ]
            if found is None or len(found) != len(op.results):
                unknown += op.results
            else:
                known.update(zip(op.results, found))
            known.update({value: declared(value, CONTIGUOUS, []) for value in unknown})
    return {value: layout for value, layout in known.items() if type(layout) is EagerLayout}


def _sample(dim: str, ranges: Mapping[str, tuple[int, int | None]]) -> int:
    expression = parse_size(dim)
    bounds = {name: ranges.get(name, (0, None)) for name in names_in(expression)}
    sizes = {name: max(low, min(_SAMPLE_SIZE, high or _SAMPLE_SIZE)) for name, (low, high) in bounds.items()}
    try:
        return int(evaluate(expression, sizes))
    except ScopeIRError:
        return _SAMPLE_SIZE


def _fake(operand: Any) -> Any:
    if type(operand) is not EagerLayout:
        return operand
    return torch.empty_strided(operand.shape, operand.strides, dtype=operand.dtype, device=operand.device)


def _run(op: AtenOp, operands: list[Any]) -> list[Any] | None:
    try:
        fakes = [_fake(each) for each in operands]
        if op.stem == "as_strided":  # It may reach beyond its operand.
            fakes[0] = fakes[0].new_empty(_STORAGE_SIZE).as_strided(fakes[0].shape, fakes[0].stride())
        returned = run_op(op, fakes)
    except Exception:
        return None
    source = storage_id(fakes[0]) if fakes and isinstance(fakes[0], torch.Tensor) else None

    def layout(tensor: torch.Tensor) -> EagerLayout:
        geometry = tuple(tensor.shape), tensor.stride()
        return EagerLayout(*geometry, tensor.dtype, str(tensor.device), storage_id(tensor) == source)

    return [layout(each) if isinstance(each, torch.Tensor) else each for each in returned]
