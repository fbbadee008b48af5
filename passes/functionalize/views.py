"""Reads each view op as steps. A result of `split` or `unbind` is a step of its own, so it is rebuilt alone."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from xdsl.ir import SSAValue

from ...dialects.aten.ops import AtenOp
from ...dialects.effects import returns_operand
from ...dialects.types import INT, TensorInfo, info_of
from . import steps
from .emitter import Formula, Size, compute, product, sizes_of
from .steps import Step

_SPLIT_DIMS = {"vsplit": 0, "hsplit": 1, "dsplit": 2}
_SPLITS = {"split", "split_with_sizes", "chunk", "tensor_split", *_SPLIT_DIMS}
_IDENTITIES = {"alias", "detach", "data", "lift_fresh", "_fw_primal", "sum_to_size", "cartesian_prod"}
_MAX_SUM_TERMS = 64


def view_name(op: AtenOp) -> str:
    """`t` for `t_`, and `split` for `unsafe_split`. Empty for a custom op."""
    if op.schema.namespace != "aten":
        return ""
    return op.schema.name.removesuffix("_").removeprefix("unsafe_")


def steps_of(op: AtenOp, sources: Sequence[tuple[int, SSAValue]]) -> list[list[Step] | None]:
    """For each result, by index, the steps that lead to it from its source; None if we cannot repeat them."""
    name, args = view_name(op), list(op.args.values())
    if name in _SPLITS:
        return _pieces(op, name, sources[0][1])
    return [_steps(op, name, args[1:], index, source) for index, source in sources]


def _steps(op: AtenOp, name: str, args: list[Any], index: int, source: SSAValue) -> list[Step] | None:
    before, after = info_of(source), info_of(op.results[index])
    is_complex = "complex" in before.dtype
    if name == "unbind":
        return [steps.Select("aten.select.int", (args[0] % len(before.shape), index), *after)]
    if name in ("broadcast_tensors", "meshgrid"):
        return _broadcast(op, index, source)
    if name in ("real", "imag") and is_complex:
        return [steps.ComplexPart(op.name, (), *after)]
    if name == "_neg_view" or (name in ("conj", "_conj") and is_complex):
        return [steps.Flip("aten._neg_view" if name == "_neg_view" else "aten._conj", (), *after)]
    if name.startswith("view") and before.dtype != after.dtype:
        return [steps.Reinterpret(op.name, tuple(args), *after)]
    if returns_operand(op) or name in _IDENTITIES or op.name == "aten.view.dtype" or name == "_conj":
        return [steps.Same("aten.alias", (), *after)]
    if (dims := _permutation(name, args, len(before.shape))) is not None:
        permute = steps.Permute("aten.permute", (dims,), *after)
        is_conjugate = is_complex and name in ("mH", "adjoint", "matrix_H")
        return [permute, steps.Flip("aten._conj", (), *after)] if is_conjugate else [permute]
    if name in _READERS:
        return [_READERS[name](op, args, source, after)]
    if len(op.results) == 1 and not op.schema.arguments[0].is_list and name != "einsum":
        first, *others = op.schema.arguments
        is_plain = name != "slice_inverse" and not any(each.is_keyword_only or each.alias for each in others)
        return (
            [Step(op.name, tuple(args), *after)] if first.alias and is_plain and not op.is_declared else None
        )
    return _einsum(op, source, after) if name == "einsum" else None


def _permutation(name: str, args: list[Any], rank: int) -> list[int] | None:
    dims = list(range(rank))
    if name in ("t", "numpy_T", "matrix_H"):
        return dims[::-1]
    if name == "permute":
        return [dim % rank for dim in args[0]]
    if name in ("transpose", "swapaxes", "swapdims", "mT", "mH", "adjoint"):
        first, second = args or (-1, -2)
        if rank:
            dims[first], dims[second] = dims[second], dims[first]
        return dims
    if name in ("movedim", "moveaxis"):
        sources, targets = ([dim % (rank or 1) for dim in (a if type(a) is list else [a])] for a in args)
        placed, rest = dict(zip(targets, sources)), (dim for dim in dims if dim not in sources)
        return [placed[dim] if dim in placed else next(rest) for dim in dims]
    return None


def _einsum(op: AtenOp, source: SSAValue, after: TensorInfo) -> list[Step] | None:
    """With one operand and nothing to sum, it takes diagonals and permutes."""
    shape, dtype = info_of(source)
    given, arrow, wanted = op.args["equation"].replace(" ", "").partition("->")
    hidden = "".join(map(chr, range(256, 256 + len(shape) - len(given.replace("...", "")))))
    once = sorted(label for label in given.replace("...", "") if given.count(label) == 1)
    labels = list(given.replace("...", hidden))
    wanted = wanted.replace("...", hidden) if arrow else hidden + "".join(once)
    size_of = dict(zip(labels, shape))
    if set(wanted) != set(labels):
        return None
    found: list[Step] = []
    while repeated := next((label for label in labels if labels.count(label) > 1), None):
        first = labels.index(repeated)
        second = labels.index(repeated, first + 1)
        labels = [*(label for dim, label in enumerate(labels) if dim not in (first, second)), repeated]
        found.append(
            steps.Diagonal("aten.diagonal", (0, first, second), tuple(map(size_of.get, labels)), dtype)
        )
    return [*found, steps.Permute("aten.permute", ([labels.index(label) for label in wanted],), *after)]


def _broadcast(op: AtenOp, index: int, source: SSAValue) -> list[Step]:
    after = info_of(op.results[index])
    if op.schema.name == "broadcast_tensors":
        return [_expand(sizes_of(op.results[index]), source, after)]
    is_swapped = op.args.get("indexing") == "xy" and index < 2 <= len(op.results)
    dim = 1 - index if is_swapped else index
    sizes = [-1 if each == dim else 1 for each in range(len(after.shape))]
    line = tuple(after.shape[dim] if size < 0 else 1 for size in sizes)
    return [
        steps.Reshape("aten.view", (sizes,), line, after.dtype),
        steps.Expand("aten.expand", (sizes_of(op.results[index]),), *after),
    ]


def _expand(sizes: list[Size], source: SSAValue, after: TensorInfo) -> Step:
    before = info_of(source).shape
    if None not in after.shape and (1,) * (len(after.shape) - len(before)) + before == after.shape:
        return steps.Reshape("aten.view", (list(after.shape),), *after)
    return steps.Expand("aten.expand", (sizes,), *after)


def _reshape(op: AtenOp, args: list[Any], source: SSAValue, after: TensorInfo) -> Step:
    name, sizes = view_name(op), sizes_of(source)
    if None not in after.shape:
        sizes = list(after.shape)
    elif name in ("view_as", "reshape_as"):
        sizes = sizes_of(args[0])
    elif name == "flatten":
        first, last = (dim % len(sizes) for dim in args)
        sizes[first : last + 1] = [product(sizes[first : last + 1])]
    elif name == "unflatten":
        dim = args[0] % len(sizes)
        sizes[dim : dim + 1] = args[1]
    elif name.startswith("atleast"):
        dynamic = (size for size in sizes if not isinstance(size, int))
        sizes = [next(dynamic) if size is None else size for size in after.shape]
    else:
        sizes = [-1] if name in ("ravel", "flatten_dense_tensors") else args[0]
    return steps.Reshape("aten.view", (sizes,), *after)


def _squeeze(op: AtenOp, args: list[Any], source: SSAValue, after: TensorInfo) -> Step:
    return steps.Reshape(op.name.replace("squeeze_", "squeeze"), tuple(args), *after)


def _narrow(op: AtenOp, args: list[Any], source: SSAValue, after: TensorInfo) -> Step:
    dim, start, length = args
    size = sizes_of(source)[dim]
    if isinstance(start, SSAValue) and start.type != INT:
        start = Formula("aten._local_scalar_dense", (start,))
    if not isinstance(start, int):
        # A negative start counts from the end; `start // (size + 1)` is then -1, and otherwise 0.
        start = compute(
            "sub", start, compute("mul", compute("floordiv", start, compute("add", size, 1)), size)
        )
    elif start < 0:
        start = compute("add", size, start)
    return _slice(dim % len(after.shape), start, compute("add", start, length), after)


def _slice(dim: int, start: Size | None, end: Size | None, after: TensorInfo) -> Step:
    return steps.Slice("aten.slice.Tensor", (dim, start, end, 1), *after)


def _diagonal(op: AtenOp, args: list[Any], source: SSAValue, after: TensorInfo) -> Step:
    rank = len(after.shape) + 1
    return steps.Diagonal("aten.diagonal", (args[0], args[1] % rank, args[2] % rank), *after)


def _along_dim(step: type[Step]) -> Callable[[AtenOp, list[Any], SSAValue, TensorInfo], Step]:
    def read(op: AtenOp, args: list[Any], source: SSAValue, after: TensorInfo) -> Step:
        return step(op.name, (args[0] % (len(info_of(source).shape) or 1), *args[1:]), *after)

    return read


_READERS: dict[str, Callable[[AtenOp, list[Any], SSAValue, TensorInfo], Step]] = {
    **dict.fromkeys(("view", "view_as", "_unsafe_view", "_reshape_alias", "reshape", "reshape_as"), _reshape),
    **dict.fromkeys(("flatten", "unflatten", "ravel", "flatten_dense_tensors"), _reshape),
    **dict.fromkeys(("atleast_1d", "atleast_2d", "atleast_3d"), _reshape),
    **dict.fromkeys(("squeeze", "unsqueeze"), _squeeze),
    **dict.fromkeys(("diagonal", "linalg_diagonal"), _diagonal),
    **dict.fromkeys(
        ("expand", "broadcast_to"), lambda _, args, source, after: _expand(args[0], source, after)
    ),
    "expand_as": lambda _, args, source, after: _expand(sizes_of(args[0]), source, after),
    "select": _along_dim(steps.Select),
    "slice": _along_dim(steps.Slice),
    "unfold": _along_dim(steps.Unfold),
    "narrow": _narrow,
    "as_strided": lambda _, args, source, after: steps.Strided("aten.as_strided", tuple(args), *after),
}


def _pieces(op: AtenOp, name: str, source: SSAValue) -> list[list[Step] | None]:
    args, rank = op.args, len(info_of(source).shape)
    dim = min(_SPLIT_DIMS[name], rank - 1) if name in _SPLIT_DIMS else args["dim"] % rank
    cuts = _cuts(op, name, list(args.values())[1], dim, sizes_of(source)[dim])
    if cuts is None:
        return [None] * len(op.results)
    bounds = zip([0, *cuts], [*cuts, None])
    return [[_slice(dim, start, end, info_of(result))] for (start, end), result in zip(bounds, op.results)]


def _cuts(op: AtenOp, name: str, how: Any, dim: int, size: Size) -> list[Size] | None:
    """Where each piece but the first begins."""
    count = len(op.results)
    later = range(1, count)
    if type(how) is list:
        if name not in ("split", "split_with_sizes"):
            return how
        cuts: list[Size] = [0]
        for length in how[:-1]:
            cuts.append(compute("add", cuts[-1], length))
        return cuts[1:] if count <= _MAX_SUM_TERMS or steps.is_constant(cuts) else None
    if isinstance(how, SSAValue) and how.type != INT and info_of(how).shape:
        return None
    if name in ("split", "chunk"):
        length = (
            how if name == "split" else compute("floordiv", compute("add", size, compute("sub", how, 1)), how)
        )
        return [compute("mul", index, length) for index in later]
    length, longer = compute("floordiv", size, count), compute("mod", size, count)
    return [compute("add", compute("mul", index, length), compute("min", index, longer)) for index in later]
