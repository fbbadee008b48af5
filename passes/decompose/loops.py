"""A recurrent layer as a `model.scan`, for a sequence whose length is dynamic or too great to unroll."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from torch.nn.functional import linear
from xdsl.ir import Block, SSAValue

from ...core.rewriter import Cursor
from ...dialects.aten.constants import to_attribute
from ...dialects.model.control_flow import ScanOp, YieldOp
from ...dialects.types import info_of, tensor_type
from ...rewriting.templates.functions import FunctionTracer
from .rules.recurrent import RECURRENT, split_weights, step
from .shortcuts import OpCall


class Loop(NamedTuple):
    op: ScanOp
    """Its body is not lowered yet."""
    results: list[SSAValue]


def recurrent_loop(
    cursor: Cursor, tracer: FunctionTracer, call: OpCall, operands: Sequence[SSAValue]
) -> Loop | None:
    """None for any call but that of one layer that runs forward along the first dimension."""
    name, args = call.op_class.stem, call.binding.arguments(operands)
    if name not in RECURRENT or call.op_class.name != f"aten.{name}.input":
        return None
    if args["num_layers"] != 1 or args["bidirectional"] or args["batch_first"]:
        return None
    state = args["hx"] if name == "lstm" else [args["hx"]]
    weights = split_weights(args["params"], args["has_biases"])
    return scan_layer(cursor, tracer, name, args["input"], state, weights)


def scan_layer(
    cursor: Cursor,
    tracer: FunctionTracer,
    name: str,
    x: SSAValue,
    state: Sequence[SSAValue],
    weights: Sequence[Sequence[Any]],
    product: Callable[..., Any] = linear,
) -> Loop:
    """`weights` has the further arguments of `product` for the input, and then those for the state."""
    for_input, for_step = weights
    rows = tracer.insert(cursor, product, x, *for_input)
    state = tracer.insert(cursor, _first_state, state)
    (length, *row_shape), dtype = info_of(rows)
    body = Block(arg_types=[*(part.type for part in state), tensor_type(row_shape, dtype)])
    # Until the body is part of a loop, no analysis can follow its arguments.
    for argument, outer in zip(body.args, (*state, rows)):
        tracer.sizes.define(argument, tracer.sizes.shape(outer)[-2:])
        if outer in tracer.devices:
            tracer.devices[argument] = tracer.devices[outer]
    inside = Cursor(body)
    inside.location = cursor.location
    *carried, row = body.args
    inside.insert(YieldOp.of(tracer.insert(inside, _round, product, name, row, carried, *for_step)))
    types = [*(part.type for part in state), tensor_type([length, *info_of(state[0]).shape], dtype)]
    loop = cursor.insert(ScanOp.around([*state, rows], types, [body], carried=to_attribute(len(state))))
    *final, outputs = loop.results
    return Loop(loop, [outputs, *tracer.insert(cursor, _last_state, final)])


def _first_state(state: list[Any]) -> list[Any]:
    return [part[0].clone() for part in state]


def _round(product: Callable[..., Any], name: str, *args: Any) -> list[Any]:
    """torch's own scan takes no result twice."""
    state = step(name, *args, product=product)
    return [*state, state[0].clone()]


def _last_state(state: list[Any]) -> list[Any]:
    return [part.unsqueeze(0) for part in state]
