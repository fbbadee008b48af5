"""Turns the inputs that stand for sizes, bounds and counts into parameters of the op."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ....dialects.mge.index import WHOLE, Item, format_index
from ....dialects.mge.network_operators import spread_sizes
from ....dialects.mge.schema import MAX_RANK, Params, operand_counts
from ....dialects.mge.specs import Ints, normalize_axis, replace_axis, require, shortest_float32
from ..graph.records import Var
from .params import Unsupported
from .sizes import known_value

_Binding = Callable[..., list[Var]]
_BINDINGS: dict[str, tuple[_Binding, range]] = {}


def bind(kind: str, params: Params, inputs: list[Var]) -> list[Var]:
    """Complete `params`, and return the inputs that remain operands."""
    if kind not in _BINDINGS:
        return inputs
    binding, counts = _BINDINGS[kind]
    require(len(inputs) in counts, f"it cannot take {len(inputs)} inputs")
    return binding(*inputs, params=params)


def _binds(*kinds: str, **fixed: Any) -> Callable[[_Binding], _Binding]:
    def register(binding: _Binding) -> _Binding:
        _BINDINGS.update(dict.fromkeys(kinds, (partial(binding, **fixed), operand_counts(binding))))
        return binding

    return register


def _numbers(var: Var) -> list[float]:
    value = known_value(var)
    if value is None:
        raise Unsupported("a size or bound that depends on the values of the inputs")
    numbers = value.ravel().tolist()
    require(all(map(math.isfinite, numbers)), "one of its sizes is not finite")
    return numbers


def _integers(var: Var) -> Ints:
    return tuple(map(int, _numbers(var)))


def _number(var: Var) -> float:
    require(var.spec.size == 1, f"it needs one number, not {var.spec}")
    return _numbers(var)[0]


def _square(sizes: Ints) -> Ints:
    return sizes * 2 if len(sizes) == 1 else sizes


@_binds("Reshape", "Broadcast")
def _shaped(x: Var, shape: Var, *, params: Params) -> list[Var]:
    params["shape"] = _integers(shape)
    for axis in params.pop("inferred_axis", ()):
        params["shape"] = replace_axis(params["shape"], axis, -1)
    return [x]


@_binds("Eye", "Alloc")
def _filled(shape: Var, *, params: Params) -> list[Var]:
    params["shape"] = _square(_integers(shape))
    return []


@_binds("AdaptivePooling", "Resize", "Resize3D")
def _resize(x: Var, size: Var, *, params: Params) -> list[Var]:
    params["size"] = _square(_integers(size))
    return [x]


@_binds("WarpPerspective")
def _warp(x: Var, matrices: Var, third: Var, fourth: Var | None = None, *, params: Params) -> list[Var]:
    """The last input is the size. One before it picks the images."""
    params["size"] = _integers(fourth or third)
    if fourth is not None:
        return [x, matrices, third]
    value = known_value(matrices.owner.operands[0] if matrices.owner.type == "Broadcast" else matrices)
    fits = matrices.spec.shape == (x.spec.shape[0], 3, 3)
    if fits and value is not None and value.shape[-2:] == (3, 3) and value.size:
        rows = value.reshape(-1, 9)
        if np.all(rows == rows[0]):
            params["matrix"] = tuple(map(shortest_float32, rows[0].tolist()))
            return [x]
    return [x, matrices]


@_binds("Linspace")
def _linspace(start: Var, stop: Var, num: Var, *, params: Params) -> list[Var]:
    first, last, count = _number(start), _number(stop), int(_number(num))
    if not params.pop("endpoint") and count > 0:
        last -= (last - first) / count
    params.update(start=shortest_float32(first), stop=shortest_float32(last), num=count)
    return []


@_binds("TopK")
def _top_k(x: Var, k: Var, *, params: Params) -> list[Var]:
    params["k"] = int(_number(k))
    return [x]


@_binds("Split")
def _split(x: Var, *sizes: Var, params: Params) -> list[Var]:
    params["sizes"] = tuple(int(_number(size)) for size in sizes)
    return [x]


@_binds("Reduce")
def _reduce(x: Var, target: Var | None = None, *, params: Params) -> list[Var]:
    if target is not None:
        shape, params["axes"] = _integers(target), ()
        if shape != (1,):
            fits = len(shape) == x.spec.rank and all(new in (1, old) for new, old in zip(shape, x.spec.shape))
            require(fits, f"it cannot reduce {x.spec} to {list(shape)}")
            params["keep_all"] = 1 not in shape
            params["axes"] = tuple(axis for axis, size in enumerate(shape) if size == 1)
    return [x]


@_binds("Padding")
def _padding(x: Var, *, params: Params) -> list[Var]:
    params.update(front=params["front"][: x.spec.rank], back=params["back"][: x.spec.rank])
    return [x]


@_binds("ConvolutionBackwardData", "Convolution3DBackwardData")
def _transposed_convolution(w: Var, x: Var, like: Var | None = None, *, params: Params) -> list[Var]:
    """A third input has the shape of the result."""
    if like is not None:
        least = spread_sizes(x.spec.shape[2:], w.spec.shape[-len(params["stride"]) :], params)
        params["output_padding"] = tuple(wanted - size for wanted, size in zip(like.spec.shape[2:], least))
    return [w, x]


@_binds("AxisAddRemove")
def _add_remove_axes(x: Var, *, params: Params) -> list[Var]:
    axes: list[int | None] = list(range(x.spec.rank))
    for is_removal, axis in params.pop("steps"):
        require(len(axes) <= MAX_RANK, "it adds too many axes")
        if not is_removal:
            axes.insert(normalize_axis(axis, len(axes) + 1), None)
        elif len(axes) > 1:
            del axes[normalize_axis(axis, len(axes))]
    params["remove"] = tuple(axis for axis in range(x.spec.rank) if axis not in axes)
    params["add"] = tuple(place for place, axis in enumerate(axes) if axis is None)
    return [x]


@_binds("Subtensor", is_advanced=False)
@_binds("IndexingMultiAxisVec", is_advanced=True)
def _get_item(x: Var, *inputs: Var, params: Params, is_advanced: bool) -> list[Var]:
    stored = params.pop("items")
    require(sum(sum(flags) for _, *flags in stored) == len(inputs), "its inputs do not match its index")
    pending = iter(inputs)
    items: dict[int, Item] = {}
    tensors: dict[int, Var] = {}
    for axis, *bounds, is_index in stored:
        axis = normalize_axis(axis, x.spec.rank)
        require(axis not in items and not (is_index and any(bounds)), "it indexes an axis twice")
        if not is_index:
            items[axis] = slice(*(int(_number(next(pending))) if has else None for has in bounds))
            continue
        index = next(pending)
        if is_advanced or known_value(index) is None:
            items[axis], tensors[axis] = None, index
        else:
            items[axis] = int(_number(index))
    params["index"] = format_index([items.get(axis, WHOLE) for axis in range(x.spec.rank)])
    return [x, *(tensors[axis] for axis in sorted(tensors))]


@_binds("SetSubtensor", is_advanced=False)
@_binds("IndexingSetMultiAxisVec", is_advanced=True)
def _set_item(x: Var, value: Var, *inputs: Var, params: Params, is_advanced: bool) -> list[Var]:
    return [x, value, *_get_item(x, *inputs, params=params, is_advanced=is_advanced)[1:]]
