"""Whether what a model keeps from a call at other sizes, such as a table, changes what the next call computes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from xdsl.ir import SSAValue

from ....core.document import Document
from ....core.sizes import substitute
from ....core.xdsl_private import block_ops, operands_of
from ....dialects.aten.ops import AtenOp
from ....dialects.effects import effects_of
from ....dialects.model.declarations import GetOp
from ....dialects.structure import entry_function
from ....runtime.inference import map_nested
from ....runtime.operators import run_op
from ....runtime.state import state_tensors
from .dynamic_shapes import with_dynamic_shapes
from .example_call import ExampleCall
from .repeated_calls import starts_call

Rebuild = Callable[[Sequence[Any]], tuple[tuple[Any, ...], dict[str, Any]]]
"""Makes the args and kwargs of a call from the leaves of the example."""


def other_calls(static_call: ExampleCall, dynamic_shapes: Any) -> list[Rebuild]:
    """With all dynamic sizes doubled, and halved."""
    call = with_dynamic_shapes(static_call, dynamic_shapes)

    def rebuild(values: dict[str, int], leaves: Sequence[Any]) -> Any:
        remaining = iter(leaves)
        given = [leaf if isinstance(leaf, int) else next(remaining) for leaf in call.leaves]
        shapes = map_nested(lambda size: substitute(size, values), call.shapes)
        return call.with_leaves(list(map(resized, given, shapes)))

    sizes = call.sizes.items()
    doubled = {name: min(2 * size.example, size.high or 2 * size.example) for name, size in sizes}
    halved = {name: max(size.example // 2, size.low, 1) for name, size in sizes}
    return [partial(rebuild, doubled), partial(rebuild, halved)]


def resized(leaf: Any, shape: Any) -> Any:
    """An example at other sizes: cut off, or repeated."""
    if type(shape) is not tuple:
        return leaf if shape is None else shape
    if leaf.numel() == 0:
        return leaf.new_zeros(shape)
    for dim, size in enumerate(shape):
        if size != leaf.shape[dim]:
            leaf = leaf.index_select(dim, torch.arange(size, device=leaf.device) % leaf.shape[dim])
    return leaf


def last_calls_agree(first: Document, second: Document) -> bool:
    """Whether the last call in each applies the same ops, with the same tables, to its inputs."""
    own, other = _last_call(first), _last_call(second)
    return len(own) == len(other) and all(map(_are_alike, own, other))


def _last_call(document: Document) -> list[Any]:
    """Each op that depends on an input, followed by the values of those of its operands that do not."""
    function = entry_function(document.module)
    state = state_tensors(document)
    known: dict[SSAValue, Any] = {}
    found: list[Any] = []
    for op in block_ops(function.body.block):
        operands = operands_of(op)
        found = [] if starts_call(op) else found
        if isinstance(op, GetOp):
            if op.symbol in state:
                known[op.results[0]] = state[op.symbol]
        elif (
            isinstance(op, AtenOp) and not effects_of(op).is_random and all(map(known.__contains__, operands))
        ):
            known.update(zip(op.results, run_op(op, [known[operand] for operand in operands])))
        else:
            found += [f"{op.name} {op.properties}", *map(known.get, operands)]
    return found


def _are_alike(own: Any, other: Any) -> bool:
    if own is other or not (isinstance(own, torch.Tensor) and isinstance(other, torch.Tensor)):
        return own is other or (type(own) is type(other) and own == other)
    if own.dim() != other.dim() or own.dtype != other.dtype:
        return False
    shared = tuple(map(slice, map(min, own.shape, other.shape)))  # A table that is indexed may be longer.
    return torch.allclose(own[shared], other[shared], atol=1e-6, equal_nan=True)
