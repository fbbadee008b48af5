"""Shape rules of the ops that select, rearrange, join or pad elements."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

from ...core.dtypes import DTYPES
from ...core.sizes import compute, exact_quotient
from ...dialects.aten.schema import per_dimension
from ...dialects.aten.traits import MASK_DTYPES, PERMUTES
from .context import Shape, ShapeContext, Shaped, Undecided, ceil_div, shape_rule, with_size, wrap


def _with_rest(c: ShapeContext, sizes: Any, total: Any) -> Shape:
    """Works out the size that is given as -1."""
    if -1 in sizes:
        divisor = 1
        for size in (size for size in sizes if size != -1):
            quotient = exact_quotient(total, size)
            total, divisor = (total, divisor * size) if quotient is None else (quotient, divisor)
        rest = total // divisor
        return tuple(rest if size == -1 else size for size in sizes)
    result = list(sizes)
    for dim, size in enumerate(sizes):
        if not c.facts.proves("ge", size, 0) and (others := math.prod(with_size(sizes, dim))) != 0:
            result[dim] = c.choose(compute("lt", size, 0), total // others, size)
    return tuple(result)


@shape_rule("view _unsafe_view reshape _reshape_alias _reshape_copy")
def _view(c: ShapeContext, x: Shaped, sizes: Any, *_: Any) -> Shape:
    return _with_rest(c, sizes, x.numel)


@shape_rule("view.dtype")
def _view_dtype(c: ShapeContext, x: Shaped, dtype: str) -> Shape:
    old, new = DTYPES[x.dtype].bytes, DTYPES[dtype].bytes
    return x.shape if old == new else with_size(x.shape, -1, x.shape[-1] * old // new)


@shape_rule("view_as reshape_as expand_as resize_as")
def _like_second(c: ShapeContext, x: Shaped, other: Shaped, *_: Any) -> Shape:
    return other.shape


def _at_least(rank: int, c: ShapeContext, tensors: Shaped | list[Shaped]) -> list[Shape]:
    shapes = [x.shape for x in ([tensors] if isinstance(tensors, Shaped) else tensors)]
    shapes = [(1,) * (min(rank, 2) - len(shape)) + shape for shape in shapes]
    return [shape + (1,) * (rank - len(shape)) for shape in shapes]


for _rank in (1, 2, 3):
    shape_rule(f"atleast_{_rank}d")(partial(_at_least, _rank))


@shape_rule("flatten ravel")
def _flatten(c: ShapeContext, x: Shaped, first: int = 0, last: int = -1) -> Shape:
    first, end = wrap(first, x.rank), wrap(last, x.rank) + 1
    return (*x.shape[:first], math.prod(x.shape[first:end]), *x.shape[end:])


@shape_rule("unflatten")
def _unflatten(c: ShapeContext, x: Shaped, dim: int, sizes: Any) -> Shape:
    return with_size(x.shape, dim, *_with_rest(c, sizes, x.shape[dim]))


@shape_rule("unsqueeze")
def _unsqueeze(c: ShapeContext, x: Shaped, dim: int, size: Any = 1) -> Shape:
    dim = wrap(dim, x.rank + 1)
    return (*x.shape[:dim], size, *x.shape[dim:])


@shape_rule("squeeze")
def _squeeze(c: ShapeContext, x: Shaped, dims: Any = None) -> Shape:
    dims = range(x.rank) if dims is None else [wrap(dim, x.rank) for dim in per_dimension(dims, 1)]
    return tuple(n for dim, n in enumerate(x.shape) if dim not in dims or not c.decide(compute("eq", n, 1)))


@shape_rule("expand broadcast_to")
def _expand(c: ShapeContext, x: Shaped, sizes: Any, *_: Any) -> Shape:
    old = (0,) * (len(sizes) - x.rank) + x.shape
    return tuple(c.choose(compute("lt", size, 0), kept, size) for size, kept in zip(sizes, old))


@shape_rule("broadcast_tensors")
def _broadcast_tensors(c: ShapeContext, tensors: list[Shaped]) -> list[Shape]:
    return [c.broadcast(*(x.shape for x in tensors))] * len(tensors)


@shape_rule("meshgrid")
def _meshgrid(c: ShapeContext, tensors: list[Shaped], indexing: str = "ij") -> list[Shape]:
    sizes = [x.numel for x in tensors]
    return [(*(sizes[:2][::-1] if indexing == "xy" else sizes[:2]), *sizes[2:])] * len(tensors)


def permutation(name: str, args: Sequence[Any], rank: int) -> list[int] | None:
    """For each dimension of the result, the operand's, if the view with these further arguments only reorders."""
    dims = list(range(rank))
    if name in ("t", "numpy_T", "matrix_H"):
        return dims[::-1]
    if name == "permute":
        return [dims[dim] for dim in args[0]]
    if name in ("transpose", "swapaxes", "swapdims", "mT", "mH", "adjoint"):
        first, second = args or (-1, -2)
        if rank:
            dims[first], dims[second] = dims[second], dims[first]
        return dims
    if name in ("movedim", "moveaxis"):
        sources, targets = ([wrap(dim, rank) for dim in per_dimension(given, 1)] for given in args)
        placed, rest = dict(zip(targets, sources)), [dim for dim in dims if dim not in sources]
        return [placed[dim] if dim in placed else rest.pop(0) for dim in dims]
    return None


def _permuted(name: str, c: ShapeContext, x: Shaped, *args: Any) -> Shape:
    return tuple(x.shape[dim] for dim in permutation(name, args, x.rank) or ())


for _name in (*PERMUTES, "mH", "adjoint", "matrix_H"):
    shape_rule(_name)(partial(_permuted, _name))


@shape_rule("rot90")
def _rot90(c: ShapeContext, x: Shaped, turns: int, dims: list[int]) -> Any:
    return _permuted("transpose", c, x, *dims) if turns % 2 else x.shape


@shape_rule("slice")
def _slice(c: ShapeContext, x: Shaped, dim: int, start: Any, end: Any, step: Any) -> Shape:
    return with_size(x.shape, dim, c.slice_length(x.shape[dim], start, end, step))


@shape_rule("narrow narrow_copy")
def _narrow(c: ShapeContext, x: Shaped, dim: int, start: Any, length: Any) -> Shape:
    return with_size(x.shape, dim, length)


@shape_rule("select")
def _select(c: ShapeContext, x: Shaped, dim: int, index: Any) -> Shape:
    return with_size(x.shape, dim)


@shape_rule("diagonal linalg_diagonal")
def _diagonal(c: ShapeContext, x: Shaped, offset: Any, a: int, b: int) -> Shape:
    length = c.min(x.shape[a] + c.min(offset, 0), x.shape[b] - c.max(offset, 0))
    dims = wrap(a, x.rank), wrap(b, x.rank)
    return (*(size for dim, size in enumerate(x.shape) if dim not in dims), c.max(length, 0))


@shape_rule("diag_embed")
def _diag_embed(c: ShapeContext, x: Shaped, offset: int, a: int = -2, b: int = -1) -> Shape:
    side = x.shape[-1] + abs(offset)
    return _permuted("movedim", c, Shaped((*x.shape[:-1], side, side), x.dtype), [-2, -1], [a, b])


@shape_rule("diag")
def _diag(c: ShapeContext, x: Shaped, offset: int) -> Any:
    return _diag_embed(c, x, offset) if x.rank == 1 else _diagonal(c, x, offset, 0, 1)


@shape_rule("unfold")
def _unfold(c: ShapeContext, x: Shaped, dim: int, size: Any, step: Any) -> Shape:
    return (*(x.shape and with_size(x.shape, dim, (x.shape[dim] - size) // step + 1)), size)


@shape_rule("view_as_real")
def _view_as_real(c: ShapeContext, x: Shaped) -> Shape:
    return (*x.shape, 2)


@shape_rule("view_as_complex")
def _view_as_complex(c: ShapeContext, x: Shaped) -> Shape:
    return x.shape[:-1]


@shape_rule("split unsafe_split split_with_sizes unsafe_split_with_sizes")
def _split(c: ShapeContext, x: Shaped, sizes: Any, dim: int) -> list[Shape]:
    if not isinstance(sizes, list | tuple):
        whole = c.count(c.max(ceil_div(x.shape[dim], c.max(sizes, 1)), 1)) - 1
        sizes = [*[sizes] * whole, x.shape[dim] - sizes * whole]
    c.same(sum(sizes), x.shape[dim])
    return [with_size(x.shape, dim, size) for size in sizes]


@shape_rule("chunk unsafe_chunk")
def _chunk(c: ShapeContext, x: Shaped, chunks: int, dim: int) -> Any:
    size = ceil_div(x.shape[dim], chunks)
    last = x.shape[dim] - size * (chunks - 1)
    if c.decide(compute("or", compute("gt", last, 0), compute("eq", x.shape[dim], 0))) or last == size:
        return _split(c, x, [*[size] * (chunks - 1), last], dim)
    return _split(c, x, size, dim)


@shape_rule("tensor_split.sections tensor_split.indices")
def _tensor_split(c: ShapeContext, x: Shaped, where: Any, dim: int) -> Any:
    if isinstance(where, list | tuple):
        return [_slice(c, x, dim, start, end, 1) for start, end in zip([0, *where], [*where, None])]
    count = c.count(where)
    return _split(c, x, [ceil_div(x.shape[dim] - part, count) for part in range(count)], dim)


for _dim, _name in enumerate(("vsplit", "hsplit", "dsplit")):
    shape_rule(_name)(lambda c, x, where, dim=_dim: _tensor_split(c, x, where, min(dim, x.rank - 1)))


@shape_rule("unbind")
def _unbind(c: ShapeContext, x: Shaped, dim: int) -> list[Shape]:
    return [with_size(x.shape, dim)] * c.count(x.shape[dim])


@shape_rule("cat concat concatenate")
def _cat(c: ShapeContext, tensors: list[Shaped], dim: int) -> Shape:
    rank = max(x.rank for x in tensors)  # An empty vector may be joined to anything.
    columns = zip(*(x.shape for x in tensors if x.rank == rank))
    return tuple(
        sum(sizes) if at == wrap(dim, rank) else reduce(c.same, sizes) for at, sizes in enumerate(columns)
    )


@shape_rule("stack")
def _stack(c: ShapeContext, tensors: list[Shaped], dim: int) -> Any:
    shape = tuple(reduce(c.same, sizes) for sizes in zip(*(x.shape for x in tensors)))
    return _unsqueeze(c, Shaped(shape, ""), dim, len(tensors))


@shape_rule("hstack")
def _hstack(c: ShapeContext, tensors: list[Shaped]) -> Any:
    return _cat(c, [Shaped(x.shape or (1,), "") for x in tensors], int(tensors[0].rank > 1))


@shape_rule("vstack row_stack")
def _vstack(c: ShapeContext, tensors: list[Shaped]) -> Any:
    return _cat(c, [Shaped((1,) * (2 - x.rank) + x.shape, "") for x in tensors], 0)


@shape_rule("repeat tile")
def _repeat(c: ShapeContext, x: Shaped, counts: Any) -> Shape:
    sizes, counts = (1,) * (len(counts) - x.rank) + x.shape, [1] * (x.rank - len(counts)) + list(counts)
    return tuple(size * count for size, count in zip(sizes, counts))


@shape_rule("repeat_interleave")
def _repeat_interleave(c: ShapeContext, x: Shaped, *_: Any) -> Shape:
    counts, dim, total = c.args["repeats"], c.args.get("dim"), c.args["output_size"]
    shape = (x.numel,) if dim is None else x.shape
    return with_size(shape, dim or 0, total if isinstance(counts, Shaped) else shape[dim or 0] * counts)


@shape_rule("""pad constant_pad_nd _pad_circular _pad_enum reflection_pad1d reflection_pad2d reflection_pad3d
    replication_pad1d replication_pad2d replication_pad3d""")
def _pad(c: ShapeContext, x: Shaped, pads: Any, *_: Any) -> Shape:
    added = [before + after for before, after in zip(pads[::2], pads[1::2])][::-1]
    return tuple(size + more for size, more in zip(x.shape, [0] * (x.rank - len(added)) + added))


@shape_rule("index _unsafe_index")
def _index(c: ShapeContext, x: Shaped, indices: list[Shaped | None]) -> Shape:
    dims: list[int] = []
    shapes: list[Shape] = []
    masks = end = 0
    for index in indices:
        is_mask = index is not None and index.dtype in MASK_DTYPES
        start, end = end, end + (index.rank if index and is_mask else 1)
        if index is not None:
            dims += range(start, end)
            masks += is_mask
            shapes += [] if is_mask else [index.shape]
    if not dims:
        raise Undecided
    picked = c.broadcast(*shapes)
    if masks:
        picked = (*picked[:-1], picked[-1] if picked and c.facts.proves("ne", picked[-1], 1) else None)
    kept = [size for dim, size in enumerate(x.shape) if dim not in dims]
    place = dims[0] if dims[-1] - dims[0] == len(dims) - 1 else 0
    return (*kept[:place], *picked, *kept[place:])


@shape_rule("index_select")
def _index_select(c: ShapeContext, x: Shaped, dim: int, index: Shaped) -> Shape:
    return x.shape and with_size(x.shape, dim, index.numel)


@shape_rule("gather take")
def _gather(c: ShapeContext, *_: Any) -> Shape:
    return c.args["index"].shape


@shape_rule("take_along_dim")
def _take_along_dim(c: ShapeContext, x: Shaped, index: Shaped, dim: int | None) -> Shape:
    return (index.numel,) if dim is None else c.broadcast(with_size(x.shape, dim, 1), index.shape)


@shape_rule("nonzero argwhere")
def _nonzero(c: ShapeContext, x: Shaped) -> Shape:
    return None, x.rank


@shape_rule("nonzero_static")
def _nonzero_static(c: ShapeContext, x: Shaped, size: Any, *_: Any) -> Shape:
    return size, x.rank


@shape_rule("masked_select bincount")
def _some_elements(c: ShapeContext, *_: Any) -> Shape:
    return (None,)


@shape_rule("where nonzero_numpy")
def _indices(c: ShapeContext, x: Shaped) -> list[Shape]:
    return [(None,)] * max(x.rank, 1)
