"""Reads each view op as steps. A result of `split` or `unbind` is a step of its own, so it can be taken alone."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from xdsl.ir import SSAValue

from ..core.performance import Memo
from ..core.sizes import names_in
from ..core.xdsl_private import operands_of, types_of
from ..dialects.aten import traits
from ..dialects.aten.ops import AtenOp
from ..dialects.effects import aten_name
from ..dialects.types import TensorInfo, info_of, scalar_kind, tensor_info
from . import view_steps as steps
from .shape_rules import Shape, einsum_labels, permutation
from .sizes import SizeAnalysis
from .view_steps import Step

_SPLIT_DIMS = {"vsplit": 0, "hsplit": 1, "dsplit": 2}
_MAX_SUM_TERMS = 64

Path = list[Step]


class ViewEnds(NamedTuple):
    """The two ends of one view."""

    before: Shape
    after: Shape
    info: TensorInfo

    def step(self, step_class: type[Step], kind: str, *args: Any) -> Step:
        return step_class(kind, args, *self)

    def reshape(self) -> Step:
        return self.step(steps.Reshape, "aten.view", list(self.after))

    def slice(self, dim: int, start: Any, end: Any) -> Step:
        return self.step(steps.Slice, "aten.slice.Tensor", dim, start, end, 1)

    def via(self, shape: Sequence[Any]) -> tuple[ViewEnds, ViewEnds]:
        """The halves of the way through a tensor of this shape."""
        info = TensorInfo(tuple(size if type(size) is int else None for size in shape), self.info.dtype)
        return ViewEnds(self.before, tuple(shape), info), self._replace(before=tuple(shape))


def _view_name(op: type[AtenOp]) -> str:
    """`t` for `t_`, and `split` for `unsafe_split`. Empty for a custom op."""
    return op.schema.aten_name.removesuffix("_").removeprefix("unsafe_")


def steps_of(
    op: AtenOp, sources: Sequence[tuple[int, SSAValue]], sizes: SizeAnalysis, **changed: Any
) -> list[Path | None]:
    """For each pair of a result's index and its source, the steps that lead there; None if we cannot repeat them.

    Numbers that the program computes appear in the steps as size expressions.
    """
    operands = operands_of(op)
    infos = tuple(map(tensor_info, types_of((*operands, *op.results))))
    is_whole_call = len(operands) == 1 and len(sources) == len(op.results)
    if not is_whole_call or any(info is None or None in info.shape for info in infos):
        return _steps_of(op, sources, sizes, changed)
    remembered = _STATIC_CALLS[op.binding, infos]
    if not remembered:
        remembered += _steps_of(op, sources, sizes, changed)
    return remembered


_STATIC_CALLS = Memo[Any, list[Path | None]](lambda _: [])


def _steps_of(
    op: AtenOp, sources: Sequence[tuple[int, SSAValue]], sizes: SizeAnalysis, changed: dict[str, Any]
) -> list[Path | None]:
    def known(argument: Any) -> Any:
        if isinstance(argument, list):
            return list(map(known, argument))
        return (
            sizes.number(argument)
            if isinstance(argument, SSAValue) and scalar_kind(argument.type)
            else argument
        )

    name, args = _view_name(type(op)), known(list((op.args | changed).values()))
    ends = [
        ViewEnds(sizes.shape(source), sizes.shape(op.results[index]), info_of(op.results[index]))
        for index, source in sources
    ]
    if name in traits.SPLITS:
        return _pieces(name, args[1:], ends)
    return [
        path_of(type(op), args, index, info_of(source).dtype, view)
        for (index, source), view in zip(sources, ends)
    ]


def path_of(
    op: type[AtenOp], arguments: Sequence[Any], index: int, dtype: str, view: ViewEnds
) -> Path | None:
    """To the result at `index`, from a tensor of this dtype. None for a split, whose pieces depend on each other."""
    name, (first, *args), rank, is_complex = _view_name(op), arguments, len(view.before), "complex" in dtype
    if name in ("real", "imag") and is_complex:
        return [view.step(steps.ComplexPart, op.name)]
    if name == "_neg_view" or (name in ("conj", "_conj") and is_complex):
        return [view.step(steps.Flip, "aten._neg_view" if name == "_neg_view" else "aten._conj")]
    if name.startswith("view") and dtype != view.info.dtype:
        return [view.step(steps.Reinterpret, op.name, *args)]
    if name in traits.RETURN_OPERAND or (
        name in traits.RETURN_OPERAND_IF_SAME_SHAPE and view.before == view.after
    ):
        return [view.step(steps.Itself, "aten.alias")]
    if name in traits.IDENTITIES or op.name == "aten.view.dtype" or name == "_conj":
        return [view.step(steps.Same, "aten.alias")]
    if (dims := permutation(name, args, rank)) is not None:
        path = [view.step(steps.Permute, "aten.permute", dims)]
        is_conjugate = is_complex and name in ("mH", "adjoint", "matrix_H")
        return path + [view._replace(before=view.after).step(steps.Flip, "aten._conj")] * is_conjugate
    if name == "meshgrid":
        dim = 1 - index if args == ["xy"] and index < 2 <= len(view.after) else index
        line, grid = view.via([size if at == dim else 1 for at, size in enumerate(view.after)])
        return [line.reshape(), _expand(grid)]
    if name == "einsum":
        return _einsum(first, view)
    step = _single_step(op, name, args, index, view)
    return None if step is None else [step]


def _single_step(op: type[AtenOp], name: str, args: list[Any], index: int, view: ViewEnds) -> Step | None:
    rank = len(view.before)
    match name:
        case "squeeze":
            asked = range(rank) if not args else args[0] if type(args[0]) is list else args
            dims = sorted({dim % rank for dim in asked if rank and type(view.before[dim]) is int})
            is_static = len(view.after) == rank - sum(view.before[dim] == 1 for dim in dims)
            return view.step(steps.Squeeze, "aten.squeeze.dims", dims) if is_static else view.reshape()
        case "unsqueeze":
            return view.step(steps.Unsqueeze, "aten.unsqueeze", args[0] % (rank + 1))
        case _ if name in traits.RESHAPES:
            return view.reshape()
        case _ if name in traits.EXPANDS or name == "broadcast_tensors":
            return _expand(view)
        case "unbind":
            return view.step(steps.Select, "aten.select.int", args[0] % rank, index)
        case "select" | "slice" | "unfold":
            step_class = {"select": steps.Select, "slice": steps.Slice, "unfold": steps.Unfold}[name]
            return view.step(step_class, op.name, args[0] % (rank or 1), *args[1:])
        case "narrow" if not any(isinstance(arg, SSAValue) for arg in args):
            dim, start, length = args
            start = steps.from_start(start, view.before[dim])
            return view.slice(dim % rank, start, start + length)
        case "diagonal" | "linalg_diagonal":
            if rank < 2:
                raise ValueError("a diagonal needs two dimensions")
            return view.step(steps.Diagonal, "aten.diagonal", args[0], args[1] % rank, args[2] % rank)
        case "as_strided" | "_reshape_alias":
            return view.step(steps.Strided, "aten.as_strided", *[*args, None][:3])
    first, *others = op.schema.arguments
    is_plain = name != "slice_inverse" and not any(other.is_keyword_only or other.alias for other in others)
    is_single = [result.is_list for result in op.schema.results] == [False]
    is_repeatable = is_single and first.alias and not first.is_list and not op.is_declared
    return view.step(Step, op.name, *args) if is_plain and is_repeatable else None


def permutation_of(op: AtenOp | None) -> list[int] | None:
    """As `permutation`, for an op that neither writes nor conjugates."""
    name = aten_name(op)
    if op is None or name not in traits.PERMUTES or (info := tensor_info(op.operands[0].type)) is None:
        return None
    try:
        dims = permutation(name, list(op.args.values())[1:], len(info.shape))
    except (IndexError, TypeError, ZeroDivisionError):  # The text was edited.
        return None
    return dims if dims is not None and sorted(dims) == list(range(len(info.shape))) else None


def is_reshape(op: AtenOp) -> bool:
    return aten_name(op) in traits.RESHAPES and op.name != "aten.view.dtype"


def _einsum(equation: str, view: ViewEnds) -> Path | None:
    """With one operand and nothing to sum, it takes diagonals and permutes."""
    (labels,), wanted = einsum_labels(equation, [len(view.before)])
    size_of = dict(zip(labels, view.before))
    if set(wanted) != set(labels):
        return None
    path: Path = []
    while repeated := next((label for label in labels if labels.count(label) > 1), None):
        first = labels.index(repeated)
        second = labels.index(repeated, first + 1)
        labels = [*(label for dim, label in enumerate(labels) if dim not in (first, second)), repeated]
        diagonal, view = view.via([size_of[label] for label in labels])
        path.append(diagonal.step(steps.Diagonal, "aten.diagonal", 0, first, second))
    return [*path, view.step(steps.Permute, "aten.permute", [labels.index(label) for label in wanted])]


def _expand(view: ViewEnds) -> Step:
    if view.before == view.after:
        return view.step(steps.Same, "aten.alias")
    if (1,) * (len(view.after) - len(view.before)) + view.before == view.after:
        return view.reshape()
    return view.step(steps.Expand, "aten.expand", list(view.after))


def _pieces(name: str, args: list[Any], pieces: list[ViewEnds]) -> list[Path | None]:
    rank = len(pieces[0].before)
    where: Any = args[0]
    dim = min(_SPLIT_DIMS[name], rank - 1) if name in _SPLIT_DIMS else args[1] % rank
    lengths = [piece.after[dim] for piece in pieces[:-1]]
    if type(where) is list and not name.startswith("split"):
        cuts = where
    elif (isinstance(where, SSAValue) and info_of(where).shape) or len(names_in(*lengths)) > _MAX_SUM_TERMS:
        return [None] * len(pieces)
    else:
        cuts = list(accumulate(lengths))
    return [[piece.slice(dim, start, end)] for piece, start, end in zip(pieces, [0, *cuts], [*cuts, None])]
