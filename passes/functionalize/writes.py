"""Replaces one mutating op by ops that compute what it would store."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from xdsl.ir import Attribute, Block, OpResult, SSAValue

from ...analysis.layout import follows_operands
from ...analysis.view_steps import Diagonal, Scatter
from ...analysis.views import ViewEnds
from ...core.rewriter import inherit_user_name
from ...core.sizes import compute
from ...core.xdsl_private import SSA_VALUES, operands_of
from ...dialects.aten import traits
from ...dialects.aten.constants import to_attribute
from ...dialects.aten.ops import AtenOp, op_class
from ...dialects.aten.table import overloads_of
from ...dialects.effects import Effects, hidden_writes, meets_object
from ...dialects.model.control_flow import AutocastOp, YieldOp
from ...dialects.types import NONE, info_of, is_tensor, tensor_type
from . import forms, norms, steps
from .emitter import Refusal
from .metadata import rebind, resize_output
from .tracker import Tracker
from .view_tree import TrackedStorage, View

_NO_EFFECT_ON_VALUES = {"detach_", "requires_grad_", "retain_grad", "record_stream"}
_FOREACH_NAMES = {"maximum_": "clamp_min_", "minimum_": "clamp_max_"}


def rewrite_write(tracker: Tracker, op: AtenOp, effects: Effects) -> None:
    """Afterwards nothing needs `op`."""
    operands, name = operands_of(op), op.schema.aten_name
    if name in _NO_EFFECT_ON_VALUES or (name.endswith("dropout_") and not effects.is_random):
        pass
    elif "inferred" in op.schema.tags:
        raise Refusal("may write its arguments; import the library that registers it before loading the file")
    elif effects.rebinds:
        rebind(tracker, op)
    elif meets_object(op):
        raise Refusal("writes a tensor and takes an object, which may keep it; return the tensor instead")
    elif not (name.startswith("_foreach_") and _rewrite_foreach(tracker, op)):
        _MutatingCall(tracker, op, type(op), op.args).rewrite()
    for result, operand in effects.aliases:
        if operand in effects.writes:
            tracker.views[op.results[result]] = tracker.view_of(operands[operand])


def _rewrite_foreach(tracker: Tracker, op: AtenOp) -> bool:
    """One in-place op after another, since the list may hold a tensor twice."""
    name, args = op.schema.name.removeprefix("_foreach_"), op.args
    if "inplace" not in op.schema.tags or isinstance(args.get("scalars"), SSAValue):
        return False
    calls = []
    for index in range(len(args["self"])):
        values = [value[index] if isinstance(value, list) else value for value in args.values()]
        wanted = [
            "Tensor" if isinstance(value, SSAValue) and is_tensor(value) else "Scalar" for value in values
        ]
        for schema in overloads_of(f"aten.{_FOREACH_NAMES.get(name, name)}"):
            if [argument.base for argument in schema.arguments[: len(values)]] == wanted:
                defaults = {argument.name: argument.default for argument in schema.arguments}
                calls.append((op_class(schema.kind), defaults | dict(zip(defaults, values))))
                break
        else:
            return False
    for op_type, call_args in calls:
        _MutatingCall(tracker, op, op_type, call_args).rewrite()
    return True


def _tensors_in(value: Any) -> list[SSAValue]:
    if isinstance(value, list):
        return [tensor for item in value for tensor in _tensors_in(item)]
    return [value] if isinstance(value, SSA_VALUES) and is_tensor(value) else []


class _MutatingCall:
    """A mutating call. `args` holds values of the original program."""

    def __init__(self, tracker: Tracker, op: AtenOp, op_type: type[AtenOp], args: dict[str, Any]) -> None:
        self.tracker, self.emit, self.memory = tracker, tracker.emit, tracker.memory
        self.op, self.op_type, self.schema = op, op_type, op_type.schema
        self.args, self.results = args, op.results
        self.name = self.schema.aten_name
        hidden = hidden_writes(self.name)
        self.written = [item.name for item in self.schema.arguments if item.is_written or item.name in hidden]
        self.tensors = {name: _tensors_in(given) for name, given in args.items()}
        self.targets = [value for name in self.written for value in self.tensors[name]]

    def current(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self.current(item) for item in value]
        return self.tracker.current(value) if isinstance(value, SSA_VALUES) else value

    def current_args(self, args: dict[str, Any] | None = None) -> dict[str, Any]:
        return {name: self.current(value) for name, value in (self.args if args is None else args).items()}

    def rewrite(self) -> None:
        twin = forms.twin_of(self.op_type)
        if self.name == "copy_":
            self._copy()
        elif self.name == "zero_":
            old = self.current(self.targets[0])
            (zeros,) = self._build(op_class("aten.fill.Scalar"), {"self": old, "value": 0}, [old.type])
            self._store(self.targets[0], zeros, "like")
        elif self.name == "fill_diagonal_" and not self.args["wrap"]:
            self._name(self._fill(self._diagonal(self.targets[0]), self.args["fill_value"]))
        elif (found := norms.functional_norm(self.emit, self.op, self.current_args)) is not None:
            self._name(found[0])
            self._finish(found)
        elif twin is None or not self._draws_like_twin() or not self._call_twin(twin):
            self._call_on_copies()

    def _refuse_overlap(self, is_opaque: bool = False) -> None:
        """Compares each argument with each other one that is written."""
        tracker = self.tracker
        targets: dict[TrackedStorage, list[tuple[Any, View]]] = defaultdict(list)
        places = {(name, at): value for name in self.tensors for at, value in enumerate(self.tensors[name])}
        for place, value in places.items():
            if place[0] in self.written:
                view = tracker.view_of(value)
                targets[view.storage].append((place, view))
        for place, value in places.items() if len(places) > 1 else ():
            if value in tracker.views:
                view = tracker.view_of(value)
                for other, target in targets[view.storage]:
                    if other != place and (how := self.memory.relation(target, view)) != "apart":
                        self._check_overlap(place[0], how, is_opaque)

    def _check_overlap(self, name: str, how: str, is_opaque: bool) -> None:
        is_product = self.name.removesuffix("_") in traits.PRODUCTS
        is_unsafe = name in self.written or (is_product and (name != "self" or "add" not in self.name))
        is_single = self.name in traits.FILLS or (self.name == "masked_fill_" and name == "value")
        if is_opaque or (how == "overlapping" and not is_single) or (how == "same" and is_unsafe):
            raise Refusal(
                f"its argument '{name}' {'may share' if how == 'unknown' else 'shares'} memory with what it "
                "writes, so the result depends on the kernel's order; pass a clone of that argument"
            )

    def _copy(self) -> None:
        tracker, target, source = self.tracker, self.args["self"], self.args["src"]
        view = tracker.view_of(target)
        if source in tracker.views:
            other = tracker.view_of(source)
            if self.memory.relation(view, other) == "same":
                return  # As at the end of `x[1:] += 1`.
            self._refuse_overlap()
        old, new = self.current(target), self.current(source)
        fits = isinstance(new, SSAValue) and new.type == old.type and tracker.sizes.same_shape(source, target)
        is_local = tracker.devices.get(source) == view.storage.device
        is_part = isinstance(view.step, Scatter) and not (view.barrier or view.storage.is_pinned)
        if fits and is_local and is_part and view.parent and view.step:
            value = steps.invert(self.emit, view.step, self.memory.read(view.parent), new)
            self.memory.write(self.op, view.parent, value)
        elif isinstance(new, SSAValue):
            value = self.emit.update("aten.copy", old, new)
            self.memory.write(self.op, view, value, repeats_agree=set(info_of(new).shape) <= {1})
        else:
            value = self._fill(view, new)
        self._name(value)

    def _fill(self, view: View, number: Any) -> SSAValue:
        old = self.memory.read(view)
        new = self.emit.drift(self.emit.call("aten.fill.Scalar", old, number, result=old.type))
        self.memory.write(self.op, view, new, repeats_agree=True)
        return new

    def _diagonal(self, target: SSAValue) -> View:
        shape, path = self.tracker.sizes.shape(target), []
        while len(shape) > 1:
            whole, shape = ViewEnds(shape, shape, info_of(target)), (*shape[2:], compute("min", *shape[:2]))
            path.append(whole.via(shape)[0].step(Diagonal, "aten.diagonal", 0, 0, 1))
        return self.tracker.take(target, path)

    def _draws_like_twin(self) -> bool:
        """Some twins deal their random numbers in another order, unless the tensor is contiguous."""
        if "random" not in self.schema.tags or self.name.endswith("dropout_"):
            return True
        tracker, target = self.tracker, self.targets[0]
        if "out" in self.schema.tags:
            return tracker.is_contiguous(*_tensors_in(list(self.args.values())))
        if self.name == "normal_":
            return tracker.is_contiguous(target) or tracker.view_of(target).is_dense
        return self.name != "bernoulli_" or tracker.is_contiguous(target)

    def _stored(self) -> list[SSAValue]:
        """For each target, the value that has its type afterwards: `out=` resizes."""
        pairs = zip(self.schema.results, self.results)
        returned = {result.alias: value for result, value in pairs if result.is_written}
        return [
            value
            if isinstance(self.args[name], list)
            else returned.get(self.schema.by_name[name].alias, value)
            for name in self.written
            for value in self.tensors[name]
        ]

    def _call_twin(self, twin: type[AtenOp]) -> bool:
        is_out = "out" in self.schema.tags
        stored = list(map(info_of, self._stored()))
        args = {name: value for name, value in self.args.items() if not (is_out and name in self.written)}
        if not is_out and "inplace" not in self.schema.tags:
            self._refuse_overlap()
            types = [value.type for value in (*self.results, *self.targets)]
            self._finish(self._build(twin, self.current_args(), types))
            return True
        dtypes = forms.result_dtypes(twin.schema, args, [info.dtype for info in stored], is_out)
        if dtypes is None:
            return False
        self._refuse_overlap()
        if "device" in twin.schema.by_name and "device" not in args:
            args["device"] = self.tracker.devices.get(self.targets[0])
        types = [tensor_type(info.shape, dtype) for info, dtype in zip(stored, dtypes)]
        values = self._build(twin, self.current_args(args), types)
        tensors = [value for name in args for value in self.tensors.get(name, ())]
        is_regular = follows_operands(twin.schema)
        is_contiguous = twin.stem in traits.ALWAYS_CONTIGUOUS or (
            is_regular and self.tracker.is_contiguous(*tensors)
        )
        for target, value, info in zip(self.targets, values, stored):
            if is_contiguous and self.tracker.is_contiguous(target):
                layout = "contiguous"
            else:
                layout = "like" if is_regular and tensors[:1] == [target] else None
            self._store(target, self.emit.cast(value, info.dtype), layout)
        return True

    def _build(
        self, op_type: type[AtenOp], args: dict[str, Any], types: Sequence[Attribute]
    ) -> Sequence[SSAValue]:
        """Autocast leaves in-place and `out=` calls alone, so it must not touch their twins."""
        emit, around = self.emit, self.tracker.autocast
        if around is None or op_type.is_declared or op_type.stem in traits.NEVER_AUTOCAST:
            values = emit.build(op_type, results=types, **args)
        else:
            block = Block()
            with emit.inside(block):
                emit.insert(YieldOp.of(emit.build(op_type, results=types, **args)))
            settings = around.properties | {"enabled": to_attribute(False)}
            values = emit.insert(AutocastOp.around((), types, [block], **settings)).results
            emit.drifted.update(values)
        self._name(values[0])
        return values

    def _name(self, value: SSAValue) -> None:
        if self.op.attributes and self.results and isinstance(value, OpResult):
            inherit_user_name(self.op, value.op)

    def _call_on_copies(self) -> None:
        is_known = traits.is_elementwise(self.schema) or "out" in self.schema.tags
        self._refuse_overlap(is_opaque=not (self.name and is_known))
        if self.name in ("set_data", "_resize_output_", "_coalesced_") or "sparse" in self.name:
            raise Refusal("changes which memory a tensor uses; compute a new tensor instead")
        wrapper = forms.on_copies(self.op_type, self.written)
        stored = (value.type for value in self._stored())
        types, slots = [value.type for value in self.results], []
        for name in self.written:
            given = self.args[name]
            for value in given if isinstance(given, list) else [given]:
                slots += [] if value is None else [len(types)]
                types.append(NONE if value is None else next(stored))
        for target in self.targets:
            if (view := self.tracker.view_of(target)).storage.writer is not None and not view.is_dense:
                self.memory.settle(view.storage)
        values = self._build(wrapper, self.current_args(), types)
        self._finish([*values[: len(self.results)], *(values[slot] for slot in slots)], "like")

    def _finish(self, values: Sequence[SSAValue], layout: str | None = None) -> None:
        """`values` holds the op's own results, and then the new contents of each target."""
        written = self._stored()
        for result, value in zip(self.results, values):
            if result not in written:
                self.tracker.stand_for(result, value)
        for target, value in zip(self.targets, values[len(self.results) :], strict=True):
            self._store(target, value, layout)

    def _store(self, target: SSAValue, value: SSAValue, layout: str | None) -> None:
        """`layout` is `contiguous`, `like` the target where that has no gaps, or None if unknown."""
        tracker = self.tracker
        if "out" in self.schema.tags:
            result = self._stored()[self.targets.index(target)]
            if resize_output(tracker, self.op, target, result, value):
                return
            target, tracker.views[result] = result, tracker.view_of(target)
        view = tracker.view_of(target)
        is_exact = (layout == "contiguous" and not view.storage.is_pinned) or (
            layout is not None and view.is_dense
        )
        if not is_exact and (len(info_of(value).shape) > 1 or not view.is_dense):
            self.emit.drift(value)
        geometry = tracker.layouts.of(target)
        keeps_layout = view.parent is None and geometry.has_known_strides and not geometry.is_contiguous
        is_alone = sum(map(len, self.tensors.values())) == 1
        repeats_agree = self.name in traits.FILLS or (self.name in traits.IDEMPOTENT and is_alone)
        self.memory.write(self.op, view, value, repeats_agree, keeps_layout)
