"""Turns the inputs that stand for sizes, bounds and counts into parameters of the op."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from ....dialects.mge.index import WHOLE, Item, format_index
from ....dialects.mge.schema import MAX_RANK, Params
from ....dialects.mge.specs import Ints, normalize_axis, replace_axis, require, shortest_float32
from ..graph.records import Var
from .params import Unsupported
from .sizes import KnownValues


class Binder:
    def __init__(self) -> None:
        self._known = KnownValues()

    def bind(self, kind: str, params: Params, inputs: list[Var]) -> list[Var]:
        """Complete `params`, and return the inputs that remain operands."""
        if kind not in _BINDINGS:
            return inputs
        fewest, most, bind = _BINDINGS[kind]
        require(fewest <= len(inputs) <= most, f"it cannot take {len(inputs)} inputs")
        return bind(self, params, *inputs)

    def _numbers(self, var: Var) -> list[float]:
        value = self._known.get(var)
        if value is None:
            raise Unsupported("a size or bound that depends on the values of the inputs")
        numbers = value.ravel().tolist()
        require(all(map(math.isfinite, numbers)), "one of its sizes is not finite")
        return numbers

    def _integers(self, var: Var) -> Ints:
        return tuple(map(int, self._numbers(var)))

    def _number(self, var: Var) -> float:
        require(var.spec.size == 1, f"it needs one number, not {var.spec}")
        return self._numbers(var)[0]

    def reshape(self, params: Params, x: Var, shape: Var) -> list[Var]:
        params["shape"] = self._integers(shape)
        for axis in params.pop("axis"):
            params["shape"] = replace_axis(params["shape"], axis, -1)
        return [x]

    def broadcast(self, params: Params, x: Var, shape: Var) -> list[Var]:
        params["shape"] = self._integers(shape)
        return [x]

    def filled(self, params: Params, shape: Var) -> list[Var]:
        sizes = self._integers(shape)
        params["shape"] = sizes * 2 if len(sizes) == 1 else sizes
        return []

    def resize(self, params: Params, x: Var, size: Var) -> list[Var]:
        sizes = self._integers(size)
        params["size"] = sizes * 2 if len(sizes) == 1 else sizes
        return [x]

    def warp(self, params: Params, x: Var, matrices: Var, *rest: Var) -> list[Var]:
        *images, size = rest
        params["size"] = self._integers(size)
        is_shared = matrices.owner.type == "Broadcast"
        value = self._known.get(matrices.owner.operands[0] if is_shared else matrices)
        fits = not images and matrices.spec.shape == (x.spec.shape[0], 3, 3)
        if fits and value is not None and value.shape[-2:] == (3, 3) and value.size:
            rows = value.reshape(-1, 9)
            if np.all(rows == rows[0]):
                params["matrix"] = tuple(map(shortest_float32, rows[0].tolist()))
                return [x]
        return [x, matrices, *images]

    def linspace(self, params: Params, start: Var, stop: Var, num: Var) -> list[Var]:
        first, last, count = self._number(start), self._number(stop), int(self._number(num))
        if not params.pop("endpoint") and count > 0:
            last -= (last - first) / count
        params.update(start=shortest_float32(first), stop=shortest_float32(last), num=count)
        return []

    def top_k(self, params: Params, x: Var, k: Var) -> list[Var]:
        params["k"] = int(self._number(k))
        return [x]

    def split(self, params: Params, x: Var, *sizes: Var) -> list[Var]:
        params["sizes"] = tuple(int(self._number(size)) for size in sizes)
        return [x]

    def reduce(self, params: Params, x: Var, target: Var | None = None) -> list[Var]:
        if target is not None:
            shape, params["axes"] = self._integers(target), ()
            if shape != (1,):
                fits = len(shape) == x.spec.rank and all(
                    new in (1, old) for new, old in zip(shape, x.spec.shape)
                )
                require(fits, f"it cannot reduce {x.spec} to {list(shape)}")
                if 1 not in shape:
                    params["keep_all"] = True
                params["axes"] = tuple(axis for axis, size in enumerate(shape) if size == 1)
        return [x]

    def padding(self, params: Params, x: Var) -> list[Var]:
        for side in ("front", "back"):
            params[side] = params[side][: x.spec.rank]
        return [x]

    def transposed_convolution(self, params: Params, w: Var, x: Var, like: Var | None = None) -> list[Var]:
        """A third input has the shape of the result."""
        if like is not None:
            window = w.spec.shape[-len(params["stride"]) :]
            sizes = (params["stride"], params["padding"], params["dilation"])
            axes = zip(like.spec.shape[2:], x.spec.shape[2:], window, *sizes)
            params["output_padding"] = tuple(
                m - ((n - 1) * s - 2 * p + d * (k - 1) + 1) for m, n, k, s, p, d in axes
            )
        return [w, x]

    def add_remove_axes(self, params: Params, x: Var) -> list[Var]:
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

    def _index(self, params: Params, x: Var, inputs: tuple[Var, ...], *, is_advanced: bool) -> list[Var]:
        stored = params.pop("items")
        require(sum(sum(flags) for _, *flags in stored) == len(inputs), "its inputs do not match its index")
        pending = iter(inputs)
        items: dict[int, Item] = {}
        tensors: dict[int, Var] = {}
        for axis, *bounds, is_index in stored:
            axis = normalize_axis(axis, x.spec.rank)
            require(axis not in items and not (is_index and any(bounds)), "it indexes an axis twice")
            if not is_index:
                items[axis] = slice(*(int(self._number(next(pending))) if has else None for has in bounds))
                continue
            index = next(pending)
            if is_advanced or self._known.get(index) is None:
                items[axis], tensors[axis] = None, index
            else:
                items[axis] = int(self._number(index))
        params["index"] = format_index([items.get(axis, WHOLE) for axis in range(x.spec.rank)])
        return [tensors[axis] for axis in sorted(tensors)]

    def get_item(self, params: Params, x: Var, *rest: Var) -> list[Var]:
        return [x, *self._index(params, x, rest, is_advanced=False)]

    def set_item(self, params: Params, x: Var, value: Var, *rest: Var) -> list[Var]:
        return [x, value, *self._index(params, x, rest, is_advanced=False)]

    def get_items(self, params: Params, x: Var, *rest: Var) -> list[Var]:
        return [x, *self._index(params, x, rest, is_advanced=True)]

    def set_items(self, params: Params, x: Var, value: Var, *rest: Var) -> list[Var]:
        return [x, value, *self._index(params, x, rest, is_advanced=True)]


_ANY = math.inf

# The fewest inputs, the most, and the method that binds them.
_BINDINGS: dict[str, tuple[int, float, Callable[..., list[Var]]]] = {
    "Reshape": (2, 2, Binder.reshape),
    "Broadcast": (2, 2, Binder.broadcast),
    "Eye": (1, 1, Binder.filled),
    "Alloc": (1, 1, Binder.filled),
    "AdaptivePooling": (2, 2, Binder.resize),
    "Resize": (2, 2, Binder.resize),
    "Resize3D": (2, 2, Binder.resize),
    "WarpPerspective": (3, 4, Binder.warp),
    "Linspace": (3, 3, Binder.linspace),
    "TopK": (2, 2, Binder.top_k),
    "Split": (2, _ANY, Binder.split),
    "Reduce": (1, 2, Binder.reduce),
    "Padding": (1, 1, Binder.padding),
    "ConvolutionBackwardData": (2, 3, Binder.transposed_convolution),
    "Convolution3DBackwardData": (2, 3, Binder.transposed_convolution),
    "AxisAddRemove": (1, 1, Binder.add_remove_axes),
    "Subtensor": (1, _ANY, Binder.get_item),
    "SetSubtensor": (2, _ANY, Binder.set_item),
    "IndexingMultiAxisVec": (1, _ANY, Binder.get_items),
    "IndexingSetMultiAxisVec": (2, _ANY, Binder.set_items),
}
