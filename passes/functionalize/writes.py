"""Replaces one mutating op by ops that compute what it would store."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from xdsl.ir import Attribute, Block, OpResult, SSAValue

from ...core.rewriter import inherit_user_name
from ...core.xdsl_private import operands_of
from ...dialects.aten.constants import to_attribute
from ...dialects.aten.ops import AtenOp, op_class
from ...dialects.aten.table import overloads_of
from ...dialects.effects import Effects, hidden_writes, meets_object
from ...dialects.model.control_flow import AutocastOp, YieldOp
from ...dialects.types import NONE, info_of, tensor_info, tensor_type
from . import forms, norms
from .emitter import Refusal
from .layouts import follows_first_operand, is_elementwise
from .memory import is_tensor, relation
from .metadata import rebind, resize_output
from .steps import Diagonal
from .tracker import Tracker

_NO_EFFECT_ON_VALUES = {"detach_", "requires_grad_", "retain_grad", "record_stream"}
_FILLS = {"fill_", "zero_"}
# Applied to an element twice, these give what they give once.
_IDEMPOTENT = {
    "relu_",
    "relu6_",
    "abs_",
    "sign_",
    "floor_",
    "ceil_",
    "trunc_",
    "hardtanh_",
    "clamp_",
    "clip_",
}
_READS_WHILE_WRITING = {"mm", "bmm", "mv", "matmul", "addmm", "addmv", "addbmm", "baddbmm", "addr", "linear"}
_NEVER_AUTOCAST = {"add", "sub", "mul", "div", "relu", "fill", "masked_fill", "clamp", "neg", "dropout"}
_CONTIGUOUS_TWINS = {"masked_fill", "tril", "triu", "cumsum", "cumprod", "addmm", "baddbmm", "mm", "bmm"}
_FOREACH_NAMES = {"maximum_": "clamp_min_", "minimum_": "clamp_max_"}


def rewrite_write(tracker: Tracker, op: AtenOp, effects: Effects) -> None:
    """Afterwards nothing needs `op`."""
    operands = operands_of(op)
    name = op.schema.name if op.schema.namespace == "aten" else ""
    if name in _NO_EFFECT_ON_VALUES or (name.endswith("dropout_") and not effects.is_random):
        pass
    elif "inferred" in op.schema.tags:
        raise Refusal("may write its arguments; import the library that registers it before loading the file")
    elif effects.rebinds:
        rebind(tracker, op)
    elif meets_object(op):
        raise Refusal("writes a tensor and takes an object, which may keep it; return the tensor instead")
    elif not (name.startswith("_foreach_") and _rewrite_foreach(tracker, op)):
        _Call(tracker, op, type(op), op.args, op.results).rewrite()
    for result, operand in effects.aliases:
        if operand in effects.writes:
            tracker.views[op.results[result]] = tracker.view_of(operands[operand])
            tracker.layouts.copy(op.results[result], operands[operand])


def _rewrite_foreach(tracker: Tracker, op: AtenOp) -> bool:
    """One in-place op after another, since the list may hold a tensor twice."""
    name, args = op.schema.name.removeprefix("_foreach_"), op.args
    if "inplace" not in op.schema.tags or isinstance(args.get("scalars"), SSAValue):
        return False
    calls = []
    for index in range(len(args["self"])):
        values = [value[index] if isinstance(value, list) else value for value in args.values()]
        wanted = ["Tensor" if isinstance(each, SSAValue) and is_tensor(each) else "Scalar" for each in values]
        for schema in overloads_of(f"aten.{_FOREACH_NAMES.get(name, name)}"):
            if [each.base for each in schema.arguments[: len(values)]] == wanted:
                defaults = {each.name: each.default for each in schema.arguments}
                calls.append((op_class(schema.kind), defaults | dict(zip(defaults, values))))
                break
        else:
            return False
    for op_type, call_args in calls:
        _Call(tracker, op, op_type, call_args, ()).rewrite()
    return True


def _tensors_in(value: Any) -> list[SSAValue]:
    items = value if isinstance(value, list) else [value]
    return [item for item in items if isinstance(item, SSAValue) and is_tensor(item)]


class _Call:
    """A mutating call. `args` holds values of the original program."""

    def __init__(
        self,
        tracker: Tracker,
        op: AtenOp,
        op_type: type[AtenOp],
        args: dict[str, Any],
        results: Sequence[SSAValue],
    ) -> None:
        self.tracker, self.emit, self.memory = tracker, tracker.emit, tracker.memory
        self.op, self.op_type, self.schema = op, op_type, op_type.schema
        self.args, self.results = args, results
        self.name = self.schema.name if self.schema.namespace == "aten" else ""
        hidden = hidden_writes(self.name)
        self.written = [each.name for each in self.schema.arguments if each.is_written or each.name in hidden]
        self.targets = [value for name in self.written for value in _tensors_in(args[name])]

    def current(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self.current(item) for item in value]
        return self.tracker.current(value) if isinstance(value, SSAValue) else value

    def current_args(self) -> dict[str, Any]:
        return {name: self.current(value) for name, value in self.args.items()}

    def rewrite(self) -> None:
        twin = forms.twin_of(self.op_type)
        if self.name == "copy_":
            self._copy()
        elif self.name == "zero_":
            old = self.current(self.targets[0])
            self._store(
                self.targets[0],
                self._build(op_class("aten.fill.Scalar"), {"self": old, "value": 0}, [old.type])[0],
                "like",
            )
        elif self.name == "fill_diagonal_" and self._is_plain_diagonal():
            self._fill_diagonal()
        elif (found := norms.functional_norm(self.emit, self.op, self.current_args)) is not None:
            self._name(found[0])
            self._finish(found)
        elif twin is None or not self._draws_like_twin() or not self._call_twin(twin):
            self._call_on_copies()

    def _relations(self) -> list[tuple[str, str]]:
        """How each other argument lies to what is written, unless apart."""
        tracker, found = self.tracker, []
        targets = [tracker.view_of(value) for value in self.targets]
        by_storage: dict[Any, list[int]] = {}
        for index, view in enumerate(targets):
            by_storage.setdefault(view.storage, []).append(index)
        position = 0
        for name, given in self.args.items():
            for value in _tensors_in(given):
                own = position if name in self.written else None
                position += name in self.written
                if value in tracker.views:
                    view = tracker.view_of(value)
                    others = [index for index in by_storage.get(view.storage, ()) if index != own]
                    found += [(name, relation(targets[index], view)) for index in others]
        return [(name, how) for name, how in found if how != "apart"]

    def _refuse_overlap(self, is_opaque: bool = False) -> None:
        is_product = self.name.removesuffix("_") in _READS_WHILE_WRITING
        for name, how in self._relations():
            is_unsafe = name in self.written or (is_product and (name != "self" or "add" not in self.name))
            is_single = self.name in _FILLS or (self.name == "masked_fill_" and name == "value")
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
            is_static = (
                view.is_static and other.is_static and None not in info_of(view.storage.root.value).shape
            )
            if other is view or (is_static and relation(view, other) == "same"):
                return  # As at the end of `x[1:] += 1`.
            self._refuse_overlap()
        old, new = self.current(target), self.current(source)
        fits = isinstance(new, SSAValue) and new.type == old.type and None not in info_of(old).shape
        step, parent = view.step, view.parent
        is_local = tracker.devices.get(source) == view.storage.device
        if (
            fits
            and is_local
            and step
            and parent
            and step.is_scatter
            and not (view.barrier or view.storage.is_pinned)
        ):
            value = step.invert(self.emit, self.memory.read(parent), new)
            self.memory.write(self.op, parent, value)
        else:
            if not isinstance(new, SSAValue):
                value = self.emit.drift(self.emit.call("aten.fill.Scalar", old, new, result=old.type))
            else:
                value = self.emit.update("aten.copy", old, new)
            repeats_agree = not isinstance(new, SSAValue) or set(info_of(new).shape) <= {1}
            self.memory.write(self.op, view, value, repeats_agree)
        self._name(value)

    def _is_plain_diagonal(self) -> bool:
        return len(info_of(self.targets[0]).shape) == 2 and not self.args["wrap"]

    def _fill_diagonal(self) -> None:
        shape, dtype = info_of(self.targets[0])
        length = None if None in shape else min(size or 0 for size in shape)
        view = self.tracker.take(self.targets[0], [Diagonal("aten.diagonal", (0, 0, 1), (length,), dtype)])
        old = self.memory.read(view)
        new = self.emit.call("aten.fill.Scalar", old, self.args["fill_value"], result=old.type)
        self._name(new)
        self.memory.write(self.op, view, self.emit.drift(new), repeats_agree=True)

    def _draws_like_twin(self) -> bool:
        """Some twins deal their random numbers in another order, unless the tensor is contiguous."""
        if "random" not in self.schema.tags or self.name.endswith("dropout_"):
            return True
        layouts, target = self.tracker.layouts, self.targets[0]
        if "out" in self.schema.tags:
            return layouts.contiguous.issuperset(
                value for each in self.args.values() for value in _tensors_in(each)
            )
        if self.name == "normal_":
            return target in layouts.contiguous or self.tracker.view_of(target).is_dense
        return self.name != "bernoulli_" or target in layouts.contiguous

    def _stored_types(self) -> list[Attribute]:
        """The type of each target afterwards: `out=` resizes."""
        types = {
            each.alias: value.type
            for each, value in zip(self.schema.results, self.results)
            if each.is_written
        }
        return [
            value.type
            if isinstance(self.args[name], list)
            else types.get(self.schema.by_name[name].alias, value.type)
            for name in self.written
            for value in _tensors_in(self.args[name])
        ]

    def _call_twin(self, twin: type[AtenOp]) -> bool:
        is_out = "out" in self.schema.tags
        stored = [info for each in self._stored_types() if (info := tensor_info(each))]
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
        values = self._build(twin, {name: self.current(value) for name, value in args.items()}, types)
        name = twin.schema.name
        for target, value, info in zip(self.targets, values, stored):
            tensors = [each for given in args.values() for each in _tensors_in(given)]
            contiguous = self.tracker.layouts.contiguous
            is_regular = follows_first_operand(name, twin.schema.tags)
            if target in contiguous and (
                name in _CONTIGUOUS_TWINS or (is_regular and contiguous.issuperset(tensors))
            ):
                layout = "contiguous"
            else:
                layout = "like" if is_regular and tensors[:1] == [target] else None
            self._store(target, self.emit.convert(value, info.dtype), layout)
        return True

    def _build(
        self, op_type: type[AtenOp], args: dict[str, Any], types: Sequence[Attribute]
    ) -> Sequence[SSAValue]:
        """Autocast leaves in-place and `out=` calls alone, so it must not touch their twins."""
        emit, around = self.emit, self.tracker.autocast
        if (
            not isinstance(around, AutocastOp)
            or op_type.is_declared
            or op_type.schema.name in _NEVER_AUTOCAST
        ):
            values = emit.build(op_type, (), args, types).results
        else:
            block = Block()
            with emit.inside(block):
                emit.insert(YieldOp.of(emit.build(op_type, (), args, types).results))
            settings = around.properties | {"enabled": to_attribute(False)}
            values = emit.insert(AutocastOp.around((), types, [block], **settings)).results
            emit.drifted.update(values)
        self._name(values[0])
        return values

    def _name(self, value: SSAValue) -> None:
        if self.op.attributes and self.results and isinstance(value, OpResult):
            inherit_user_name(self.op, value.op)

    def _call_on_copies(self) -> None:
        is_known = is_elementwise(self.name.removesuffix("_"), self.schema.tags) or "out" in self.schema.tags
        self._refuse_overlap(is_opaque=not (self.name and is_known))
        if (
            self.name in ("set_data", "_resize_output_")
            or "sparse" in self.name
            or self.name == "_coalesced_"
        ):
            raise Refusal("changes which memory a tensor uses; compute a new tensor instead")
        wrapper = forms.on_copies(self.op_type, self.written)
        self.tracker.declared[wrapper] = None
        stored = iter(self._stored_types())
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
        for result, value in zip(self.results, values):
            self.tracker.new_storage(result, value)
        for target, value in zip(self.targets, values[len(self.results) :], strict=True):
            self._store(target, value, layout)

    def _store(self, target: SSAValue, value: SSAValue, layout: str | None) -> None:
        """`layout` is `contiguous`, `like` the target where that has no gaps, or None if unknown."""
        tracker = self.tracker
        if "out" in self.schema.tags and resize_output(tracker, self.op, target, value):
            return
        view = tracker.view_of(target)
        is_exact = (layout == "contiguous" and not view.storage.is_pinned) or (
            layout is not None and view.is_dense
        )
        if not is_exact and (len(info_of(value).shape) > 1 or not view.is_dense):
            self.emit.drift(value)
        is_permuted = target in tracker.layouts.geometry and target not in tracker.layouts.contiguous
        keeps_layout = is_permuted and view.parent is None
        is_alone = sum(len(_tensors_in(each)) for each in self.args.values()) == 1
        repeats_agree = self.name in _FILLS or (self.name in _IDEMPOTENT and is_alone)
        self.memory.write(self.op, view, value, repeats_agree, keeps_layout)
