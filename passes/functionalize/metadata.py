"""Ops that change a tensor's shape, strides or storage. The tensor becomes a new view; earlier views stay."""

from __future__ import annotations

import math

from xdsl.ir import Operation, SSAValue

from ...core.strides import dense_strides
from ...dialects.aten.ops import AtenOp
from ...dialects.types import info_of, tensor_type
from . import steps
from .emitter import Refusal, Size, sizes_of
from .layouts import static_shape
from .memory import View, link
from .tracker import Tracker
from .views import steps_of


def rebind(tracker: Tracker, op: AtenOp) -> None:
    args, result = op.args, op.results[0]
    target = args["self"]
    old = tracker.view_of(target)
    if op.name == "aten.set_.source_Tensor":
        path = [steps.Same("aten.alias", (), *info_of(result))]
        new = tracker.take(args["source"], path)
        tracker.layouts.take_view(target, args["source"], path)
    elif op.name == "aten.set_":
        new = _fresh(tracker, target, result, [0])
    elif op.schema.name in ("resize_", "resize_as_"):
        if args["memory_format"] not in (None, "contiguous_format"):
            raise Refusal("resizes to another memory format; make a new tensor instead")
        sizes = args["size"] if "size" in args else sizes_of(tracker.current(args["the_template"]))
        new = _resize(tracker, op, target, result, sizes)
    else:
        (path,) = steps_of(op, [(0, tracker.current(target))])
        if path is None or type(path[0]) is steps.Step:
            raise Refusal("changes which memory a tensor uses; take a view with as_strided instead")
        new = tracker.take(target, path)
        tracker.layouts.take_view(target, target, path)
    _become(tracker, op, old, new)


def _become(tracker: Tracker, op: Operation, old: View, new: View) -> None:
    if new is not old:
        old.tensor.rebound = new
        tracker.rebinders[old.tensor] = op


def _fresh(tracker: Tracker, target: SSAValue, result: SSAValue, sizes: list[Size]) -> View:
    value = tracker.emit.call(
        "aten.empty.memory_format",
        sizes,
        dtype=info_of(result).dtype,
        device=tracker.devices.get(target),
        result=result.type,
    )
    return _holding(tracker, target, value)


def _holding(tracker: Tracker, target: SSAValue, value: SSAValue) -> View:
    """New memory for `target`, laid out contiguously."""
    tracker.layouts.set_contiguous(value)
    tracker.layouts.copy(target, value)
    old = tracker.view_of(target)
    storage = tracker.new_storage(target, value)
    tracker.views[target] = old
    return storage.root


def _resize(tracker: Tracker, op: Operation, target: SSAValue, result: SSAValue, sizes: list[Size]) -> View:
    emit, old = tracker.emit, tracker.view_of(target)
    value = tracker.current(target)
    before, after, dtype = static_shape(value), static_shape(result), info_of(result).dtype
    if before is not None and 0 in before and old.is_whole:
        return _fresh(tracker, target, result, sizes)
    if before is None or after is None:
        raise Refusal("resizes a tensor with dynamic sizes; slice it, or make a new tensor instead")
    if before == after:
        return old
    count, wanted = math.prod(before), math.prod(after)
    is_contiguous = target in tracker.layouts.contiguous
    path: list[steps.Step] = [steps.Reshape("aten.view", (list(after),), after, dtype)]
    if wanted > count:
        if not (is_contiguous and old.is_whole):
            raise Refusal("enlarges a view, which exposes the memory around it; resize a clone instead")
        padded = tensor_type([wanted], dtype)
        grown = emit.call(
            "aten.constant_pad_nd", emit.reshape(value, [count]), [0, wanted - count], result=padded
        )
        new = _holding(tracker, target, emit.reshape(grown, after))
        link(op, new.storage, [old.storage])
        return new
    if not is_contiguous:
        if not old.storage.is_pinned:
            raise Refusal(
                "resizes an `out` tensor that has elements; pass one of the right size, or an empty one"
            )
        path = [
            steps.Strided("aten.as_strided", (list(after), list(dense_strides(after)), None), after, dtype)
        ]
    elif wanted < count:
        flat = steps.Reshape("aten.view", ([count],), (count,), dtype)
        path = [flat, steps.Slice("aten.slice.Tensor", (0, 0, wanted, 1), (wanted,), dtype), *path]
    new = tracker.take(target, path)
    tracker.layouts.take_view(target, target, path)
    return new


def resize_output(tracker: Tracker, op: Operation, target: SSAValue, value: SSAValue) -> bool:
    """Give an `out` tensor the shape of `value`. Returns whether that has also stored the value."""
    old = tracker.view_of(target)
    before, after = info_of(tracker.current(target)).shape, info_of(value).shape
    if before == after:
        return False
    if 0 in before and old.is_whole:
        _become(tracker, op, old, _holding(tracker, target, value))
        # Kernels lay out a resized result as they do a new one, which need not be contiguous.
        tracker.layouts.set(target, None)
        tracker.view_of(target).storage.geometry = None
        return True
    if len(before) == len(after) and all(None in pair or pair[0] == pair[1] for pair in zip(before, after)):
        raise Refusal("may resize its `out` tensor, whose sizes are dynamic; use the op's result instead")
    _become(tracker, op, old, _resize(tracker, op, target, value, sizes_of(value)))
    return False
