"""Whether a trace with symbolic sizes, at a given size, computes what a trace made at that size does."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from xdsl.ir import SSAValue

from ....core.sizes import Facts, substitute
from ....core.xdsl_private import operands_of
from ....dialects.aten.traits import IDENTITIES, RESHAPES, aten_name, is_elementwise
from ....dialects.model.trees import Tree
from ....runtime.inference import Geometry, KernelCall, TensorResult, map_nested
from .plans import Plan
from .session import TraceSession

_DO_NOTHING_IF_SAME_SHAPE = IDENTITIES | RESHAPES | {"slice", "narrow", "expand", "expand_as", "contiguous"}
_COPY_IF_SAME_SHAPE = {"pad", "constant_pad_nd", "repeat", "tile", "clone"}
_ON_LAST_DIMENSIONS = {"linear", "layer_norm", "dropout", "to", "clone", "masked_fill", "expand_as"}


def extra_dimensions(
    general: TraceSession, special: TraceSession, fixed: Mapping[str, int], facts: Facts
) -> Any:
    """None if the two differ where the `fixed` sizes and the `facts` hold.

    Otherwise, for each output, how many leading dimensions of size 1 only `general` has. Those come from a
    `squeeze()`, which leaves a dynamic size alone.
    """
    table: dict[Any, int] = {}
    first, second = (_Numbering(session, fixed, facts, table) for session in (general, special))
    pairs = _paired_outputs(
        general.outputs[0], special.outputs[0], iter(general.outputs[1]), iter(special.outputs[1])
    )
    if first.effects != second.effects:
        return None
    extra = []
    for a, b in pairs:
        if a is None:
            return None
        if first.number(a) != second.number(b):
            return None
        shape = first.shapes.get(a, ())
        extra.append(len(shape) - len(second.shapes.get(b, ())))
        if extra[-1] < 0 or not all(str(size) in fixed for size in shape[: extra[-1]]):
            return None
    return extra


def _paired_outputs(
    general: Tree, special: Tree, first: Iterator[Any], second: Iterator[Any]
) -> Iterator[Any]:
    """A size among the outputs is a constant where it is fixed. A pair of Nones means that the trees differ."""
    if general.kind == "leaf" and special.kind in ("leaf", "constant"):
        yield next(first), next(second) if special.kind == "leaf" else special.value
    elif replace(general, items=()) != replace(special, items=()) or len(general.items) != len(special.items):
        yield None, None
    else:
        for items in zip(general.items, special.items):
            yield from _paired_outputs(*items, first, second)


class _Numbering:
    """Gives the same number to values that are computed alike, apart from leading dimensions of size 1."""

    def __init__(
        self, session: TraceSession, fixed: Mapping[str, int], facts: Facts, table: dict[Any, int]
    ) -> None:
        self._fixed, self._facts, self._recorder = fixed, facts, session.recorder
        self._numbers: dict[SSAValue, Any] = {
            value: ("input", value.index) for value in session.builder.body.args
        }
        self.shapes: dict[SSAValue, Any] = dict(
            zip(session.builder.inputs, map(_as_shape, session.call.shapes))
        )
        self.effects: list[int] = []
        self._has_writes = any(plan.written for plan, _ in session.recorder.steps)
        described: dict[int, Any] = {}
        for plan, op in session.recorder.steps:
            if id(plan) not in described:
                described[id(plan)] = self._describe(plan)
            call, is_idle, has_effects, shapes = described[id(plan)]
            tensors = [
                value for value, item in zip(operands_of(op), plan.call.operands) if type(item) is Geometry
            ]
            self.shapes.update(zip(op.results, shapes))
            if is_idle:
                self._numbers[op.results[0]] = self.number(tensors[0])
                continue
            number = table.setdefault((call, len(self.effects), *map(self.number, tensors)), len(table))
            self._numbers.update((value, (number, value.index)) for value in op.results)
            self.effects += [number] * has_effects

    def number(self, value: Any) -> Any:
        if not isinstance(value, SSAValue):
            return repr(value)
        if value not in self._numbers:
            source = self._recorder.reads.sources.get(value)
            if source is None:
                self._numbers[value] = repr(self._at(self._recorder.returned_numbers.get(value, value)))
            elif (literal := self._recorder.literal(value)) is not None:
                self._numbers[value] = literal.dtype, literal.shape, repr(literal.tolist())
            else:
                self._numbers[value] = id(source)
        return self._numbers[value]

    def _at(self, numbers: Any) -> Any:
        return map_nested(lambda number: self._facts.simplify(substitute(number, self._fixed)), numbers)

    def _describe(self, plan: Plan) -> tuple[Any, bool, bool, list[Any]]:
        call, name = plan.call, aten_name(plan.call.schema)
        operands = [self._at(item.shape if type(item) is Geometry else item) for item in call.operands]
        shapes = [
            result.geometry.shape if type(result) is TensorResult else () for result in plan.outcome.results
        ]
        results = self._at(shapes)
        trimmed = [_without_leading_ones(shape) for shape in results]
        is_view = name in _DO_NOTHING_IF_SAME_SHAPE and call.schema.overload != "dtype" and len(results) == 1
        is_idle = is_view and trimmed[0] == _without_leading_ones(operands[0])
        if name in _COPY_IF_SAME_SHAPE and not self._has_writes:
            pads = call.binding.arguments(operands).get("pad", ())
            is_idle = results[0] == operands[0] and all(pad == 0 for pad in pads)
        if is_view and name in RESHAPES:
            text = "reshape", trimmed
        elif _ignores_leading_ones(call):
            text = (
                call.op_class.name,
                call.binding.arguments(list(map(_without_leading_ones, operands))),
                trimmed,
            )
        else:
            text = call.op_class.name, call.binding.arguments(operands), results
        return repr(text), is_idle, not call.effects.is_pure, shapes


def _as_shape(shape: Any) -> tuple[Any, ...]:
    return shape if type(shape) is tuple else ()


def _without_leading_ones(shape: Any) -> Any:
    while type(shape) is tuple and shape[:1] == (1,):
        shape = shape[1:]
    return shape


def _ignores_leading_ones(call: KernelCall) -> bool:
    if is_elementwise(call.schema) or aten_name(call.schema) in _ON_LAST_DIMENSIONS:
        return True
    dims = call.constants.get("dim")
    dims = dims if type(dims) is tuple else [dims]
    return len(call.operands) == 1 and all(type(dim) is int and dim < 0 for dim in dims)
