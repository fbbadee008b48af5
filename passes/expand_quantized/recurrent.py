"""Dynamically quantized recurrent layers. Each step rounds the state anew, so a layer becomes a `model.scan`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import torch
from torch.nn.functional import linear
from xdsl.ir import SSAValue

from ...core.rewriter import Cursor
from ...dialects.aten.ops import AtenOp
from ...rewriting.templates.functions import FunctionTracer
from ..decompose.loops import scan_layer
from ..decompose.rules.recurrent import step
from .grids import SMALLEST_SCALE

Packed = Mapping[SSAValue, Mapping[str, Any]]
"""For each packed value, the arguments of the op that packs it."""


@cache
def _product(reduce_range: bool | None) -> Callable[..., torch.Tensor]:
    """With float16 weights, which have no `reduce_range`, the input is not rounded."""

    def rounding(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
        low, high = x.amin().clamp(max=0), x.amax().clamp(min=0)
        scale = ((high - low) / (127 if reduce_range else 255)).clamp(min=SMALLEST_SCALE)
        lowest = (low / scale).round()
        return linear((x / scale).round().clamp(lowest, lowest + 255) * scale, weight, bias)

    return linear if reduce_range is None else rounding


def _weights(cell: Mapping[str, Any], packed: Packed) -> list[list[Any]]:
    return [[packed[cell[key]]["W"], packed[cell[key]]["B"]] for key in ("w_ih", "w_hh")]


def _state(args: Mapping[str, Any]) -> list[SSAValue]:
    return args["hx"] if isinstance(args["hx"], list) else [args["hx"]]


def expand_cell(cursor: Cursor, tracer: FunctionTracer, op: AtenOp, packed: Packed) -> list[SSAValue]:
    name, args = op.schema.name.removeprefix("quantized_").removesuffix("_cell_dynamic"), op.args
    for_input, for_step = _weights(args, packed)
    product = _product(None if args["w_ih"].owner.name.endswith("fp16") else True)
    from_input = tracer.insert(cursor, product, args["input"], *for_input)
    return tracer.insert(cursor, step, name, from_input, _state(args), *for_step, product=product)


def expand_layers(cursor: Cursor, tracer: FunctionTracer, op: AtenOp, packed: Packed) -> list[SSAValue]:
    name, args = op.schema.name.removeprefix("quantized_"), op.args

    def reversed_if(condition: int, x: SSAValue) -> SSAValue:
        return tracer.insert(cursor, torch.flip, x, [0]) if condition else x

    def length_first(x: SSAValue) -> SSAValue:
        return tracer.insert(cursor, torch.transpose, x, 0, 1) if args["batch_first"] else x

    x, directions, finals = length_first(args["input"]), 1 + args["bidirectional"], []
    for layer in range(args["num_layers"]):
        if layer and args["train"] and args["dropout"]:
            x = tracer.insert(cursor, torch.dropout, x, args["dropout"], True)
        outputs = []
        for is_reversed in range(directions):
            index = layer * directions + is_reversed
            cell = packed[args["params"][index]]
            state = [tracer.insert(cursor, torch.narrow, part, 0, index, 1) for part in _state(args)]
            weights, product = _weights(cell, packed), _product(cell.get("reduce_range"))
            loop = scan_layer(cursor, tracer, name, reversed_if(is_reversed, x), state, weights, product)
            outputs.append(reversed_if(is_reversed, loop.results[0]))
            finals.append(loop.results[1:])
        x = tracer.insert(cursor, torch.cat, outputs, -1)
    return [length_first(x), *(tracer.insert(cursor, torch.cat, list(parts)) for parts in zip(*finals))]
