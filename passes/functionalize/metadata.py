"""Ops that change a tensor's shape, strides or storage. The tensor becomes a new view; earlier views stay."""

from __future__ import annotations

import math

from xdsl.ir import Operation, SSAValue

from ...analysis import view_steps as steps
from ...analysis.geometry import Geometry
from ...analysis.layout import along
from ...analysis.views import Path, ViewEnds, steps_of
from ...core.diagnostics import describe_op
from ...core.sizes import compute
from ...core.strides import dense_strides
from ...dialects.aten.ops import AtenOp
from ...dialects.types import info_of
from .emitter import Refusal
from .tracker import Tracker
from .view_tree import View


def rebind(tracker: Tracker, op: AtenOp) -> None:
    args, result = op.args, op.results[0]
    target = args["self"]
    old = tracker.view_of(target)
    if op.name == "aten.set_.source_Tensor":
        shape = tracker.sizes.shape(args["source"])
        tracker.sizes.define(result, shape)
        new = _take(
            tracker, args["source"], [ViewEnds(shape, shape, info_of(result)).step(steps.Same, "")], result
        )
    elif op.name == "aten.set_":
        new = _fresh(tracker, target, result)
    elif op.schema.name in ("resize_", "resize_as_"):
        if args["memory_format"] not in (None, "contiguous_format"):
            raise Refusal("resizes to another memory format; make a new tensor instead")
        new = _resize(tracker, op, target, result)
    else:
        (path,) = steps_of(op, [(0, target)], tracker.sizes)
        if path is None or type(path[0]) is steps.Step:
            raise Refusal("changes which memory a tensor uses; take a view with as_strided instead")
        new = _take(tracker, target, path, result)
    _become(tracker, op, old, new, result)


def _take(tracker: Tracker, source: SSAValue, path: Path, result: SSAValue) -> View:
    tracker.layouts.define(result, along(path, tracker.layouts.of(source), path[-1].shape))
    return tracker.take(source, path)


def _become(tracker: Tracker, op: Operation, old: View, new: View, result: SSAValue) -> None:
    if new is not old:
        old.tensor.rebound = new
        tracker.rebinders[old.tensor], tracker.rebound_values[new.tensor] = op, result


def _fresh(tracker: Tracker, target: SSAValue, result: SSAValue) -> View:
    options = {"dtype": info_of(result).dtype, "device": tracker.devices.get(target)}
    shape = tracker.sizes.shape(result)
    return _holding(
        tracker, result, tracker.emit.call("aten.empty.memory_format", shape, result=result.type, **options)
    )


def _holding(tracker: Tracker, result: SSAValue, value: SSAValue) -> View:
    """New memory, laid out contiguously."""
    tracker.layouts.define(result, Geometry.dense(tracker.sizes.shape(result)))
    return tracker.new_storage(result, value).root


def _resize(tracker: Tracker, op: Operation, target: SSAValue, result: SSAValue) -> View:
    emit, old, value = tracker.emit, tracker.view_of(target), tracker.current(target)
    before, after = tracker.sizes.shape(target), tracker.sizes.shape(result)
    if 0 in before and old.is_whole:
        return _fresh(tracker, target, result)
    if before == after:
        tracker.layouts.define(result, tracker.layouts.of(target))
        return old
    if not steps.is_constant((before, after)):
        raise Refusal("resizes a tensor with dynamic sizes; slice it, or make a new tensor instead")
    count, wanted = math.prod(before), math.prod(after)
    is_contiguous, view = tracker.is_contiguous(target), ViewEnds(before, after, info_of(result))
    if wanted > count:
        if not (is_contiguous and old.is_whole):
            raise Refusal("enlarges a view, which exposes the memory around it; resize a clone instead")
        grown = emit.shaped(
            "aten.constant_pad_nd", [wanted], emit.reshape(value, [count]), [0, wanted - count]
        )
        new = _holding(tracker, result, emit.reshape(grown, after))
        new.storage.link(op, [old.storage])
        return new
    if not is_contiguous:
        if not old.storage.is_pinned:
            raise Refusal(
                "resizes an `out` tensor that has elements; pass one of the right size, or an empty one"
            )
        path = [view.step(steps.Strided, "aten.as_strided", list(after), list(dense_strides(after)), None)]
    elif wanted < count:
        flat, view = view.via([count])
        part, view = view.via([wanted])
        path = [flat.reshape(), part.slice(0, 0, wanted), view.reshape()]
    else:
        path = [view.reshape()]
    return _take(tracker, target, path, result)


def resize_output(tracker: Tracker, op: AtenOp, target: SSAValue, result: SSAValue, value: SSAValue) -> bool:
    """Give an `out` tensor the shape of the op's result for it. Returns whether that has also stored `value`."""
    old, before, after = tracker.view_of(target), info_of(target).shape, info_of(result).shape
    depends_on_data = "dynamic_shape" in op.schema.tags and None in after
    if before == after and not depends_on_data:
        return False
    may_fit = len(before) == len(after) and all(
        None in pair or pair[0] == pair[1] for pair in zip(before, after)
    )
    is_own = old.is_whole and old.storage.name is None
    if (old.is_whole and 0 in before) or (is_own and (may_fit or depends_on_data)):
        # Kernels lay out a resized result as they do a new one, which need not be contiguous.
        tracker.layouts.define(result, Geometry.unknown(tracker.sizes.shape(result)))
        storage = tracker.new_storage(result, value)
        if 0 not in before:  # The old memory is written if it is large enough.
            storage.link(op, [old.storage])
            tracker.memory.note_write(op, storage)
        _become(tracker, op, old, storage.root, result)
        return True
    if may_fit:
        emit, shape = tracker.emit, tracker.sizes.shape(result)
        emit.numbers.note_tensor(value, shape)
        for size, wanted in zip(shape, tracker.sizes.shape(target)):
            emit.require(
                compute("eq", size, wanted),
                f"{describe_op(op)} would resize its `out` tensor; use its result",
            )
        tracker.memory.write(op, old, emit.update("aten.copy", tracker.current(target), value))
        return True
    _become(tracker, op, old, _resize(tracker, op, target, result), result)
    return False
