"""A signature in which some of the dynamic sizes have become static."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from ..core.errors import ScopeIRError, did_you_mean
from ..core.limits import MAX_SIZE
from ..core.sizes import Expr, names_in, parse_size, substitute, symbol
from ..dialects.model.input_sizes import check_sizes, facts_of, size_names
from ..dialects.model.signature import Input, Signature
from ..dialects.types import tensor_info
from .builder import type_for


def with_fixed_sizes(signature: Signature, sizes: Mapping[str, int]) -> Signature:
    _check_request(signature, sizes)
    while sizes:
        check_sizes(signature, sizes)
        signature = _with_sizes(signature, sizes)
        facts = facts_of(signature)  # A guard such as `n == 2*seq` fixes another size.
        sizes = {name: n for name in size_names(signature) if type(n := facts.simplify(symbol(name))) is int}
    return signature


def _check_request(signature: Signature, sizes: Mapping[str, int]) -> None:
    names = size_names(signature)
    listed = f"; its dynamic sizes are {', '.join(names)}" if names else "; it has no named dynamic sizes"
    if not sizes:
        raise ScopeIRError(
            f"the pass 'fix-sizes' needs sizes, as in fix-sizes{{batch=1}}, for the program{listed}"
        )
    for name, size in sizes.items():
        if name not in names:
            raise ScopeIRError(f"the program has no size '{name[:100]}'{did_you_mean(name, names) or listed}")
        if type(size) is not int or abs(size) > MAX_SIZE:
            raise ScopeIRError(f"the size '{name}' must be an integer of at most 63 bits, got {size!r:.50}")


def _with_sizes(signature: Signature, sizes: Mapping[str, int]) -> Signature:
    guards = {text: substitute(parse_size(text), sizes) for text in signature.guards}
    guards = {text: str(guard) for text, guard in guards.items() if type(guard) is Expr}
    sources = signature.sources.items()
    return replace(
        signature,
        inputs=[_input_with_sizes(item, sizes) for item in signature.inputs],
        guards=list(dict.fromkeys(guards.values())),
        ranges={name: bounds for name, bounds in signature.ranges.items() if name not in sizes},
        examples={name: size for name, size in signature.examples.items() if name not in sizes},
        sources={
            guards.get(key, key): line for key, line in sources if names_in(parse_size(key)) - sizes.keys()
        },
    )


def _input_with_sizes(item: Input, sizes: Mapping[str, int]) -> Input:
    dims = [substitute(size, sizes) for size in item.sizes]
    if (info := tensor_info(item.type)) is None or not dims:
        return replace(item, dims=tuple(map(str, dims)))
    if negative := [size for size in dims if type(size) is int and size < 0]:
        raise ScopeIRError(f"with these sizes, the input '{item.name}' would have the size {negative[0]}")
    remaining = iter(dims)
    shape = [next(remaining) if size is None else size for size in info.shape]
    return replace(
        item, type=type_for(shape, info.dtype), dims=tuple(str(n) for n in dims if type(n) is Expr)
    )
