"""The strides that an op's results are sure to have, on every device. None stands for any strides at all."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from ...analysis.layout import STORAGE_COPIES, format_order
from ...core.strides import dense_dim_order, dense_strides, is_contiguous
from ...dialects.aten.binding import Binding

Shape = tuple[int, ...]


class Layout(NamedTuple):
    shape: Shape
    strides: Shape | None = None
    is_exact: bool = True
    """If not, the strides only tell which neighbouring dimensions can be merged."""

    @property
    def is_contiguous(self) -> bool:
        if self.strides is None:
            return 0 in self.shape or math.prod(self.shape) == 1
        return self.is_exact and is_contiguous(self.shape, self.strides)


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_ALWAYS_CONTIGUOUS = _names(
    "mm bmm addmm _softmax _log_softmax native_layer_norm embedding gather repeat cumsum "
    "arange full empty scalar_tensor rand randn randperm"
)
_PRESERVING = _names("clone _to_copy full_like")
_SAME_STRIDES = _names("alias split_with_sizes")
_IMAGE_OPS = _names(
    "convolution _native_batch_norm_legit_no_training native_group_norm max_pool2d_with_indices avg_pool2d "
    "_adaptive_avg_pool2d upsample_nearest2d upsample_bilinear2d"
)
# Core ops whose results need not be contiguous even where all operands are.
_IRREGULAR = _names("nonzero _fft_r2c _fft_c2r diagonal as_strided empty_strided")
_GAP = 2**61 - 1


def contiguous(shape: Shape) -> Layout:
    return Layout(shape, dense_strides(shape))


def _with_gaps(shape: Shape) -> Shape:
    """Strides under which no two dimensions can be merged."""
    return dense_strides([size * _GAP for size in shape])


def view_of(source: Layout, shape: Shape) -> Layout | None:
    """None unless the view is sure to be possible."""
    if source.is_contiguous or all(size == 1 for size in source.shape):
        return contiguous(shape)
    strides = source.strides or _with_gaps(source.shape)
    old = [(size, stride) for size, stride in zip(source.shape, strides) if size != 1]
    new = [0] * len(shape)
    remaining, step = 1, old[-1][1]
    for dim in reversed(range(len(shape))):
        while remaining % shape[dim] if shape[dim] else True:
            if not old:
                return None
            size, stride = old.pop()
            if remaining > 1 and stride != step * remaining:
                return None
            step = step if remaining > 1 else stride
            remaining *= size
        new[dim] = step
        remaining //= shape[dim]
        step *= shape[dim]
    if old or remaining > 1:
        return None
    return Layout(shape, tuple(new), source.is_exact and source.strides is not None)


def _may_pass_for_channels_last(layout: Layout) -> bool:
    """Kernels choose a memory format by the order of the strides, those of dimensions of size 1 included."""
    shape, strides = layout.shape, layout.strides
    if len(shape) not in (4, 5) or strides == dense_strides(shape):
        return False
    if strides is None or not layout.is_exact:
        return True
    ordered = [strides[dim] for dim in format_order("channels_last", len(shape))]
    return ordered == sorted(ordered, reverse=True)


def elementwise(operands: Sequence[Layout], shape: Shape) -> Layout:
    """The operands order the dimensions of the result; the first to tell two apart decides."""
    rank = len(shape)
    rows = []
    for each in operands:
        if sum(size != 1 for size in each.shape) > 1 and (each.strides is None or not each.is_exact):
            return Layout(shape)
        padding = rank - len(each.shape)
        if each.strides is not None and each.is_exact and padding >= 0:
            pairs = zip(each.shape, each.strides, shape[padding:])
            rows.append([0] * padding + [0 if size == 1 != full else stride for size, stride, full in pairs])

    def outer_first(a: int, b: int) -> int:
        for row in rows:
            if row[a] and row[b] and (row[a] != row[b] or shape[a] > shape[b]):
                return 1 if row[a] >= row[b] else -1
        return 0

    order = list(reversed(range(rank)))
    for start in range(1, rank):
        moving = start
        for other in reversed(range(start)):
            verdict = outer_first(order[other], order[moving])
            if verdict < 0:
                break
            if verdict > 0:
                order[other], order[moving] = order[moving], order[other]
                moving = other
    return Layout(shape, dense_strides(shape, order[::-1]))


def _restrided(name: str, args: dict[str, Any], source: Layout, shape: Shape) -> Layout | None:
    """The result of a view op other than `view`; None for any other op."""
    strides = list(source.strides or _with_gaps(source.shape))
    dim = args.get("dim")
    if name in _SAME_STRIDES:
        pass
    elif name == "permute":
        strides = [strides[each] for each in args["dims"]]
    elif name == "slice" and type(dim) is int and type(args["step"]) is int:
        strides[dim] *= args["step"]
    elif name == "select" and type(dim) is int:
        del strides[dim]
    elif name == "unsqueeze" and type(dim) is int:
        dim %= len(shape)
        strides.insert(dim, strides[dim] * source.shape[dim] if dim < len(strides) else 1)
    elif name == "squeeze":
        return view_of(source, shape)
    elif name == "expand":
        padding = len(shape) - len(strides)
        pairs = zip((1,) * padding + source.shape, [0] * padding + strides, shape)
        if any(size not in (1, full) for size, full in zip(source.shape, shape[padding:])):
            return Layout(shape)
        strides = [stride if size == full else 0 for size, stride, full in pairs]
    else:
        return None
    return Layout(shape, tuple(strides), source.is_exact and source.strides is not None)


def result_layout(binding: Binding, operands: Sequence[Layout], shape: Shape) -> Layout:
    """Of a result with this shape, given the layouts of the tensor operands."""
    schema, args = binding.schema, binding.constants
    name = schema.name if schema.namespace == "aten" else ""
    if args.get("memory_format") not in (None, "preserve_format"):
        return Layout(shape, dense_strides(shape, format_order(args["memory_format"], len(shape))))
    if operands and schema.results[0].alias is not None:
        if name == "view" and not schema.overload:
            return view_of(operands[0], shape) or Layout(shape)
        return _restrided(name, args, operands[0], shape) or Layout(shape)
    if name in _ALWAYS_CONTIGUOUS or schema.kind == "aten.pow.Scalar":
        return contiguous(shape)
    if name in STORAGE_COPIES and (kept := operands[0]).shape == shape and kept.is_exact:
        is_dense = kept.strides is not None and dense_dim_order(shape, kept.strides) is not None
        return kept if is_dense else Layout(shape)
    if name in _PRESERVING or (name and "pointwise" in schema.tags and "core" in schema.tags):
        return elementwise(operands, shape)
    if "core" not in schema.tags or name in _IRREGULAR:
        return Layout(shape)
    if all(each.is_contiguous and not _may_pass_for_channels_last(each) for each in operands):
        return contiguous(shape)
    if name in _IMAGE_OPS and len(shape) == 4:
        # Contiguous or channels-last: either way, the pixels can be merged.
        batch, channel, pixel = _with_gaps((*shape[:2], math.prod(shape[2:])))
        return Layout(shape, (batch, channel, pixel * shape[3], pixel), is_exact=False)
    return Layout(shape)
