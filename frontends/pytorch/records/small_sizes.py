"""torch.export reasons as if no dynamic size were 0 or 1. Where its graph shows that, calls check it. No torch."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from xdsl.dialects.func import FuncOp

from ....analysis.sizes import SizeAnalysis
from ....core.provenance import origin_of
from ....core.sizes import Expr, compute, names_in
from ....core.xdsl_private import nested_ops
from ....dialects.aten.ops import AtenOp
from ....dialects.effects import aten_name
from ....dialects.model.input_sizes import size_names
from ....dialects.model.signature import read_signature, write_signature
from ....dialects.types import info_of


def guard_small_sizes(function: FuncOp) -> None:
    signature = read_signature(function)
    if not (names := set(size_names(signature))):
        return
    sizes = SizeAnalysis(function)
    for op in nested_ops(function):
        for condition in _assumptions(op, sizes) if isinstance(op, AtenOp) else ():
            is_open = isinstance(condition, Expr) and names_in(condition) <= names
            if is_open and str(condition) not in signature.guards:
                signature.guards.append(str(condition))
                if (origin := origin_of(op)) and origin.source:
                    signature.sources[str(condition)] = origin.source
    write_signature(function, signature)


def _assumptions(op: AtenOp, sizes: SizeAnalysis) -> Iterator[Any]:
    name = aten_name(op).removesuffix("_copy").removesuffix("_")
    if name not in ("squeeze", "slice") or not (shape := sizes.shape(op.operands[0])):
        return
    args = op.args
    dims = args.get("dim", range(len(shape)))
    if name == "squeeze":  # It kept the dimension, whose size it took for more than 1.
        yield from (
            compute("ne", shape[dim], 1)
            for dim in ([dims] if type(dims) is int else dims)
            if type(shape[dim]) is not int
        )
    elif info_of(op.results[0]).shape[dims] is not None:  # It took the bounds for lying inside.
        bounds = [
            abs(args[end]) for end in ("start", "end") if type(args[end]) is int and abs(args[end]) <= 2
        ]
        yield compute("ge", shape[dims], max(bounds, default=0)) if any(bounds) else True
