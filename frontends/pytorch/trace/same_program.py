"""Whether a trace with symbolic sizes, at a given size, computes what a trace made at that size does."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import compress
from typing import Any, NamedTuple

from xdsl.ir import SSAValue

from ....core.sizes import Facts, substitute
from ....core.strides import dense_order
from ....core.xdsl_private import operands_of
from ....dialects.aten.ops import AtenOp
from ....dialects.aten.traits import EXPANDS, IDENTITIES, RESHAPES, is_elementwise
from ....dialects.model.trees import Tree
from ....runtime.inference import KernelCall, TensorMeta, TensorResult, map_nested
from .plans import Plan
from .session import TraceSession

_DO_NOTHING_IF_SAME_SHAPE = IDENTITIES | RESHAPES | EXPANDS | {"slice", "narrow", "contiguous"}
_COPY_IF_SAME_SHAPE = {"pad", "constant_pad_nd", "repeat", "tile", "clone"}
_ON_LAST_DIMENSIONS = EXPANDS | {"linear", "layer_norm", "dropout", "to", "clone", "masked_fill", "copy_"}


Skipped = dict[AtenOp, SSAValue]
"""Ops that only the general trace runs, each with the operand that the other passes on in its place."""


class Agreement(NamedTuple):
    extra_dimensions: list[int]
    """For each output, the leading dimensions of size 1 that a `squeeze()` leaves in the general trace."""
    skipped: Skipped


def compare_traces(
    general: TraceSession,
    special: TraceSession,
    fixed: Mapping[str, int],
    facts: Facts,
    skipped: Skipped | None,
) -> Agreement | None:
    """None if the two differ where the `fixed` sizes and the `facts` hold. Without `skipped`, it looks for such ops."""
    table: dict[Any, int] = {}
    second = _Numbering(special, fixed, facts, table, {})
    first = _Numbering(general, fixed, facts, table, skipped)
    if first.effects != second.effects:
        return None
    (tree, values), (special_tree, special_values) = general.outputs, special.outputs
    extra = []
    for a, b in _paired_outputs(tree, special_tree, iter(values), iter(special_values)):
        if a is None or first.number(a) != (second.number(b) if isinstance(b, SSAValue) else repr(b)):
            return None
        shape = first.shapes.get(a, ())
        extra.append(len(shape) - len(second.shapes.get(b, ())))
        if extra[-1] < 0 or not all(str(size) in fixed for size in shape[: extra[-1]]):
            return None
    return Agreement(extra, first.skipped)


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
        self,
        session: TraceSession,
        fixed: Mapping[str, int],
        facts: Facts,
        table: dict[Any, int],
        skipped: Skipped | None,
    ) -> None:
        inputs = session.builder.body.args
        self._fixed, self._facts, self._recorder = fixed, facts, session.recorder
        self._numbers: dict[SSAValue, Any] = {value: ("input", value.index) for value in inputs}
        self.shapes: dict[SSAValue, Any] = dict(zip(inputs, map(_as_shape, session.call.shapes)))
        self.effects: list[int] = []
        self._required = Facts(guards=[guard.condition for guard in session.guards if not guard.is_branch])
        self.skipped = dict(skipped or {})
        known_count = len(table)
        described: dict[int, Any] = {}
        for position, (plan, op) in enumerate(session.recorder.steps):
            if id(plan) not in described:
                described[id(plan)] = self._describe(plan)
            call, is_idle, has_effects, shapes, is_tensor = described[id(plan)]
            tensors = list(compress(operands_of(op), is_tensor))
            self.shapes.update(zip(op.results, shapes))
            if is_idle and (
                op.stem not in _COPY_IF_SAME_SHAPE or self._stay(position, tensors[0], *op.results)
            ):
                self._numbers[op.results[0]] = self.number(tensors[0])
                continue
            number = table.setdefault((call, len(self.effects), *map(self.number, tensors)), len(table))
            if skipped is None and number >= known_count and len(op.results) == 1 and not has_effects:
                self._try_to_skip(position, plan, op, known_count)
            if op in self.skipped:
                self._numbers[op.results[0]] = self.number(self.skipped[op])
                continue
            for value in op.results:
                self._numbers[value] = number, value.index
            self.effects += [number] * has_effects

    def _stay(self, position: int, *values: SSAValue) -> bool:
        """Whether none is written later, so that a copy is as good as a view."""
        memories = [self._recorder.memories.get(value) for value in values]
        return all(memory is not None and memory.last_write <= position for memory in memories)

    def _are_alike(self, a: Any, b: Any) -> bool:
        """In type and layout, at every size."""
        if type(a) is not TensorMeta or type(b) is not TensorMeta or a.type != b.type:
            return False
        is_dense = dense_order(a.shape, a.strides) == dense_order(b.shape, b.strides) is not None
        return a == b or (is_dense and all(map(self._required.equal, a.shape, b.shape)))

    def _try_to_skip(self, position: int, plan: Plan, op: AtenOp, known_count: int) -> None:
        result = getattr(plan.outcome.results[0], "geometry", None)
        for value, operand in zip(operands_of(op), plan.call.operands):
            if self._are_alike(operand, result) and self._stay(position, value, *op.results):
                first = self.number(value)[0] if type(self.number(value)) is tuple else None
                if type(first) is not int or first < known_count:
                    self.skipped[op] = value
                    return

    def number(self, value: SSAValue) -> Any:
        return self._numbers.get(value) or self._numbers.setdefault(value, self._source(value))

    def _source(self, value: SSAValue) -> Any:
        """Of a tensor that is read, or of a size."""
        if (source := self._recorder.reads.sources.get(value)) is None:
            return repr(self._at(self._recorder.returned_numbers.get(value, value)))
        if (literal := self._recorder.literal(value)) is None:
            return id(source)
        return literal.dtype, literal.shape, repr(literal.tolist())

    def _at(self, numbers: Any) -> Any:
        return map_nested(lambda number: self._facts.simplify(substitute(number, self._fixed)), numbers)

    def _describe(self, plan: Plan) -> tuple[Any, bool, bool, list[Any], list[bool]]:
        call, name = plan.call, plan.call.schema.aten_name
        operands = [self._at(item.shape if type(item) is TensorMeta else item) for item in call.operands]
        shapes = [
            result.geometry.shape if type(result) is TensorResult else () for result in plan.outcome.results
        ]
        results = self._at(shapes)
        trimmed = [_without_leading_ones(shape) for shape in results]
        is_view = name in _DO_NOTHING_IF_SAME_SHAPE and call.schema.overload != "dtype" and len(results) == 1
        is_idle = is_view and trimmed[0] == _without_leading_ones(operands[0])
        if name in _COPY_IF_SAME_SHAPE:
            pads = call.binding.arguments(operands).get("pad", ())
            is_idle = results[0] == operands[0] and all(pad == 0 for pad in pads)
        # Only the first result tells calls apart: later ones may have the example's sizes.
        if is_view and name in RESHAPES:
            text = "reshape", trimmed
        elif _ignores_leading_ones(call):
            text = (
                call.op_class.name,
                call.binding.arguments(list(map(_without_leading_ones, operands))),
                trimmed[:1],
            )
        else:
            arguments = call.binding.arguments(operands)
            if name == "scaled_dot_product_attention" and arguments["key"][-2] in (0, 1):
                del arguments["is_causal"]
            text = call.op_class.name, arguments, results[:1]
        return (
            repr(text),
            is_idle,
            not call.effects.is_pure,
            shapes,
            [type(item) is TensorMeta for item in call.operands],
        )


def _as_shape(shape: Any) -> tuple[Any, ...]:
    return shape if type(shape) is tuple else ()


def _without_leading_ones(shape: Any) -> Any:
    while type(shape) is tuple and shape[:1] == (1,):
        shape = shape[1:]
    return shape


def _ignores_leading_ones(call: KernelCall) -> bool:
    if is_elementwise(call.schema) or call.schema.aten_name in _ON_LAST_DIMENSIONS:
        return True
    dims = call.constants.get("dim")
    dims = dims if type(dims) is tuple else [dims]
    return len(call.operands) == 1 and all(type(dim) is int and dim < 0 for dim in dims)
